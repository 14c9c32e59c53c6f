"""Reading the user's dataset, and refusing it if a sample is not always the same."""

import io
import sys
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader, Dataset

from .._core.generators import stored_generators
from .._core.progress import Progress
from .._core.rng import global_generators, state_bytes
from .._core.state import roots, walk
from .pictures import decode_pictures, shrink
from .records import Classes, Record, decode, encode
from .stamps import Stamps, find_stand_ins, watch

PROBES = 16  # samples that are read three times in a row, and again after all the others
STRIDE = 128  # one sample in this many is read three times too
_ADVICE = (
    "A cached random crop would be the same crop for ever. Cache the dataset without its random transforms, "
    "and apply them afterwards, as with DataLoader(cached, collate_fn=pipeline.collate)."
)


class Source(Dataset[Any]):
    """A dataset that is being cached, or compared with its cache."""

    def __init__(self, dataset: Any, max_side: int | None, workers: int) -> None:
        self.dataset = dataset
        self.max_side = max_side
        self.workers = workers
        self.length = len(dataset)
        self.probes = {(self.length - 1) * step // (PROBES - 1) for step in range(PROBES)}
        self.classes: Classes = {}
        self._generators: list[Any] = []
        self._state: list[bytes] = []  # of the generators, after the last read
        self._modules = 0  # how many there were at the last search for stand-ins

    def records(self, opened: Stamps, title: str) -> Iterator[tuple[int, Record]]:
        """Yield every index with its record, and add to `opened` what the reads open."""
        # Forked workers would share the position of an open file, and get each other's samples.
        holds_file = self.workers and any(
            issubclass(type(node.value), io.IOBase) for node in walk(roots(dataset=self.dataset))
        )
        workers = 0 if holds_file else self.workers
        loader = DataLoader(self, None, sampler=range(self.length), num_workers=workers, collate_fn=tuple)
        probed = {}
        for index, (record, stamps) in enumerate(Progress(loader, desc=title, unit=" samples")):
            opened.update({path: stamp for path, stamp in stamps.items() if path not in opened})
            if index in self.probes:
                probed[index] = record.checksum()
            yield index, record
        for index, checksum in probed.items():
            self._confirm(index, checksum, opened)

    def __getitem__(self, index: int) -> tuple[Record, Stamps]:
        """Return a record, with only the names of its classes, and the files that reading it opened.

        A flip that happens one time in ten seldom shows in two reads, but its draw always does. A dataset
        that seeds a generator from the index is sound, and leaves it in the same state after both reads.
        """
        opened: Stamps = {}
        record = self.record(index, opened)
        if not self._generators:  # the dataset may make its generator on first use
            self._generators = [*global_generators().values(), *stored_generators(self.dataset)]
        before, self._state = self._state, self._random_state()
        has_imported = self._modules != len(sys.modules)  # so the read was not fully watched
        is_suspect = self._state != before or has_imported or index in self.probes or index % STRIDE == 0
        for _ in range(2 if is_suspect else 0):
            self._confirm(index, record.checksum(), opened)
            if self._random_state() != self._state:
                raise ValueError(f"Reading dataset[{index}] draws random numbers. {_ADVICE}")
        return record._replace(classes=dict.fromkeys(record.classes)), opened

    def record(self, index: int, opened: Stamps, modes: tuple[str, ...] = ()) -> Record:
        """Return a sample as it is stored, and keep its classes. `modes` is for `decode_pictures`."""
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            self._stand_ins = find_stand_ins()
        try:
            with watch(opened, self._stand_ins):
                sample = decode_pictures(self.dataset[index], modes)
        except Exception as error:
            raise RuntimeError(
                f"Reading dataset[{index}] for the cache failed with {type(error).__name__}: {error}\n"
                "Fix that sample, or leave it out with torch.utils.data.Subset."
            ) from error
        try:
            sample = sample if self.max_side is None else shrink(sample, self.max_side)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"max_side={self.max_side} cannot be applied to dataset[{index}]. {error}") from error
        record = encode(sample, f"dataset[{index}]")
        if record.classes.keys() - self.classes.keys():
            _check_round_trip(record, index)
            self.classes.update(record.classes)
        return record

    def _confirm(self, index: int, checksum: str, opened: Stamps) -> None:
        if self.record(index, opened).checksum() != checksum:
            raise ValueError(f"dataset[{index}] was read twice, and gave two different samples. {_ADVICE}")

    def _random_state(self) -> list[bytes]:
        return list(map(state_bytes, self._generators))


def _check_round_trip(record: Record, index: int) -> None:
    """Raise an error unless the user's classes can be made again from what is stored."""
    refusal = TypeError(
        f"dataset[{index}] has a class that cannot be made again from its items, among "
        f"{', '.join(record.classes)}. Use a plain dict, list or tuple, a named tuple or a dataclass."
    )
    try:
        again = encode(decode(record), "sample")
    except Exception as error:
        raise refusal from error
    if again.checksum() != record.checksum():
        raise refusal
