"""Reading a few hundred samples twice, and keeping a small summary of each read."""

import itertools
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageOps
import torch
from torch import Tensor
from torch.utils.data import default_collate, default_convert

from ..._core.rng import GENERATORS, global_generators, state_of
from ..._core.state import walk
from ..._core.tree import Path, leaves
from .._clock import within
from ._fields import objects_to_dicts
from ._parts import channels_first, content_hash, find_class, find_image, name_of, numeric_leaves
from ._reader import MAX_SAMPLES, Reader
from ._sources import Source, Watcher
from ._steps import intercepting, random_steps

MIN_READS = 64  # reading again so often misses a step that runs one time in ten once in a thousand audits
_MAX_KEYS = 512
_MIN_KEYS = 4
_MAX_SECONDS = 1.0  # for the first reads, and again for the later ones
_MAX_MEASURED = 48  # images
_MAX_COLLATED = 16  # samples of one batch
_GROUP_NAME = re.compile(r"patient|subject|group|speaker|writer|video|scene|session")


class Levels(NamedTuple):
    """The values in one image, or in a stack of them."""

    path: Path
    low: float
    high: float
    std: float
    spread: float
    """The greatest distance between two values of one channel."""
    means: tuple[float, ...]
    """The mean of each channel."""
    is_float: bool
    is_symmetric: bool
    size: tuple[int, int]


@dataclass
class Read:
    """A summary of one sample or batch."""

    source: Source
    hashes: dict[Path, str] = field(default_factory=dict)
    """The hash of each leaf that consists of numbers, and each string itself."""
    arrays: list[Path] = field(default_factory=list)
    """The paths of the leaves that hold more than one number."""
    input_path: Path | None = None
    """The path of the image, or else of the first array."""
    label_path: Path | None = None
    label: Any = None
    groups: dict[Path, Any] = field(default_factory=dict)
    not_finite: dict[Path, tuple[int, ...]] = field(default_factory=dict)
    """The shape of each leaf that holds NaN or infinity."""
    is_none: bool = False
    is_blank: bool = False
    levels: Levels | None = None
    original: Levels | None = None
    """The levels of the file or the stored row that the image comes from."""
    draws: dict[str, str] = field(default_factory=dict)
    """For each generator that the read advanced or seeded, a hash of its state afterwards."""

    @property
    def content(self) -> str | None:
        """The hash of the input. It is None if the input is blank, since then it tells nothing."""
        return None if self.is_blank or self.input_path is None else self.hashes[self.input_path]


@dataclass
class Survey:
    """What `survey` saw."""

    keys: list[Any]
    """The keys that were read. For a stream they are positions."""
    reads: list[list[Read]]
    """For each key, its reads."""
    batches: list[list[Read]]
    """For a few batches, their reads. It is empty if the loader has torch's own collate function."""
    steps: dict[str, str]
    """The class of each random transform that the dataset holds, by its path."""
    calls: Counter[str]
    """How often each of those was called."""
    ended: bool
    """Whether a stream was read to its end."""

    @property
    def first(self) -> list[Read]:
        """The first read of each key."""
        return [reads[0] for reads in self.reads]

    @property
    def names(self) -> set[str]:
        """The names in the user's code that ran."""
        of_functions = {names for reads in self.reads for read in reads for names in read.source.names}
        return set(itertools.chain.from_iterable(of_functions))

    @property
    def seeds(self) -> bool:
        """Whether that code seeds a generator, or makes one."""
        return bool(self.names & {"default_rng", "RandomState", "Random", "manual_seed", "seed"})

    @property
    def rereads(self) -> int:
        return sum(len(reads) - 1 for reads in self.reads)

    def varying(self) -> list[tuple[Any, Path]]:
        """Return each key whose reads differ, with the path of a leaf that does."""
        pairs = zip(self.keys, map(varying_leaves, self.reads), strict=True)
        return [(key, paths[0]) for key, paths in pairs if paths]


def varying_leaves(reads: list[Read]) -> list[Path]:
    """Return the paths of the leaves that are not the same in all the reads."""
    first, *later = reads
    return [path for read in later for path, one in read.hashes.items() if first.hashes.get(path) != one]


def survey(reader: Reader, most: int = _MAX_KEYS) -> Survey:
    """Read up to `most` keys twice, and some of them more often."""
    generators = global_generators() | {
        node.path: node.value
        for node in walk(reader.roots())
        if isinstance(node.value, GENERATORS) and not node.internal
    }
    watch = partial(_watch, generators)
    steps = random_steps(reader.roots()[:1])
    calls: Counter[str] = Counter()

    def count(path: str, run: Callable[[], Any], inputs: Any) -> Any:
        calls[path] += 1
        return run()

    with intercepting(steps, count):
        if reader.is_stream:
            keys, reads, ended = _read_stream(reader, watch, most)
        else:
            keys, reads = _read_keys(reader, watch, most)
            ended = False
        batches = []
        if reader.collate_fn not in (default_collate, default_convert):
            batches = _read_batches(reader, watch)
    kinds = {path: type(step).__name__ for path, step in steps.items()}
    return Survey(keys, reads, batches, kinds, calls, ended)


def _read_keys(reader: Reader, watch: Callable[..., Read], most: int) -> tuple[list[Any], list[list[Read]]]:
    keys = []
    reads = []
    for key in within(_MAX_SECONDS, reader.many_keys(most), _MIN_KEYS):
        keys.append(key)
        reads.append([watch(partial(reader.sample, key), measure=len(keys) <= _MAX_MEASURED)])
    for key, of_key in zip(keys, reads, strict=True):
        of_key.append(watch(partial(reader.sample, key)))
    # If some keys draw their sample at random, these reads show whether the others only seemed not to.
    origins = [[read.source.origins() for read in of_key] for of_key in reads]
    steadiest = sorted(range(len(keys)), key=lambda position: origins[position][0] != origins[position][1])
    again = itertools.cycle(steadiest[:8])
    for position in within(_MAX_SECONDS, again, most=MIN_READS):
        reads[position].append(watch(partial(reader.sample, keys[position])))
    return keys, reads


