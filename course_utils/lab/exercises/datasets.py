"""Checks for "Datasets and loaders"."""

import itertools
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import torch
from PIL import Image
from torch import nn
from torch.nn.functional import mse_loss, pad
from torch.utils.data import DataLoader, TensorDataset

from ._judging import (
    Mistake,
    call_on_copies,
    compare,
    explain_error,
    is_close,
    require,
    require_tensor,
    require_tuple,
)

_VALIDATION_SIZE = 100  # in the lesson
_LESSONS_COUNT = f"You divided by the lesson's {_VALIDATION_SIZE}. Count the check's samples as they pass."


def files(answer: Any) -> str:
    header = "The first line of the table names the columns. Do not count it as a sample."
    no_file = "A file was not found. Keep the folder that __init__ gets, and join it to the row's file name."
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root,
        explain_error(FileNotFoundError, "", no_file),
        explain_error(TypeError, "'NoneType' object is not callable", "`transform` may be None: test it."),
        explain_error(ValueError, "'label'", header),
        explain_error(AttributeError, "'dict' object has no attribute 'convert'", "Convert, then transform."),
    ):
        folder, table = Path(root, "images"), Path(root, "table.csv")
        folder.mkdir()
        table.write_text("file,label\n2.png,12\n0.png,0\n3.png,7\n")
        for number, mode in enumerate(["L", "RGB", "RGB", "RGBA", "RGB"]):
            Image.new(mode, (1 + number, 2)).save(folder / f"{number}.png")  # the width tells them apart
        dataset = answer(folder, table, None)
        require(len(dataset) != 4, header)
        require(len(dataset) == 3, "Count the rows of the table that __init__ gets. Do not list the folder.")
        for index, (width, wanted) in enumerate([(3, 12), (1, 0), (4, 7)]):
            image, label = require_tuple(dataset[index], "image", "label")
            require(isinstance(image, Image.Image), "With no transform, the image should be a PIL image.")
            require(image.width == width, "That is another row's image. Use the file name in row `index`.")
            require(image.mode == "RGB", f'An image has the mode {image.mode}. Call .convert("RGB").')
            require(not isinstance(label, str), "The label is still a string. Convert it with int().")
            require(not torch.as_tensor(label).is_floating_point(), "The label is a float. Use int().")
            require(is_close(label, wanted), "The label should be the number in the image's own row.")
        reads = itertools.count()
        dataset = answer(folder, table, lambda image: {"read": next(reads), "given": image})
        Image.new("L", (9, 2)).save(folder / "2.png")
        first, second = dataset[0][0], dataset[0][0]
        require(isinstance(first, dict), "The image came back without the transform. Return its result.")
        require(first["read"] != second["read"], "The transform should run anew at every read.")
        require(getattr(first["given"], "mode", "") == "RGB", "Give the transform the RGB image alone.")
        require(first["given"].width == 9, "__init__ opened the images. Open each one in __getitem__.")
    return "Each image comes with the label of its own row, and is read only when it is needed."


def picture(answer: Any) -> str:
    mean, std = torch.tensor([0.4, 0.5, 0.6]), torch.tensor([0.2, 0.25, 0.3])
    original = torch.linspace(-0.2, 1.2, 60).view(4, 5, 3)
    normalised = (original - mean) / std
    misaligned = (
        "mean and std line up with the last dimension, which is the width. Move the channels last first."
    )
    other_size = "The check's image is 4 × 5, not the cat's 300 × 451. Your answer should work for any size."
    with (
        explain_error(RuntimeError, "must match the size", misaligned),
        explain_error(RuntimeError, "451", other_size),
    ):
        result = call_on_copies(answer, normalised.movedim(-1, 0).contiguous(), mean, std)
    require_tensor(result, (4, 5, 3))
    require(
        result.dtype == torch.uint8, f"The result should be uint8, from 0 to 255, but it is {result.dtype}."
    )
    require(result.max() > 1, "The image is black: multiply by 255 before you convert.")
    wrong_order = ((normalised + mean) * std).clamp(0, 1)
    lesson_mean = torch.tensor([0.485, 0.456, 0.406])
    lesson_std = torch.tensor([0.229, 0.224, 0.225])
    lesson_numbers = (normalised * lesson_std + lesson_mean).clamp(0, 1)
    wrong = {
        "You used the lesson's MEAN and STD. Use the arguments mean and std.": 255 * lesson_numbers,
        "Values outside the range wrapped round. Clamp before you convert.": (255 * original).byte(),
        "The image is still normalised. Undo that first.": 255 * normalised.clamp(0, 1),
        "The steps are in the wrong order: multiply by std, then add mean.": 255 * wrong_order,
    }
    otherwise = "The values are off. Undo the normalisation, clamp to 0 to 1, then scale to 255."
    compare(result, 255 * original.clamp(0, 1), wrong, otherwise, tolerance=1.01)
    return "True colours, and nothing wraps round."


