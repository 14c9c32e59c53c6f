"""A keypoint file as a Dataset."""

import math
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints

from .._core import pairing, validation
from ..datasets import InMemoryDataset
from ..keypoints import KeypointLayout, check_layout
from ..targets import Visibility
from ._images import read_image
from ._label_files.coco import read_coco, require_size
from ._label_files.csv import read_csv
from ._label_files.headers import plain_name
from ._label_files.text import ENCODING_ADVICE, open_text
from ._pictures.decoding import MAX_PIXELS
from ._sources import FileSource, name_of

# JSON below a comment or a code fence is recognised too, so that the error is about JSON.
_JSON_START = re.compile(r'\ufeff?((//|```).*\n)*([\s\[]*\{\s*["}]|\s*\[\s*[\]\[])')


def load_keypoints(
    path: FileSource,
    images: str | os.PathLike[str] | None = None,
    *,
    layout: KeypointLayout | None = None,
    category: str | int | None = None,
    exif: bool = True,
    max_pixels: int = MAX_PIXELS,
    encoding: str | None = None,
    missing: float | None = None,
    box: bool = False,
    image_id: bool = False,
    keys: Sequence[str] | None = None,
) -> "KeypointDataset":
    """Read a keypoint table (CSV) or a COCO JSON file as a Dataset with one sample for each instance.

    A sample is a dict of "image" and "keypoints", and also "visibility" if the file has such flags. Missing
    points are NaN. The dataset's `keypoints` holds all labels as (N, K, 2) and needs no image, `names` names
    the K points, and `layout` is their `KeypointLayout`, or None if the names give no sides.

    Image files are read only when a sample is, as RGB, by `read_image`.

    Args:
        path: The label file, as a path, bytes or a file object. Its content decides the format.
        images: The folder that the file names start from. By default it is the label file's own.
        layout: The layout of the points, for names that give no sides.
        category: The name or id of the one kind of object to read from a COCO file.
        exif: Whether to turn each image upright by its EXIF tag, as a viewer shows it.
        max_pixels: An image with more pixels than this raises a `ValueError` when it is read.
        encoding: The label file's text encoding. UTF-8, UTF-16 and Windows-1252 are recognised without it.
        missing: The number that the file gives as both x and y of a missing point. By default it is -1. With
            NaN, every point is taken as it is written.
        box: Whether a sample has its instance's "box", as `BoundingBoxes` of shape (1, 4) and format XYWH. It
            is COCO's `bbox` or, where there is none, the smallest box that holds the points.
        image_id: Whether a sample has an "image_id". A table's images are numbered from 0.
        keys: The keys whose points are joined, for a COCO file with several, such as COCO-WholeBody.

    Example:
        >>> import PIL.Image
        >>> import course_utils as cu
        >>> PIL.Image.new("RGB", (8, 6)).save("a.png")
        >>> with open("labels.csv", "w") as file:
        ...     print("file,left_eye_x,left_eye_y,right_eye_x,right_eye_y", file=file)
        ...     print("a.png,5,2,,", file=file)
        >>> dataset = cu.readers.load_keypoints("labels.csv")
        >>> dataset[0]["image"].shape
        torch.Size([3, 6, 8])
        >>> dataset[0]["keypoints"].tolist()
        [[5.0, 2.0], [nan, nan]]
    """
    name = name_of(path)
    if images is not None and not Path(images).is_dir():
        raise NotADirectoryError(f"images must be a folder, but there is none at {images}.")
    box = validation.flag("box", box)
    image_id = validation.flag("image_id", image_id)
    if keys is not None and not (isinstance(keys, list | tuple) and keys):
        raise TypeError(f"keys must be a list such as ['keypoints', 'face_kpts'], got {keys!r}.")
    count = None if layout is None else len(check_layout(layout))
    with open_text(path, encoding) as file:
        is_json = _JSON_START.match(file.read(4096))
        file.seek(0)
        if (category is not None or keys) and not is_json:
            raise ValueError(f"category= and keys= are for COCO files, and {name} is a table.")
        labels = read_coco(name, file, category, keys, box) if is_json else read_csv(name, file, count)
    _mark_missing(name, labels, missing)
    labels["box"] = _complete_boxes(name, labels["keypoints"], labels.get("box")) if box else None
    labels["image_id"] = (labels.get("image_id") or _number_images(labels)) if image_id else None
    if layout is not None or set(keys or ()) <= {"keypoints"}:  # the numbers of further points give no sides
        layout = _resolve_layout(name, labels, layout)
    if images is None and os.path.exists(name):
        images = Path(name).parent
    folder = None if images is None else Path(images).absolute()
    return KeypointDataset(name, labels, layout, folder, {"exif": exif, "max_pixels": max_pixels})


