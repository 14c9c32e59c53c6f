"""Reading the user's dataset, and refusing it if a sample is not always the same."""

from collections.abc import Sequence
from typing import Any

from .._core.fingerprints import fingerprint
from .._core.generators import stored_generators
from .._core.rng import global_generators, state_bytes
from .._core.state import roots, walk
from .manifest import PROBES
from .pictures import COLOUR_MODES, PICTURE_MODES, decode_pictures, shrink
from .records import Classes, Record, encode

_ADVICE = (
    "A cached random crop would be the same crop for ever. Cache the dataset without its random transforms, "
    "and apply them afterwards, as with DataLoader(cached, collate_fn=pipeline.collate)."
)


class Source:
    """A dataset that is being cached, or compared with its cache."""

    def __init__(self, dataset: Any, max_side: int | None) -> None:
        self.dataset = dataset
        self.max_side = max_side
        self.length = len(dataset)
        spread = {(self.length - 1) * step // (PROBES - 1) for step in range(PROBES)}
        # The samples that stand for the rest, evenly spread from the first to the last.
        self.probes = sorted(spread) if self.length else []
        # The digest of the first read of each sample that is watched.
        self.digests: dict[int, str] = {}
        self.classes: Classes = {}
        self._find_generators()

    def read(self, index: int) -> Any:
        """Return a sample with its pictures decoded."""
        try:
            return decode_pictures(self.dataset[index])
        except Exception as error:
            raise RuntimeError(
                f"Reading dataset[{index}] for the cache failed with {type(error).__name__}: {error}\n"
                "Fix that sample, or leave it out with torch.utils.data.Subset."
            ) from error

    def record(self, index: int, watch: bool = False) -> Record:
        """Return a sample as it is stored. Once it is watched, every later read must give the same."""
        sample = self.read(index)
        if watch or index in self.digests:
            self._compare(index, sample)
        return encode(self._shrink(index, sample), f"dataset[{index}]")

    def check_repeatable(self, indices: Sequence[int]) -> None:
        """Read each sample twice, and raise an error if it differs or if it uses up random numbers.

        A flip that happens one time in ten seldom shows in two reads, but its draw always does. A dataset
        that seeds a generator from the index is sound, and leaves it in the same state after both reads.
        """
        for index in indices:
            self.record(index, watch=True)
            if index == indices[0]:  # the dataset may make its generator on first use
                self._find_generators()
            before = self.random_state()
            self.record(index)
            if self.random_state() != before:
                raise ValueError(f"Reading dataset[{index}] draws random numbers. {_ADVICE}")

    def earlier_digests(self, index: int) -> list[str]:
        """Return the digests that version 0.2.0 may have stored, which told pictures by their mode alone."""
        forms = (decode_pictures(self.dataset[index], modes) for modes in (COLOUR_MODES, PICTURE_MODES))
        return [encode(sample, f"dataset[{index}]").digest() for sample in forms]

    def random_state(self) -> list[bytes]:
        """Return the states of the global generators and the dataset's own, in a form that compares."""
        return list(map(state_bytes, self.generators))

    def state(self) -> list[Any]:
        """Return a summary of all that the dataset holds, which differs once a read has changed any of it."""
        found = ((node.value, fingerprint(node)) for node in walk(roots(dataset=self.dataset)))
        return [(each.content, each.kind == "object" and id(value)) for value, each in found]

    def _find_generators(self) -> None:
        self.generators = [*global_generators().values(), *stored_generators(self.dataset)]

    def _shrink(self, index: int, sample: Any) -> Any:
        try:
            return sample if self.max_side is None else shrink(sample, self.max_side)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"max_side={self.max_side} cannot be applied to dataset[{index}]. {error}") from error

    def _compare(self, index: int, sample: Any) -> None:
        record = encode(sample, f"dataset[{index}]")
        self.classes.update(record.classes)
        digest = record.digest()
        if self.digests.setdefault(index, digest) != digest:
            raise ValueError(f"dataset[{index}] was read twice, and gave two different samples. {_ADVICE}")
