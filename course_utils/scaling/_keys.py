"""The keys that carry a scale from the sampler to the dataset."""

from typing import Any, NoReturn


class ScaledKey(tuple[int, float]):
    """An `(index, scale)` tuple that explains the mistake if it is used as a plain index."""

    place: tuple[int, ...]
    """The seed, epoch, rank and position in the epoch. They seed what the dataset draws for this key."""

    def __index__(self) -> NoReturn:
        raise TypeError(
            f"ScaledBatchSampler's key {self} is (index, scale), but it was used as an index. "
            "Wrap the dataset in ScaledDataset, outside any Subset or ConcatDataset."
        )

    def __lt__(self, other: Any) -> bool:
        if isinstance(other, tuple):
            return super().__lt__(other)
        self.__index__()  # ConcatDataset begins with `index < 0`, which should raise the same error
