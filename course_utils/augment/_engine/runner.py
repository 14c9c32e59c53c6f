"""Taking a sample or a batch through a pipeline. Start reading at `Runner.run`."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from ..._core.calling import call_with_items
from ..._core.sample import inspect_sample
from ..._core.tree import Path, leaves, map_leaves
from ..._encoded import decoded
from ..steps import Step
from .applying import apply_steps
from .contract import Context, TransformInterface, is_plain, joins_steps, plan
from .external import call_external, watch_global_generators
from .inputs import with_array_as_image
from .lists import own_copies
from .merging import merge_warps
from .params import DrawLog

# The runner that is calling a subclass's own `forward`. That method need not take a generator or parameters,
# so this is how they reach the `super().forward` inside it.
CALLER: ContextVar["Runner | None"] = ContextVar("CALLER", default=None)


@dataclass(slots=True)
class Pending:
    """A sample or a batch, with the steps that have yet to run on it. Each stage makes a new one."""

    tree: Any
    context: Any = None
    """The `Context` of the next transform, which holds those steps, or None until `tree` is inspected."""
    is_copy: bool = False
    """Whether `tree` is free to be changed."""

    def then(self, steps: Sequence[Step]) -> "Pending":
        return Pending(self.tree, self.context.after(steps))


@dataclass(slots=True)
class Runner:
    """What stays the same during one call. Its methods take a `Pending`, and leave it as it is."""

    pipeline: TransformInterface
    """The transform whose `forward` is running, and so must not be called again."""
    backend: str
    generator: torch.Generator | None = None
    log: DrawLog | None = None
    clamps_boxes: bool = True
    collating: bool = False

    @property
    def replaying(self) -> bool:
        return self.log is not None and self.log.replaying

    def run(self, tree: Any, is_copy: bool = False) -> Any:
        """Collect steps, and run them together at the end or when a transform that has none needs pixels."""
        return self.apply(self.follow(Pending(tree, None, is_copy), self.pipeline._flatten()))

    def within(self, pipeline: TransformInterface) -> "Runner":
        """Return the runner of a pipeline inside this one."""
        return replace(self, pipeline=pipeline)

    def follow(self, pending: Pending, transforms: list[Any]) -> Pending:
        """Take `pending` through each of the transforms."""
        for position, transform in enumerate(transforms):
            if transform is not self.pipeline and not is_plain(transform):
                pending = Pending(self.call(transform, self.apply(pending)), is_copy=True)
            elif transform._has_steps:
                pending = self.draw(pending, transform)
            elif transform._views():
                views, rest = split_views(transforms[position:])
                shared = self.for_views(pending)
                results = [self.apply(self.follow(shared, view)) for view in views]
                return self.follow(Pending(results, is_copy=True), rest)
            else:
                tree = self.apply(pending)
                if self.collating and not transform._takes_arrays:
                    tree = with_array_as_image(tree)
                pending = Pending(transform._apply_directly(tree, self), is_copy=True)
        return pending

    def inspect(self, tree: Any) -> Pending:
        """Find the image and the targets."""
        tree = with_array_as_image(tree) if self.collating else tree
        sample = inspect_sample(tree, any_sizes=True)
        sample.clamps_boxes = self.clamps_boxes
        return Pending(
            tree, Context(sample.count, sample.size, self.generator, self.log, sample, self.collating)
        )

    def draw(self, pending: Pending, transform: TransformInterface) -> Pending:
        """Draw for a transform that has steps, and add those to the pending ones."""
        if pending.context is None:
            try:
                pending = self.inspect(transform._convert_input(pending.tree))
            except (TypeError, ValueError):
                result = transform._without_an_image(self.apply(pending))
                if result is NotImplemented:
                    raise
                self.note(transform)
                return Pending(result, is_copy=True)
        context = pending.context
        if self.log is None:  # the usual call, in which each microsecond shows
            return Pending(pending.tree, context.after(transform._steps(transform._draw(context), context)))
        self.log.begin(transform, context)
        return pending.then(plan(transform, context))

    def note(self, transform: Any, context: Context | None = None) -> None:
        """Give a transform its entry in the parameters, if they are being stored or replayed."""
        if self.log is not None:
            self.log.begin(transform, context)

    def call(self, transform: Any, tree: Any) -> Any:
        """Call a transform from elsewhere, or one of this package's that runs code of the user's."""
        is_ours = isinstance(transform, TransformInterface)
        if not is_ours:
            self.note(transform)
        token = CALLER.set(self if is_ours else None)
        try:
            with watch_global_generators(transform, self.replaying):
                return call_with_items(transform, tree) if is_ours else call_external(transform, tree)
        finally:
            CALLER.reset(token)

    def for_views(self, pending: Pending) -> Pending:
        """Run the pending steps, and decode what is still encoded, so that no view does either again."""
        tree = self.apply(pending) if pending.context else pending.tree
        return Pending(map_leaves(lambda _, leaf: decoded(leaf), tree))

    def apply(self, pending: Pending, rows: Mapping[Path, list[Tensor]] | None = None) -> Any:
        """Run the pending steps, and return the result. It shares no memory with the caller's input."""
        tree = pending.tree
        if pending.context is None:
            return tree if pending.is_copy else map_leaves(own_copies(dict(leaves(tree))).get, tree)
        sample = pending.context.sample
        steps = pending.context.pending
        if self.pipeline.merge_warps:
            steps = merge_warps(steps, sample.count, sample.size)
        return apply_steps(tree, sample, steps, self.backend, rows)


def split_views(transforms: list[Any]) -> tuple[list[list[Any]], list[Any]]:
    """Return the chain of each view of the first transform, a `MultiView`, and what takes their results.

    The transforms with steps that directly follow it join every view, so that they fuse and draw for each.
    """
    shared = list(takewhile(joins_steps, transforms[1:]))
    return [[*view, *shared] for view in transforms[0]._views()], transforms[1 + len(shared) :]
