"""Taking a sample or a batch through the parts of a pipeline."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import takewhile
from types import MappingProxyType
from typing import Any

from torch import Tensor, nn

from ..._core.calling import call_with_items
from ..._core.sample import inspect_sample
from ..._core.tree import Path, leaves, map_leaves
from ..._encoded import decoded
from ..steps import Step
from .applying import apply_steps
from .contract import Context, TransformInterface, joins_steps
from .draws import DrawLog, watch_global_generators
from .external import call_external
from .inputs import with_array_as_image
from .lists import own_copies

# The log and the backend of the pipeline that is calling a subclass's own `forward`. That method need not
# take a generator or parameters, so this is how they reach the `super().forward` inside it.
CALLER: ContextVar[tuple[DrawLog, str] | None] = ContextVar("CALLER", default=None)


@dataclass(slots=True)
class Pending:
    """A sample or a batch, with the steps that have yet to run on it. Each stage makes a new one."""

    tree: Any
    context: Any = None
    """The `Context` of the next part, which holds those steps, or None if `tree` has not been inspected."""
    is_copy: bool = False
    """Whether `tree` is free to be changed."""

    def then(self, steps: Sequence[Step]) -> "Pending":
        return Pending(self.tree, self.context.after(steps))


def run_plainly(pipeline: Any, tree: Any) -> Any:
    """Do as `run` does in the usual call: nothing is stored, and all parts have steps. Else return None."""
    parts = pipeline._parts()
    if not (pipeline._clamps_boxes and parts and all(map(joins_steps, parts))):
        return None
    try:
        sample = inspect_sample(tree := parts[0]._convert_input(tree), any_sizes=True)
    except (TypeError, ValueError):
        return None
    context = Context(sample.count, sample.size, None, False, sample)
    steps: Sequence[Step] = ()
    for part in parts:
        context = context.after(steps) if steps else context
        steps = part._steps(part._draw(context), context)
    steps = pipeline._rewrite_steps((*context.pending, *steps), sample.count, sample.size)
    return apply_steps(tree, sample, steps, pipeline.backend, {})


def run(
    pipeline: TransformInterface,
    tree: Any,
    log: DrawLog,
    backend: str,
    draw_only: bool = False,
    is_copy: bool = False,
) -> Any:
    """Collect steps, and run them together at the end or when a part that has none needs pixels.

    `draw_only` skips the run at the end, so that only the log is of use.
    """
    runner = Runner(pipeline, log, backend)
    pending = runner.follow(Pending(tree, None, is_copy), pipeline._parts())
    return None if draw_only else runner.apply(pending)


def split_at_views(
    parts: list[Any], pipeline: TransformInterface | None
) -> tuple[list[Any], list[list[Any]], list[Any]]:
    """Return the parts before the first `MultiView`, the parts of each of its views, and the parts after it.

    The transforms that directly follow it join every view, so that they fuse and draw for each.
    """
    for position, part in enumerate(parts):
        if (
            isinstance(part, TransformInterface)
            and part._views()
            and (part is pipeline or not part._is_customised())
        ):
            shared = list(takewhile(joins_steps, parts[position + 1 :]))
            views = [[*view, *shared] for view in part._views()]
            return parts[:position], views, parts[position + 1 + len(shared) :]
    return parts, [], []


@dataclass(slots=True)
class Runner:
    """What stays the same during one call. Its methods take a `Pending`, and leave it as it is."""

    pipeline: TransformInterface
    log: DrawLog
    backend: str

    def follow(self, pending: Pending, parts: list[Any]) -> Pending:
        """Draw for each of the parts in turn, or call it if it has no steps."""
        for position, part in enumerate(parts):
            # A transform that is its own only part has come here through its `forward` already.
            if part._has_steps() if part is self.pipeline else joins_steps(part):
                pending = self.draw(pending, part)
                continue
            before, views, after = split_at_views(parts[position:], self.pipeline)
            if views and not before:
                shared = self.for_views(pending)
                results = [self.apply(self.follow(shared, view)) for view in views]
                return self.follow(Pending(results, is_copy=True), after)
            pending = self.call(pending, part, is_running=part is self.pipeline)
        return pending

    def inspect(self, pending: Pending) -> Pending:
        """Find the targets, unless that has been done."""
        if pending.context is not None:
            return pending
        log = self.log
        tree = with_array_as_image(pending.tree) if log.collating else pending.tree
        sample = inspect_sample(tree, any_sizes=True)
        sample.clamps_boxes = log.clamps_boxes
        return Pending(tree, log.context(sample))

    def draw(self, pending: Pending, part: Any) -> Pending:
        """Draw for a part that has steps, and add those to the pending ones."""
        if pending.context is None:
            try:
                pending = self.inspect(Pending(part._convert_input(pending.tree)))
            except (TypeError, ValueError):
                result = part._without_an_image(self.apply(pending))
                if result is NotImplemented:
                    raise
                self.log.skip(type(part).__name__)
                return Pending(result, is_copy=True)
        context = pending.context
        draws = (
            self.log.draw(type(part).__name__, context, part._draw)
            if context.keeps_draws
            else part._draw(context)
        )
        return Pending(pending.tree, context.after(part._steps(draws, context)))

    def call(self, pending: Pending, part: nn.Module, is_running: bool = False) -> Pending:
        """Run a part that has no steps. It may work in place, so it never gets the caller's own tensors.

        `is_running` says that the part's `forward` and hooks have been called already.
        """
        tree = self.apply(pending)
        if not isinstance(part, TransformInterface):
            self.log.skip(type(part).__name__)
            with bind(CALLER, None), watch_global_generators(part, self.log.replaying):
                tree = call_external(part, tree)
        elif part._is_customised() and not is_running:
            with bind(CALLER, (self.log, self.backend)), watch_global_generators(part, self.log.replaying):
                tree = call_with_items(part, tree)
        else:
            if self.log.collating and not part._takes_arrays:
                tree = with_array_as_image(tree)
            tree = part._apply_directly(tree, self.log, self.backend)
        return Pending(tree, is_copy=True)

    def for_views(self, pending: Pending) -> Pending:
        """Run the pending steps, and decode what is still encoded, so that no view does either again."""
        return Pending(
            self.apply(pending) if pending.context else map_leaves(lambda _, x: decoded(x), pending.tree)
        )

    def apply(self, pending: Pending, rows: Mapping[Path, list[Tensor]] = MappingProxyType({})) -> Any:
        """Run the pending steps, and return the result. It shares no memory with the caller's input."""
        if pending.context is None:
            tree = pending.tree
            return tree if pending.is_copy else map_leaves(own_copies(dict(leaves(tree))).get, tree)
        sample = pending.context.sample
        steps = self.pipeline._rewrite_steps(pending.context.pending, sample.count, sample.size)
        return apply_steps(pending.tree, sample, steps, self.backend, rows)


@contextmanager
def bind(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """Give a context variable a value for as long as the block runs."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