class KeypointDataset(Dataset[dict[str, Any]]):
    """The dataset that `load_keypoints` returns, with one sample for each labelled instance.

    A sample is a dict of "image" and "keypoints", and also "visibility" if the file has such flags. It has
    "box" and "image_id" if they were asked for.

    Attributes:
        keypoints: All the labels as an (N, K, 2) tensor, with NaN for a missing point. It needs no image.
        names: The names of the K points.
        layout: Their `KeypointLayout`, or None if the names give no sides.

    Example:
        >>> import course_utils as cu
        >>> with open("labels.csv", "w") as file:
        ...     print("left_eye_x,left_eye_y,right_eye_x,right_eye_y", file=file)
        ...     print("5,2,1,2", file=file)
        >>> dataset = cu.readers.load_keypoints("labels.csv")
        >>> dataset.keypoints.shape
        torch.Size([1, 2, 2])
        >>> dataset.names, dataset.layout.flip_index
        (['left_eye', 'right_eye'], [1, 0])
    """

    _shared_folders = -1  # how many lead every file name. An older pickle keeps only a name's last part.

    def __init__(
        self,
        source: str,
        labels: dict[str, Any],
        layout: KeypointLayout | None,
        folder: Path | None,
        options: dict[str, Any],
    ) -> None:
        self.keypoints = torch.from_numpy(labels["keypoints"].astype(np.float32, order="C"))
        self.names = labels.pop("names")
        self.layout = layout
        self._source = source
        self._folder = folder
        self._options = options
        names = [name.replace("\\", "/") for name in labels.get("file", ())]
        start = os.path.commonprefix(names)  # noqa: RUF071, since it is cut at its last slash
        self._shared_folders = len(PurePosixPath(start[: start.rfind("/") + 1]).parts)
        columns = {key: column for key, column in labels.items() if column is not None}
        self._rows = InMemoryDataset(columns | {"keypoints": self.keypoints})

    def __len__(self) -> int:
        return len(self.keypoints)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self._rows[index]
        image = Image(row["image"], device="cpu") if "image" in row else self._read(index, row)
        size = tuple(image.shape[-2:])
        sample = {"image": image, "keypoints": KeyPoints(row["keypoints"], canvas_size=size, device="cpu")}
        if "visibility" in row:
            sample["visibility"] = Visibility(row["visibility"], device="cpu")
        if "box" in row:
            sample["box"] = BoundingBoxes(row["box"], format="XYWH", canvas_size=size, device="cpu")
        if "image_id" in row:
            sample["image_id"] = validation.plain(row["image_id"])  # json cannot write a NumPy integer
        return sample

    def _read(self, index: int, row: dict[str, Any]) -> Image:
        if "file" not in row:
            raise ValueError(f"{self._source} holds labels only, and names no images. Use .keypoints.")
        candidates = self._candidate_paths(row["file"])
        file = next((candidate for candidate in candidates if candidate.is_file()), None)
        if file is None:
            advice = "Pass the folder that the names start from as images=."
            if not row["file"].isascii():
                advice = f"If the name's letters look wrong, {ENCODING_ADVICE}. {advice}"
            raise FileNotFoundError(
                f"Sample {index} of {self._source} names the image {row['file']!r}, but there is no file at "
                f"{candidates[0]}. {advice}"
            )
        image = read_image(file, mode="RGB", **self._options)
        if "size" in row:
            require_size(file, tuple(image.shape[-2:]), row["size"])
        return image

    def _candidate_paths(self, file_name: str) -> list[Path]:
        """List the paths at which an image may be, with the most literal reading of its name first."""
        if self._folder is None:
            raise ValueError(f"{self._source} lies in no folder. Pass the folder of its images as images=.")
        name = PurePosixPath(file_name.replace("\\", "/"))
        candidates = [self._folder / name]
        # The name may start with folders that we are already in.
        for overlap in range(1, len(name.parts)):
            if self._folder.parts[-overlap:] == name.parts[:overlap]:
                candidates.append(self._folder.joinpath(*name.parts[overlap:]))
        # An absolute name may come from another computer, and DeepLabCut's images lie beside their labels.
        # Only the folders that all names share are dropped, or two names could lead to one image.
        if re.match(r"/|[A-Za-z]:|labeled-data/", str(name)):
            candidates.append(self._folder.joinpath(*name.parts[self._shared_folders :]))
        return candidates


