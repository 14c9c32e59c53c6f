"""Transforms that reorder, mix, drop or compress the channels of images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F
from torchvision.tv_tensors import Video

from ..._core import validation
from ..._core.leaves import describe
from ..._core.tree import leaves, map_leaves, show
from ...targets import unwrap, wrap
from .._engine.contract import Context, Draws
from .._engine.external import call_on_leaves
from .._engine.inputs import as_pil_image, as_tensor
from ..steps import BRIGHTNESS, CONTRAST, HUE, NOTHING, SATURATION, Call, Color, Shuffle, Step
from .base import BaseTransform, DirectTransform
from .color import JITTERS, jitter_factors
from .draws import permutations, require_order


class RandomChannelPermutation(BaseTransform):
    """Put the channels of each sample's images in a random order.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> pixels = torch.tensor([1, 2, 3], dtype=torch.uint8).view(3, 1, 1).expand(200, 3, 1, 1)
        >>> len(T.RandomChannelPermutation()(pixels).unique(dim=0))
        6
    """

    def _draw(self, context: Context) -> Draws:
        return {"permutation": permutations(context, context.channels)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        return _shuffle(draws["permutation"], context, "RandomChannelPermutation")


class RandomPhotometricDistort(BaseTransform):
    """Change each sample's brightness, contrast, saturation, hue and order of channels, as SSD does.

    Contrast comes second or last of the first four, at random.

    Args:
        brightness: The range of the factor.
        contrast: The range of the factor.
        saturation: The range of the factor.
        hue: The range of the shift, as a share of the colour circle.
        p: The probability of each of the five changes.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> image = torch.randint(256, (3, 8, 8), dtype=torch.uint8)
        >>> len(T.RandomPhotometricDistort(p=1)(image.expand(8, 3, 8, 8)).unique(dim=0))
        8
    """

    def __init__(
        self,
        brightness: Sequence[float] = (0.875, 1.125),
        contrast: Sequence[float] = (0.5, 1.5),
        saturation: Sequence[float] = (0.5, 1.5),
        hue: Sequence[float] = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        super().__init__()
        self.brightness = validation.interval("brightness", brightness, low=0)
        self.contrast = validation.interval("contrast", contrast, low=0)
        self.saturation = validation.interval("saturation", saturation, low=0)
        self.hue = validation.interval("hue", hue, -0.5, 0.5)
        self.p = validation.number("p", p, 0, 1)

    def _draw(self, context: Context) -> Draws:
        draws = {name: context.uniform(getattr(self, name)) for name in JITTERS}
        shares = context.uniform((0, 1), 6)
        unchanged = np.arange(context.channels)
        return draws | {
            "apply": shares[:, :4] < self.p,
            "contrast_before": shares[:, 4] < 0.5,
            "permutation": np.where(shares[:, 5:] < self.p, permutations(context, len(unchanged)), unchanged),
        }

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        name = "RandomPhotometricDistort"
        early, late = [BRIGHTNESS, CONTRAST, SATURATION, HUE], [BRIGHTNESS, SATURATION, HUE, CONTRAST]
        order = np.where(draws["contrast_before"][:, None], early, late)
        samples = np.arange(context.count)[:, None]
        operations = np.where(draws["apply"][samples, order], order, NOTHING)
        factors = jitter_factors(draws, order, context, name)
        color = Color(operations=operations, factors=factors, possible=frozenset(early))
        return [color, *_shuffle(draws["permutation"], context, name)]


class JPEG(BaseTransform):
    """Compress each sample's images as a JPEG file of a random quality does. The work is done on the CPU.

    Args:
        quality: One whole number from 1 to 100, or the least and the greatest.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> noise = torch.randint(256, (3, 16, 16), dtype=torch.uint8)
        >>> torch.equal(T.JPEG((10, 50))(noise), noise)
        False
    """

    def __init__(self, quality: int | Sequence[int]) -> None:
        super().__init__()
        self.quality = validation.size("quality", quality)
        validation.interval("quality", self.quality, 1, 100)

    def _draw(self, context: Context) -> Draws:
        low, high = self.quality
        return {"quality": low + context.integers(high - low + 1)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        return [Call(function=_compress, values=draws["quality"])]


class Grayscale(DirectTransform):
    """Turn images grey.

    Args:
        num_output_channels: 1, or 3 for three equal channels.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.Grayscale()(torch.tensor([255, 0, 0], dtype=torch.uint8).view(3, 1, 1)).tolist()
        [[[76]]]
    """

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        if num_output_channels not in (1, 3):
            raise ValueError(f"num_output_channels must be 1 or 3, got {num_output_channels!r}.")
        self.num_output_channels = num_output_channels

    def _apply_to(self, tree: Any) -> Any:
        return _convert_mode(v2.Grayscale(self.num_output_channels), tree)


class RGB(DirectTransform):
    """Give grey images three equal channels, and convert PIL images of up to 8 bits a channel to RGB.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.RGB()(torch.rand(1, 4, 4)).shape
        torch.Size([3, 4, 4])
    """

    def _apply_to(self, tree: Any) -> Any:
        return _convert_mode(v2.RGB(), tree)


class LinearTransformation(DirectTransform):
    """Flatten each image, subtract a vector and multiply by a matrix, as ZCA whitening does.

    Args:
        transformation_matrix: A matrix (D, D), where D is C × H × W, on the images' device.
        mean_vector: A vector (D,).

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.LinearTransformation(2 * torch.eye(2), torch.ones(2))(torch.tensor([[[1.0, 4.0]]])).tolist()
        [[[0.0, 6.0]]]
    """

    def __init__(self, transformation_matrix: Tensor, mean_vector: Tensor) -> None:
        super().__init__()
        v2.LinearTransformation(transformation_matrix, mean_vector)  # which checks them
        self.transformation_matrix = transformation_matrix
        self.mean_vector = mean_vector

    def _apply_to(self, tree: Any) -> Any:
        return call_on_leaves(v2.LinearTransformation(self.transformation_matrix, self.mean_vector), tree)


def _convert_mode(transform: v2.Transform, tree: Any) -> Any:
    """Call a transform that uses Pillow's `convert`, which clips values at 255 and destroys a mask's ids."""
    videos = {}
    for path, leaf in leaves(tree):
        if isinstance(leaf, Video):  # which torchvision passes over
            videos[path] = wrap(call_on_leaves(transform, unwrap(leaf)), leaf)
        elif isinstance(leaf, PIL.Image.Image) and (
            leaf.mode[0] in "IF" or (path and not describe(tree)[path].known)
        ):
            raise TypeError(
                f"{type(transform).__name__} would lose the values of {show(path)}, a PIL image in mode "
                f"{leaf.mode!r}. Wrap a mask in tv_tensors.Mask, or convert a picture with ToImage."
            )
    return call_on_leaves(transform, map_leaves(videos.get, tree) if videos else tree)


def _shuffle(order: np.ndarray, context: Context, name: str) -> list[Step]:
    unchanged = np.arange(order.shape[1])
    if context.replaying:
        require_order(order, range(len(unchanged)), name, "permutation")
    return [] if (order == unchanged).all() else [Shuffle(order=order)]


def _compress(image: Tensor, quality: int) -> Tensor:
    """The image goes through Pillow, since torchvision has deprecated its own codec for tensors."""
    if image.dtype != torch.uint8 or len(image) not in (1, 3):
        raise TypeError(
            f"JPEG needs uint8 images with 1 or 3 channels, but got {image.dtype} with {len(image)}. "
            "Put it before ToDtype."
        )
    picture = as_pil_image(image.cpu().contiguous(), "RGB" if len(image) == 3 else "L")
    return as_tensor(F.jpeg(picture, quality)).to(image.device)
