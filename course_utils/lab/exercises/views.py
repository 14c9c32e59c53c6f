"""Checks for "Views and clones"."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._judging import (
    WatchResults,
    compare,
    explain_error,
    is_close,
    peak_numpy_bytes,
    require,
    require_tensor,
)

_EXPRESSIONS: dict[str, tuple[Callable[[Tensor], Tensor], str]] = {
    "a": (lambda x: x[2], "An integer index only changes where in the storage the tensor starts."),
    "b": (lambda x: x[[2]], "The index is a list, which could pick any rows in any order."),
    "c": (lambda x: x.float(), "x is float32 already, so there is nothing to convert."),
    "d": (lambda x: x.double(), "A double takes eight bytes, and x has only four for each number."),
    "e": (lambda x: x.flip(1), "Unlike NumPy, torch cannot step backwards through a storage."),
    "f": (lambda x: x.detach(), "detach cuts the link to the graph, not to the memory."),
    "g": (lambda x: x * 1, "Arithmetic writes its result somewhere new, even if nothing changes."),
    "h": (lambda x: x.reshape(24), "x is contiguous, so its numbers already lie in one line."),
}


def sharing(answer: Any) -> str:
    given = answer()
    require(isinstance(given, str | list | tuple | set), 'Return the letters as a string, such as "abc".')
    letters = set("".join(given).lower()) - set(", ")
    require(letters <= set(_EXPRESSIONS), "Use only the letters a to h.")
    x = torch.zeros(4, 6)
    for letter, (expression, reason) in _EXPRESSIONS.items():
        claimed = letter in letters
        shares = _storage(expression(x)) == _storage(x)
        require(claimed == shares, f"Look again at {letter}. {reason}")
    return "Yes. Two of those four share only because x happens to need no conversion."


def erase(answer: Any) -> str:
    for dtype in (np.uint8, np.float32):
        array = np.arange(1, 181).reshape(2, 3, 5, 6).astype(dtype)
        before = array.copy()
        right = array[1].copy()
        right[:, 1:3, 3:5] = 0
        no_channels = array[1].copy()
        no_channels[1:3, 3:5] = 0
        lessons_square = array[1].copy()
        lessons_square[:, 1:33, 3:35] = 0
        other_size = "The check's images are 5 × 6, not the lesson's 128 × 128. Assume no size."
        with explain_error((RuntimeError, ValueError), "128", other_size):
            result = require_tensor(answer(array, 1, 1, 3, 2), (3, 5, 6))
        require(
            np.array_equal(array, before),
            f"The square was erased in the stored {array.dtype} array too. Copy before you write.",
        )
        wrong = {
            "Nothing is erased in the result. Did you write to one tensor and return another?": before[1],
            "You sliced channels and rows. The channels come first: take them all with `:`.": no_channels,
            "Your square has the lesson's 32 pixels a side. Use the argument size.": lessons_square,
        }
        compare(result, right, wrong, "The wrong pixels are zero. Rows start at top, and columns at left.")
        require(
            result.untyped_storage().nbytes() <= result.nbytes, "You copied all the samples. Pick one first."
        )
    return "The sample is erased, and the stored array is untouched."


def swap(answer: Any) -> str:
    rows = torch.arange(12).view(4, 3)
    edited = rows.clone()
    answer(edited, 0, 2)
    one_cell = rows.clone()
    one_cell[0, 2] = rows[2, 0]
    lost = "One row was overwritten before it was read, and is gone. You held a view of it, not a copy."
    wrong = {
        "The tensor is unchanged. Assign into it, with tensor[...] = ...": rows,
        lost: rows[[2, 1, 2, 3]],
        "tensor[i, j] is one cell. A list, in a second pair of brackets, picks rows.": one_cell,
    }
    require(not is_close(edited, rows[[0, 1, 0, 3]]), lost)
    compare(edited, rows[[2, 1, 0, 3]], wrong, "Rows i and j should change places, and the others stay.")
    edited = rows.clone()
    answer(edited, 1, 1)
    require(
        is_close(edited, rows), "Swapping a row with itself changed it: both names were views of one row."
    )
    return "Both rows survived."


def cheap_crop(answer: Any) -> str:
    store = torch.rand(4, 3, 16, 20)
    before = store.clone()
    made: list[Tensor] = []  # they stay alive, so no address is used twice
    with WatchResults(made.append):
        result = answer(store, 2, 3, 5, 4, 1.5)
    require(is_close(store, before), "The store changed: an in-place operation wrote through the view.")
    right = before[2, :, 3:7, 5:9] * 1.5
    require(
        require_tensor(result).shape != before[2, 3:7, 5:9].shape,
        "You sliced channels and rows. The channels come first: take them all with `:`.",
    )
    require(
        result.shape != before[2, :, 3:67, 5:69].shape,
        "Your crop runs to the image's edge. The check's size is 4, not the lesson's 64: use the argument.",
    )
    wrong = {"Leave the values unclamped: only multiply.": right.clamp(0, 1)}
    otherwise = "The values should be the crop at (top, left), times gain."
    compare(require_tensor(result, (3, 4, 4)), right, wrong, otherwise)
    storages = {_storage(tensor): tensor.untyped_storage().nbytes() for tensor in made}
    storages.pop(_storage(store), None)  # views of the store cost nothing
    sizes = [size for size in storages.values() if size >= right.nbytes]
    small_in_torch = max(sizes, default=0) <= right.nbytes
    large = torch.zeros(4, 3, 300, 300)  # so that a copy made through NumPy stands out
    require(
        small_in_torch and peak_numpy_bytes(lambda: answer(large, 2, 3, 5, 4, 1.5)) < large[0, 0].nbytes,
        "Safe, but you made a tensor larger than the crop. Crop first.",
    )
    require(len(sizes) <= 1, "Safe, but the crop is copied twice. Multiplying makes a new tensor already.")
    return "One allocation, of just the size of the crop."


def detector(answer: Any) -> str:
    class Reader:
        def __init__(self, edit: Callable[[Tensor, int], Any], missing: bool) -> None:
            self.edit = edit
            self.stored = torch.ones(4, 2)
            if missing:
                self.stored[0, 0] = torch.nan

        def __len__(self) -> int:
            return 4

        def __getitem__(self, index: int) -> Any:
            return self.edit(self.stored[index], index)

    def verdict(edit: Callable[[Tensor, int], Any], missing: bool = False) -> bool:
        dataset = Reader(edit, missing)
        return bool(answer(dataset, dataset.stored))

    caught = verdict(lambda row, _: row.add_(1))
    accused = verdict(lambda row, _: row + 1)
    require(caught or not accused, "The answer is the wrong way round. Return True if the tensor changed.")
    require(caught, "You missed an in-place edit. Is your snapshot a real copy?")
    require(not accused, "You accused a dataset that changes nothing.")
    require(
        verdict(lambda row, i: row.add_(1 if i == 3 else 0)),
        "You missed an edit of the last sample. Read them all.",
    )
    require(
        verdict(lambda row, _: row.add_(1e-6)),
        "You missed a tiny edit. Tiny edits add up: allow no tolerance.",
    )
    require(not verdict(lambda row, _: row, missing=True), "A stored NaN raised a false alarm.")
    require(
        verdict(lambda row, _: row.nan_to_num_(), missing=True),
        "You missed a NaN that was filled in with 0. Compare where the NaNs are, too.",
    )
    require(
        verdict(lambda row, _: np.add(row.numpy(), [1, -1], out=row.numpy())),
        "You missed a write through NumPy that leaves the sum as it was. Compare every value.",
    )
    return "It catches the smallest edit, and NaN does not fool it."


def _storage(value: Tensor) -> int:
    return value.untyped_storage().data_ptr()
