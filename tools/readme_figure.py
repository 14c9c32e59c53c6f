"""Draw docs/flip.jpg, the README's figure: python -m tools.readme_figure"""

from pathlib import Path

import matplotlib.pyplot as plt
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import lab


def main() -> None:
    plt.switch_backend("agg")
    lab.setup()
    face, marks = lab.portrait()
    sample = face, tv_tensors.KeyPoints(marks, canvas_size=face.shape[-2:])
    flips = {
        "original": sample,
        "the usual flip: left is labelled right": v2.RandomHorizontalFlip(1)(sample),
        "fixed in lesson 06": cu.augment.RandomHorizontalFlip(1, cu.KeypointLayout.preset("kaggle15"))(
            sample
        ),
    }
    images = {name: image for name, (image, _) in flips.items()}
    lab.show(images, "A bug that raises no error", points=[points for _, points in flips.values()])
    plt.savefig(Path(__file__).parent.parent / "docs/flip.jpg", pil_kwargs={"quality": 90, "subsampling": 0})


if __name__ == "__main__":
    main()
