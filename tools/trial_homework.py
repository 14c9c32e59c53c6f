"""Generated homework submissions with known marks, for the grader's tests and its benchmark."""

import json
import textwrap
from dataclasses import replace
from pathlib import Path

from course_utils import cli
from course_utils.lab.material import Notebook
from course_utils.teaching.homework import writing
from course_utils.teaching.homework.key import Assignment, Key, bug_definitions

# For each bug, a repair that no handout has, as code that is added below the faulty pipeline.
# Most use course_utils or torchvision.
OTHER_REPAIRS = {
    "drifting-labels": """
        faulty_crop = crop
        def crop(image, points, top, left, inner=faulty_crop):
            return inner(image, torch.tensor(points.tolist()), top, left)
    """,
    "piling-squares": """
        def cover(image, side):
            top, left = (int(torch.randint(extent - side + 1, ())) for extent in image.shape[1:])
            return v2.functional.erase(image, top, left, side, side, torch.zeros(1))
    """,
    # Only the offset is mended, so that labels which drift go on drifting.
    "crop-labels": """
        shifted_crop = crop
        def crop(image, points, top, left, inner=shifted_crop):
            error = inner(image, torch.zeros(1, 2), top, left)[1] + torch.tensor([left, top])
            window, moved = inner(image, points, top, left)
            return window, moved - error
    """,
    "mirror-names": """
        unnamed_mirror = mirror
        def mirror(image, points, inner=unnamed_mirror):
            right = cu.flip_keypoints(points, image.shape[-1], LAYOUT)
            return v2.functional.horizontal_flip(image), right + (inner(image, points)[1] - right)[10]
    """,
    "mirror-position": """
        shifted_mirror = mirror
        def mirror(image, points, inner=shifted_mirror):
            flipped, moved = inner(image, points)
            return flipped, moved - (moved - cu.flip_keypoints(points, image.shape[-1], LAYOUT))[10]
    """,
    "repeated-crops": """
        def reseed(worker_id):
            cu.seed_worker(worker_id)
            np.random.seed(torch.initial_seed() % 2**32)
            if "CORNERS" in NAMES:
                CORNERS.seed(torch.initial_seed())
        NAMES = set(globals())
        def DataLoader(*arguments, inner=DataLoader, **options):
            return inner(*arguments, **options | {"worker_init_fn": cu.portable(reseed)})
    """,
    "stale-side": """
        def DataLoader(*arguments, inner=DataLoader, **options):
            return inner(*arguments, **options | {"persistent_workers": False})
    """,
    "one-factor": """
        from course_utils import augment as T
        def brighten(images):
            return T.ColorJitter(brightness={change})(images)
    """,
    "same-order": """
        Order.__iter__ = lambda self: iter(shuffled(self.count, int(torch.randint(2**31, ()))))
    """,
    "lost-faces": """
        def shuffled(count, seed):
            generator = torch.Generator().manual_seed(seed)
            return list(torch.utils.data.RandomSampler(range(count), generator=generator))
    """,
    "augmented-validation": """
        def validation_set(images, points):
            corner = [round((96 - WIDTH) / 2), round((96 - HEIGHT) / 2)]
            windows = v2.CenterCrop((HEIGHT, WIDTH))(images)
            return v2.ToDtype(torch.float32, scale=True)(windows), points - torch.tensor(corner)
    """,
}

# A whole new pipeline, which augments each batch with course_utils in the workers.
REWRITTEN = """
    from torchvision import tv_tensors
    from course_utils import augment as T

    def training_batches(images, points, workers=2):
        settings = cu.SharedSettings(side=0)
        geometry = T.Compose([T.RandomHorizontalFlip(layout=LAYOUT), T.RandomCrop(({height}, {width}))])
        jitter = T.ColorJitter(brightness={change})

        def collate(samples):
            windows, labels = [], []
            for image, landmarks in samples:
                image, landmarks = geometry(image, tv_tensors.KeyPoints(landmarks, canvas_size=(96, 96)))
                area = settings.side**2 / ({height} * {width})
                windows.append(v2.RandomErasing(1, (area, area), (1, 1))(image))
                labels.append(landmarks.as_subclass(torch.Tensor))
            return torch.stack(windows), torch.stack(labels)

        dataset = torch.utils.data.TensorDataset(images, points)
        loader = DataLoader(dataset, {batch_size}, True, num_workers=workers, collate_fn=cu.portable(collate))
        for epoch in range(4):
            settings.side = {first_side} + {growth} * epoch
            for windows, labels in loader:
                yield epoch, jitter(windows) / 255, labels
"""

