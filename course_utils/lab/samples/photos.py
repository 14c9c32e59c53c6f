"""Real photographs, from the files inside scikit-image's wheel. Credits are in data/README.md."""

import functools
import json
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from skimage import data
from torch import Tensor

from ..._core.presets import KAGGLE15
from ..material import data_file

# scikit-image's other loaders may download.
_LOADERS = {
    "astronaut": "astronaut",
    "cat": "chelsea",
    "coffee": "coffee",
    "rocket": "rocket",
    "retina": "retina",
    "galaxies": "hubble_deep_field",
    "tissue": "immunohistochemistry",
}


def photo(name: str, size: int | None = None) -> Tensor:
    """A photograph as uint8 (3, H, W); with `size`, its central square at that size."""
    return _tensor(_picture(name, size))


def tiles(count: int, size: int = 32, seed: int = 0) -> tuple[Tensor, Tensor]:
    """A small classification set: uint8 pieces of four photographs, and which one each came from."""
    generator = torch.Generator().manual_seed(seed)
    sources = [photo(name, 2 * size) for name in ("astronaut", "cat", "coffee", "rocket")]
    labels = torch.arange(count) % len(sources)
    corners = torch.randint(size + 1, (count, 2), generator=generator).tolist()
    pieces = [sources[k][:, y : y + size, x : x + size] for k, (y, x) in zip(labels, corners, strict=True)]
    return torch.stack(pieces), labels


def portrait() -> tuple[Tensor, Tensor]:
    """The astronaut's face, (3, 160, 160), off centre, and its 15 model-labelled Kaggle landmarks."""
    landmarks = json.loads(data_file("astronaut_landmarks.json").read_text(encoding="utf-8"))
    left, top = 160, 30
    points = torch.tensor([landmarks[name] for name in KAGGLE15]) - torch.tensor([left, top])
    return photo("astronaut")[:, top : top + 160, left : left + 160].clone(), points


def stereo_pair() -> tuple[Tensor, Tensor, Tensor]:
    """Middlebury's motorcycle: left and right as uint8, and the left view's disparity, NaN where unknown."""
    left, right, disparity = data.stereo_motorcycle()
    known = np.where(np.isfinite(disparity), disparity, np.nan)  # the file holds inf
    return _tensor(left), _tensor(right), torch.from_numpy(known).float()[None]


def large_jpegs(folder: str | Path, size: int = 2048) -> list[Path]:
    """Write four photographs, enlarged to `size` pixels square, as JPEG files. Returns their paths."""
    paths = []
    for name in ("retina", "galaxies", "tissue", "coffee"):
        paths.append(Path(folder) / f"{name}.jpg")
        _picture(name, size).save(paths[-1], quality=90)
    return paths


@functools.cache
def _original(name: str) -> PIL.Image.Image:
    if name not in _LOADERS:
        raise ValueError(f"There is no photograph called {name!r}. Choose from {list(_LOADERS)}.")
    return PIL.Image.fromarray(getattr(data, _LOADERS[name])())


def _picture(name: str, size: int | None) -> PIL.Image.Image:
    picture = _original(name)
    if size is None:
        return picture
    side = min(picture.size)
    left, top = (picture.width - side) // 2, (picture.height - side) // 2
    return picture.resize((size, size), PIL.Image.Resampling.BICUBIC, (left, top, left + side, top + side))


def _tensor(picture: PIL.Image.Image | np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1).contiguous()
