"""Write the small example files in data/, from the course's drawn faces and scenes."""

import struct
from pathlib import Path

import PIL.Image
from torch import Tensor

from course_utils import KeypointLayout, lab

DATA = Path(__file__).resolve().parent.parent / "data"


def write_kaggle_csv(path: Path, images: Tensor, points: Tensor) -> None:
    titles = [f"{name}_{axis}" for name in KeypointLayout.preset("kaggle15").names for axis in "xy"]
    words = [str(value) for value in range(256)]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join([*titles, "Image"]) + "\n")
        for image, row in zip(images, points.flatten(1).tolist(), strict=True):
            cells = ["" if value != value else f"{value:.3f}" for value in row]
            file.write(",".join([*cells, " ".join(map(words.__getitem__, image.flatten().tolist()))]) + "\n")


def main() -> None:
    write_kaggle_csv(DATA / "faces.csv", *lab.faces(6))
    scene, folder = lab.scene(seed=3), DATA / "scene"
    folder.mkdir(exist_ok=True)
    for name in ("left", "right", "next"):
        PIL.Image.fromarray(scene[name].permute(1, 2, 0).numpy()).save(folder / f"{name}.png")
    PIL.Image.fromarray(scene["mask"].byte().numpy()).save(folder / "mask.png")
    height, width = scene["mask"].shape
    flow, disparity = (
        field.numpy().astype("<f4") for field in (scene["flow"], scene["disparity"][0].flip(0))
    )
    (folder / "flow.flo").write_bytes(
        b"PIEH" + struct.pack("<ii", width, height) + flow.transpose(1, 2, 0).tobytes()
    )
    (folder / "disparity.pfm").write_bytes(f"Pf\n{width} {height}\n-1\n".encode() + disparity.tobytes())


if __name__ == "__main__":
    main()
