import contextlib
import copy
import random

import numpy as np
import torch
from torch.nn.functional import cross_entropy, one_hot

import course_utils as cu

PIXELS = (0, 2, 3)


def shuffled(items):
    return random.sample(items, len(items))


def shuffled_as_tensor(items):
    tensor = torch.tensor(items)
    random.shuffle(tensor)
    return tensor.tolist()


def splitter(order=shuffled, size=round, finish=lambda train, valid: (train, valid), classes=None):
    def split(labels, fraction):
        train, valid = [], []
        for label in classes or set(labels.tolist()):
            members = order([index for index, each in enumerate(labels) if each == label])
            train += members[: size(fraction * len(members))]
            valid += members[size(fraction * len(members)) :]
        return finish(train, valid)

    return split


def two_orders(labels, fraction):
    return splitter()(labels, fraction)[0], splitter()(labels, fraction)[1]


def not_stratified(labels, fraction):
    return torch.randperm(len(labels)).tensor_split([round(fraction * len(labels))])


def ten_buckets(labels, fraction):
    buckets = [[] for _ in range(10)]
    for index, label in enumerate(labels):
        buckets[label].append(index)
    return splitter()(labels, fraction)


def as_masks(train, valid):
    mask = torch.isin(torch.arange(len(train) + len(valid)), torch.tensor(train))
    return mask, ~mask


def histogram_statistics(loader):
    counts = torch.zeros(3, 256)
    for images, _ in loader:
        counts += torch.stack([channel.flatten().bincount(minlength=256) for channel in images.unbind(1)])
    shares = counts / counts.sum(1, keepdim=True)
    levels = torch.arange(256) / 255
    mean = shares @ levels
    return mean, (shares * (levels - mean[:, None]).square()).sum(1).sqrt()


def statistics(mean=lambda x: x.mean(PIXELS), std=lambda x: x.std(PIXELS)):
    def measure(loader):
        values = torch.cat([images for images, _ in loader]) / 255
        return mean(values), std(values)

    return measure


def over_batches(measure):
    return lambda values: torch.stack([measure(batch, PIXELS) for batch in values.split(4)]).mean(0)


def wrapped_std(values):
    squares = (255 * values).round().byte().square() / 255**2
    return (squares.mean(PIXELS) - values.mean(PIXELS).square()).sqrt()


def weighted(losses):
    return np.average([loss.item() for loss, _ in losses], weights=[count for _, count in losses])


def loop(
    start=lambda model, epoch: model.train(),
    step="backward step zero_grad",
    validate=torch.nn.Module.eval,
    context=torch.inference_mode,
    move=cu.to_device,
    loss_fn=cross_entropy,
    combine=weighted,
    finish=tuple,
):
    def train(model, optimizer, train_loader, valid_loader, epochs, device):
        def losses(loader, actions):
            found = []
            for batch in loader:
                inputs, targets = move(batch, device)
                loss = loss_fn(model(inputs), targets)
                for action in actions.split():
                    getattr(loss if action == "backward" else optimizer, action)()
                found.append((loss, len(inputs)))
            return combine(found)

        history = [], []
        for epoch in range(epochs):
            start(model, epoch)
            history[0].append(losses(train_loader, step))
            validate(model)
            with context():
                history[1].append(losses(valid_loader, ""))
        return finish(history)

    return train


def blend(values, share, shift=1, dims=0):
    return torch.lerp(values.roll(shift, dims), values, share)


def mixer(images=blend, labels=blend, encode=one_hot):
    return lambda inputs, targets, share, count: (
        images(inputs, share),
        labels(encode(targets, count).float(), share),
    )


def mixes_in_place(inputs, targets, share, count):
    return mixer(images=lambda x, share: x.copy_(blend(x, share)))(inputs, targets, share, count)


def keeper(snapshot=lambda model: copy.deepcopy(model).state_dict(), choose=min):
    def keep(best, model, loss):
        candidates = [each for each in (best, (loss, snapshot(model))) if each]
        return choose(candidates, key=lambda pair: pair[0])

    return keep