def _mark_missing(path: str, labels: dict[str, Any], missing: float | None) -> None:
    """Make NaN of each point that lacks x, y or a flag above 0, or has `missing` for both, and flag it 0."""
    x, y = labels["keypoints"].transpose(2, 0, 1)
    is_missing = np.isnan(x + y) | np.logical_not(labels.get("visibility", 1) > 0)
    if missing is None:
        missing = -1
        marks = x[(x == y) & (x <= 0) & (x != -1) & ~is_missing]
        for value, count in zip(*np.unique(marks, return_counts=True), strict=True):
            if count >= 20 or (value < 0 and count >= x.size / 100):  # (0, 0) is in the picture
                raise ValueError(
                    f"{path}: {count} of the {x.size} points are exactly ({value:g}, {value:g}). If that "
                    f"marks a missing point, pass missing={value:g}. If they are real, pass missing=-1."
                )
    if not (isinstance(missing, float) and math.isnan(missing)):
        is_missing |= (x == y) & (x == validation.number("missing", missing))
    labels["keypoints"][is_missing] = np.nan
    if "visibility" in labels:
        labels["visibility"] = np.ceil(np.where(is_missing, 0, labels["visibility"])).astype(np.uint8)


def _complete_boxes(path: str, points: np.ndarray, given: np.ndarray | None) -> np.ndarray:
    """Return the file's boxes. In place of one that it lacks comes the box round the pixels of the points."""
    first = np.fmin.reduce(points, axis=1)
    boxes = np.nan_to_num(np.concatenate([first, np.fmax.reduce(points, axis=1) + 1 - first], axis=1))
    if given is not None and (absent := np.isnan(given[:, 0]).sum()):
        message = f"{absent} of the {len(boxes)} annotations have no bbox, and get the box round their points"
        warnings.warn(f"{path}: {message}.", stacklevel=3)
    return (boxes if given is None else np.where(np.isnan(given), boxes, given)).astype(np.float32)


def _number_images(labels: dict[str, Any]) -> list[int]:
    """Number a table's images in the order in which they first appear."""
    numbers: dict[str | int, int] = {}
    files = labels.get("file", range(len(labels["keypoints"])))
    return [numbers.setdefault(file, len(numbers)) for file in files]


def _resolve_layout(path: str, labels: dict[str, Any], given: KeypointLayout | None) -> KeypointLayout | None:
    """Find the layout. If the given one or a preset has the same names, `labels` is put into its order."""
    own = [plain_name(name) for name in labels["names"]]
    for layout in [given] if given else map(KeypointLayout.preset, ("kaggle15", "coco17")):
        wanted = [plain_name(name) for name in layout.names]
        if sorted(wanted) == sorted(own) and len(set(own)) == len(own):
            labels["names"] = layout.names
            for key in labels.keys() & {"keypoints", "visibility"}:
                labels[key] = labels[key][:, [own.index(name) for name in wanted]]
            return layout
    if given and len(given) != len(own):
        raise ValueError(f"layout has {len(given)} points, but {path} has {len(own)}.")
    try:
        has_pairs = not given and pairing.find_partners(labels["names"]) != tuple(range(len(own)))
        return KeypointLayout(labels["names"]) if has_pairs else given
    except ValueError as error:
        raise ValueError(f"{path}: {error} Pass the result as layout=.") from None
