"""The base of all transforms."""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.transforms import v2

from ..._core.rng import SeededSamples, seeded
from ..._core.stacks import is_stack, unstack
from .._engine import inverting
from .._engine.collating import Samples, collate_samples
from .._engine.contract import TransformInterface
from .._engine.external import watch_global_generators
from .._engine.params import DrawLog
from .._engine.runner import CALLER, Pending, Runner
from .._engine.sanitising import clamps_boxes
from ..steps import total_matrix
from .arguments import check_fill, refuse_named_inputs

_REWRITTEN = {"fill", "interpolation", "padding", "padding_mode", "size"}


class BaseTransform(TransformInterface):
    """The base class of every transform.

    A transform draws parameters for each sample and describes its work as steps. It touches no pixel itself:
    a backend runs the steps. Call a transform on a sample or a batch, give its `collate` to a DataLoader,
    or draw its parameters with `make_params` and replay them.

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
    _clamps_boxes = False  # what a pickle from version 0.2.0 or before has

    def __init__(self) -> None:
        super().__init__()
        self._clamps_boxes = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("course_utils."):
            if hasattr(getattr(v2, cls.__name__, None), "get_params"):
                cls.get_params = staticmethod(getattr(v2, cls.__name__).get_params)  # type: ignore[attr-defined]
        elif _has_hooks_of_v2(cls) and cls.forward is BaseTransform.forward:
            raise TypeError(
                f"{cls.__name__} has torchvision's make_params or transform, which its base class never "
                "calls. Derive it from T.Transform or from torchvision's own class, or override forward."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        """Have the constructor read a changed setting, if that is kept in another form than it is given."""
        kind = type(self)
        own = vars(self)
        if name in _REWRITTEN and name in own and kind.__module__.startswith("course_utils."):
            settings = {key: own[key] for key in inspect.signature(kind).parameters if key in own}
            fresh = vars(kind(**settings | {name: value}))
            own.update({key: fresh[key] for key in settings})
        else:
            super().__setattr__(name, value)

    def collate(self, samples: Sequence[Any]) -> Any:
        """Transform samples of any sizes, each with its own draw, and return them as one batch.

        Pass it to a DataLoader as `collate_fn`. The batch has the form that `course_utils.collate` gives. The
        pixels are written straight into it, and in a worker it lies in shared memory from the start.

        Args:
            samples: Samples with the same nesting. Their images may be PIL images, NumPy arrays (H, W, C) or
                tensors (C, H, W). The transform must leave them all at one size.

        Example:
            >>> import PIL.Image
            >>> from torch.utils.data import DataLoader
            >>> from course_utils import augment as T
            >>> dataset = [(PIL.Image.new("RGB", (50, 30)), 0), (PIL.Image.new("RGB", (20, 40)), 1)]
            >>> pipeline = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip()])
            >>> images, labels = next(iter(DataLoader(dataset, 2, collate_fn=pipeline.collate)))
            >>> images.shape, labels
            (torch.Size([2, 3, 16, 16]), tensor([0, 1]))
        """
        if not isinstance(samples, Sequence):
            raise TypeError(
                f"collate needs a list of samples, got a {type(samples).__name__}. Give the DataLoader a "
                "batch_size, or call the transform itself on a single sample or a batch."
            )
        if not samples:
            raise ValueError("collate needs at least one sample, got none.")
        # A `forward` of the user's has not been called, so to the runner it belongs to an inner transform.
        pipeline = TransformInterface() if self._is_customised() else self
        runner = Runner(pipeline, self.backend, clamps_boxes=clamps_boxes(self, None), collating=True)
        singles = Samples(runner, map(Pending, unstack(samples) if is_stack(samples[0]) else samples))
        with seeded(*samples.identity) if isinstance(samples, SeededSamples) else nullcontext():
            return collate_samples(singles, self._flatten() if pipeline is self else [self])

    def make_params(self, batch: Any, generator: torch.Generator | None = None) -> dict[str, Any]:
        """Draw the parameters for a sample or a batch, so that a call with `params=` can replay them.

        Args:
            batch: The sample or batch to draw for. A replay needs the same batch size and image size.
            generator: A generator on the CPU to draw from. The default is torch's global generator.

        Returns:
            A dict of plain data and tensors, which loads with `torch.load(..., weights_only=True)`.
        """
        if generator is not None:
            _check_generator(generator, None)
        log = DrawLog(self)
        runner = Runner(self, self.backend, generator, log, clamps_boxes(self, None))
        runner.follow(Pending(batch), self._flatten())
        return log.params | {"clamps_boxes": runner.clamps_boxes}

    def matrices(self, params: dict[str, Any]) -> Tensor:
        """Return the matrices (B, 3, 3), in float64, that take each input to its output.

        They act on edge coordinates (x, y, 1), which boxes use. A keypoint is half a pixel less than its edge
        coordinate. After a perspective, divide by the third coordinate.

        Args:
            params: Parameters from `make_params`. For a single sample, B is 1.

        Example:
            >>> import torch
            >>> from course_utils import augment as T
            >>> pipeline = T.Compose([T.Resize((20, 20)), T.Pad(3)])
            >>> pipeline.matrices(pipeline.make_params(torch.rand(3, 10, 40))).tolist()
            [[[0.5, 0.0, 3.0], [0.0, 2.0, 3.0], [0.0, 0.0, 1.0]]]
        """
        end = inverting.replay_geometry(self, params)
        return torch.from_numpy(total_matrix(end.pending, end.count)).contiguous()

    def invert(self, targets: Any, params: dict[str, Any], *, fill: Any = None) -> Any:
        """Take typed targets from the output's frame back to the input's, with left and right swapped back.

        Args:
            targets: Keypoints, visibility, boxes, masks, flow or disparity, in any nesting, for the sample or
                the batch that `params` was drawn for. A `tv_tensors.Image`, as of scores, is blended.
            params: The parameters from `make_params` that the pipeline ran with.
            fill: The value of what was cropped away: a number, or a dict by type. By default a mask gets
                what the pipeline pads masks with, an image gets 0, and flow and disparity get NaN.

        Example:
            >>> import torch
            >>> from torchvision import tv_tensors
            >>> from course_utils import augment as T
            >>> letterbox = T.Compose([T.Resize(None, max_size=32), T.CenterCrop(32)])
            >>> params = letterbox.make_params(torch.rand(3, 32, 64))
            >>> found = tv_tensors.BoundingBoxes([[4, 8, 16, 24]], format="XYXY", canvas_size=(32, 32))
            >>> letterbox.invert(found, params).tolist()
            [[8.0, 0.0, 32.0, 32.0]]
        """
        return inverting.invert(self, targets, params, check_fill(fill))

    def forward(
        self, *inputs: Any, generator: torch.Generator | None = None, params: dict[str, Any] | None = None
    ) -> Any:
        """Return a transformed copy of a sample or a batch, in the same nesting. The input is not changed.

        A PIL image or a tensor (C, H, W) makes the input a sample, and a tensor (B, C, H, W) makes it a
        batch, in which each sample gets its own draw. Typed targets follow the image, and labels pass
        through.

        Args:
            *inputs: An image, or nested dicts, tuples, lists or dataclasses with one. Several arguments
                count as one tuple, except that the second of two is `generator` if it is a generator.
            generator: A generator on the CPU to draw from. The default is torch's global generator.
            params: Parameters from `make_params`, to replay instead of drawing. Give either this or
                `generator`.
        """
        if len(inputs) == 2 and generator is None and isinstance(inputs[1], torch.Generator):
            generator = inputs[-1]
            inputs = inputs[:-1]
        tree = inputs[0] if len(inputs) == 1 else inputs
        if generator is None and params is None and (caller := CALLER.get()):
            return caller.within(self).run(tree)
        if generator is not None:
            _check_generator(generator, params)
        log = None if params is None else DrawLog(self, params)
        result = Runner(self, self.backend, generator, log, clamps_boxes(self, params)).run(tree)
        if log is not None:
            log.check_all_replayed()
        return result

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if not options:
            return nn.Module.__call__(self, *inputs)
        if type(self).forward is BaseTransform.forward:
            refuse_named_inputs(options.keys() - {"generator", "params"})
        with watch_global_generators(self, self._is_customised() and options.get("params") is not None):
            return super().__call__(*inputs, **options)

    def _is_customised(self) -> bool:
        kind = type(self)
        if kind.forward is not BaseTransform.forward or kind.__call__ is not BaseTransform.__call__:
            return True
        own = self.__dict__  # a module's attributes take longer
        return bool(own["_forward_hooks"] or own["_forward_pre_hooks"] or "forward" in own)

    def extra_repr(self) -> str:
        """Return the settings that `repr` shows."""
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and name != "training" and value is not None
        )


class DirectTransform(BaseTransform):
    """A transform that draws nothing and has no steps. It works on the values that earlier steps leave."""

    _has_steps = False

    def _apply_to(self, tree: Any) -> Any:
        raise NotImplementedError

    def _apply_directly(self, tree: Any, runner: Runner) -> Any:
        runner.note(self)
        with watch_global_generators(self, runner.replaying):
            return self._apply_to(tree)


def _check_generator(generator: Any, params: Any) -> None:
    if params is not None:
        raise ValueError("Give generator or params, not both: a replay draws nothing.")
    if not isinstance(generator, torch.Generator) or generator.device.type != "cpu":
        raise TypeError(f"generator must be a torch.Generator on the CPU, got {generator!r}.")


def _has_hooks_of_v2(kind: type) -> bool:
    hooks = [vars(kind).get(name) for name in ("make_params", "transform")]
    names = {
        name for hook in filter(inspect.isfunction, hooks) for name in inspect.signature(hook).parameters
    }
    return not names.isdisjoint(("flat_inputs", "inpt"))
