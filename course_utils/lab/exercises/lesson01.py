"""Checks for "Datasets and loaders"."""

import itertools
import weakref
from collections.abc import Iterable
from typing import Any, NoReturn

import torch
from torch.nn.functional import mse_loss, pad
from torch.utils.data import DataLoader, TensorDataset

from ._judging import Mistake, call, close, compare, explaining, need, parts, tensor


class _Samples(list[dict[str, Any]]):
    """A dataset that notices when it is asked for more than a length and one sample."""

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
        batches = answer(dataset, 4, drop_last)
        need(
            isinstance(batches, Iterable) and not isinstance(batches, dict),
            "Use `yield`, once for each batch.",
        )
        found = []
        for batch in itertools.islice(batches, 50):
            need(
                isinstance(batch, dict) and {"image", "label"} <= set(batch),
                'A batch is a dict: "image", "label".',
            )
            labels = tensor(batch["label"], what='batch["label"]')
            images = tensor(batch["image"], (len(labels), 3, 2, 2), 'batch["image"], made with torch.stack,')
            need(close(images[:, 0, 0, 0], labels), "Images and labels are in different orders.")
            need(
                not labels.is_floating_point(),
                "The labels became floats, but classes are integers. Use torch.tensor, with a small t.",
            )
            found.append(labels.tolist())
        return found

    first = epoch(14, False)
    sizes, order = [len(batch) for batch in first], list(itertools.chain(*first))
    need(sizes != [4, 4, 4], "The short last batch is missing, although drop_last is false.")
    need(
        order == sorted(order) or any(len({i // 4 for i in batch}) > 1 for batch in first),
        "The same samples always share a batch. Shuffle all the indices first, and group them afterwards.",
    )
    need(sizes == [4, 4, 4, 2], f"14 samples should give batches of 4, 4, 4 and 2, but yours have {sizes}.")
    need(sorted(order) == list(range(14)), "Some samples came twice and others never. Draw one permutation.")
    need(order != sorted(order), "The samples come in their stored order. Shuffle the indices.")
    need(first != epoch(14, False), "Two epochs had the same order. Draw a new one at each call.")
    need(len(epoch(14, True)) == 3, "With drop_last, the short last batch should be left out.")
    need(len(epoch(12, True)) == 3, "drop_last dropped a full batch. It should drop only a short one.")
    need(len(epoch(12, False)) == 3, "12 samples should give 3 batches of 4, with no empty one after them.")
    return "Every sample once, in a new order each epoch. That is the heart of a DataLoader."


def picture(answer: Any) -> str:
    mean, std = torch.tensor([0.4, 0.5, 0.6]), torch.tensor([0.2, 0.25, 0.3])
    original = torch.linspace(-0.2, 1.2, 60).view(4, 5, 3)
    normalised = (original - mean) / std
    misaligned = (
        "mean and std line up with the last dimension, which is the width. Move the channels last first."
    )
    with explaining(RuntimeError, "must match the size", misaligned):
        result = tensor(call(answer, normalised.movedim(-1, 0).contiguous(), mean, std), (4, 5, 3))
    need(result.dtype == torch.uint8, f"The result should be uint8, from 0 to 255, but it is {result.dtype}.")
    need(result.max() > 1, "The picture is black: multiply by 255 before you convert.")
    wrong = {
        "Values outside the range wrapped round. Clamp before you convert.": (255 * original).byte(),
        "The picture is still normalised. Undo that first.": 255 * normalised.clamp(0, 1),
        "The steps are in the wrong order: multiply by std, then add mean.": 255
        * ((normalised + mean) * std).clamp(0, 1),
    }
    otherwise = "The values are off. Undo the normalisation, clamp to 0 to 1, then scale to 255."
    compare(result, 255 * original.clamp(0, 1), wrong, otherwise, tolerance=1.01)
    return "True colours, and nothing wraps round."


def split(answer: Any) -> str:
    source = [{"image": torch.zeros(2), "label": 7, "name": "a"}]
    reads = itertools.count(1)

    def transform(image: Any) -> Any:
        need(not isinstance(image, dict), 'The transform got the whole sample. Give it the "image" alone.')
        return image + next(reads)

    wrapped = answer(source, transform)
    first = wrapped[0]
    need(
        isinstance(first, dict) and set(first) == set(source[0]),
        'Return a dict with all the sample\'s keys. There may be others besides "image" and "label".',
    )
    need(close(source[0]["image"], [0, 0]), "You wrote into the wrapped dataset's dict. Make a new one.")
    need(not close(first["image"], [0, 0]), "The image came back without the transform.")
    need(not close(wrapped[0]["image"], first["image"]), "The transform should run anew at every read.")
    need(first["label"] == 7, "The label should pass through unchanged.")
    return "Each split can now have a transform of its own."


def epoch_loss(answer: Any) -> str:
    model, inputs, targets = torch.nn.Linear(2, 1), torch.rand(9, 2), torch.rand(9, 1)
    targets[-1] = 9
    markers: list[weakref.ref[torch.Tensor]] = []
    alive = []

    def loss_fn(outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        alive.append(sum(marker() is not None for marker in markers))
        loss: Any = mse_loss(outputs, wanted)
        if loss.grad_fn is not None:  # the marker lives as long as this batch's graph
            markers.append(weakref.ref(loss.grad_fn.metadata.setdefault("marker", torch.empty(0))))
        return loss

    result = answer(model, DataLoader(TensorDataset(inputs, targets), 4), loss_fn)
    need(not isinstance(result, torch.Tensor), "You returned a tensor, which may hold graphs. Use .item().")
    errors = (model(inputs) - targets).square()
    means = torch.stack([batch.mean() for batch in errors.split(4)])
    wrong = {
        "That is the mean of the batch means: the short last batch counts too much.": means.mean(),
        "You divided a sum of batch means by the number of samples. Weight each mean first.": means.sum() / 9,
        "You weighted the last batch as if it were full. Use its real length.": means.sum() * 4 / 9,
        "You divided by the number of batches. Divide by the number of samples.": errors.sum() / 3,
        "That is the sum over the samples. Divide by their number.": errors.sum(),
    }
    compare(
        result,
        errors.mean(),
        wrong,
        "That is not the mean over samples. Sum loss × batch length, then divide.",
    )
    need(
        max(alive, default=0) < 2,
        "The number is right, but every batch's graph stays alive until the end. "
        "Call .item() on each loss, or use torch.no_grad().",
    )
    return "Every sample counts once, whatever the batch size."


def pad_collate(answer: Any) -> str:
    images = [torch.rand(3, 4, 2), torch.rand(3, 2, 5)]
    images[0][:, 0, 0] = 0
    padded, real = parts(answer(images), "batch", "real")
    tensor(padded, (2, 3, 4, 5), "For images of 4 × 2 and 2 × 5, the batch")
    right = torch.stack([pad(images[0], (0, 3)), pad(images[1], (0, 0, 0, 2))])
    need(
        close(padded, right), "Each image belongs in the top left corner, with zeros below and to the right."
    )
    need(
        tensor(real, (2, 4, 5), "The second result").dtype == torch.bool,
        "The second result should be boolean.",
    )
    inside = right[:, 0] > 0
    wrong = {
        "A black pixel of the image was taken for padding. Use the sizes, not the values.": inside.clone()
    }
    inside[0, 0, 0] = True
    compare(real, inside, wrong, "The second result should be true on real pixels and false on padding.")
    dtype = answer([(255 * image).byte() for image in images])[0].dtype
    need(dtype == torch.uint8, f"uint8 images came back as {dtype}. Give the zeros the images' dtype.")
    return "One batch, and a record of which pixels are real."


EXERCISES = {
    "01-loader": loader,
    "01-picture": picture,
    "01-split": split,
    "01-epoch-loss": epoch_loss,
    "01-pad-collate": pad_collate,
}