def eval_(answer: Any) -> str:
    norm = nn.BatchNorm1d(8)
    dropout = nn.Dropout()
    model = nn.Sequential(nn.Linear(5, 8), norm, dropout, nn.Linear(8, 3))
    inputs = torch.randn(10, 5)
    targets = model.eval()(inputs).argmax(1)
    misses = [3, 6, 8]  # one in each batch, so that the short last batch has the lowest accuracy
    targets[misses] = (targets[misses] + 1) % 3
    batches = DataLoader(TensorDataset(inputs, targets), 4)

    seen: set[str] = set()  # what the forward passes did

    def watch(layer: nn.Module, arguments: Any, output: torch.Tensor) -> None:
        seen.add("a forward pass")
        if layer.training:
            seen.add(type(layer).__name__)
        if layer.training and not model.training:
            seen.add("mixed modes")
        if output.requires_grad:
            seen.add("a graph")

    norm.register_forward_hook(watch)
    dropout.register_forward_hook(watch)

    def run(training: bool) -> Any:
        model.train(training)
        other_model = "The check has a model and data of its own. Use the arguments, not the lesson's."
        with explain_error(RuntimeError, "input to conv2d", other_model):
            result = answer(model, batches)
        require(
            torch.is_grad_enabled(),
            "Gradients are still turned off afterwards, so training would fail. Use a `with` block.",
        )
        require("a forward pass" in seen, "The model that the check passed in was never called.")
        return result

    result = run(training=True)
    require(
        "mixed modes" not in seen,
        "Setting model.training does not reach the layers inside the model. Call model.eval().",
    )
    require(
        "Dropout" not in seen,
        "The model ran in training mode, so dropout made the result random. Call model.eval() before "
        "the loop. torch.no_grad() does not change the mode.",
    )
    require(
        "BatchNorm1d" not in seen,
        "Dropout was off, but BatchNorm stayed in training mode, where validation data changes its "
        "running statistics. model.eval() switches every layer.",
    )
    require(
        "a graph" not in seen,
        "The forward pass recorded a graph for gradients, which wastes memory. model.eval() does not "
        "prevent that. Use torch.no_grad() as well.",
    )
    require(
        all(weight.requires_grad for weight in model.parameters()),
        "The weights no longer require gradients, so training would fail. Use torch.no_grad() instead.",
    )
    require(
        norm.training or dropout.training or not model.training,
        "Setting model.training does not reach the layers inside the model. Call model.train(...).",
    )
    require(
        all(layer.training for layer in model.modules()),
        "The model came in training mode and is left in evaluation mode, so the next epoch would train "
        "without dropout. Read model.training before you switch, and restore it before you return.",
    )
    require(not isinstance(result, torch.Tensor), "Return a Python float, not a tensor. Use .item().")
    wrong = {
        "That is a percentage. Return a fraction from 0 to 1.": 70,
        "That is the number of correct predictions. Divide it by the number of samples.": 7,
        "That is the fraction of wrong predictions. Count the correct ones.": 3 / 10,
        "That is the mean of the batch accuracies: the short last batch counts too much.": 2 / 3,
        "You counted the last batch as if it were full. Use its real length.": 7 / 12,
        "You divided by the number of batches. Divide by the number of samples.": 7 / 3,
        "That is the accuracy of the first batch alone. Return after the loop.": 3 / 4,
        "That is the accuracy of the last batch alone. Add up the counts of all batches.": 1 / 2,
        _LESSONS_COUNT: 7 / _VALIDATION_SIZE,
    }
    otherwise = "That is not the accuracy. A sample's prediction is its class with the largest logit."
    compare(result, 7 / 10, wrong, otherwise)

    result = run(training=False)
    require(
        not any(layer.training for layer in model.modules()),
        "The model came in evaluation mode and is left in training mode, so its next predictions would be "
        "random. Restore the mode that it came in.",
    )
    compare(result, 7 / 10, {}, "The result should not depend on the mode that the model comes in.")
    return "The result is repeatable, and the model is exactly as it was before."


