"""A keypoint file as a Dataset."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset
from torchvision.tv_tensors import Image, KeyPoints

from ..datasets import InMemoryDataset
from ..keypoints import KeypointLayout, check_layout
from ..targets import Visibility
from ._coco import read_coco
from ._csv import read_csv
from ._decoding import MAX_PIXELS, File
from ._images import read_image
from ._labels import Labels


def load_keypoints(
    path: File,
    images: File | None = None,
    *,
    layout: KeypointLayout | None = None,
    category: str | int | None = None,
    exif: bool = True,
    max_pixels: int = MAX_PIXELS,
) -> "KeypointDataset":
    """Read a keypoint table (CSV) or a COCO JSON file as a Dataset with one sample for each instance.

    A sample is a dict of "image" and "keypoints", and from a COCO file also "visibility". Missing points are
    NaN. The dataset's `keypoints` holds all labels as (N, K, 2) and needs no image, `names` names the K
    points, and `layout` is their `KeypointLayout`, or None if the names give no sides.

    `images` is the folder that file names start from, by default the label file's own. Image files are read
    as RGB when a sample is, by `read_image` with `exif` and `max_pixels`. `layout` is for names that give no
    sides, and `category` picks one kind of object from a COCO file, by name or id.
    """
    with Path(path).open("rb") as file:
        start = file.read(4096).translate(None, b"\x00\xef\xbb\xbf\xff\xfe \t\r\n")
    if start.startswith((b"PK\x03", b"\xd0\xcf\x11", b"\x89HDF", b"\x1f\x8b")):
        raise ValueError(f"{path} is an archive, a workbook or an HDF5 file. Unpack it, or save it as CSV.")
    is_json = re.match(rb'\[*\{["}]|\[[\]\[]', start)
    if category is not None and not is_json:
        raise ValueError(f"category={category!r} is for COCO files, and {path} is a table.")
    if images is not None and not Path(images).is_dir():
        raise NotADirectoryError(f"images must be a folder, but there is none at {images}.")
    labels = read_coco(path, category) if is_json else read_csv(path)
    layout = _arrange(path, labels, layout)
    folder = Path(Path(path).parent if images is None else images).absolute()
    return KeypointDataset(str(path), labels, layout, folder, {"exif": exif, "max_pixels": max_pixels})


class KeypointDataset(Dataset[dict[str, Any]]):
    """What `load_keypoints` returns. Its docstring describes the samples and the attributes."""

    def __init__(
        self,
        source: str,
        labels: Labels,
        layout: KeypointLayout | None,
        folder: Path,
        options: dict[str, Any],
    ) -> None:
        missing = np.isnan(labels.points).any(-1, keepdims=True)  # half a point is no point
        self.keypoints = torch.from_numpy(
            np.where(missing, np.nan, labels.points).astype(np.float32, order="C")
        )
        self.names, self.layout = labels.names, layout
        self._source, self._folder, self._options, self._movable = source, folder, options, labels.movable
        pixels = None if labels.pixels is None else torch.from_numpy(labels.pixels)
        columns = {
            "file": labels.files,
            "image": pixels,
            "visibility": labels.visibility,
            "size": labels.sizes,
        }
        self._rows = InMemoryDataset(
            {"keypoints": self.keypoints} | {k: v for k, v in columns.items() if v is not None}
        )

    def __len__(self) -> int:
        return len(self.keypoints)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self._rows[index]
        image = Image(row["image"]) if "image" in row else self._read(index, row)
        sample = {
            "image": image,
            "keypoints": KeyPoints(row["keypoints"], canvas_size=tuple(image.shape[-2:])),
        }
        return sample | ({"visibility": Visibility(row["visibility"])} if "visibility" in row else {})

    def _read(self, index: int, row: dict[str, Any]) -> Image:
        if "file" not in row:
            raise ValueError(
                f"{self._source} holds labels only, with no images or file names. Use .keypoints."
            )
        name = PurePosixPath(row["file"].replace("\\", "/"))
        # The name may start with folders that we are already in, or come from another computer.
        tails = [
            name.parts[k:] for k in range(1, len(name.parts)) if self._folder.parts[-k:] == name.parts[:k]
        ]
        tails += [(name.name,)] if self._movable or re.match(r"/|[A-Za-z]:", str(name)) else []
        places = [self._folder / name, *(self._folder.joinpath(*tail) for tail in tails)]
        file = next((place for place in places if place.is_file()), None)
        if file is None:
            raise FileNotFoundError(
                f"Sample {index} of {self._source} names the image {row['file']!r}, but there is no file at "
                f"{places[0]}. Pass the folder that the names start from as images=."
            )
        image = read_image(file, mode="RGB", **self._options)
        if "size" in row and row["size"].all() and tuple(row["size"]) != image.shape[-2:]:
            raise ValueError(
                f"{file} has (height, width) {tuple(image.shape[-2:])}, but its labels are for "
                f"{tuple(map(int, row['size']))}. It was resized, or exif= must be the other way."
            )
        return image


def _arrange(path: File, labels: Labels, given: KeypointLayout | None) -> KeypointLayout | None:
    """Finds the layout. If a known one has the same names, the points are put into its order."""

    def plain(names: list[str]) -> list[str]:
        return [re.sub(r"[\W_]", "", name.lower()) for name in names]

    own = plain(labels.names)
    for layout in (
        map(KeypointLayout.preset, ("kaggle15", "coco17")) if given is None else [check_layout(given)]
    ):
        if sorted(plain(layout.names)) == sorted(own) and len(set(own)) == len(own):
            order = [own.index(name) for name in plain(layout.names)]
            labels.names, labels.points = layout.names, labels.points[:, order]
            labels.visibility = None if labels.visibility is None else labels.visibility[:, order]
            return layout
    if given is not None:
        if len(given) != len(own):
            raise ValueError(f"layout has {len(given)} points, but {path} has {len(own)}.")
        return given
    try:
        layout = KeypointLayout(labels.names)
    except ValueError as error:
        raise ValueError(f"{path}: {error} Pass the result as layout=.") from None
    return None if layout.flip_index == sorted(layout.flip_index) else layout
