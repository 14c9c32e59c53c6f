"""Taking a sample or a batch through the parts of a pipeline."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import Any

from torch import Tensor, nn

from ..._core.calling import call_with_items
from ..._core.sample import Sample, inspect_sample
from ..._core.tree import Path, map_leaves
from ..._encoded import decoded
from ...targets import own_copy
from ..steps import Step
from . import foreign
from .applying import apply_steps
from .contract import Context, Part, joins_steps
from .draws import DrawLog, watch_global_generators
from .inputs import with_array_as_image

# The log and the backend of the pipeline that is calling a subclass's own `forward`. That method need not
# take a generator or parameters, so this is how they reach the `super().forward` inside it.
CALLER: ContextVar[tuple[DrawLog, str] | None] = ContextVar("CALLER", default=None)


def run(
    pipeline: Part, tree: Any, log: DrawLog, backend: str, draw_only: bool = False, is_copy: bool = False
) -> Any:
    """Collect steps, and run them together at the end or when a part that has none needs pixels.

    `draw_only` skips the run at the end, so that only the log is of use. `is_copy` says that `tree` is free
    to be changed.
    """
    parts = pipeline._parts()
    runner = Runner(pipeline, tree, log, backend)
    runner._is_copy = is_copy
    # A transform that is its own only part has come here through its `forward` already.
    if pipeline._has_steps() if parts and parts[0] is pipeline else all(map(joins_steps, parts)):
        for part in parts:
            runner.plan(part)
    else:
        runner.follow(parts)
    return None if draw_only else runner.apply()


def split_at_views(parts: list[Any], pipeline: Part | None) -> tuple[list[Any], list[list[Any]], list[Any]]:
    """Return the parts before the first `MultiView`, the parts of each of its views, and the parts after it.

    The transforms that directly follow it join every view, so that they fuse and draw for each.
    """
    for position, part in enumerate(parts):
        if isinstance(part, Part) and part._views() and (part is pipeline or not part._is_customised()):
            shared = list(takewhile(joins_steps, parts[position + 1 :]))
            views = [[*view, *shared] for view in part._views()]
            return parts[:position], views, parts[position + 1 + len(shared) :]
    return parts, [], []


class Runner:
    """One sample or batch on its way through a pipeline, with the steps that have yet to run on it."""

    def __init__(self, pipeline: Part, tree: Any, log: DrawLog, backend: str) -> None:
        self.pipeline = pipeline
        self.tree = tree
        self.log = log
        self.backend = backend
        self.context: Context | None = None
        self.rows: dict[Path, list[Tensor]] = {}
        """For each target of which `tree` holds only a placeholder, the pixels of every sample."""
        self._is_copy = False

    def on(self, tree: Any) -> "Runner":
        """Return a runner of the same call for another sample or batch."""
        return Runner(self.pipeline, tree, self.log, self.backend)

    def fork(self) -> "Runner":
        """Return a runner that goes on from here, and leaves `tree` as it is."""
        runner = self.on(self.tree)
        runner.context = self.context
        return runner

    @property
    def sample(self) -> Sample:
        """The targets of `tree`."""
        sample = self.inspect().sample
        assert sample is not None
        return sample

    def inspect(self) -> Context:
        """Return the context of the next part."""
        if self.context is None:
            if self.log.collating:
                self.tree = with_array_as_image(self.tree)
            sample = inspect_sample(self.tree, any_sizes=True)
            sample.clamps_boxes = self.log.clamps_boxes
            self.context = Context(sample.count, sample.size, self.log.generator, self.log.replaying, sample)
            self.context.collating = self.log.collating
        return self.context

    def follow(self, parts: list[Any]) -> None:
        """Plan or call each of the parts in turn."""
        before, views, after = split_at_views(parts, self.pipeline)
        for part in before:
            if part._has_steps() if part is self.pipeline else joins_steps(part):
                self.plan(part)
            elif part is self.pipeline:
                self.tree = part._apply_directly(self.apply(), self.log, self.backend)
            else:
                self.call(part)
        if views:
            self.prepare_for_views()
            results = []
            for view in views:
                runner = self.fork()
                runner.follow(view)
                results.append(runner.apply())
            self.tree = results
            self._is_copy = True
            self.follow(after)

    def prepare_for_views(self) -> None:
        """Run the pending steps, and decode what is still encoded, so that no view does either again."""
        self.tree = self.apply() if self.context else map_leaves(lambda _, leaf: decoded(leaf), self.tree)

    def plan(self, part: Any) -> None:
        """Draw for a part that has steps, and add those to the pending ones."""
        if self.context is None:
            self.tree = part._convert_input(self.tree)
        try:
            context = self.context or self.inspect()
        except (TypeError, ValueError):
            result = part._without_an_image(self.apply())
            if result is NotImplemented:
                raise
            self.log.skip(type(part).__name__)
            self.tree = result
            return
        if self.log.keeps_draws:
            draws = self.log.draw(type(part).__name__, context, part._draw)
        else:
            draws = part._draw(context)
        self.context = context.after(part._steps(draws, context))

    def add(self, steps: Sequence[Step]) -> None:
        self.context = self.inspect().after(steps)

    def call(self, part: nn.Module) -> None:
        """Run a part that has no steps. It may work in place, so it never gets the caller's own tensors."""
        tree = self.apply()
        if not isinstance(part, Part):
            self.log.skip(type(part).__name__)
            with bind(CALLER, None), watch_global_generators(part, self.log.replaying):
                self.tree = foreign.call_foreign(part, tree)
        elif part._is_customised():
            with bind(CALLER, (self.log, self.backend)), watch_global_generators(part, self.log.replaying):
                self.tree = call_with_items(part, tree)
        else:
            if self.log.collating and not part._takes_arrays:
                tree = with_array_as_image(tree)
            self.tree = part._apply_directly(tree, self.log, self.backend)

    def apply(self) -> Any:
        """Run the pending steps, and return the result. It shares no memory with the caller's input."""
        if self.context is not None:
            sample = self.sample
            steps = self.pipeline._rewrite_steps(self.context.pending, sample.count, sample.size)
            self.tree = apply_steps(self.tree, sample, steps, self.backend, self.rows)
        elif not self._is_copy:
            self.tree = map_leaves(lambda _, leaf: own_copy(leaf), self.tree)
        self.context = None
        self.rows = {}
        self._is_copy = True
        return self.tree


@contextmanager
def bind(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """Give a context variable a value for as long as the block runs."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