def _read_stream(
    reader: Reader, watch: Callable[..., Read], most: int
) -> tuple[list[int], list[list[Read]], bool]:
    reads: list[list[Read]] = []
    ended = False
    stream = reader.stream()
    try:
        for position in within(_MAX_SECONDS, range(most), _MIN_KEYS):
            reads.append([watch(stream.__next__, measure=position < _MAX_MEASURED)])
    except StopIteration:
        ended = True
    stream = reader.stream()
    with suppress(StopIteration):
        for of_position in reads:
            of_position.append(watch(stream.__next__))
    return list(range(len(reads))), reads, ended


def _read_batches(reader: Reader, watch: Callable[..., Read]) -> list[list[Read]]:
    batches = []
    size = min(reader.count or MAX_SAMPLES, _MAX_COLLATED)
    for keys in reader.first_batches()[:2]:
        read = partial(reader.batch, keys, size)
        batches.append([watch(read, measure=True) for _ in within(_MAX_SECONDS / 4, range(6), least=2)])
    return batches


def _watch(generators: dict[str, Any], read: Callable[[], Any], measure: bool = False) -> Read:
    torch.rand(()), random.random(), np.random.rand()  # so that seeding them again changes their state
    before = _states(generators)
    watcher = Watcher()
    with watcher.watching() as source:
        value = read()
    after = _states(generators)
    summary = Read(source, draws={name: state for name, state in after.items() if state != before[name]})
    with suppress(Exception):  # a part that makes no sense to us is no fault of the dataset
        summarise(summary, objects_to_dicts(value), measure)
        if summary.levels:
            original = measure_levels(original_image(watcher))
            summary.original = original and original._replace(size=watcher.file_size or original.size)
    return summary


def _states(generators: dict[str, Any]) -> dict[str, str]:
    return {name: content_hash(b"".join(_as_bytes(state_of(one)))) for name, one in generators.items()}


def _as_bytes(state: Any) -> Iterator[bytes]:
    for _, leaf in leaves(state) if isinstance(state, dict) else [((), state)]:
        if isinstance(leaf, Tensor | np.ndarray):
            yield np.asarray(leaf).tobytes()
        else:
            yield str(hash(leaf[1]) if isinstance(leaf, tuple) else leaf).encode()


def summarise(summary: Read, sample: Any, measure: bool) -> None:
    """Fill in what the summary says of the sample itself."""
    summary.is_none = sample is None
    numbers = dict(numeric_leaves(sample))
    summary.hashes = {path: content_hash(values) for path, values in numbers.items()}
    summary.label_path, summary.label = find_class(sample) or (None, None)
    image = find_image(sample)
    summary.arrays = [path for path, values in numbers.items() if values.numel() > 1]
    summary.input_path = image[0] if image else next(iter(summary.arrays), None)
    if summary.input_path is not None:
        planes = image[1].flatten(2) if image else numbers[summary.input_path].flatten()
        summary.is_blank = bool((planes.amin(-1) == planes.amax(-1)).all())
    for path, values in numbers.items():
        if values.is_floating_point() and not np.isfinite(values.float().numpy()).all():
            summary.not_finite[path] = tuple(values.shape)
    for path, leaf in leaves(sample):
        if isinstance(leaf, str):
            summary.hashes[path] = leaf
        if _GROUP_NAME.search(name_of(path)) and isinstance(leaf, str | int | np.integer):
            summary.groups[path] = leaf
    if measure:
        summary.levels = measure_levels(sample)


def measure_levels(sample: Any) -> Levels | None:
    """Return the levels of the sample's image, or None if it has none."""
    found = find_image(sample)
    if found is None:
        return None
    path, image = found
    values = image.float().nan_to_num(0, 0, 0)
    lows = values.amin((0, 2, 3))
    highs = values.amax((0, 2, 3))
    return Levels(
        path,
        low=float(lows.min()),
        high=float(highs.max()),
        std=float(values.std()),
        spread=float((highs - lows).max()),
        means=tuple(values.mean((0, 2, 3)).tolist()),
        is_float=image.is_floating_point(),
        is_symmetric=torch.equal(values, values.flip(-1)) or torch.equal(values, values.flip(-2)),
        size=(image.shape[2], image.shape[3]),
    )


def original_image(watcher: Watcher) -> Any:
    """Return the first 8-bit picture that a read opened, upright and perhaps reduced, or its stored image."""
    files = watcher.source.files
    for file in sorted(files[:4], key=holds_ids) if len(files) > 1 else files:
        with suppress(OSError, ValueError), PIL.Image.open(file) as picture:
            size = picture.height, picture.width
            picture.draft(None, (128, 128))
            if picture.mode in ("L", "RGB", "RGBA"):
                upright = PIL.ImageOps.exif_transpose(picture.convert("L" if picture.mode == "L" else "RGB"))
                watcher.file_size = size if upright.size == picture.size else size[::-1]
                return np.array(upright)
    is_image = not files and channels_first(watcher.stored) is not None
    return watcher.stored if is_image else None


def holds_ids(file: str) -> bool:
    """Return whether a file is a mask: it has one band and few values, and is not blank."""
    with suppress(OSError, ValueError), PIL.Image.open(file) as picture:
        return picture.mode in ("1", "L", "P") and len(picture.getcolors(64) or ()) > 1
    return False
