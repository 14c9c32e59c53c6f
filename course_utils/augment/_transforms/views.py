"""Several views of one sample, and the separate images and frames within one."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask, TVTensor, Video

from ..._core import validation
from ..._core.leaves import describe, key_words, shape_of
from ..._core.sample import RANK, inspect_sample
from ..._core.tree import Path, map_leaves, show
from ...targets import Flow
from .._engine.contract import joins_steps, plan_chain
from .._engine.external import call_on_leaves, display_name
from .._engine.runner import Runner
from .._engine.sanitising import select_rows
from .._engine.splitting import for_each_sample
from ..steps import Blend, Warp, walk
from .arguments import check_size
from .base import BaseTransform, DirectTransform
from .compose import Compose, check_transforms


class MultiView(BaseTransform):
    """Send a sample or a batch through several pipelines, and return a list with the result of each.

    Each pipeline draws on its own, even if it is listed twice. Its `collate` returns a list of batches, and
    reads every view from the same decoded picture. In a `Compose`, the transforms that follow it run on each
    view, up to the first function or module from elsewhere, which gets the list.

    Args:
        pipelines: A transform, a module or a function for each view.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> views = T.MultiView([T.RandomResizedCrop(32)] * 2 + [T.RandomResizedCrop(16)])
        >>> batches = views.collate([torch.rand(3, 50, 60), torch.rand(3, 70, 40)])
        >>> [tuple(batch.shape) for batch in batches]
        [(2, 3, 32, 32), (2, 3, 32, 32), (2, 3, 16, 16)]
    """

    _has_steps = False
    _no_inverse = "each of its views has a frame of its own"

    def __init__(self, pipelines: Iterable[Callable[..., Any]]) -> None:
        super().__init__()
        self.pipelines = nn.ModuleList(Compose([view]) for view in check_transforms(pipelines, "auto"))

    def _views(self) -> list[Any]:
        return [view._flatten() for view in self._children()]

    def _children(self) -> list[Any]:
        return list(self.pipelines)


class PerImage(BaseTransform):
    """Change the colours of each image of a sample with its own draw, as for the two frames of optical flow.

    Args:
        transforms: Transforms from `course_utils.augment` that move no pixel, such as `ColorJitter` and
            `RandomErasing`.
        keys: The keys or positions of the images to change. A tuple names a nested key. The default is all.

    Example:
        >>> import torch
        >>> from torchvision.tv_tensors import Image
        >>> from course_utils import augment as T
        >>> frames = {"first": Image(torch.ones(3, 9, 9)), "second": Image(torch.ones(3, 9, 9))}
        >>> frames = T.PerImage([T.RandomErasing(p=1, scale=(0.1, 0.2))], keys=["second"])(frames)
        >>> frames["first"].min().item(), frames["second"].min().item()
        (1.0, 0.0)
    """

    _has_steps = False

    def __init__(self, transforms: Iterable[BaseTransform], keys: Sequence[Any] | None = None) -> None:
        super().__init__()
        self.chain = Compose(transforms)
        for child in self._children():
            if not joins_steps(child):
                raise TypeError(
                    f"PerImage cannot tell whether {display_name(child)} moves pixels, which would part an "
                    "image from its targets. Call it on the image yourself, in a function within Compose."
                )
        if isinstance(keys, str | int):
            keys = [keys]
        self.keys = None if keys is None else tuple(key if isinstance(key, tuple) else (key,) for key in keys)

    def _children(self) -> list[Any]:
        return self.chain._flatten()

    def _apply_directly(self, tree: Any, runner: Runner) -> Any:
        context = runner.inspect(tree).context
        runner.note(self, context)
        images = {path: each.value for path, each in context.sample.targets.items() if each.kind is Image}
        for key in self.keys or ():
            if key not in images:
                raise ValueError(
                    f"keys names {show(key)}, which is no image. There are: {', '.join(map(show, images))}."
                )
        results = {}
        for number, path in enumerate(images if self.keys is None else self.keys):
            image = runner.inspect(images[path])
            steps = plan_chain(self._children(), image.context, f"{number}.")
            if any(isinstance(step, Warp | Blend) for step in walk(steps)):
                raise ValueError(
                    "PerImage holds a transform that moves pixels, which would part the images from each "
                    "other and from their targets. Put it outside PerImage."
                )
            results[path] = runner.apply(image.then(steps))
        return map_leaves(results.get, tree)


class FiveCrop(DirectTransform):
    """Replace each image by a tuple of five crops: its four corners and its middle. Targets are refused.

    Args:
        size: The (height, width) of a crop, or one number for a square.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> [crop.item() for crop in T.FiveCrop(1)(torch.arange(9).view(1, 3, 3))]
        [0, 2, 6, 8, 4]
    """

    _no_inverse = "each of its crops has a frame of its own"

    def __init__(self, size: int | Sequence[int]) -> None:
        super().__init__()
        self.size = check_size(size)

    def _cropper(self) -> v2.Transform:
        return v2.FiveCrop(self.size)

    def _apply_to(self, tree: Any) -> Any:
        for target in inspect_sample(tree).targets.values():
            if target.kind is not Image:
                raise TypeError(
                    f"{type(self).__name__} crops only images, so {target} would be left behind. "
                    "MultiView and PatchDataset crop targets too."
                )
        return call_on_leaves(self._cropper(), tree)


class TenCrop(FiveCrop):
    """Replace each image by a tuple of ten crops: those of `FiveCrop`, and then those of its mirror image.

    Args:
        size: The (height, width) of a crop, or one number for a square.
        vertical_flip: Whether to mirror top to bottom, and not left to right.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> [crop.item() for crop in T.TenCrop(1)(torch.arange(9).view(1, 3, 3))]
        [0, 2, 6, 8, 4, 2, 0, 8, 6, 4]
    """

    def __init__(self, size: int | Sequence[int], vertical_flip: bool = False) -> None:
        super().__init__(size)
        self.vertical_flip = validation.flag("vertical_flip", vertical_flip)

    def _cropper(self) -> v2.Transform:
        return v2.TenCrop(self.size, self.vertical_flip)


class UniformTemporalSubsample(DirectTransform):
    """Keep evenly spaced frames of each video. As in v2, a plain tensor (T, C, H, W) counts as one here.

    Masks (T, H, W), keypoints (T, K, 2) and the like stay with their frames, and so does whatever has a row
    for each frame under a key with "frame" in it. Anything else of that length is an error, and so is flow.

    Args:
        num_samples: The number of frames to keep. Frames repeat if the video has fewer.

    Example:
        >>> import torch
        >>> from torchvision.tv_tensors import Video
        >>> from course_utils import augment as T
        >>> T.UniformTemporalSubsample(3)(Video(torch.arange(9).view(9, 1, 1, 1))).flatten().tolist()
        [0, 4, 8]
    """

    def __init__(self, num_samples: int) -> None:
        super().__init__()
        self.num_samples = validation.integer("num_samples", num_samples)

    def _apply_to(self, tree: Any) -> Any:
        found = describe(tree)
        clips = [leaf for leaf in found.values() if isinstance(leaf.value, Video)]
        if clips and clips[0].value.ndim == 5 and len(found) > 1:
            return for_each_sample(self._apply_to, tree)
        clips = clips or [
            leaf for leaf in found.values() if len(shape_of(leaf.value)) > 3 and leaf.kind is Image
        ]
        if len(found) > len(clips) > 0:
            count = clips[0].value.shape[-4]
            for path, leaf in found.items():
                is_inner = leaf.kind in (Mask, KeyPoints) and count in shape_of(leaf.value)[1:-2]
                if leaf.kind is Flow or (is_inner and len(leaf.value) != count):
                    raise ValueError(
                        f"UniformTemporalSubsample cannot keep {show(path)} with its frames. Choose the "
                        "frames and their targets together, in the dataset."
                    )
            rows = torch.linspace(0, count - 1, self.num_samples).long().tolist()
            paths = [clip.path for clip in clips]
            tree = select_rows(tree, count, rows, partial(_has_frames, paths), paths)
        return call_on_leaves(v2.UniformTemporalSubsample(self.num_samples), tree)


def _has_frames(clips: list[Path], node: Any, path: Path) -> bool:
    """Tell whether the rows of something that is as long as the video are its frames."""
    if path in clips:  # torchvision takes their frames
        return False
    words = key_words(path)
    if "frame" in words or (isinstance(node, list | tuple) and isinstance(node[0], TVTensor)):
        return True
    if type(node) in RANK and not isinstance(node, BoundingBoxes):
        return node.ndim > RANK[type(node)]
    if "video" not in words:
        raise ValueError(
            f"{show(path)} is as long as the video, so it may have a row for each frame. Give it a key with "
            "'frame' in it if it has, and with 'video' if it has not."
        )
    return False
