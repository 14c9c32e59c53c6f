"""Checks for "Who gets seen"."""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ._judging import (
    Mistake,
    call_on_copies,
    compare,
    explain_error,
    is_close,
    require,
    require_indices,
    require_parts,
    require_split,
    require_tuple,
)


def full_batches(answer: Any) -> str:
    def epoch(count: int) -> list[list[int]]:
        result = answer(count, 4)
        require(isinstance(result, Iterable), "Return a list of batches.")
        batches = list(itertools.islice(result, 100))
        require(
            all(torch.as_tensor(batch).ndim == 1 for batch in batches),
            "That is one flat list of indices. Cut it into a list for each batch.",
        )
        return [[int(index) for index in batch] for batch in batches]

    epochs = [epoch(14) for _ in range(30)]
    for batches in epochs:
        sizes = [len(batch) for batch in batches]
        indices = list(itertools.chain(*batches))
        require(sizes != [4, 4, 4, 2], "The short last batch is still there. Leave it out.")
        require(sizes == [4, 4, 4], f"14 samples should give three batches of 4, but yours have {sizes}.")
        require(set(indices) <= set(range(14)), "With 14 samples, the indices go from 0 to 13.")
        require(len(set(indices)) == 12, "A sample comes twice in one epoch. Draw one permutation.")
    require(epochs.count(epochs[0]) < 30, "Every epoch has the same batches. Shuffle anew at each call.")
    seen = {index for batches in epochs for batch in batches for index in batch}
    never_seen = sorted(set(range(14)) - seen)
    require(
        not never_seen,
        f"In 30 epochs, the samples {never_seen} never came. Shuffle all indices first, and then cut.",
    )
    require(
        any(max(batch) - min(batch) > 3 for batches in epochs for batch in batches),
        "Each batch holds neighbours, which in sorted data have one class. Shuffle the single indices.",
    )
    even = epoch(12)
    require(even, "12 samples gave no batch at all. With nothing to cut, order[:-0] is empty.")
    require(len(even) == 3, "12 samples fill three batches of 4 exactly, so nothing should be left out.")
    return "Full batches, and the samples that one epoch leaves out come in another."


def weights(answer: Any) -> str:
    labels = torch.tensor([3, 0, 0, 1, 0, 3, 0, 0, 3, 0])  # there is no class 2
    no_entry = "Your table has no entry for the unused class, so the later ones moved. bincount() has one."
    with explain_error(IndexError, "out of", no_entry):
        result = torch.as_tensor(call_on_copies(answer, labels))
    require(
        result.shape not in [(3,), (4,)],
        "That is one weight for each class, so the sampler would draw only the first few samples. "
        "Look up each sample's class in it.",
    )
    require(result.shape == (10,), f"10 labels need weights of shape (10,), not {tuple(result.shape)}.")
    require(
        result.isfinite().all() and (result > 0).all(),
        "Some weights are 0 or not finite. Keep them as floats, and do not divide by a sum that includes "
        "1 / 0 for the unused class.",
    )
    sizes = labels.bincount()[labels]

    def chances(values: Tensor) -> Tensor:
        return values / values.sum()

    in_sorted_order = chances(1 / sizes[labels.argsort()])
    wrong = {
        "Common classes get the larger weights, which makes it worse. Take the inverse.": chances(sizes),
        "All weights are equal, so nothing is balanced.": chances(torch.ones(10)),
        "These weights fit sorted labels only. Look up each sample's own class.": in_sorted_order,
    }
    totals = torch.zeros(4).index_add(0, labels, chances(result).float())[[0, 1, 3]]
    shares = ", ".join(f"{total:.0%}" for total in totals.tolist())
    otherwise = f"The three classes would get {shares} of the draws. Give each sample 1 / its class's size."
    if is_close(totals, [1 / 3] * 3):
        otherwise = "The classes are balanced, but samples of one class should have equal weights."
    compare(chances(result), chances(1 / sizes), wrong, otherwise)
    return "Each class gets the same share of the draws, in whatever order the samples are stored."


