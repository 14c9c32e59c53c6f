"""Checks for "From a folder to a trained model"."""

import copy
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, cast

import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader, TensorDataset, default_collate

from ..training import reference_loop
from ._judging import (
    WatchResults,
    call_on_copies,
    compare,
    explain_error,
    is_close,
    require,
    require_parts,
    require_split,
    require_tensor,
    require_tuple,
)

_EPOCHS = 3
_TRAIN_SIZES = [4, 4, 2]  # the lengths of the batches
_VALID_SIZES = [5, 1]


def stratify(answer: Any) -> str:
    sizes = torch.tensor([40, 21, 9, 4])
    labels = torch.arange(4).repeat_interleave(sizes)[torch.randperm(74)]

    def split(fraction: float) -> tuple[list[int], list[int]]:
        parts = call_on_copies(answer, labels, fraction)
        train, valid = require_parts(parts)
        for part in parts:
            unusable = f"A {type(part).__name__} cannot select rows in images[part]. Return lists or tensors."
            require(isinstance(part, list | Tensor | ndarray), unusable)
        require(
            max(train + valid, default=40) >= 40,
            "Those are labels, or positions inside a class. Return indices into the whole of `labels`.",
        )
        require_split(train, valid, len(labels))
        return train, valid

    def counts(indices: list[int]) -> list[int]:
        return labels[indices].bincount(minlength=4).tolist()

    for fraction, wanted in {0.75: [30, 16, 7, 3], 0.3: [12, 6, 3, 1]}.items():
        train, valid = split(fraction)
        require(counts(valid) != wanted, "The parts have changed places. `fraction` is for training.")
        require(
            counts(train) != (fraction * sizes).long().tolist(),
            "You rounded down, which can leave a small class with no training sample. Use round().",
        )
        require(
            counts(train) == wanted,
            f"With classes of {sizes.tolist()} samples and a fraction of {fraction}, the training part "
            f"should get {wanted}, but it got {counts(train)}. Take that fraction of each class separately.",
        )
    require(
        set(split(0.75)[0]) != set(split(0.75)[0]),
        "Every call chooses the same samples. Files are often ordered by date or by source, so shuffle each "
        "class before you cut it, and leave the seed to the caller.",
    )
    twelve = torch.arange(12).repeat(4)
    fixed_count = "You assumed 10 classes, but a folder can have more. Take the classes from `labels`."
    with explain_error(LookupError, "", fixed_count):
        train, _ = require_parts(answer(twelve.clone(), 0.75))
    require(len(twelve[train].unique()) == 12, fixed_count)
    return "Both parts have the same mix of classes, and no sample is in both."


