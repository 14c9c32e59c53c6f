"""Images a second from JPEG files to normalised batches: decoding, then resized crop, flip and jitter."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import PIL.Image
import torch
from torch.utils.data import DataLoader, default_collate
from torchvision.transforms import v2

from course_utils import augment as T
from course_utils import lab

from . import workloads
from .augment import race, rounded

COUNT, WORK = 1024, workloads.MAIN[1]


class Files(torch.utils.data.Dataset[Any]):
    def __init__(self, paths: list[Path], read: Callable[[Path], Any]) -> None:
        self.paths, self.read = paths, read

    def __len__(self) -> int:
        return COUNT

    def __getitem__(self, index: int) -> Any:
        return self.read(self.paths[index % len(self.paths)])


def pipelines() -> dict[str, tuple[Callable[[Path], Any], Callable[[Any], Any]]]:
    """What is done to each file, and then to the list of a batch."""

    def decoded(*steps: Any, module: Any) -> Callable[[Path], Any]:
        chain = module.Compose(list(steps))
        return lambda path: chain(PIL.Image.open(path))

    steps, finish = workloads.v2_style(v2, WORK)
    (crop, *rest), own_finish = workloads.v2_style(T, WORK)
    on_batch = T.Compose(rest + own_finish)
    found: dict[str, tuple[Callable[[Path], Any], Callable[[Any], Any]]] = {
        "decoding alone": (lambda path: PIL.Image.open(path).load(), len),
        "v2 on PIL": (decoded(*steps, v2.PILToTensor(), *finish, module=v2), default_collate),
        "v2 on tensors": (decoded(v2.PILToTensor(), *steps, *finish, module=v2), default_collate),
        "course_utils on samples": (decoded(crop, *rest, *own_finish, module=T), default_collate),
        "course_utils, crop on samples and the rest on batches": (
            decoded(T.ToImage(), crop, module=T),
            lambda samples: on_batch(default_collate(samples)),
        ),
    }
    with suppress(ModuleNotFoundError):
        chain = workloads.albumentations_pipeline(WORK)
        import cv2

        found["albumentations, decoded by OpenCV"] = (
            lambda path: chain(image=cv2.imread(str(path), cv2.IMREAD_COLOR_RGB))["image"],
            default_collate,
        )
    return found


def epoch(loader: DataLoader[Any]) -> None:
    for _ in loader:
        pass


def main() -> None:
    torch.set_num_threads(1)
    columns = []
    with tempfile.TemporaryDirectory() as folder:
        paths = lab.large_jpegs(folder, 448)  # about the area of an ImageNet picture
        for workers in (0, 2):
            options: dict[str, Any] = {"persistent_workers": True, "multiprocessing_context": "fork"}
            options = options if workers else {}
            loaders = {
                name: DataLoader(Files(paths, read), 64, num_workers=workers, collate_fn=collate, **options)
                for name, (read, collate) in pipelines().items()
            }
            columns.append(race({name: [partial(epoch, loader)] for name, loader in loaders.items()}, 5))
    print("| Pipeline | No workers | Two workers |\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(rounded(COUNT / column[name]) for column in columns)} |")


if __name__ == "__main__":
    main()
