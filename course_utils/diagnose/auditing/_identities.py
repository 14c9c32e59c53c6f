"""Telling which file or stored row each key stands for, and which keys there are beyond the last."""

import os
from collections import defaultdict
from collections.abc import Collection, Sized
from contextlib import suppress
from typing import Any

import xxhash
from torch.utils.data import Dataset

from ..._core.introspection import is_library
from ..._core.state import walk
from .._clock import within
from .._isolation.sandbox import report_activity
from ._leaves import numeric_leaves
from ._reads import Read, summarise
from ._record import SampleIdentity
from ._recorder import Pipeline, read_seeded
from ._tables import watching_tables
from ._tracing import Trace, Tracer

_MAX_KEYS = 50_000
_MAX_SECONDS = 1.5
_PROBED_KEYS = 64
_MAX_GROUPS = 200
_MAX_DATASETS = 8
_HASHED_BYTES = 2**14  # from each of a file's start, middle and end


def identities_of(
    keys: Collection[Any], traces: list[Trace], pipeline: Pipeline, cached: dict[int, Any]
) -> list[SampleIdentity]:
    """Begin to read each key, and stop as soon as its source is known. Leave out a key that fails.

    `cached` holds the dataset behind each cache, by the cache's id. A read goes on there, because a cache's
    samples name no file, and another cache may have shrunk them otherwise.
    """
    has_own_files, tables = True, set()

    def is_known(trace: Trace) -> bool:
        return bool(trace.files if has_own_files else trace.rows and trace.rows[-1].table in tables)

    def read(dataset: Any, key: Any) -> Any:
        with tracer.watching() as trace:
            return dataset[key]
        asked, index = trace.indices[-1] if trace.indices else (0, 0)  # the tracer has stopped the read
        return read(cached[asked], index) if asked in cached else None

    tracer = Tracer(stops=lambda trace: is_known(trace) or any(asked in cached for asked, _ in trace.indices))
    if cached:  # the given traces end at a cache
        traces = []
        for key in within(_MAX_SECONDS / 2, keys, most=_PROBED_KEYS):
            report_activity(f"reading dataset[{key!r:.40}]")
            with suppress(Exception):
                read(pipeline.dataset, key)
            traces.append(tracer.trace)
    files = {trace.files[0] for trace in traces if trace.files}
    rows = {max(trace.sources, key=lambda row: row.size) for trace in traces if trace.sources and not files}
    # Where many samples come from one file or row, as tiles do, that does not identify them.
    has_own_files = len(files) > len(traces) / 4
    tables = {row.table for row in rows if len(rows) > len(traces) / 4}
    identities = []
    with watching_tables(pipeline, list(walk(pipeline.roots()[:1])), tracer.on_row):
        for count, key in enumerate(within(_MAX_SECONDS, keys, most=_MAX_KEYS)):
            if count % 64 == 0 or not (has_own_files or tables):
                report_activity(f"reading dataset[{key!r:.40}]")
            with suppress(Exception):
                sample = read(pipeline.dataset, key)
                trace = tracer.trace
                if has_own_files and trace.files:
                    file = os.path.realpath(trace.files[0])
                    identities.append(SampleIdentity(key, file, _file_hash(file)))
                else:
                    content = summarise(key, tracer.stored[-1] if is_known(trace) else sample, trace).content
                    identities.append(SampleIdentity(key, next(reversed(trace.indices), None), content))
    return identities


def _file_hash(path: str) -> str:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= 16 * _HASHED_BYTES:
            return xxhash.xxh3_128_hexdigest(file.read())
        hasher = xxhash.xxh3_128(str(size).encode())
        for start in (0, size // 2, size - _HASHED_BYTES):
            file.seek(start)
            hasher.update(file.read(_HASHED_BYTES))
    return hasher.hexdigest()


def read_copies(identities: list[SampleIdentity], pipeline: Pipeline) -> list[list[Read]]:
    """Read the keys that have equal contents, each from the same seeds."""
    groups = defaultdict(list)
    for identity in identities:
        groups[identity.content].append(identity.key)
    copies = (keys[:4] for content, keys in groups.items() if content and len(keys) > 1)
    reached = within(_MAX_SECONDS / 2, copies, most=_MAX_GROUPS)
    return [[read_seeded(pipeline, key) for key in keys] for keys in reached]


def readable_beyond(pipeline: Pipeline) -> list[tuple[str, str, int, int]]:
    """Find each dataset whose indices go on to the end of a table that is longer than its length."""
    nodes = [node for node in walk(pipeline.roots()[:1]) if node.is_attribute]
    datasets = [x for x in nodes if isinstance(x.value, Dataset) or x.value is pipeline.dataset]
    found = []
    for path, dataset, *_ in [node for node in datasets if not is_library(node.value)][:_MAX_DATASETS]:
        length = length_of(dataset)
        held = (x for x in reversed(nodes) if x.path.rpartition(".")[0] == path and type(x.value) is not str)
        for rows, table in {length_of(node.value) or 0: node.path for node in held}.items():
            if length and rows > length:
                first, *beyond = (_ranks(dataset, index) for index in (0, length, rows - 1, rows))
                if first and any(first) and beyond == [first, first, None]:
                    found.append((path, table, length, rows))
                    break
    return found


def _ranks(dataset: Any, index: int) -> list[int] | None:
    """Return the number of dimensions of each leaf, or None if the read meets any exception."""
    report_activity(f"reading dataset[{index}]")
    tracer = Tracer(stops=lambda trace: trace.caught)  # it might retry for ever
    with suppress(Exception), tracer.watching():
        return [values.ndim for values in numeric_leaves(dataset[index]).values()]
    return None


def length_of(value: Any) -> int | None:
    with suppress(Exception):
        return len(value) if isinstance(value, Sized) else None
    return None
