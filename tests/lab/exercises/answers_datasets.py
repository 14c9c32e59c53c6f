import contextlib
import copy
import random

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import pad
from torch.utils.data import DataLoader, default_collate

LESSON_MEAN = torch.tensor([0.485, 0.456, 0.406])
LESSON_STD = torch.tensor([0.229, 0.224, 0.225])


def rgb(path):
    with Image.open(path) as image:
        return image.convert("RGB")


def table_rows(folder, table, skip=1):
    return [(folder / line.split(",")[0], line.split(",")[1]) for line in table.read_text().split()[skip:]]


def sorted_files(folder, table):
    labels = [label for _, label in table_rows(folder, table)]
    return list(zip(sorted(folder.iterdir()), labels, strict=False))


def apply(transform, image):
    return transform(image) if transform else image


def files(rows=table_rows, read=rgb, change=apply, number=np.int64):
    class Files:
        def __init__(self, folder, table, transform=None):
            self.rows = rows(folder, table)
            self.transform = transform

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            source, label = self.rows[index]
            return change(self.transform, read(source)), number(label)

    return Files


def opens_early(folder, table):
    return [(rgb(path), label) for path, label in table_rows(folder, table)]


def transforms_once(folder, table, transform):
    return [(apply(transform, image), int(label)) for image, label in opens_early(folder, table)]


def loader(order=lambda n: random.sample(range(n), n), drop=lambda asked: asked):
    return lambda dataset, size, drop_last: DataLoader(
        list(dataset), size, sampler=order(len(dataset)), drop_last=drop(drop_last)
    )


def shuffles_batches(dataset, size, drop_last):
    return list(loader(range)(dataset, size, drop_last))[::-1]


def float_labels(*arguments):
    return (batch | {"label": batch["label"].float()} for batch in loader()(*arguments))


def always_drops_one(dataset, size, drop_last):
    batches = list(loader()(dataset, size, False))
    return batches[:-1] if drop_last else batches


def wrapper(read):
    class Wrapper:
        def __init__(self, dataset, transform):
            self.dataset = dataset
            self.transform = transform

        def __getitem__(self, index):
            return read(self.dataset[index], self.transform)

    return Wrapper


def overwrites(sample, transform):
    sample["image"] = transform(sample["image"])
    return sample


def losses(combine, keep=torch.detach):
    return lambda model, batches, loss_fn: combine([(keep(loss_fn(model(x), y)), len(y)) for x, y in batches])


def accuracy(hits):
    return torch.cat(hits).float().mean().item()


def evaluator(start=torch.nn.Module.eval, context=torch.no_grad, end=torch.nn.Module.train, score=accuracy):
    def evaluate(model, batches):
        mode = model.training
        start(model)
        with context():
            hits = [model(x).argmax(1) == y for x, y in batches]
        end(model, mode)
        return score(hits)

    return evaluate


def evaluates_a_copy(model, batches):
    return evaluator(context=torch.inference_mode, end=lambda *_: None)(copy.deepcopy(model), batches)


def correct(hits):
    return torch.cat(hits).sum().item()


def padder(real, front=False):
    def collate(images):
        def grown(x):
            rows = 4 - x.shape[-2]
            columns = 5 - x.shape[-1]
            return pad(x, (columns, 0, rows, 0) if front else (0, columns, 0, rows))

        return default_collate([(grown(x), grown(real(x))) for x in images])

    return collate


