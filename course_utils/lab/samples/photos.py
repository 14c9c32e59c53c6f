"""Real photographs that come with installed packages. Credits are in data/README.md."""

import functools
import json
from importlib import resources
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from skimage import data
from torch import Tensor

from ..._core.presets import KAGGLE15
from ...readers._images import to_tensor
from ..material import data_file

# Our name for each photograph, and scikit-image's. Its other photographs may need a download.
_LOADERS = {
    "astronaut": "astronaut",
    "cat": "chelsea",
    "coffee": "coffee",
    "rocket": "rocket",
    "retina": "retina",
    "galaxies": "hubble_deep_field",
    "tissue": "immunohistochemistry",
}
# Further photographs, each with the package that holds it and its file there.
_FILES = {
    "motorcycle": ("skimage", "data/motorcycle_left.png"),
    "palace": ("sklearn", "datasets/images/china.jpg"),
    "flower": ("sklearn", "datasets/images/flower.jpg"),
    "officer": ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"),
}
_CLASSES = ("astronaut", "cat", "coffee", "rocket")


def photo(name: str, size: int | None = None) -> Tensor:
    """Load a photograph as a uint8 tensor (3, H, W). Each call returns a new copy.

    Args:
        name: One of `"astronaut"`, `"cat"`, `"coffee"`, `"rocket"`, `"retina"`, `"galaxies"`, `"tissue"`,
            `"motorcycle"`, `"palace"`, `"flower"` and `"officer"`.
        size: If given, the central square is cut out and resized to this many pixels a side.

    Example:
        >>> from course_utils import lab
        >>> lab.photo("cat").shape
        torch.Size([3, 300, 451])
        >>> lab.photo("cat", size=64).shape
        torch.Size([3, 64, 64])
    """
    return to_tensor(np.asarray(_pil_image(name, size)))


def tiles(count: int, size: int = 32, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Make a small classification set from square pieces of four photographs.

    Args:
        count: The number of pieces.
        size: The side of a piece, in pixels.
        seed: Decides where the pieces are cut.

    Returns:
        The uint8 pieces (count, 3, size, size), and for each the number of its photograph, from 0 to 3.

    Example:
        >>> from course_utils import lab
        >>> images, labels = lab.tiles(6)
        >>> images.shape, labels.tolist()
        (torch.Size([6, 3, 32, 32]), [0, 1, 2, 3, 0, 1])
    """
    generator = torch.Generator().manual_seed(seed)
    sources = [photo(name, 2 * size) for name in _CLASSES]
    labels = torch.arange(count) % len(sources)
    corners = torch.randint(size + 1, (count, 2), generator=generator).tolist()
    pieces = [
        sources[label][:, top : top + size, left : left + size]
        for label, (top, left) in zip(labels, corners, strict=True)
    ]
    return torch.stack(pieces), labels


def portrait() -> tuple[Tensor, Tensor]:
    """Load the astronaut's face, a little off centre, with its model-labelled landmarks.

    Returns:
        The uint8 image (3, 160, 160), and the 15 landmarks as (x, y) in the Kaggle order.

    Example:
        >>> from course_utils import lab
        >>> image, points = lab.portrait()
        >>> image.shape, points.shape
        (torch.Size([3, 160, 160]), torch.Size([15, 2]))
    """
    landmarks = json.loads(data_file("astronaut_landmarks.json").read_text(encoding="utf-8"))
    left, top = 160, 30
    points = torch.tensor([landmarks[name] for name in KAGGLE15]) - torch.tensor([left, top])
    return photo("astronaut")[:, top : top + 160, left : left + 160].clone(), points


def stereo_pair() -> tuple[Tensor, Tensor, Tensor]:
    """Load the motorcycle of the Middlebury stereo data set.

    Returns:
        The left and the right view as uint8, and the left view's disparity, which is NaN where unknown.

    Example:
        >>> from course_utils import lab
        >>> left, right, disparity = lab.stereo_pair()
        >>> left.shape, disparity.shape
        (torch.Size([3, 500, 741]), torch.Size([1, 500, 741]))
    """
    left, right, disparity = data.stereo_motorcycle()
    disparity = np.where(np.isfinite(disparity), disparity, np.nan)  # the file marks unknown values with inf
    return to_tensor(left), to_tensor(right), torch.from_numpy(disparity).float()[None]


def large_jpegs(folder: str | Path, size: int = 2048) -> list[Path]:
    """Write four square photographs as JPEG files, and return their paths.

    Args:
        folder: An existing folder to write to.
        size: The side that each photograph is resized to, in pixels.

    Example:
        >>> import tempfile
        >>> from course_utils import lab
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     print([path.name for path in lab.large_jpegs(folder, size=256)])
        ['retina.jpg', 'galaxies.jpg', 'tissue.jpg', 'coffee.jpg']
    """
    paths = []
    for name in ("retina", "galaxies", "tissue", "coffee"):
        path = Path(folder) / f"{name}.jpg"
        _pil_image(name, size).save(path, quality=90)
        paths.append(path)
    return paths


def photo_folder(folder: str | Path, count: int = 64) -> Path:
    """Write JPEG files of differing sizes, with a subfolder for each class, as `ImageFolder` reads them.

    Each file is a large piece of one of four photographs, which is its class. No piece is enlarged, since
    an enlarged image has less detail and decodes faster than a real one.

    Args:
        folder: Where to write. It is created if need be.
        count: The number of files.

    Returns:
        The path of `folder`.

    Example:
        >>> from torchvision.datasets import ImageFolder
        >>> from course_utils import lab
        >>> files = ImageFolder(lab.photo_folder("photos", count=8))
        >>> len(files), files.classes
        (8, ['astronaut', 'cat', 'coffee', 'rocket'])
    """
    generator = torch.Generator().manual_seed(0)
    for number in range(count):
        name = _CLASSES[number % len(_CLASSES)]
        image = _original(name)
        margins = torch.rand(4, generator=generator) * min(image.size) / 10
        left, top, right, bottom = margins.int().tolist()
        piece = image.crop((left, top, image.width - right, image.height - bottom))
        path = Path(folder, name, f"{number:04}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        piece.save(path, quality=95)
    return Path(folder)


@functools.cache
def _original(name: str) -> PIL.Image.Image:
    if name in _FILES:
        package, path = _FILES[name]
        with (resources.files(package) / path).open("rb") as file:
            return PIL.Image.open(file).convert("RGB")
    if name not in _LOADERS:
        raise ValueError(f"There is no photograph called {name!r}. Choose from {[*_LOADERS, *_FILES]}.")
    return PIL.Image.fromarray(getattr(data, _LOADERS[name])())


def _pil_image(name: str, size: int | None) -> PIL.Image.Image:
    image = _original(name)
    if size is None:
        return image
    side = min(image.size)
    left = (image.width - side) // 2
    top = (image.height - side) // 2
    return image.resize((size, size), PIL.Image.Resampling.BICUBIC, (left, top, left + side, top + side))
