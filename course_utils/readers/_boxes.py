"""A COCO file of boxes as a Dataset."""

import os
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset
from torchvision.tv_tensors import BoundingBoxes, Image

from .._core import validation
from ..datasets import InMemoryDataset
from ._images import open_image
from ._label_files.coco import read_coco_boxes, require_size
from ._label_files.text import open_text
from ._sources import FileSource, name_of


def load_boxes(
    path: FileSource, images: str | os.PathLike[str], *, exif: bool = True, encoding: str | None = None
) -> "BoxDataset":
    """Read a COCO JSON file as a Dataset of `(image, target)`, in the form that torchvision's detectors take.

    A target is a dict of "boxes" in the format XYXY, their "labels" and the "image_id". Crowds are left out,
    and images without objects are kept. Labels count from 1, since 0 is the background. For each label, the
    dataset's `classes` has its name, and `category_ids` has its id in the file.

    Args:
        path: The label file, as a path, bytes or a file object.
        images: The folder that the file names start from. A sample's image is opened by `open_image`, as RGB.
        exif: Whether to turn each image upright by its EXIF tag, as a viewer shows it.
        encoding: The label file's text encoding. UTF-8, UTF-16 and Windows-1252 are recognised without it.

    Example:
        >>> import json
        >>> import PIL.Image
        >>> import course_utils as cu
        >>> PIL.Image.new("RGB", (8, 6)).save("a.png")
        >>> coco = {"images": [{"id": 5, "file_name": "a.png"}], "categories": [{"id": 17, "name": "cat"}]}
        >>> coco["annotations"] = [{"image_id": 5, "category_id": 17, "bbox": [1, 2, 4, 3]}]
        >>> dataset = cu.readers.load_boxes(json.dumps(coco).encode(), ".")
        >>> image, target = dataset[0]
        >>> target["boxes"].tolist(), dataset.classes[target["labels"][0]]
        ([[1.0, 2.0, 5.0, 5.0]], 'cat')
    """
    if not Path(images).is_dir():
        raise NotADirectoryError(f"images must be a folder, but there is none at {images}.")
    with open_text(path, encoding) as file:
        return BoxDataset(read_coco_boxes(name_of(path), file), Path(images).absolute(), exif)


class BoxDataset(Dataset[tuple[Image, dict[str, Any]]]):
    """The dataset that `load_boxes` returns. All labels lie in arrays, so forked workers share them."""

    def __init__(self, labels: dict[str, Any], folder: Path, exif: bool) -> None:
        self.classes = ["background", *(str(each.get("name", each["id"])) for each in labels["categories"])]
        self.category_ids = [None, *(each["id"] for each in labels["categories"])]
        self._images = InMemoryDataset(labels["images"])
        self._objects = labels["objects"]
        self._folder = folder
        self._exif = exif

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[Image, dict[str, Any]]:
        row = self._images[index]
        image = open_image(self._folder / row["file"].replace("\\", "/"), mode="RGB", exif=self._exif)
        size = tuple(image.shape[-2:])
        require_size(row["file"], size, row["size"])
        objects = torch.from_numpy(self._objects[slice(*row["span"])])
        corners = torch.cat([objects[:, :2], objects[:, :2] + objects[:, 2:4]], dim=1)
        boxes = BoundingBoxes(corners, format="XYXY", canvas_size=size, device="cpu")
        labels = objects[:, 4].long()
        return image, {"boxes": boxes, "labels": labels, "image_id": validation.plain(row["image_id"])}
