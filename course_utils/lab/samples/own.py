"""Labelled photographs in place of a lesson's default data: a learner's folder, or a standard dataset."""

import random
import shutil
from collections import Counter
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torchvision.datasets import Imagenette, OxfordIIITPet
from torchvision.datasets.folder import is_image_file
from torchvision.ops import masks_to_boxes
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import pil_to_tensor, resize, to_dtype

from ...readers import read_image, read_mask
from . import scenes

DOWNLOADS = Path("~/.cache/course-utils")  # outside the course folder, which learners hand in
_IGNORE = 255
_MOST_CLASSES = 7  # a figure has eight colours, and the last is for the ignore label
_MOST_PAIRS = 300
_CELL = 64


def class_folder(source: str | Path) -> Path:
    """Return a folder of images that has a subfolder for each class.

    Args:
        source: Your own folder, or `"Imagenette"`. That downloads about 100 MB, once, and gives 100 training
            photographs of each of its ten classes, in subfolders that bear the classes' names.

    Example:
        >>> from course_utils import lab
        >>> lab.class_folder(lab.photo_folder("photos", count=4)).name
        'photos'
    """
    if source != "Imagenette":
        return _existing(source, "Imagenette")
    root = DOWNLOADS.expanduser()
    dataset = Imagenette(root, size="160px", download=True)
    named = root / "imagenette-by-name"
    for wordnet_id, (name, *_) in zip(dataset.wnids, dataset.classes, strict=True):
        (named / name).mkdir(parents=True, exist_ok=True)
        for path in _visible_images(root / "imagenette2-160/train" / wordnet_id)[:100]:
            shutil.copyfile(path, named / name / path.name)
    return named