ANSWERS = {
    "folder-stratify": (
        splitter(),
        {
            "each class separately": not_stratified,
            "in both parts": two_orders,
            "the same samples": splitter(order=list),
            "random.shuffle repeats": splitter(order=shuffled_as_tensor),
            "rounded down": splitter(size=int),
            "changed places": splitter(finish=lambda train, valid: (valid, train)),
            "missing or extra": splitter(finish=lambda train, valid: (train, valid[1:])),
            "is a mask": splitter(finish=as_masks),
            "one flat list": splitter(finish=lambda train, valid: ([train], [valid])),
            "holds floats": splitter(finish=lambda *parts: tuple(map(torch.Tensor, parts))),
            "A set cannot": splitter(finish=lambda train, valid: (train, set(valid))),
            "A tuple cannot": splitter(finish=lambda *parts: tuple(map(tuple, parts))),
            "assumed 10 classes": splitter(classes=range(10)),
            "a folder can have more": ten_buckets,
            "Those are labels": lambda labels, share: [labels[part] for part in splitter()(labels, share)],
        },
    ),
    "folder-statistics": (
        histogram_statistics,
        {
            "keep every batch": statistics(),
            "Keep only totals": lambda loader: torch.std_mean(
                torch.cat([images / 255 for images, _ in loader]), PIXELS
            )[::-1],
            "the mean first": lambda loader: histogram_statistics(loader)[::-1],
            "counted as a full one": statistics(mean=lambda x: x.mean((2, 3)).sum(0) / (4 * 4)),
            "28 × 28": statistics(mean=lambda x: x.sum(PIXELS) / (len(x) * 28 * 28)),
            "are uint8": lambda loader: next(iter(loader))[0].mean(PIXELS),
            "a number for each channel": statistics(mean=torch.mean),
            "mean is on the scale": statistics(mean=lambda x: 255 * x.mean(PIXELS)),
            "mean of the batch means": statistics(mean=over_batches(torch.mean)),
            "number of images": statistics(mean=lambda x: x.sum(PIXELS) / len(x)),
            "all channels together": statistics(mean=lambda x: x.sum(PIXELS) / x.numel()),
            "That is the variance": statistics(std=lambda x: x.var(PIXELS)),
            "of the images": statistics(std=lambda x: x.std((2, 3)).mean(0)),
            "of the batches": statistics(std=over_batches(torch.std)),
            "Subtract the square": statistics(std=lambda x: x.square().mean(PIXELS).sqrt()),
            "wrapped round": statistics(std=wrapped_std),
        },
    ),
    "folder-loop": (
        loop(),
        {
            "From the second epoch on": loop(start=lambda model, epoch: epoch or model.train()),
            "model.train() first": loop(start=lambda *_: None),
            "validation ran in training mode": loop(validate=lambda model: None),
            "Use valid_loader": lambda model, optimizer, train_loader, _, *others: loop()(
                model, optimizer, train_loader, train_loader, *others
            ),
            "recorded a graph": loop(context=contextlib.nullcontext),
            "add up": loop(step="backward step"),
            "cleared between": loop(step="backward zero_grad step"),
            "backward() before step()": loop(step="zero_grad step backward"),
            "never changed": loop(step="zero_grad backward"),
            "inputs were not moved": loop(move=lambda batch, device: batch),
            "targets were not moved": loop(move=lambda batch, device: (batch[0].to(device), batch[1])),
            "no softmax": loop(loss_fn=lambda logits, targets: cross_entropy(logits.softmax(1), targets)),
            "mean of batch means": loop(combine=lambda losses: np.mean([loss.item() for loss, _ in losses])),
            "last batch alone": loop(combine=lambda losses: losses[-1][0].item()),
            "are tensors": loop(combine=lambda losses: sum(loss for loss, _ in losses)),
            "training losses first": loop(finish=lambda history: history[::-1]),
            "goes on growing": loop(finish=lambda history: np.cumsum(history, axis=1).tolist()),
            "one number for each epoch": loop(finish=lambda history: [each[-1] for each in history]),
            "once in every epoch": lambda *arguments: loop()(*arguments[:4], 1, arguments[5]),
            "Use the arguments": lambda _, *others: loop(move=lambda *_: (torch.ones(2, 5), None))(
                torch.nn.Conv2d(3, 8, 3), *others
            ),
        },
    ),
    "folder-mixup": (
        mixer(),
        {
            "changed a tensor": mixes_in_place,
            "shares have changed places": mixer(images=lambda x, share: blend(x, 1 - share)),
            "the one after it": mixer(images=lambda x, share: blend(x, share, shift=-1)),
            "moves the pixels": mixer(images=lambda x, share: blend(x, share, dims=())),
            "Class numbers cannot be mixed": mixer(encode=lambda targets, count: targets),
            "Give one_hot the class_count": mixer(encode=lambda targets, count: one_hot(targets)),
            "labels are not": mixer(labels=lambda rows, share: rows),
            "the other way round": mixer(labels=lambda rows, share: blend(rows, 1 - share)),
            "another partner": mixer(labels=lambda rows, share: blend(rows, share, shift=-1)),
        },
    ),
    "folder-best-weights": (
        keeper(),
        {
            "weights are the latest": keeper(snapshot=torch.nn.Module.state_dict),
            "a copy of the dict alone": keeper(snapshot=lambda model: model.state_dict().copy()),
            "whole state_dict": keeper(snapshot=lambda model: copy.deepcopy(dict(model.named_parameters()))),
            "the best is 1.5, not 3.0": keeper(choose=max),
            "None in the first call": lambda best, model, loss: best[0],
        },
    ),
}
