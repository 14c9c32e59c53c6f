"""Loading a keypoint file of the Kaggle data's size, and fractions of it. Needs Linux."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from course_utils import lab, readers
from tools.example_data import write_kaggle_csv

from .costs import peak_growth


def load(path: Path) -> tuple[float, float]:
    start = time.process_time()
    _, grown = peak_growth(lambda: readers.load_keypoints(path))
    return time.process_time() - start, grown / 1e6


def main() -> None:
    images, points = lab.faces(53)
    print("| Rows | File | CPU time | Peak memory added |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for copies in (33, 66, 133):
            path = Path(folder) / "training.csv"
            write_kaggle_csv(path, images.repeat(copies, 1, 1, 1), points.repeat(copies, 1, 1))
            size = path.stat().st_size / 1e6
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                seconds, megabytes = fresh.submit(load, path).result()
            print(f"| {53 * copies:,} | {size:.0f} MB | {seconds:.1f} s | {megabytes:.0f} MB |")


if __name__ == "__main__":
    main()
