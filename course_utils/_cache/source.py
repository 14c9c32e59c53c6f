"""Reading the user's dataset, and refusing it if a sample is not always the same."""

import io
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from torch.utils.data import DataLoader, Dataset

from .._core.file_access import FileWatcher
from .._core.generators import stored_generators
from .._core.progress import ProgressBar
from .._core.rng import global_generators, state_bytes
from .._core.state import roots, walk
from .pictures import decode_pictures, shrink
from .records import Classes, Record, decode, encode
from .stamps import Stamps, note_access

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
        self.classes: Classes = {}
        self.holders: dict[str, int] = {}  # for each of those classes, the index of a sample that has it
        self.checksums: list[str] = []
        self.opened: Stamps = {}
        # These samples are read three times in a row, and again after all the others.
        self._probes = range(0, self.length, min(128, max(1, self.length // 16)))
        self._generators: list[Any] = []
        self._state: list[bytes] = []  # of the generators, after the last read
        self._watcher = FileWatcher()

    def records(self, title: str) -> Iterator[Record]:
        """Yield every record, and note its checksum, its classes and the files that reading it opened."""
        # Forked workers would share the position of an open file, and get each other's samples.
        held = (type(node.value) for node in walk(roots(dataset=self.dataset)))
        workers = 0 if not self.workers or any(issubclass(kind, io.IOBase) for kind in held) else self.workers
        loader = DataLoader(self, None, sampler=range(self.length), num_workers=workers, collate_fn=tuple)
        results = _read(loader)
        for index, (record, stamps) in enumerate(ProgressBar(results, title, self.length, unit=" samples")):
            self.opened.update({path: stamp for path, stamp in stamps.items() if path not in self.opened})
            self.holders = dict.fromkeys(record.classes, index) | self.holders
            self.checksums.append(record.checksum())
            yield record
        for index in self._probes:
            self._confirm(index, self.checksums[index], self.opened)

    def __getitem__(self, index: int) -> tuple[Record, Stamps]:
        """Return a record, with only the names of its classes, and the files that reading it opened.

        A flip that happens one time in ten seldom shows in two reads, but its draw always does. A dataset
        that seeds a generator from the index is sound, and leaves it in the same state after both reads.
        """
        opened: Stamps = {}
        record = self.record(index, opened)
        if not self._generators:  # the dataset may make its generator on first use
            self._generators = [*global_generators().values(), *stored_generators(self.dataset)]
        before, self._state = self._state, list(map(state_bytes, self._generators))
        for _ in range(2 if self._state != before or self._watcher.is_behind or index in self._probes else 0):
            self._confirm(index, record.checksum(), opened)
            if list(map(state_bytes, self._generators)) != self._state:
                raise ValueError(
                    f"Reading dataset[{index}] draws random numbers. {_ADVICE} Albumentations draws even "
                    "with p=1, so use max_side= in place of its Resize."
                )
        return Record(record.text, record.data, dict.fromkeys(record.classes)), opened

    def record(self, index: int, opened: Stamps, modes: tuple[str, ...] = ()) -> Record:
        """Return a sample as it is stored, and keep its classes. `modes` is for `decode_pictures`."""
        try:
            with self._watcher.watching(partial(note_access, opened)):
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
        if record.classes.keys() <= self.classes.keys():
            return record
        with suppress(Exception):  # a class of the user's may raise anything
            if encode(decode(record), "sample").checksum() == record.checksum():
                self.classes.update(record.classes)
                return record
        raise TypeError(
            f"dataset[{index}] has a class that cannot be made again from its items, among "
            f"{', '.join(record.classes)}. Use a plain dict, list or tuple, a named tuple or a dataclass."
        )

    def _confirm(self, index: int, checksum: str, opened: Stamps) -> None:
        if self.record(index, opened).checksum() != checksum:
            raise ValueError(f"dataset[{index}] was read twice, and gave two different samples. {_ADVICE}")


def _read(loader: DataLoader[Any]) -> Iterator[Any]:
    """Yield what the loader gives, and leave no worker running after an error."""
    try:
        yield from loader
    except Exception as error:
        # The error's frames hold the loader's iterator, which ends its workers only when it is freed.
        traceback.clear_frames(error.__traceback__)
        raise
