"""Building a cache, so that it appears whole or not at all.

One process at a time holds the folder's lock. It leaves a marker with its build's id, writes the data files,
puts the manifest into the marker and renames it. So a marker that the next holder finds is a dead build's.
"""

import os
import sys
import uuid
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import filelock
from tqdm import tqdm

from .._core.progress import Progress
from .._core.rng import preserve_rng_state
from .changes import digest_listing
from .files import Writer
from .manifest import BUILD_ID, MANIFEST_NAME, PARTS, PREFIX, Manifest, data_path, read_manifest
from .records import Record, decode, encode
from .source import Source
from .threads import count_threads

CHUNK = 128  # samples between two checks


class _RaceError(Exception):
    """Threads got something else from the dataset than one thread does."""


def build(source: Source, folder: Path) -> Manifest:
    """Build the cache, or wait for the process that is building it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / f"{PREFIX}.lock")
    try:
        lock.acquire(timeout=1)
    except filelock.Timeout:
        print(f"Waiting for another process, which is building the cache in {folder}.", file=sys.stderr)
        lock.acquire()
    try:
        with preserve_rng_state(*source.generators):
            return read_manifest(folder) or _build_alone(source, folder)
    finally:
        lock.release()


def _build_alone(source: Source, folder: Path) -> Manifest:
    for marker in folder.glob(f"{PREFIX}.*.unfinished"):
        if BUILD_ID.fullmatch(dead := marker.name.split(".")[1]):
            _discard(folder, dead)
    listing = digest_listing(source.dataset)
    source.check_repeatable(source.probes)
    try:
        return _write(source, folder, listing, count_threads(source))
    except _RaceError:
        return _write(source, folder, listing, threads=1)


def _write(source: Source, folder: Path, listing: str, threads: int) -> Manifest:
    build = uuid.uuid4().hex
    marker = _marker(folder, build)
    try:
        marker.touch(exist_ok=False)
        with ExitStack() as stack:
            writer = Writer(folder, build, stack)
            records = stack.enter_context(closing(_records(source, threads)))
            progress = stack.enter_context(Progress(total=source.length, desc="Caching", unit=" samples"))
            classes: dict[str, int] = {}
            for index, record in enumerate(records):
                if record.classes.keys() - classes.keys():
                    _check_round_trip(record, index)
                    classes = dict.fromkeys(record.classes, index) | classes
                writer.append(record)
                progress.set_postfix_str(tqdm.format_sizeof(writer.written("arrays"), "B"), refresh=False)
                progress.update()
            sizes = writer.finish()
        probes = [source.digests[index] for index in source.probes]
        manifest = Manifest(build, sizes, source.length, source.max_side, listing, probes, classes)
        with marker.open("r+b") as file:
            file.write(manifest.to_json().encode())
            file.flush()
            os.fsync(file.fileno())
        marker.replace(folder / MANIFEST_NAME)
    except OSError as error:
        raise OSError(
            error.errno,
            f"The cache could not be written to {folder}: {error.strerror}. "
            "Make room, or pass another folder or a smaller max_side.",
        ) from error
    finally:
        if marker.exists():
            _discard(folder, build)
    return manifest


def _records(source: Source, threads: int) -> Generator[Record, None, None]:
    """Yield every record in order. After each chunk, check that the dataset is still sound."""
    state = source.state() if threads > 1 else None
    for start in range(0, source.length, CHUNK):
        chunk = range(start, min(start + CHUNK, source.length))
        witness = chunk[len(chunk) // 2]
        source.record(witness, watch=True)  # alone now, and again among the others
        random_state = source.random_state()
        yield from map(source.record, chunk) if threads == 1 else _in_threads(source, chunk, threads)
        if source.random_state() != random_state:
            if threads > 1:
                raise _RaceError
            source.check_repeatable(chunk)
        source.digests = {index: source.digests[index] for index in source.probes}
    if threads > 1 and source.state() != state:  # a sample outside the probes has used shared state
        raise _RaceError


def _in_threads(source: Source, indices: range, threads: int) -> Iterator[Record]:
    """Yield records in order, with only a few in memory at a time."""
    pending: deque[Future[Record]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for index in indices:
            ahead = range(index + len(pending), min(index + 2 * threads, indices.stop))
            pending.extend(pool.submit(source.record, each) for each in ahead)
            oldest = pending.popleft()
            if oldest.exception():
                pool.shutdown(cancel_futures=True)
                source.record(index)  # a sample that is really at fault fails alone too
                raise _RaceError
            yield oldest.result()


def _check_round_trip(record: Record, index: int) -> None:
    """Raise an error unless the user's classes can be made again from what is stored."""
    refusal = TypeError(
        f"dataset[{index}] has a class that cannot be made again from its items, among "
        f"{', '.join(record.classes)}. Use a plain dict, list or tuple, a named tuple or a dataclass."
    )
    try:
        again = encode(decode(record.text, record.read_array, record.classes), "sample")
    except Exception as error:
        raise refusal from error
    if again.digest() != record.digest():
        raise refusal


def _marker(folder: Path, build: str) -> Path:
    return folder / f"{PREFIX}.{build}.unfinished"


def _discard(folder: Path, build: str) -> None:
    """Delete the files of an unfinished build. Nothing else is ever deleted."""
    for part in PARTS:
        data_path(folder, build, part).unlink(missing_ok=True)
    _marker(folder, build).unlink(missing_ok=True)