def labelled_files(source: str | Path, most: int) -> tuple[list[Path], Tensor, list[str]]:
    """List images from a folder for each class. Hidden files are skipped, and broken ones are named too.

    Args:
        source: What `class_folder` takes.
        most: About how many files to list. Each class gets an equal share, chosen with a fixed seed.

    Returns:
        The paths, sorted by class, the number of each one's class, and the names of the classes.

    Example:
        >>> from course_utils import lab
        >>> paths, labels, classes = lab.labelled_files(lab.photo_folder("photos", count=12), most=8)
        >>> labels.tolist(), classes
        ([0, 0, 1, 1, 2, 2, 3, 3], ['astronaut', 'cat', 'coffee', 'rocket'])
    """
    root = class_folder(source)
    folders = sorted(path for path in root.iterdir() if path.is_dir() and not path.name.startswith("."))
    if len(folders) < 2:
        raise ValueError(f"{root} needs a subfolder for each class, and at least two classes.")
    share = max(2, most // len(folders))
    paths: list[Path] = []
    labels = []
    for label, folder in enumerate(folders):
        candidates = _visible_images(folder)
        random.Random(0).shuffle(candidates)
        readable = [path for path in candidates[:share] if _is_readable(path, root)]
        if len(readable) < 2:
            raise ValueError(f"{folder} has fewer than two readable images. Add some, or move it away.")
        paths += readable
        labels += [label] * len(readable)
    return paths, torch.tensor(labels), [folder.name for folder in folders]


class Scenes:
    """Images with masks and boxes, which are drawn or come from photographs.

    Args:
        source: `None` for drawn scenes, `"OxfordIIITPet"`, which downloads about 800 MB once, or your own
            folder. That holds `images/` and, under the same file names, PNG files of class ids in `masks/`.
            Id 0 is the background, and 255 is ignored. An optional `classes.txt` names one id on each line.
            Up to 300 photographs are used. Their six commonest classes get the ids 1 to 6, and the others
            get 255.

    Attributes:
        name: Which data this is, in words.
        classes: The name of each id.

    Example:
        >>> from course_utils import lab
        >>> data = lab.Scenes()
        >>> data.name, data.classes
        ('drawn scenes', ['background', 'disc', 'square', 'triangle'])
    """

    def __init__(self, source: str | Path | None = None) -> None:
        self.name = "drawn scenes"
        self.classes = ["background", "disc", "square", "triangle"]
        self._pairs: list[tuple[Tensor, Tensor]] = []
        if source:
            pairs, names = _pets() if source == "OxfordIIITPet" else _own_pairs(source)
            self._pairs, self.classes = _with_commonest_classes(pairs, names)
            if len(self._pairs) < 2:
                raise ValueError(f"{source} needs at least two images whose masks have ids from 1 to 254.")
            self.name = f"{len(self._pairs)} photographs from {source}"

    def example(self) -> tuple[Tensor, Tensor]:
        """Return a uint8 image (3, 96, 128) and its int64 mask, chosen for its many classes."""
        if self._pairs:
            richest = max(self._pairs, key=lambda pair: int(pair[1][_is_object(pair[1])].unique().sum()))
            return _resized(*richest, (96, 128))
        scene = scenes.scene(seed=3)
        return scene["left"], scene["mask"]

    def split(self, size: int) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """Return square images and their masks: two thirds for training, and the others for validation.

        Args:
            size: The height and the width of each image.
        """
        if not self._pairs:
            return scenes.scenes(200, size=size), scenes.scenes(100, seed=1, size=size)
        squares = [_resized(*pair, (size, size)) for pair in self._pairs]
        images, masks = (torch.stack(each) for each in zip(*squares, strict=True))
        cut = 2 * len(images) // 3
        return (images[:cut], masks[:cut]), (images[cut:], masks[cut:])

    def objects(self, count: int, seed: int = 0, size: tuple[int, int] = (192, 256)) -> dict[str, Tensor]:
        """Return what `lab.objects` does. Photographs are pasted side by side, and each gives one object.

        That object is all the pixels of the photograph's largest class, and its box is measured on them.

        Args:
            count: The number of objects.
            seed: Chooses the places, and the first of the photographs.
            size: The height and the width of the image.
        """
        sample = scenes.objects(count, seed, size)
        if not self._pairs:
            return sample
        sample["image"].fill_(114)
        sample["masks"].fill_(False)
        first = random.Random(seed).randrange(len(self._pairs))
        # Each photograph takes the cell of a drawn object.
        cell_size = torch.tensor([side // (side // _CELL) for side in size])
        corners = sample["boxes"][:, [1, 0]].add(sample["boxes"][:, [3, 2]]).long() // 2 // cell_size
        height, width = cell_size.tolist()
        for row, (top, left) in enumerate((corners * cell_size).tolist()):
            image, mask = _resized(*self._pairs[(first + row) % len(self._pairs)], (height, width))
            label = mask[_is_object(mask)].mode().values
            sample["image"][:, top : top + height, left : left + width] = image
            sample["masks"][row, top : top + height, left : left + width] = mask == label
            sample["labels"][row] = label
        sample["boxes"] = masks_to_boxes(sample["masks"]) + torch.tensor([0, 0, 1, 1])
        return sample


def _existing(source: str | Path, dataset: str) -> Path:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder.absolute()}. Give a folder, or {dataset!r}.")
    return folder


def _visible_images(folder: Path) -> list[Path]:
    images = [path for path in sorted(folder.rglob("*")) if path.is_file() and is_image_file(path.name)]
    return [path for path in images if not any(p.startswith(".") for p in path.relative_to(folder).parts)]


def _is_readable(path: Path, root: Path) -> bool:
    try:
        with Image.open(path) as file:
            file.load()
    except (OSError, SyntaxError):
        print("cannot be read:", path.relative_to(root).as_posix())
        return False
    return True


def _pets() -> tuple[list[tuple[Tensor, Tensor]], dict[int, str]]:
    pets = OxfordIIITPet(
        DOWNLOADS.expanduser(), target_types=("binary-category", "segmentation"), download=True
    )
    pairs = []
    for index in random.Random(0).sample(range(len(pets)), min(len(pets), _MOST_PAIRS)):
        image, (species, trimap) = pets[index]
        is_pet = pil_to_tensor(trimap)[0] != 2  # 1 is the pet, 2 the background and 3 the pet's outline
        pairs.append(_resized(pil_to_tensor(image), is_pet * (1 + species), (96, 128)))
    return pairs, {0: "background", 1: "cat", 2: "dog"}


def _own_pairs(source: str | Path) -> tuple[list[tuple[Tensor, Tensor]], dict[int, str]]:
    root = _existing(source, "OxfordIIITPet")
    mask_paths = {path: root / "masks" / f"{path.stem}.png" for path in _visible_images(root / "images")}
    paths = [path for path, mask_path in mask_paths.items() if mask_path.is_file()]
    if not paths:
        raise ValueError(f"{root} needs pairs of files such as images/a.jpg and masks/a.png, and has none.")
    pairs = []
    for path in random.Random(0).sample(paths, min(len(paths), _MOST_PAIRS)):
        if _is_readable(path, root) and _is_readable(mask_paths[path], root):
            image = to_dtype(read_image(path, mode="RGB"), torch.uint8, scale=True)
            mask = read_mask(mask_paths[path])
            if image.shape[-2:] != mask.shape:
                raise ValueError(f"{path} and its mask differ in size. Make the mask fit, or move it away.")
            pairs.append(_resized(image, mask, (96, 128)))
    listing = root / "classes.txt"
    names = listing.read_text(encoding="utf-8-sig").splitlines() if listing.is_file() else ["background"]
    return pairs, dict(enumerate(names))


def _with_commonest_classes(
    pairs: list[tuple[Tensor, Tensor]], names: dict[int, str]
) -> tuple[list[tuple[Tensor, Tensor]], list[str]]:
    """Number the classes that most images have from 1, and keep the images that show one of them."""
    counts = Counter(each for _, mask in pairs for each in mask[_is_object(mask)].unique().tolist())
    kept = [0, *sorted(each for each, _ in counts.most_common(_MOST_CLASSES - 1))]
    found = []
    for image, mask in pairs:
        renumbered = torch.full_like(mask, _IGNORE)
        for new, old in enumerate(kept):
            renumbered[mask == old] = new
        if _is_object(_resized(image, renumbered, (_CELL, _CELL))[1]).any():
            found.append((image, renumbered))
    return found, [names.get(each, f"class {each}") for each in kept]


def _is_object(mask: Tensor) -> Tensor:
    return (mask != 0) & (mask != _IGNORE)


def _resized(image: Tensor, mask: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Resize copies of both. They lose their tv_tensors types, because lesson 08 is about adding those."""
    ids = resize(mask.as_subclass(Tensor)[None].long(), list(size), InterpolationMode.NEAREST_EXACT)[0]
    return resize(image.as_subclass(Tensor), list(size)).clone(), ids.clone()