class _Samples(list[dict[str, Any]]):
    """A dataset that allows only `len` and indexing, and explains why the usual shortcuts are mistakes."""

    def __getitems__(self, indices: list[int]) -> NoReturn:
        raise Mistake("That hands the work to DataLoader. Shuffle, group and stack the samples yourself.")

    @property
    def images(self) -> NoReturn:
        raise Mistake(
            "Read each sample with dataset[index]. Reaching inside the dataset skips its transform."
        )

    labels = images


def loader(answer: Any) -> str:
    def epoch(count: int, drop_last: bool) -> list[list[int]]:
        dataset = _Samples({"image": torch.full((3, 2, 2), float(i)), "label": i} for i in range(count))
        other_count = f"You asked for a sample beyond the check's {count}. Take the number from len(dataset)."
        other_size = "The check's images are 2 × 2, not the lesson's 28 × 28. torch.stack needs no size."
        with (
            explain_error(IndexError, "list index out of range", other_count),
            explain_error(RuntimeError, "28", other_size),
            explain_error(TypeError, "but got int", "The labels are plain numbers, so use torch.tensor."),
        ):
            batches = answer(dataset, 4, drop_last)
            require(
                isinstance(batches, Iterable) and not isinstance(batches, dict),
                "Use `yield`, once for each batch.",
            )
            batches = list(itertools.islice(batches, 50))
        found = []
        for batch in batches:
            require(
                isinstance(batch, dict) and {"image", "label"} <= set(batch),
                'A batch is a dict: "image", "label".',
            )
            labels = require_tensor(batch["label"], what='batch["label"]')
            images = require_tensor(
                batch["image"], (len(labels), 3, 2, 2), 'batch["image"], made with torch.stack,'
            )
            require(is_close(images[:, 0, 0, 0], labels), "Images and labels are in different orders.")
            require(
                not labels.is_floating_point(),
                "The labels became floats, but classes are integers. Use torch.tensor, with a small t.",
            )
            found.append(labels.tolist())
        return found

    first = epoch(14, False)
    sizes = [len(batch) for batch in first]
    order = list(itertools.chain(*first))
    require(sizes != [4, 4, 4], "The short last batch is missing, although drop_last is false.")
    mixes_stored_batches = any(len({index // 4 for index in batch}) > 1 for batch in first)
    require(
        order == sorted(order) or mixes_stored_batches,
        "The same samples always share a batch. Shuffle all the indices first, and group them afterwards.",
    )
    require(
        sizes == [4, 4, 4, 2], f"14 samples should give batches of 4, 4, 4 and 2, but yours have {sizes}."
    )
    require(
        sorted(order) == list(range(14)), "Some samples came twice and others never. Draw one permutation."
    )
    require(order != sorted(order), "The samples come in their stored order. Shuffle the indices.")
    require(first != epoch(14, False), "Two epochs had the same order. Draw a new one at each call.")
    require(len(epoch(14, True)) == 3, "With drop_last, the short last batch should be left out.")
    require(len(epoch(12, True)) == 3, "drop_last dropped a full batch. It should drop only a short one.")
    require(
        len(epoch(12, False)) == 3, "12 samples should give 3 batches of 4, with no empty one after them."
    )
    return "Every sample once, in a new order each epoch. That is the heart of a DataLoader."


def split(answer: Any) -> str:
    source = [{"image": torch.zeros(2), "label": 7, "name": "a"}]
    reads = itertools.count(1)

    def transform(image: Any) -> Any:
        require(not isinstance(image, dict), 'The transform got the whole sample. Give it the "image" alone.')
        return image + next(reads)

    wrapped = answer(source, transform)
    first = wrapped[0]
    require(
        isinstance(first, dict) and set(first) == set(source[0]),
        'Return a dict with all the sample\'s keys. There may be others besides "image" and "label".',
    )
    require(
        is_close(source[0]["image"], [0, 0]), "You wrote into the wrapped dataset's dict. Make a new one."
    )
    require(not is_close(first["image"], [0, 0]), "The image came back without the transform.")
    require(not is_close(wrapped[0]["image"], first["image"]), "The transform should run anew at every read.")
    require(first["label"] == 7, "The label should pass through unchanged.")
    return "Each split can now have a transform of its own."


def epoch_loss(answer: Any) -> str:
    model = nn.Linear(2, 1)
    inputs = torch.rand(9, 2)
    targets = torch.rand(9, 1)
    targets[-1] = 9  # an outlier, alone in the last batch, so that a wrong weight shows
    markers: list[weakref.ref[torch.Tensor]] = []
    graphs_alive = []  # how many earlier batches' graphs exist at each call

    def loss_fn(outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        graphs_alive.append(len([marker for marker in markers if marker() is not None]))
        loss: Any = mse_loss(outputs, wanted)
        if loss.grad_fn is not None:
            # Only the graph holds the marker, so the marker lives exactly as long as the graph.
            marker = torch.empty(0)
            loss.grad_fn.metadata["marker"] = marker
            markers.append(weakref.ref(marker))
        return loss

    result = answer(model, DataLoader(TensorDataset(inputs, targets), 4), loss_fn)
    require(
        not isinstance(result, torch.Tensor), "You returned a tensor, which may hold graphs. Use .item()."
    )
    errors = (model(inputs) - targets).square()
    means = torch.stack([batch.mean() for batch in errors.split(4)])
    wrong = {
        "That is the mean of the batch means: the short last batch counts too much.": means.mean(),
        "You divided a sum of batch means by the number of samples. Weight each mean first.": means.sum() / 9,
        "You weighted the last batch as if it were full. Use its real length.": means.sum() * 4 / 9,
        "You divided by the number of batches. Divide by the number of samples.": errors.sum() / 3,
        "That is the sum over the samples. Divide by their number.": errors.sum(),
        _LESSONS_COUNT: errors.sum() / _VALIDATION_SIZE,
    }
    compare(result, errors.mean(), wrong, "That is not the mean. Sum loss × batch length, then divide.")
    require(
        max(graphs_alive, default=0) < 2,
        "The number is right, but every batch's graph stays alive until the end. "
        "Call .item() on each loss, or use torch.no_grad().",
    )
    return "Every sample counts once, whatever the batch size."


def pad_collate(answer: Any) -> str:
    images = [torch.rand(3, 4, 2), torch.rand(3, 2, 5)]
    images[0][:, 0, 0] = 0
    padded, real = require_tuple(answer(images), "batch", "real")
    require(
        require_tensor(padded, what="The batch").shape[-2:] != (96, 96),
        "You padded to the lesson's 96 × 96. The check's images have other sizes: find the greatest ones.",
    )
    require_tensor(padded, (2, 3, 4, 5), "For images of 4 × 2 and 2 × 5, the batch")
    right = torch.stack([pad(images[0], (0, 3)), pad(images[1], (0, 0, 0, 2))])
    require(
        is_close(padded, right),
        "Each image belongs in the top left corner, with zeros below and to the right.",
    )
    require(
        require_tensor(real, (2, 4, 5), "The second result").dtype == torch.bool,
        "The second result should be boolean.",
    )
    not_black = right[:, 0] > 0
    inside = not_black.clone()
    inside[0, 0, 0] = True
    wrong = {"A black pixel of the image was taken for padding. Use the sizes, not the values.": not_black}
    compare(real, inside, wrong, "The second result should be true on real pixels and false on padding.")
    dtype = answer([(255 * image).byte() for image in images])[0].dtype
    require(dtype == torch.uint8, f"uint8 images came back as {dtype}. Give the zeros the images' dtype.")
    return "One batch, and a record of which pixels are real."
