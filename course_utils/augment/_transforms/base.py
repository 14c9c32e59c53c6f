"""The base of all transforms."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import nn

from ..._core.calling import call_with_items
from ..._core.defaults import cpu_by_default
from ..._core.sample import Sample, inspect_sample
from ..._core.tree import map_leaves
from ...targets import own_copy
from .._engine import foreign
from .._engine.draws import DrawLog, watch_global_generators
from .._engine.outline import outline
from .._engine.params import Draws
from .._engine.runner import apply_steps
from ..steps import Size, Step, output_size

# The log and the backend of the pipeline that is calling a subclass's own `forward`. That method need not
# take a generator or parameters, so this is how they reach the `super().forward` inside it.
_CALLER: ContextVar[tuple[DrawLog, str] | None] = ContextVar("CALLER", default=None)


class Transform(nn.Module):
    """The base class of every transform.

    A transform draws parameters for each sample and describes its work as steps. It touches no pixel itself:
    a backend runs the steps. Call a transform on a sample or a batch, or draw its parameters with
    `make_params` and replay them.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> crop = T.RandomCrop(4)
        >>> images = torch.rand(8, 3, 16, 16)
        >>> params = crop.make_params(images)
        >>> params["transforms"][0]["top"].shape  # one draw for each sample
        torch.Size([8])
        >>> torch.equal(crop(images, params=params), crop(images, params=params))
        True
    """

    backend = "auto"

    def _draw(self, count: int, size: Size, generator: torch.Generator | None) -> Draws:
        """Draw random parameters for `count` images of `size`. Each is a CPU tensor with `count` rows."""
        return {}

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        """Return the steps that carry out `draws`."""
        raise NotImplementedError

    def _parts(self) -> list[nn.Module]:
        """Return the modules that run, in order. Each has its own entry in the parameters."""
        return [self]

    def _inner_parts(self) -> list[nn.Module]:
        """Return the modules that a container holds."""
        return []

    def _has_steps(self) -> bool:
        """Tell whether `_describe` can say the work. If not, `_apply_directly` does it."""
        return all(joins_steps(part) for part in self._inner_parts() if isinstance(part, Transform))

    def _apply_directly(self, tree: Any, log: DrawLog, backend: str) -> Any:
        """Transform `tree`, which is already a copy of the caller's."""
        raise NotImplementedError

    def _convert_input(self, tree: Any) -> Any:
        """Convert the input before its image is looked for. Called on the first transform to see it."""
        return tree

    def _rewrite_steps(self, steps: list[Step], size: Size) -> list[Step]:
        """Change the steps of all the parts together, just before they run on an image of `size`."""
        return steps

    def make_params(self, batch: Any, generator: torch.Generator | None = None) -> dict[str, Any]:
        """Draw the parameters for a sample or a batch, so that a call with `params=` can replay them.

        Args:
            batch: The sample or batch to draw for. A replay needs the same batch size and image size.
            generator: A generator on the CPU to draw from. The default is torch's global generator.

        Returns:
            A dict of plain data and tensors, which loads with `torch.load(..., weights_only=True)`.
        """
        log = DrawLog(generator)
        self._run(batch, log, self.backend, draw_only=True)
        return log.params(outline(self._parts()))

    def forward(
        self, *inputs: Any, generator: torch.Generator | None = None, params: dict[str, Any] | None = None
    ) -> Any:
        """Return a transformed copy of a sample or a batch, in the same nesting. The input is not changed.

        A PIL image or a tensor (C, H, W) makes the input a sample, and a tensor (B, C, H, W) makes it a
        batch, in which each sample gets its own draw. Typed targets follow the image, and labels pass
        through.

        Args:
            *inputs: An image, or nested dicts, tuples, lists or dataclasses with one. Several arguments
                count as one tuple, except that the second of two is `generator` if it is a generator or None.
            generator: A generator on the CPU to draw from. The default is torch's global generator.
            params: Parameters from `make_params`, to replay instead of drawing. Give either this or
                `generator`.
        """
        if len(inputs) == 2 and generator is None and isinstance(inputs[-1], torch.Generator | None):
            generator = inputs[-1]
            inputs = inputs[:-1]
        tree = inputs[0] if len(inputs) == 1 else inputs
        caller = _CALLER.get()
        if caller is not None and generator is None and params is None:
            return self._run(tree, *caller)
        log = DrawLog(generator, params)
        if params is None:
            return self._run(tree, log, self.backend)
        log.check_pipeline(outline(self._parts()))
        result = self._run(tree, log, self.backend)
        log.check_all_replayed()
        return result

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if not is_customised(self):
            return super().__call__(*inputs, **options)
        # The user's `forward` may call other transforms, which are then part of this pipeline.
        replaying = options.get("params") is not None
        with _set(foreign.RUNNING, (*foreign.RUNNING.get(), self)), watch_global_generators(self, replaying):
            return super().__call__(*inputs, **options)

    def _run(self, tree: Any, log: DrawLog, backend: str, draw_only: bool = False) -> Any:
        """Collect steps, and run them together at the end or when a part that has none needs pixels.

        `draw_only` skips the run at the end, so that only the log is of use.
        """
        parts = self._parts()
        # A transform that is its own only part has come here through its `forward` already.
        has_steps = [self._has_steps() if part is self else joins_steps(part) for part in parts]
        others = [part for part, joins in zip(parts, has_steps, strict=True) if not joins]
        steps: list[Step] = []
        sample: Sample | None = None  # the input of `steps`
        on_cpu = cpu_by_default()
        with _set(foreign.RUNNING, (*foreign.RUNNING.get(), *others)):
            for position, part in enumerate(parts):
                if isinstance(part, Transform) and has_steps[position]:
                    if sample is None:
                        tree = part._convert_input(tree)
                        sample = inspect_sample(tree)
                    with on_cpu:
                        steps += part._next_steps(sample, output_size(steps, sample.size), log)
                    continue
                # The part may work in place, so it never gets the caller's own tensors.
                if sample is not None or position == 0:
                    tree = self._apply_steps(tree, sample, steps, backend)
                tree = self._call_part(part, tree, log, backend)
                sample = None
                steps = []
            if sample is not None and not draw_only:
                tree = self._apply_steps(tree, sample, steps, backend)
        return tree

    def _next_steps(self, sample: Sample, size: Size, log: DrawLog) -> list[Step]:
        draws = log.draw(type(self).__name__, sample, partial(self._draw, sample.count, size))
        return self._describe(draws, sample.count, size)

    def _apply_steps(self, tree: Any, sample: Sample | None, steps: list[Step], backend: str) -> Any:
        """Return a copy of `tree` with the steps applied. Without a `sample` it is a plain copy."""
        if sample is None:
            return map_leaves(lambda _, leaf: own_copy(leaf), tree)
        with cpu_by_default():
            return apply_steps(tree, sample, self._rewrite_steps(steps, sample.size), backend)

    def _call_part(self, part: nn.Module, tree: Any, log: DrawLog, backend: str) -> Any:
        if not isinstance(part, Transform):
            log.skip(type(part).__name__)
            with _set(_CALLER, None), watch_global_generators(part, log.replaying):
                return foreign.call_foreign(part, tree)
        if part is self or not is_customised(part):
            return part._apply_directly(tree, log, backend)
        with _set(_CALLER, (log, backend)), watch_global_generators(part, log.replaying):
            return call_with_items(part, tree)

    def extra_repr(self) -> str:
        """Return the settings that `repr` shows."""
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and name != "training" and value is not None
        )


def joins_steps(part: nn.Module) -> bool:
    """Tell whether a container may run the part's steps with its neighbours', and never call the part."""
    return isinstance(part, Transform) and not is_customised(part) and part._has_steps()


def is_customised(part: Transform) -> bool:
    """Tell whether calling the part runs code of the user's: a subclass's method, or a hook."""
    overridden = getattr(part.forward, "__func__", None) is not Transform.forward
    hooked = bool(part._forward_hooks or part._forward_pre_hooks)
    return overridden or hooked or type(part).__call__ is not Transform.__call__


@contextmanager
def _set(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