class _NotMoved(Tensor):
    """A tensor that must pass through `.to` before a model or a loss uses it, as it must with a GPU."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        users = {"linear": "inputs", "cross_entropy": "targets"}
        require(
            func.__name__ not in users,
            f"The {users.get(func.__name__)} were not moved to the device, which fails on a GPU. "
            "`.to(device)` returns the moved tensor, so use its result.",
        )
        result = super().__torch_function__(func, types, args, kwargs)
        return result.as_subclass(Tensor) if func.__name__ == "to" else result


class _LoopWatcher:
    """Follows a training loop through hooks, and raises at the first thing that it does wrong."""

    def __init__(self, model: nn.Sequential, optimizer: torch.optim.Optimizer) -> None:
        self.weight = cast(Tensor, model[0].weight)
        self.logits: dict[str, list[Tensor]] = {"training": [], "validation": []}
        self.latest_part = ""
        self.new_gradient: Tensor | None = None  # from a backward pass that no step has used yet
        self.steps = 0
        model.register_forward_hook(self.after_forward)
        self.weight.register_hook(self.after_backward)
        optimizer.register_step_pre_hook(self.before_step)

    def after_forward(self, model: Any, arguments: Any, logits: Tensor) -> None:
        self.latest_part = "training" if len(logits) in _TRAIN_SIZES else "validation"
        in_training_mode = model[1].training
        if self.latest_part == "training":
            require(
                in_training_mode or self.steps == 0 or self.logits["validation"],
                "The validation went through the training batches. Use valid_loader for it.",
            )
            require(
                in_training_mode or not self.logits["validation"],
                "From the second epoch on, the model trains in evaluation mode. Call model.train() at the "
                "start of every epoch.",
            )
            require(in_training_mode, "The model trains in evaluation mode. Call model.train() first.")
            require(logits.requires_grad, "The training steps need gradients. Keep no_grad for validation.")
        else:
            require(
                not in_training_mode,
                "The validation ran in training mode, where dropout is on and BatchNorm learns from the "
                "validation data. Call model.eval() before it.",
            )
            require(not logits.requires_grad, "The validation recorded a graph. Use torch.no_grad().")
        self.logits[self.latest_part].append(logits.detach())

    def after_backward(self, gradient: Tensor) -> None:
        self.new_gradient = gradient.clone()

    def before_step(self, *_: Any) -> None:
        require(
            self.latest_part != "validation" or self.new_gradient is not None,
            "The optimiser took a step during the validation. Only the training batches may change weights.",
        )
        require(self.new_gradient is not None, "There are no new gradients. Call backward() before step().")
        require(
            self.weight.grad is not None and self.weight.grad.any(),
            "The gradients were cleared between backward() and step(), so nothing is learned.",
        )
        require(
            self.steps > 0 or len(self.logits["training"]) == 1,
            "Several batches passed before the first step. Take one step for each batch.",
        )
        require(
            is_close(self.weight.grad, self.new_gradient),
            "The gradients of earlier batches are still there, and add up. Call optimizer.zero_grad() in "
            "every step.",
        )
        self.new_gradient = None
        self.steps += 1


def loop(answer: Any) -> str:
    model = nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6), nn.Linear(6, 3)).eval()
    twin = copy.deepcopy(model)
    data = {
        "training": TensorDataset(torch.randn(10, 5), torch.arange(10) % 3),
        "validation": TensorDataset(torch.randn(6, 5), torch.arange(6) % 3),
    }
    sizes = {"training": _TRAIN_SIZES, "validation": _VALID_SIZES}

    def collate(samples: Any) -> list[Tensor]:
        return [tensor.as_subclass(_NotMoved) for tensor in default_collate(samples)]

    loaders: Any = [DataLoader(data[part], sizes[part][0], collate_fn=collate) for part in data]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    watcher = _LoopWatcher(model, optimizer)
    cpu = torch.device("cpu")
    other_data = "The check has a model and data of its own. Use the arguments, not the lesson's."
    with explain_error(RuntimeError, "cannot be multiplied|input to conv2d", other_data):
        result = answer(model, optimizer, *loaders, _EPOCHS, cpu)
    histories = require_tuple(result, "training losses", "validation losses")
    require(watcher.steps > 0, "The weights never changed. Call step() on the optimiser that you are given.")
    for part, logits in watcher.logits.items():
        wanted = _EPOCHS * len(sizes[part])
        require(
            len(logits) == wanted,
            f"{_EPOCHS} epochs should run the model on {wanted} {part} batches, but yours ran {len(logits)}. "
            "Go through each loader once in every epoch.",
        )

    twin_optimizer = torch.optim.SGD(twin.parameters(), lr=0.3)
    train_loader, valid_loader = loaders
    expected = reference_loop(twin, twin_optimizer, train_loader, valid_loader, _EPOCHS, cpu)
    require(
        is_close(model[0].weight, twin[0].weight),
        "The steps are in order, but the loss is another one. Give cross_entropy the logits as they are, "
        "with no softmax, and call backward() on its mean for the batch.",
    )
    for part, losses, right in zip(data, histories, expected, strict=True):
        require(
            isinstance(losses, list | tuple) and len(losses) == _EPOCHS,
            f"The {part} losses should be a list with one number for each epoch.",
        )
        require(
            not any(isinstance(loss, Tensor) for loss in losses),
            f"The {part} losses are tensors, which may keep their graphs alive. Use .item().",
        )
        targets = data[part].tensors[1].split(sizes[part]) * _EPOCHS
        means = torch.stack(list(map(cross_entropy, watcher.logits[part], targets))).view(_EPOCHS, -1)
        other_list = expected[1] if part == "training" else expected[0]
        wrong = {
            "Return the training losses first, and the validation losses second.": other_list,
            f"The {part} loss is a mean of batch means: the short batch counts too much.": means.mean(1),
            f"The {part} loss is that of the epoch's last batch alone. Add up all batches.": means[:, -1],
            f"The {part} total goes on growing. Set it to zero in each epoch.": torch.tensor(right).cumsum(0),
        }
        otherwise = (
            f"The {part} loss is not the mean over samples. Start its total at zero, add loss × batch "
            "length, and divide by the number of samples in that loader."
        )
        compare(losses, right, wrong, otherwise)
    return "Clear, forward, backward, update, and each mode at its time. Every training loop is this one."


def best_weights(answer: Any) -> str:
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    best = None
    losses = [3.0, 1.5, 2.5, 2.0]
    for epoch, loss in enumerate(losses):
        for tensor in model.state_dict().values():
            tensor.fill_(epoch)  # in place, as an optimiser does it
        with explain_error(TypeError, "NoneType", "`best` is None in the first call, so test for that."):
            best = answer(best, model, loss)
        lowest, weights = require_tuple(best, "loss", "state_dict")
        wanted = min(losses[: epoch + 1])
        require(lowest == wanted, f"Of the losses {losses[: epoch + 1]}, the best is {wanted}, not {lowest}.")
        require(
            isinstance(weights, Mapping) and set(weights) == set(model.state_dict()),
            "Keep the whole state_dict. It also holds BatchNorm's running statistics.",
        )
        require(
            all((tensor == losses.index(wanted)).all() for tensor in weights.values()),
            "The loss is the best one, but the weights are the latest. A state_dict shares its tensors with "
            "the model, and so does a copy of the dict alone. Copy the tensors, when the loss improves.",
        )
    return "The best weights stay as they were, however long the training goes on."


def mixup(answer: Any) -> str:
    inputs = torch.rand(5, 3, 4, 6)
    targets = torch.tensor([2, 0, 3, 3, 1])  # of six classes, so the last two are not in the batch
    share = 0.8
    mixed, labels = require_tuple(call_on_copies(answer, inputs, targets, share, 6), "inputs", "labels")

    def mix(values: Tensor, own: float = share, shift: int = 1) -> Tensor:
        return own * values + (1 - own) * values.roll(shift, 0)

    wrong_inputs = {
        "The shares have changed places. A sample keeps `share` of itself.": mix(inputs, own=1 - share),
        "Each sample got the one after it. Its partner is the one before it.": mix(inputs, shift=-1),
        "Without dims, roll moves the pixels by one place. Roll along dimension 0.": (
            share * inputs + (1 - share) * inputs.roll(1)
        ),
    }
    otherwise = "Each image should be `share` of itself, plus the rest of the image before it."
    compare(require_tensor(mixed, tuple(inputs.shape), "The batch"), mix(inputs), wrong_inputs, otherwise)

    require_tensor(labels, what="The second result")
    require(labels.ndim != 1, "Class numbers cannot be mixed. Turn them into rows with one_hot first.")
    require(labels.shape != (5, 4), "A batch need not hold the last class. Give one_hot the class_count.")
    require_tensor(labels, (5, 6), "The second result")
    rows = one_hot(targets, 6).float()
    wrong_labels = {
        "The images are mixed, but the labels are not.": rows,
        "The labels have the shares the other way round from the images.": mix(rows, own=1 - share),
        "The labels have another partner than the images.": mix(rows, shift=-1),
        "Without dims, roll moves each label to the next class. Roll along dimension 0.": (
            share * rows + (1 - share) * rows.roll(1)
        ),
    }
    otherwise = "Mix the labels just as the images. Each row should add up to 1, also if the classes agree."
    compare(labels, mix(rows), wrong_labels, otherwise)
    return "Each label says exactly what its image is made of."


class _WatchedLoader:
    """A loader that notices when the batches that it has yielded are kept."""

    def __init__(self, images: Tensor, batch_size: int) -> None:
        self.dataset = TensorDataset(images, torch.zeros(len(images), dtype=torch.long))
        self.batch_size = batch_size
        self.most_alive = 0

    def __len__(self) -> int:
        return len(DataLoader(self.dataset, self.batch_size))

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        yielded: list[weakref.ref[Tensor]] = []
        for images, labels in DataLoader(self.dataset, self.batch_size):
            self.most_alive = max(self.most_alive, sum(each() is not None for each in yielded))
            yielded.append(weakref.ref(images))
            yield images, labels


def statistics(answer: Any) -> str:
    # The images grow brighter, so that every way of averaging them gives another result.
    brightness = torch.linspace(0.1, 1, 13).view(13, 1, 1, 1) * torch.tensor([1, 0.7, 0.4]).view(3, 1, 1)
    images = (255 * brightness * (0.5 + 0.5 * torch.rand(13, 3, 12, 10))).byte()
    loader = _WatchedLoader(images, batch_size=4)
    sizes: set[int] = set()  # of the tensors that the answer makes
    with (
        explain_error(RuntimeError, "floating point", "The images are uint8. Divide them by 255 first."),
        WatchResults(lambda tensor: sizes.add(tensor.numel())),
    ):
        mean, std = require_tuple(answer(loader), "mean", "std")
    require_tensor(mean, (3,), "The mean, with a number for each channel,")
    require_tensor(std, (3,), "The standard deviation, with a number for each channel,")

    values = images / 255
    pixels = (0, 2, 3)
    batches = values.split(4)
    right_std, right_mean = torch.std_mean(values, pixels)
    batch_means = torch.stack([batch.mean(pixels) for batch in batches])
    wrong_means = {
        "The mean is on the scale from 0 to 255. Divide the images by 255.": 255 * right_mean,
        "That is the mean of the batch means: the short last batch counts too much.": batch_means.mean(0),
        "You divided by the number of images. Divide by the number of pixels.": 120 * right_mean,
        "You counted the pixels of all channels together. Count those of one channel.": right_mean / 3,
        "The short last batch was counted as a full one. Use each batch's own length.": right_mean * 13 / 16,
        "You counted 28 × 28 pixels. Take the size from the batch's shape.": right_mean * 120 / 28**2,
        "Return the mean first, and the standard deviation second.": right_std,
        "That is the mean of the first batch alone. Return after the loop.": batch_means[0],
        "That is the mean of the last batch alone. Add up the totals of all batches.": batch_means[-1],
    }
    compare(mean, right_mean, wrong_means, "The mean is off. Sum each channel, and count its pixels.", 1e-3)

    batch_stds = torch.stack([batch.std(pixels) for batch in batches])
    weights = torch.tensor([4, 4, 4, 1]) / 13
    averaged = "You averaged the standard deviations of the {0}, which misses how the {0} differ{1}."
    wrapped_variance = images.square().float().mean(pixels) / 255**2 - right_mean.square()
    wrong_stds = {
        "That is the variance. Take its square root.": right_std.square(),
        "The standard deviation is on the scale from 0 to 255. Divide it by 255 too.": 255 * right_std,
        averaged.format("images", ""): values.std((2, 3)).mean(0),
        averaged.format("batches", ""): batch_stds.mean(0),
        averaged.format("batches", ", even with weights"): weights @ batch_stds,
        "Subtract the square of the mean before you take the root.": values.square().mean(pixels).sqrt(),
        "The squares wrapped round, because they were uint8. Convert first.": wrapped_variance.sqrt(),
    }
    otherwise = "The standard deviation is off. The variance is the mean square minus the squared mean."
    compare(std, right_std, wrong_stds, otherwise, 1e-3)
    require(
        loader.most_alive < 3 and sizes.isdisjoint({images.numel(), images[:, 0].numel()}),
        "The numbers are right, but you keep every batch. Keep only totals.",
    )
    return "Exact for a dataset of any size, with one batch in memory at a time."
