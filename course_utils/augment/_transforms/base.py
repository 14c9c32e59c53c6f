"""The base of all transforms."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch

from ..._core.rng import SeededSamples, seeded
from .._engine import foreign
from .._engine.collating import collate_samples
from .._engine.contract import Part
from .._engine.draws import DrawLog, watch_global_generators
from .._engine.outline import outline
from .._engine.runner import CALLER, bind, run


class Transform(Part):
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
        with seeded(*samples.identity) if isinstance(samples, SeededSamples) else nullcontext():
            return collate_samples(self, samples, self.backend)

    def make_params(self, batch: Any, generator: torch.Generator | None = None) -> dict[str, Any]:
        """Draw the parameters for a sample or a batch, so that a call with `params=` can replay them.

        Args:
            batch: The sample or batch to draw for. A replay needs the same batch size and image size.
            generator: A generator on the CPU to draw from. The default is torch's global generator.

        Returns:
            A dict of plain data and tensors, which loads with `torch.load(..., weights_only=True)`.
        """
        log = DrawLog(generator, record=True)
        run(self, batch, log, self.backend, draw_only=True)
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
        caller = CALLER.get()
        if caller is not None and generator is None and params is None:
            return run(self, tree, *caller)
        log = DrawLog(generator, params)
        if params is None:
            return run(self, tree, log, self.backend)
        log.check_pipeline(outline(self._parts()))
        result = run(self, tree, log, self.backend)
        log.check_all_replayed()
        return result

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if not self._is_customised():
            return super().__call__(*inputs, **options)
        # The user's `forward` may call other transforms, which are then part of this pipeline.
        replaying = options.get("params") is not None
        with bind(foreign.RUNNING, (*foreign.RUNNING.get(), self)), watch_global_generators(self, replaying):
            return super().__call__(*inputs, **options)

    def _is_customised(self) -> bool:
        kind = type(self)
        if kind.forward is not Transform.forward or kind.__call__ is not Transform.__call__:
            return True
        return bool(self._forward_hooks or self._forward_pre_hooks or "forward" in self.__dict__)

    def extra_repr(self) -> str:
        """Return the settings that `repr` shows."""
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and name != "training" and value is not None
        )
