"""The keys that carry a scale from the sampler to the dataset."""

from typing import Any, NoReturn


class ScaledKey(tuple[int, float]):
    """`(index, scale)`. Its `place` in the run seeds what the dataset draws for it."""

    place: tuple[int, ...]

    def __index__(self) -> NoReturn:
        raise TypeError(
            f"ScaledBatchSampler's key {self} is (index, scale), but it was used as an index. "
            "Wrap the dataset in ScaledDataset, outside any Subset or ConcatDataset."
        )

    def __lt__(self, other: Any) -> bool:  # ConcatDataset begins by asking whether the index is negative
        return super().__lt__(other) if isinstance(other, tuple) else self.__index__()
