"""Checks for "Worker copies". Answers run in real workers, under this machine's start method."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

from ..._core.tree import leaves
from ._judging import compare, explain_error, is_close, require, worker_loader


def shared(answer: Any) -> str:
    dataset = answer(1.0)
    require(isinstance(dataset[0], float), "A sample should be a Python float. Use .item().")
    kinds = (AttributeError, IndexError)
    with (
        explain_error(kinds, "0-dim", "A tensor with no dimensions has no [0]. Write into it with fill_."),
        explain_error(kinds, "'float' object", "set_scale replaced the tensor by a float. Write into it."),
    ):
        dataset.set_scale(0.75)
        sample = dataset[0]
    require(is_close(sample, 0.75), "Even without workers, a sample does not show the scale that was set.")
    require(is_close(answer(0.25)[0], 0.25), "The first scale is not always 1. Store the one that is given.")
    # Spawning shares every tensor by itself, which would let this mistake through on Windows and macOS.
    tensors = [value for value in vars(answer(1.0)).values() if isinstance(value, torch.Tensor)]
    require(
        not tensors or any(t.is_shared() for t in tensors),
        "Your tensor is not in shared memory. Call share_memory_().",
    )
    loader = worker_loader(dataset, 1, persistent_workers=True)
    require(is_close(list(loader), [0.75, 0.75]), "The worker did not start with the current scale.")
    dataset.set_scale(0.5)
    require(
        is_close(list(loader), [0.5, 0.5]),
        "The running worker still has the old scale. Keep it in a shared tensor, and write into that tensor: "
        "assigning to the attribute changes only your own copy.",
    )
    return "A running worker saw the new value."


def late(answer: Any) -> str:
    rule = "The prefetch_factor × num_workers batches after `used` are already requested. Which comes next?"
    wrong = {
        "That is the last batch that may have the old value. The one after it is sure.": 22,
        "The next batch was requested before the change, since workers run ahead.": 11,
        "Each worker runs ahead by prefetch_factor batches, so multiply the two.": 18,
        "Every one of the num_workers workers has prefetch_factor batches.": 14,
        "The check's prefetch_factor is not the default of 2. Use the argument.": 19,
        "That is the number of late batches. Count on from batch `used`.": 12,
        "Count on from batch `used`, and not from batch 0.": 13,
    }
    compare(answer(10, 4, 3), 23, wrong, rule)
    compare(answer(0, 1, 5), 6, {}, rule)
    compare(answer(7, 0, 2), 8, {}, "With no workers nothing is prefetched, so the next batch is sure.")
    return "The first batch that is requested after the change is sure to have it."


class _Draws(Dataset[float]):
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: int) -> float:
        return float(self.rng.random())


def reseed(answer: Any) -> str:
    # The answer runs in `__getitem__`, not as `worker_init_fn`, so that an error ends the worker cleanly.
    class Guarded(_Draws):
        def __getitem__(self, index: int) -> float:
            answer(getattr(get_worker_info(), "id", 0))
            return super().__getitem__(index)

    def epoch(seed: int, workers: int) -> list[float]:
        torch.manual_seed(seed)
        return list(worker_loader(Guarded(), workers, sampler=range(workers)))

    too_large = (
        "The worker's seed is too large for np.random.seed, which would not touch the stored rng anyway. "
        "default_rng takes a seed of any size."
    )
    with explain_error(ValueError, "Seed must be between", too_large):
        first = epoch(0, 2)
    without_reseeding = _Draws()[0]
    require(
        first != [without_reseeding, without_reseeding],
        "The stored rng has not changed. Assign to the worker's dataset.rng: seeding a global generator "
        "does not touch it, and nor does returning a new one.",
    )
    require(first[0] != first[1], "Both workers draw the same numbers. The seed must depend on the worker.")
    require(
        epoch(1, 1)[0] != first[0],
        "The workers differ, but each epoch repeats the last. The id is the same in every epoch.",
    )
    require(
        epoch(0, 1)[0] == first[0],
        "Nothing repeats, but torch.manual_seed cannot reproduce the run. Use .seed.",
    )
    return "Each worker and each epoch has its own random numbers, and one seed reproduces them all."


def shard(answer: Any) -> str:
    items = list(range(10, 17))
    no_worker = "Without workers, get_worker_info() is None. Yield everything then."
    no_iterator = "__iter__ must return an iterator. Use iter(...) or yield from."
    with (
        explain_error(AttributeError, "NoneType", no_worker),
        explain_error(TypeError, "non-iterator", no_iterator),
    ):
        alone = list(answer(items))
    require(
        alone, "Without workers, nothing came. In a function that has a yield, `return items` yields nothing."
    )
    require(
        alone not in (list(range(6)), items[:6]),
        "You assume the lesson's stream of six numbers. Yield from self.items, whatever it holds.",
    )
    require(alone == items, f"Without workers, the stream should be {items}, but it is {alone}.")
    found = sorted(worker_loader(answer(items), 3))
    require(len(found) != 3 * len(items), "Each of three workers read the whole stream.")
    require(
        found != sorted(items + items[2::2]),
        "You assume two workers, as in the lesson, but the check has three. Use num_workers.",
    )
    require(
        len(set(found)) == len(found), "With three workers, some items came twice. Use id and num_workers."
    )
    require(
        found == items,
        f"With three workers, {sorted(set(items) - set(found))} never came. Who reads the remainder?",
    )
    return "Every item arrives once, with workers or without."


def pack(answer: Any) -> str:
    strings = ["a.jpg", "", "café/猫.png", "z", "two\nlines, a b", *(f"image_{i}.jpg" for i in range(200))]
    packed = answer(list(strings))
    held = [leaf for _, leaf in leaves(vars(packed))]
    require(
        len(held) < 20 and not any(isinstance(x, np.ndarray) and x.dtype == object for x in held),
        "There is still a Python object for each string, in a list or an object array. Offsets count too.",
    )
    for index, string in enumerate(strings):
        try:
            found = packed[index]
        except UnicodeDecodeError:
            found = ""
        require(isinstance(found, str), f"Return a str, not {type(found).__name__}.")
        if "\n" in string:
            advice = "A string may hold your separator. Keep the offsets instead."
        elif string.isascii():
            advice = "Check the offsets."
        else:
            advice = "Count bytes, not characters."
        require(found == string, f"String {index} came back as {found!r}, not {string!r}. {advice}")
    return "A handful of objects, however many strings."
