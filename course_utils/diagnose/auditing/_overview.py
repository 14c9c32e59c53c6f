"""The loader's first batches, with the file behind each sample, and what is known of a whole epoch."""

import itertools
import pickle
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..._core.state import length, walk
from ..._core.tree import Path, map_leaves
from ...targets import own_copy
from .._clock import within
from ._colours import are_channels_reversed
from ._fields import objects_to_dicts
from ._iterables import Unbatched
from ._observation import pickled
from ._reader import Reader
from ._report import Skip
from ._sources import Watcher
from ._subject import Subject
from ._survey import Survey, original_image, varying_leaves

_MAX_SAMPLES = 24
_MAX_SECONDS = 0.4  # for the batches, and again for the classes
_MAX_CLASSES = 10
_PER_CLASS = 5
_MAX_TABLES = 6


@dataclass
class Example:
    """One sample as the dataset gave it, and where it came from."""

    key: Any
    sample: Any
    files: list[str]
    original: Any
    """The picture in the file, perhaps reduced, or else the stored image."""


@dataclass
class Overview:
    """What one loader was seen to give. A count is None if it could not be found."""

    batches: list[tuple[Any, list[Example]]] = field(default_factory=list)
    by_class: dict[Any, list[Example]] = field(default_factory=dict)
    dataset_size: int | None = None
    epoch_samples: int | None = None
    epoch_batches: int | None = None
    classes: Counter[Any] = field(default_factory=Counter)
    """How often an epoch gives each label, among the samples that were read."""
    class_names: dict[Any, str] = field(default_factory=dict)
    texts: dict[str, tuple[int, list[str]]] = field(default_factory=dict)
    """For each list of text that the dataset holds, its length and its first entries."""
    source_sizes: list[tuple[int, int]] = field(default_factory=list)
    varying: set[Path] | None = None
    normalisation: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """The mean and the deviation, if torchvision's `normalize` ran, and always with the same ones."""
    is_bgr: bool | None = None
    failure: str = ""
    """Why the batches could not be gathered, if they could not."""


def overview(subject: Subject) -> Overview:
    """Gather the overview in the sandbox. A part that cannot be had is left out."""
    result = Overview()
    keys_by_class: dict[Any, list[Any]] = {}
    with suppress(Skip):
        keys_by_class = _count(subject, subject.survey, result)
    result.batches, result.by_class = pickle.loads(subject.run(partial(_gather, keys_by_class)))
    with suppress(TypeError):
        result.dataset_size = len(subject.loader.dataset)  # type: ignore[arg-type]
    for node in walk(subject.reader.roots()[:1]):
        is_list = node.is_attribute and isinstance(node.value, list | np.ndarray) and length(node.value) > 1
        if (
            not is_list
            or not node.path.startswith("dataset")
            or node.internal
            or not isinstance(node.value[0], str)
        ):
            continue
        if node.name in ("classes", "class_names", "names"):
            result.class_names = result.class_names or dict(enumerate(map(str, node.value)))
        elif len(result.texts) < _MAX_TABLES:
            result.texts[node.path] = len(node.value), [str(entry) for entry in node.value[:3]]
    return result


def _count(subject: Subject, seen: Survey, result: Overview) -> dict[Any, list[Any]]:
    """Fill in what the survey and the sampler show, and return a few keys of each of the first classes."""
    reads = seen.reads + seen.batches
    result.source_sizes = [read.original.size for read in seen.first if read.original]
    if not subject.reader.is_stream:  # whose second pass may come in another order
        result.varying = {path for of_key in reads for path in varying_leaves(of_key)}
    calls = {call[:2] for of_key in reads for call in of_key[0].source.normalisations}
    result.normalisation = calls.pop() if len(calls) == 1 else None
    result.is_bgr = are_channels_reversed(seen.first)
    order = seen.keys
    if subject.reader.is_stream:
        result.epoch_samples = len(order) if seen.ended else None
    elif (epoch := subject.epochs.first[0]).ended:
        order = list(itertools.chain.from_iterable(epoch.batches))
        result.epoch_samples, result.epoch_batches = len(order), len(epoch.batches)
    keys_by_class = defaultdict(list)
    comings = Counter(map(str, order))
    if {type(read.label) for read in seen.first} not in ({int}, {str}, {tuple}):
        return {}  # such as a class for each object
    for key, read in zip(seen.keys, seen.first, strict=True):
        keys_by_class[read.label].append(key)
        result.classes[read.label] += comings[str(key)]
    if subject.reader.is_stream or len(keys_by_class) == len(seen.keys):  # an index is no class
        return {}
    return {label: keys_by_class[label][:_PER_CLASS] for label in sorted(keys_by_class)[:_MAX_CLASSES]}


def _gather(keys_by_class: dict[Any, list[Any]], reader: Reader) -> bytes:
    stream = reader.stream()

    def read(key: Any) -> tuple[Any, Example]:
        watcher = Watcher()
        with watcher.watching() as source:
            sample = next(stream) if reader.is_stream else reader.sample(key)
        kept = map_leaves(lambda _, leaf: own_copy(leaf), objects_to_dicts(sample))  # collating may edit it
        return sample, Example(key, kept, source.files, original_image(watcher))

    batches: list[tuple[Any, list[Example]]] = []
    if isinstance(reader.dataset, Unbatched):
        batches = [(batch, []) for batch in itertools.islice(reader.dataset.batches, 1)]
    with suppress(StopIteration):
        for keys in within(_MAX_SECONDS, () if batches else reader.first_batches()):
            if (left := _MAX_SAMPLES - sum(len(examples) for _, examples in batches)) > 0:
                pairs = [read(key) for key in (keys[:left] if reader.accepts_partial_batches else keys)]
                samples, examples = map(list, zip(*pairs, strict=True))
                try:
                    batches.append((reader.collate(samples), examples))
                except Exception:  # its `__getitems__` gives whole batches
                    batches.append((reader.batch(keys, left), []))
    classes = within(_MAX_SECONDS, keys_by_class.items())
    by_class = {label: [read(key)[1] for key in keys] for label, keys in classes}
    return pickled((batches, by_class))
