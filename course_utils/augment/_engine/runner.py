"""Taking a sample or a batch through the parts of a pipeline."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor, nn

from ..._core.calling import call_with_items
from ..._core.sample import Sample, inspect_sample
from ..._core.tree import Path, map_leaves
from ...targets import own_copy
from ..steps import Step
from . import foreign
from .applying import apply_steps
from .contract import Context, Part, joins_steps
from .draws import DrawLog, watch_global_generators

# The log and the backend of the pipeline that is calling a subclass's own `forward`. That method need not
# take a generator or parameters, so this is how they reach the `super().forward` inside it.
CALLER: ContextVar[tuple[DrawLog, str] | None] = ContextVar("CALLER", default=None)


def run(pipeline: Part, tree: Any, log: DrawLog, backend: str, draw_only: bool = False) -> Any:
    """Collect steps, and run them together at the end or when a part that has none needs pixels.

    `draw_only` skips the run at the end, so that only the log is of use.
    """
    parts = pipeline._parts()
    # A transform that is its own only part has come here through its `forward` already.
    others = [
        part for part in parts if not (pipeline._has_steps() if part is pipeline else joins_steps(part))
    ]
    runner = Runner(pipeline, tree, log, backend)
    token = foreign.RUNNING.set((*foreign.RUNNING.get(), *others))
    try:
        for part in parts:
            if part not in others:
                runner.plan(part)
            elif part is pipeline:
                runner.tree = pipeline._apply_directly(runner.apply(), log, backend)
            else:
                runner.call(part)
        return None if draw_only else runner.apply()
    finally:
        foreign.RUNNING.reset(token)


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

    @property
    def sample(self) -> Sample:
        """The targets of `tree`."""
        sample = self.inspect().sample
        assert sample is not None
        return sample

    def inspect(self) -> Context:
        """Return the context of the next part."""
        if self.context is None:
            sample = inspect_sample(self.tree)
            self.context = Context(sample.count, sample.size, self.log.generator, self.log.replaying, sample)
        return self.context

    def plan(self, part: Any) -> None:
        """Draw for a part that has steps, and add those to the pending ones."""
        if self.context is None:
            self.tree = part._convert_input(self.tree)
        context = self.context or self.inspect()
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