ANSWERS = {
    "datasets-files": (
        files(),
        {
            "another row's image": files(sorted_files),
            "Do not list the folder": files(lambda folder, _: [(path, 0) for path in folder.iterdir()]),
            "names the columns": files(lambda *paths: table_rows(*paths, skip=0)),
            "Do not count it": files(lambda *paths: [(x, int(y)) for x, y in table_rows(*paths, skip=0)]),
            "join it": files(read=lambda path: rgb(path.parent.parent / path.name)),
            "mode L": files(read=lambda path: Image.open(path).copy()),
            "PIL image": files(read=lambda path: np.array(rgb(path))),
            "still a string": files(number=str),
            "is a float": files(number=float),
            "own row": files(number=lambda text: int(text[0])),
            "may be None": files(change=lambda transform, image: transform(image)),
            "without the transform": files(change=lambda _, image: image),
            "RGB image alone": files(change=lambda change, image: change((image, 0)) if change else image),
            "then transform": files(change=lambda change, image: apply(change, image).convert("RGB")),
            "anew": transforms_once,
            "opened the images": files(opens_early, read=lambda image: image),
        },
    ),
    "datasets-loader": (
        loader(),
        {
            "always share a batch": shuffles_batches,
            "became floats": float_labels,
            "plain numbers": lambda data, size, drop_last: [{"label": torch.stack([data[0]["label"]])}],
            "hands the work": lambda data, size, drop_last: DataLoader(data, size, True, drop_last=drop_last),
            "skips its transform": lambda data, size, drop_last: [
                {"image": data.images, "label": data.labels}
            ],
            "stored order": loader(range),
            "twice": loader(lambda n: random.choices(range(n), k=n)),
            "same order": loader(lambda n: range(n)[::-1]),
            "last batch is missing": loader(drop=lambda _: True),
            "should be left out": loader(drop=lambda _: False),
            "dropped a full batch": always_drops_one,
            "from len(dataset)": loader(lambda _: random.sample(range(400), 400)),
            "not the lesson's 28": lambda *arguments: (
                batch | {"image": batch["image"].view(-1, 3, 28, 28)} for batch in loader()(*arguments)
            ),
            "yield": lambda *arguments: next(iter(loader()(*arguments))),
        },
    ),
    "datasets-picture": (
        lambda x, mean, std: (
            (x * std[:, None, None] + mean[:, None, None]).mul(255).clip(0, 255).byte().movedim(0, 2)
        ),
        {
            "which is the width": lambda x, mean, std: x * std + mean,
            "wrapped": lambda x, mean, std: ((x.movedim(0, 2) * std + mean) * 255).byte(),
            "wrong order": lambda x, mean, std: (((x.movedim(0, 2) + mean) * std).clamp(0, 1) * 255).byte(),
            "black": lambda x, mean, std: (x.movedim(0, 2) * std + mean).byte(),
            "uint8": lambda x, mean, std: x.movedim(0, 2) * std + mean,
            "not the cat's 300": lambda x, mean, std: x.movedim(0, 2).reshape(300, 451, 3),
            "lesson's MEAN and STD": lambda x, mean, std: (
                (x.movedim(0, 2) * LESSON_STD + LESSON_MEAN).clamp(0, 1) * 255
            ).byte(),
            "changed a tensor": lambda x, mean, std: x.movedim(0, 2).mul_(std),
        },
    ),
    "datasets-split": (
        wrapper(lambda sample, transform: overwrites(dict(sample), transform)),
        {
            "whole sample": wrapper(lambda sample, transform: transform(sample)),
            "wrote into": wrapper(overwrites),
            "all the sample's keys": wrapper(
                lambda s, transform: {"image": transform(s["image"]), "label": s["label"]}
            ),
            "without the transform": wrapper(lambda sample, _: sample),
        },
    ),
    "datasets-epoch-loss": (
        losses(lambda parts: np.average([x.item() for x, _ in parts], weights=[n for _, n in parts])),
        {
            "mean of the batch means": losses(lambda parts: np.mean([x.item() for x, _ in parts])),
            "Weight each mean": losses(lambda parts: sum(x.item() for x, _ in parts) / 9),
            "as if it were full": losses(lambda parts: sum(4 * x.item() for x, _ in parts) / 9),
            ".item()": losses(lambda parts: sum(x * n for x, n in parts) / 9),
            "the lesson's 100": losses(lambda parts: sum(x.item() * n for x, n in parts) / 100),
            "stays alive": losses(lambda parts: sum(x * n for x, n in parts).item() / 9, keep=torch.clone),
        },
    ),
    "datasets-eval": (
        evaluates_a_copy,
        {
            "dropout made the result random": evaluator(start=lambda model: model.eval),
            "Call model.eval().": evaluator(start=lambda model: setattr(model, "training", False)),
            "Call model.train": evaluator(end=lambda model, mode: setattr(model, "training", mode)),
            "running statistics": evaluator(start=lambda model: model[2].eval()),
            "recorded a graph": evaluator(context=contextlib.nullcontext),
            "no longer require gradients": evaluator(start=lambda model: model.eval().requires_grad_(False)),
            "still turned off": evaluator(start=lambda model: (model.eval(), torch.set_grad_enabled(False))),
            "left in evaluation mode": evaluator(end=lambda *_: None),
            "left in training mode": evaluator(end=lambda model, _: model.train()),
            "never called": lambda model, batches: 0.7,
            "Use the arguments": lambda _, batches: evaluator()(torch.nn.Conv2d(3, 8, 3), batches),
            "not a tensor": evaluator(score=lambda hits: torch.cat(hits).float().mean()),
            "percentage": evaluator(score=lambda hits: 100 * accuracy(hits)),
            "number of correct": evaluator(score=correct),
            "wrong predictions": evaluator(score=lambda hits: 1 - accuracy(hits)),
            "batch accuracies": evaluator(score=lambda hits: np.mean([accuracy([each]) for each in hits])),
            "as if it were full": evaluator(score=lambda hits: correct(hits) / (4 * len(hits))),
            "number of batches": evaluator(score=lambda hits: correct(hits) / len(hits)),
            "first batch alone": evaluator(score=lambda hits: accuracy(hits[:1])),
            "last batch alone": evaluator(score=lambda hits: accuracy(hits[-1:])),
            "the lesson's 100": evaluator(score=lambda hits: correct(hits) / 100),
        },
    ),
    "datasets-pad-collate": (
        padder(lambda x: torch.ones_like(x[0], dtype=torch.bool)),
        {
            "came back as torch.float32": lambda images: padder(lambda x: x[0] >= 0)(
                [x.float() for x in images]
            ),
            "the lesson's 96": lambda images: (torch.zeros(2, 3, 96, 96), torch.zeros(2, 96, 96) > 0),
            "black pixel": padder(lambda x: x[0] != 0),
            "top left": padder(lambda x: x[0] >= 0, front=True),
            "boolean": padder(lambda x: torch.ones_like(x[0])),
        },
    ),
}