# Ways to make symptoms vanish by taking a part out.
REMOVALS = {
    "mirror": "def mirror(image, points):\n    return image, points",
    "square": "def cover(image, side):\n    return image",
    "brightness": "def brighten(images):\n    return images",
    "shuffle": "def shuffled(count, seed):\n    return list(range(count))",
    "crop": """
        def crop(image, points, top, left):
            return image[:, :HEIGHT, :WIDTH], points.clone()
    """,
    "workers": """
        def training_batches(images, points, workers=2, inner=training_batches):
            return inner(images, points, 0)
    """,
    "whole epochs": """
        def training_batches(images, points, workers=2, inner=training_batches):
            return inner(images[::2], points[::2], workers)
    """,
    "batches": """
        def DataLoader(*arguments, inner=DataLoader, **options):
            return inner(*arguments, **options | {"batch_size": 1})
    """,
}


def with_versions(assignment: Assignment, mended: list[str]) -> Assignment:
    """Return the assignment with a sound version of the code in place of these bugs."""
    sound = {name: next(iter(bug_definitions()[name]["sound"])) for name in mended}
    bugs = [bug for bug in assignment.bugs if bug.name not in mended]
    return replace(assignment, bugs=bugs, versions=assignment.versions | sound)


def notebook(assignment: Assignment, added: list[str]) -> Notebook:
    """Return a student's notebook, with further code cells right below its pipeline."""
    result = writing.notebook(assignment)
    cells = result["cells"]
    last = next(i for i, cell in enumerate(cells) if "def validation_set" in "".join(cell["source"]))
    numbers = vars(assignment.sizes) | {"change": assignment.sizes.brightness_percent / 100}
    for position, code in enumerate(added, last + 1):
        for name, value in numbers.items():
            code = code.replace(f"{{{name}}}", str(value))
        cells.insert(position, cells[last] | {"id": f"added-{position}", "source": textwrap.dedent(code)})
    return result


def rewritten(assignment: Assignment) -> Notebook:
    return notebook(assignment, [REWRITTEN, OTHER_REPAIRS["augmented-validation"]])


def assign(count: int, folder: Path) -> Path:
    """Assign the homework `hw` to a class of this size, and return its key's path."""
    rows = [f"Student {number},{1000 + number}" for number in range(count)]
    (folder / "class.csv").write_text("\n".join(["Student,ID", *rows]), encoding="utf-8")
    cli.main(["assign", str(folder / "class.csv"), f"--out={folder / 'hw'}"])
    return folder / "hw-key.json"


def marks_in(row: dict[str, str]) -> tuple[str, int]:
    """Return a row of marks.csv in the form that `write_class` uses."""
    return "".join(row[f"hw-bug{number}"] for number in range(1, 5)), int(row["total"] or -1)


def write_class(key: Key, folder: Path) -> dict[str, tuple[str, int]]:
    """Write a Canvas download, in which the students take turns at ten kinds of submission.

    Returns each student's expected marks: a digit for each bug, and the total.
    """
    folder.mkdir(parents=True)
    expected = {}
    for number, own in enumerate(key.assignments):
        names = [bug.name for bug in own.bugs]
        solved = with_versions(own, names)
        classmate = key.assignments[number - 1]
        copied = with_versions(classmate, [bug.name for bug in classmate.bugs])
        without_square = "".join("0" if name in ("piling-squares", "stale-side") else "1" for name in names)
        submission, marks, total = [
            (notebook(solved, []), "1111", 4),
            (notebook(own, []), "0000", 0),
            (notebook(with_versions(own, names[::2]), []), "1010", 2),
            (rewritten(own), "1111", 4),
            (notebook(copied, []), "0000", 0),
            (notebook(solved, list(REMOVALS.values())), "0000", 0),
            (notebook(own, [OTHER_REPAIRS[names[1]]]), "0100", 1),
            (notebook(replace(copied, ticket=own.ticket), []), "0000", 0),
            (notebook(solved, [REMOVALS["square"]]), without_square, without_square.count("1") - 1),
            (notebook(with_versions(own, names[2:]), [OTHER_REPAIRS[name] for name in names[:2]]), "1111", 4),
        ][number % 10]
        path = folder / f"student_{own.ids['id']}_{9000 + number}_{own.file}"
        path.write_text(json.dumps(submission), encoding="utf-8")
        expected[own.student] = (marks, total)
    return expected
