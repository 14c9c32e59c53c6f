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
from ._leaves import as_index, hashes, nodes
from ._record import Pass, Run
from ._recorder import Batches, CollateError, Pipeline, Recorder, fixed_seeds, read_seeded

MAX_SAMPLES = 512
_SECONDS = 0.8  # for the first pass
_REPLAYED = 16  # samples
_SAME_SEEDS = 4  # samples
_MAX_STATE_KEYS = 200
_MAX_BYPASSED = 8  # steps
# Seven rounds of 14 samples miss a step that acts one time in ten once in thirty thousand audits.
_ROUNDS = 7
_ROUND_BATCH = 7  # a length that few other things in a sample have
_ROUNDS_SECONDS = 1.2


def short_run(batches: Batches, pipeline: Pipeline) -> Run:
    """Read a little, to compare with the first worker. A stream is counted as well."""
    first = Recorder(pipeline).record(batches, _SECONDS)
    return Run(first, replays=[_replay(pipeline, batches)] if pipeline.is_stream else [])


def full_run(micro: Batches, whole: Batches, pipeline: Pipeline) -> Run:
    """Make every pass. `micro` are the sampler's batches cut into micro-batches, and `whole` as they were."""
    run = Run()
    _watch_state(pipeline, run)
    run.first, batches = _first_pass(pipeline, micro, whole)
    pipeline.tracer.on_key = None

    def look() -> None:
        run.states.append(snapshot(pipeline.roots(), run.state_keys))

    def replay_and_look() -> None:
        run.replays.append(_replay(pipeline, batches))
        look()

    most = max(1, MAX_SAMPLES // len(batches[0]))  # more are read only to count a stream
    look()
    if not run.first.reads:
        return run
    try:
        replay_and_look()
        replay_and_look()
        run.again = Recorder(pipeline).record(batches if run.first.ended else batches[:most])
        run.rounds = _rounds(pipeline, run)
        called = dict.fromkeys(path for read in run.first.reads for path, _ in read.trace.steps)
        for path in list(called)[:_MAX_BYPASSED]:
            with suppress(Exception):  # the steps that follow need its result
                run.bypassed[path] = _replay(pipeline, batches, path)
        with suppress(Exception):  # these ask for more than a training loop does
            if pipeline.collate_fn is not default_collate:  # which copies everything
                run.own_objects = _own_objects(pipeline, batches[:1])
            run.follows_set_epoch = _follows_set_epoch(pipeline)
            keys = [read.key for read in run.rounds[0].reads if any(read.views)][:_SAME_SEEDS]
            run.same_seeds = [read_seeded(pipeline, key) for key in keys]
        replay_and_look()
    except Exception as error:
        run.failure = describe(error)
        look()
    run.used_names = pipeline.tracer.names(of_libraries=True)
    run.users_names = pipeline.tracer.names(of_libraries=False)
    return run


def _first_pass(pipeline: Pipeline, micro: Batches, whole: Batches) -> tuple[Pass, Batches]:
    """Return the pass, and the batches that it reached. They are whole if the collate function needs that."""
    try:
        first = Recorder(pipeline, keep=True).record(micro, _SECONDS)
    except CollateError as error:
        if max(map(len, micro)) == max(map(len, whole)):
            raise error.__cause__ or error from None
        return _first_pass(pipeline, whole, whole)
    reached = sum(count <= len(first.reads) for count in itertools.accumulate(map(len, micro)))
    return first, micro[: max(1, reached + 2 * first.ended)]


def _replay(pipeline: Pipeline, batches: Batches, bypass: str | None = None) -> Pass:
    beginning = batches[: max(1, _REPLAYED // len(batches[0]))]
    return Recorder(pipeline, seeded=True, bypass=bypass).record(beginning)


def _watch_state(pipeline: Pipeline, run: Run) -> None:
    """Fingerprint the dataset, and then each row just before it is first read, so as not to walk them all."""
    held = list(walk(pipeline.roots()))
    tables = [node for node in held if node.is_attribute and length(node.value)]
    state = {node.path: fingerprint(node) for node in held}
    run.states.append(state)

    def on_key(key: Any) -> None:
        if type(key) in (int, str) and len(run.state_keys) < _MAX_STATE_KEYS and key not in run.state_keys:
            run.state_keys.append(key)
            for node in walk(found for table in tables if (found := row(table, key))):
                state.setdefault(node.path, fingerprint(node))

    pipeline.tracer.on_key = on_key
    for key in range(2 * _REPLAYED) if pipeline.is_stream else ():  # it probably starts with these rows
        on_key(key)


def _rounds(pipeline: Pipeline, run: Run) -> list[Pass]:
    """Read a few samples again and again.

    Keys whose sources stayed the same come first. If others draw their sample at random, these reads show
    whether those only seemed not to.
    """
    pairs = list(zip(run.first.reads, run.again.reads, strict=False))
    pairs.sort(key=lambda pair: pair[0].trace.sources != pair[1].trace.sources)
    keys = list({repr(read.key): read.key for read, _ in pairs}.values())[: 2 * _ROUND_BATCH]
    batches = pipeline.batches_of(keys, _ROUND_BATCH)
    count = _ROUNDS * (2 if len(keys) <= _ROUND_BATCH else 1) if keys else 0
    reads = (*run.first.reads, *run.first.batches)
    if keys and not (any(read.draws for read in reads) or any(one.differences(two) for one, two in pairs)):
        # Nothing seems random, and the second pass has shown that as well as some rounds would.
        count = max(3, count - len(pairs) // len(keys))
    rounds = within(_ROUNDS_SECONDS, range(count), least=3)
    return [Recorder(pipeline, views=True).record(batches) for _ in rounds]


def _own_objects(pipeline: Pipeline, batches: Batches) -> dict[Path, bool]:
    first, second = (dict(nodes(next(pipeline.load(batches, pipeline.collate_fn), None))) for _ in range(2))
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
