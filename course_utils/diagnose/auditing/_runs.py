"""The passes that a worker makes. Each function is a task: it is given that worker's `Pipeline`."""

import itertools
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import default_collate

from ..._core.fingerprints import fingerprint, snapshot
from ..._core.state import length, row, walk
from ..._core.tree import Path
from .._clock import within
from .._isolation.errors import describe
from ._parts import as_index, hashes, nodes
from ._record import Pass, Run
from ._recorder import Batches, CollateError, Pipeline, Recorder, fixed_seeds

_SECONDS = 0.8  # for the first pass
_REPLAYED = 16  # samples
_MAX_STATE_KEYS = 200
_MAX_BYPASSED = 8  # steps
# Seven rounds of 14 samples miss a step that acts one time in ten once in thirty thousand audits.
_ROUNDS = 7
_ROUND_BATCH = 7  # a length that few other things in a sample have
_ROUNDS_SECONDS = 1.2


def short_run(parts: Batches, whole: Batches, pipeline: Pipeline) -> Run:
    """Read a little, to compare with the first worker. A stream is counted as well."""
    recorder = Recorder(pipeline)
    run = Run()
    run.first, batches = _first_pass(recorder, parts, whole, keep=False)
    if pipeline.is_stream:
        run.replays = [recorder.record(_beginning(batches), seeded=True)]
    return run


def full_run(parts: Batches, whole: Batches, pipeline: Pipeline) -> Run:
    """Make every pass. `parts` are the sampler's batches cut into parts, and `whole` as they were."""
    recorder = Recorder(pipeline)
    run = Run()
    _watch_state(recorder, run)
    run.first, batches = _first_pass(recorder, parts, whole, keep=True)
    recorder.tracer.on_key = lambda key: None
    run.states.append(snapshot(pipeline.roots(), run.state_keys))

    def replay(bypass: str | None = None) -> Pass:
        return recorder.record(_beginning(batches), draws=False, seeded=True, bypass=bypass)

    def replay_and_look() -> None:
        run.replays.append(replay())
        run.states.append(snapshot(pipeline.roots(), run.state_keys))

    try:
        if run.first.reads:
            replay_and_look()
            replay_and_look()
            run.again = recorder.record(batches)
            run.rounds = _rounds(recorder, run)
            called = dict.fromkeys(path for read in run.first.reads for path, _ in read.steps)
            for path in list(called)[:_MAX_BYPASSED]:
                with suppress(Exception):  # the steps that follow need its result
                    run.bypassed[path] = replay(path)
            with suppress(Exception):  # these ask for more than a training loop does
                if pipeline.collate_fn is not default_collate:  # which copies everything
                    run.own_objects = _own_objects(pipeline, batches[:1])
                run.follows_set_epoch = _follows_set_epoch(pipeline)
            replay_and_look()
    except Exception as error:
        run.failure = describe(error)
        run.states.append(snapshot(pipeline.roots(), run.state_keys))
    run.used_names = recorder.tracer.names(of_libraries=True)
    run.users_names = recorder.tracer.names(of_libraries=False)
    return run


def _first_pass(recorder: Recorder, parts: Batches, whole: Batches, keep: bool) -> tuple[Pass, Batches]:
    """Return the pass, and the batches that it reached. They are whole if the collate function needs that."""
    for batches in (parts, whole):
        try:
            first = recorder.record(batches, _SECONDS, keep=keep)
        except CollateError as error:
            if batches is whole or max(map(len, parts)) == max(map(len, whole)):
                raise error.__cause__ or error from None
        else:
            break
    counts = itertools.accumulate(map(len, batches))
    reached = sum(count <= len(first.reads) for count in counts)
    return first, batches[: max(1, reached + 2 * first.ended)]


def _beginning(batches: Batches) -> Batches:
    return batches[: max(1, _REPLAYED // len(batches[0]))]


def _watch_state(recorder: Recorder, run: Run) -> None:
    """Fingerprint the dataset, and then each row just before it is first read, so as not to walk them all."""
    held = list(walk(recorder.pipeline.roots()))
    tables = [node for node in held if node.is_attribute and length(node.value)]
    state = {node.path: fingerprint(node) for node in held}
    run.states.append(state)

    def on_key(key: Any) -> None:
        if type(key) in (int, str) and len(run.state_keys) < _MAX_STATE_KEYS and key not in run.state_keys:
            run.state_keys.append(key)
            for node in walk(found for table in tables if (found := row(table, key))):
                state.setdefault(node.path, fingerprint(node))

    recorder.tracer.on_key = on_key
    for key in range(
        2 * _REPLAYED if recorder.pipeline.is_stream else 0
    ):  # it probably starts with these rows
        on_key(key)


def _rounds(recorder: Recorder, run: Run) -> list[Pass]:
    """Read a few samples again and again.

    Keys whose sources stayed the same come first. If others draw their sample at random, these reads show
    whether those only seemed not to.
    """
    pairs = list(zip(run.first.reads, run.again.reads, strict=False))
    pairs.sort(key=lambda pair: pair[0].trace.sources != pair[1].trace.sources)
    keys = list({repr(read.key): read.key for read, _ in pairs}.values())[: 2 * _ROUND_BATCH]
    batches = recorder.pipeline.batches_of(keys, _ROUND_BATCH)
    count = _ROUNDS * (2 if len(keys) <= _ROUND_BATCH else 1) if keys else 0
    return [recorder.record(batches, views=True) for _ in within(_ROUNDS_SECONDS, range(count), least=3)]


def _own_objects(pipeline: Pipeline, batches: Batches) -> dict[Path, bool]:
    first, second = (dict(nodes(next(pipeline.load(batches), None))) for _ in range(2))
    own = {}
    for path, node in first.items():
        other = second.get(path)
        if isinstance(node, Tensor) and isinstance(other, Tensor) and not node.is_sparse:
            is_own = node.numel() > 0 and node.data_ptr() == other.data_ptr()
        elif isinstance(node, np.ndarray) and isinstance(other, np.ndarray):
            is_own = np.may_share_memory(node, other)
        else:
            is_own = node is other and isinstance(node, dict | list)
        if is_own:
            own[path] = isinstance(node, Tensor)
    return own


def _follows_set_epoch(pipeline: Pipeline) -> bool:
    if not (pipeline.is_stream and hasattr(pipeline.dataset, "set_epoch")):
        return False
    epoch = as_index(getattr(pipeline.dataset, "epoch", 0)) or 0
    orders = []
    for number in (epoch + 1, epoch + 1, epoch):
        pipeline.dataset.set_epoch(number)
        with fixed_seeds(walk(pipeline.roots())):
            orders.append(list(map(hashes, pipeline.samples([None] * _ROUND_BATCH))))
    return orders[0] == orders[1] != orders[2]