def groups(answer: Any) -> str:
    numbers = torch.tensor([3, 7, 12, 18, 40, 41, 55, 90, 104, 230])
    members = numbers.repeat_interleave(torch.tensor([9, 1, 4, 2, 7, 3, 1, 5, 2, 6]))[torch.randperm(40)]

    def training_groups(fraction: float) -> set[int]:
        train, valid = require_parts(call_on_copies(answer, members, fraction))
        require(230 not in train + valid, "Those are group numbers. Return the indices of their samples.")
        require_split(train, valid, len(members))
        chosen = set(members[train].tolist())
        shared = chosen & set(members[valid].tolist())
        require(
            not shared,
            f"{len(shared)} of the 10 groups have samples in both parts, so they leak. Split the groups, and "
            "let each sample follow its group.",
        )
        wanted = round(10 * fraction)
        require(len(chosen) != 10 - wanted, "The parts have changed places. `fraction` is for training.")
        require(len(chosen) < 10, "Every group is in training. Take the fraction of the number of groups.")
        require(
            len(chosen) == wanted,
            f"round({fraction} * 10 groups) is {wanted}, but training got {len(chosen)}. Choose "
            "among the group numbers that occur, which groups.unique() gives. If you used "
            "random.shuffle, change to torch.randperm: random.shuffle repeats values of a tensor.",
        )
        return chosen

    training_groups(0.38)
    require(
        len({frozenset(training_groups(0.7)) for _ in range(5)}) > 1,
        "Every call chooses the same groups. Low numbers may be the oldest ones, so shuffle them, and leave "
        "the seed to the caller.",
    )
    return "Each group lies on one side, so the validation samples are really new."


class _BugInTheCode(ValueError):
    pass


class _Files:
    """Eight samples, of which some raise an error. It counts the reads."""

    def __init__(self, errors: dict[int, Exception]) -> None:
        self.errors = errors
        self.reads: Counter[int] = Counter()

    def __len__(self) -> int:
        return 8

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        index = range(len(self))[index]
        self.reads[index] += 1
        if index in self.errors:
            raise self.errors[index]
        return torch.zeros(1, 2, 2), 0


def unreadable(answer: Any) -> str:
    files = _Files({2: OSError("truncated"), 3: OSError("truncated"), 7: FileNotFoundError("missing")})
    escaped = "An OSError got out of your function. Read dataset[index] inside a `try`, and catch OSError."
    with explain_error(OSError, "", escaped):
        good, bad = require_tuple(answer(files), "readable", "unreadable")
    require(files.reads, "No sample was read. A file shows its damage only when you read it.")
    require(
        not any(isinstance(item, tuple) for item in good),
        "Return the indices, and not the samples themselves.",
    )
    good = require_indices(good, "The first result")
    bad = require_indices(bad, "The second result")
    require(len(files.reads) > 3, "You stopped at the first error. Put the `try` inside the loop.")
    require(good != [2, 3, 7], "The lists have changed places. The readable samples come first.")
    require(not set(good) & set(bad), "An unreadable sample is listed as readable too.")
    require(
        (sorted(good), sorted(bad)) == ([0, 1, 4, 5, 6], [2, 3, 7]),
        f"Of eight samples, 2, 3 and 7 cannot be read, but you returned {good} and {bad}.",
    )
    require(max(files.reads.values()) == 1, "Some samples were read twice, which doubles the time.")
    try:
        answer(_Files({5: _BugInTheCode()}))
    except _BugInTheCode:
        return "Every damaged file is known before the training, and bugs in the code stay loud."
    raise Mistake("A ValueError from a bug in the code was taken for a damaged file. Catch only OSError.")


def near_copies(answer: Any) -> str:
    train = torch.randint(20, 200, (7, 3, 6, 5), dtype=torch.uint8)
    valid = torch.randint(20, 200, (8, 3, 6, 5), dtype=torch.uint8)
    valid[1] = train[5]
    valid[2] = train[0] + 3
    valid[3] = 0
    valid[4] = train[6] - 3
    valid[5] = train[3]
    valid[5, :, 0, 0] = 255  # one pixel differs greatly, and the mean hardly
    valid[6] = train[2].flip(-1)  # the same mean, but another image
    valid[7] = train[4] + 12
    with explain_error(RuntimeError, "floating point", "The images are uint8. Convert before you subtract."):
        found = sorted(require_indices(call_on_copies(answer, train, valid, 10), "The result"))
    require(found != [0, 3, 5, 6], "Those are the training images' indices. Return the validation images'.")
    require(len(found) < 8, "Every image counts as a copy. The limit is on the scale from 0 to 255.")
    require(6 not in found, "Two images with the same mean count as copies. Take abs() before the mean.")
    require(1 in found, "An exact copy was missed. Compare each validation image with every training image.")
    require(
        (2 in found) == (4 in found),
        "Of a brighter and a darker copy, only one was found. uint8 differences wrap round: convert first.",
    )
    require(2 in found, "Only exact copies were found. Compare the mean difference with limit, not the sum.")
    require(5 in found, "A copy with one changed pixel was missed. Use the mean of the absolute differences.")
    require(
        found == [1, 2, 4, 5],
        f"The validation images 1, 2, 4 and 5 are within the limit, but you returned {found}.",
    )
    return "Copies are found even if they were saved again or made a little brighter."
