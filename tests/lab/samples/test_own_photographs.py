"""The variable that puts photographs in place of a lesson's data, on small folders in each layout."""

import numpy as np
import pytest
import rehearsal
import torch
from PIL import Image
from test_notebooks import read

from course_utils import lab
from course_utils.lab.samples import own
from tools import lessons


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def photograph(number):
    """Noise of a size of its own. Every third one is grey."""
    pixels = np.random.default_rng(number).integers(256, size=(40 + number, 60, 3), dtype=np.uint8)
    return Image.fromarray(pixels).convert("L" if number % 3 == 0 else "RGB")


def ids(number, inside, outside=0):
    values = np.full((40 + number, 60), outside, dtype=np.uint8)
    values[10:30, 15:30] = inside
    return values


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Both standard datasets, as they lie on disk. torchvision downloads nothing when it finds them."""
    root = tmp_path / "downloads"
    monkeypatch.setattr(own, "DOWNLOADS", root)
    pets = root / "oxford-iiit-pet"
    lines = []
    for number in range(6):
        for wordnet_id in ("n01440764", "n03028079"):
            save(photograph(number), root / f"imagenette2-160/train/{wordnet_id}/{number}.JPEG")
        breed, species = [("Bengal", 1), ("pug", 2)][number % 2]
        trimap = ids(number, inside=3, outside=2)
        trimap[12:28, 17:28] = 1
        save(photograph(number), pets / f"images/{breed}_{number}.jpg")
        save(Image.fromarray(trimap), pets / f"annotations/trimaps/{breed}_{number}.png")
        lines.append(f"{breed}_{number} {species} {species} 1\n")
    (pets / "annotations/trainval.txt").write_text("".join(lines))
    (root / "imagenette2-160/train/n01440764/._0.JPEG").write_text("macOS leaves these")
    return root


def test_imagenette_has_names_for_its_classes_at_every_call(downloads):
    for _ in range(2):
        paths, labels, classes = lab.labelled_files("Imagenette", most=100)
        assert classes == ["church", "tench"] and labels.bincount().tolist() == [6, 6]
        assert [path.parent.name for path in paths] == [classes[label] for label in labels]


def test_hidden_stray_and_broken_files_are_left_out(tmp_path, capsys):
    for name in ("a/0.png", "a/1.png", "b/0.png", "b/deep/1.png", "b/.copies/2.png", ".hidden/0.png"):
        save(photograph(1), tmp_path / name)
    for name in ("a/notes.txt", "a/cut.png", "labels.csv"):
        (tmp_path / name).write_text("not an image")
    _, labels, classes = lab.labelled_files(tmp_path, most=100)
    assert (labels.tolist(), classes) == ([0, 0, 1, 1], ["a", "b"])
    assert capsys.readouterr().out == "cannot be read: a/cut.png\n"


def test_a_folder_of_another_layout_is_refused_with_the_right_one(tmp_path):
    with pytest.raises(FileNotFoundError, match="or 'Imagenette'"):
        lab.class_folder(tmp_path / "missing")
    with pytest.raises(ValueError, match="a subfolder for each class"):
        lab.labelled_files(tmp_path, most=10)
    with pytest.raises(ValueError, match=r"masks/a\.png"):
        lab.Scenes(tmp_path)
    save(photograph(1), tmp_path / "images/a.jpg")
    save(Image.fromarray(ids(2, inside=1)), tmp_path / "masks/a.png")
    with pytest.raises(ValueError, match="differ in size"):
        lab.Scenes(tmp_path)


def test_a_pet_includes_its_outline_and_has_the_box_of_its_mask(downloads):
    pets = lab.Scenes("OxfordIIITPet")
    assert (pets.name, pets.classes) == ("6 photographs from OxfordIIITPet", ["background", "cat", "dog"])
    image, mask = pets.example()
    assert image.shape == (3, 96, 128) and mask.unique().tolist() == [0, 2]
    assert mask.any(dim=0).nonzero().flatten().tolist() == list(range(32, 64))
    (train, _), (valid, _) = pets.split(size=16)
    assert len(train) == 4 and len(torch.cat([train, valid]).unique(dim=0)) == 6

    sample = pets.objects(6, seed=1)
    assert sample["labels"].bincount().tolist() == [0, 3, 3] and sample["masks"].sum(dim=0).max() == 1
    for (x0, y0, x1, y1), each in zip(sample["boxes"].long(), sample["masks"], strict=True):
        assert x1 - x0 == 16 and each[y0:y1, x0:x1].all() and each.sum() == (x1 - x0) * (y1 - y0)
    assert pets.objects(0)["boxes"].shape == (0, 4)


def test_the_commonest_of_many_classes_keep_their_names(tmp_path):
    for number, class_id in enumerate([3, 3, 9, 9, 10, 10, 11, 11, 12, 12, 20, 20, 5, 0]):
        save(photograph(number), tmp_path / f"images/{number}.jpg")
        save(Image.fromarray(ids(number, class_id)), tmp_path / f"masks/{number}.png")
    save(photograph(1), tmp_path / "images/without_a_mask.jpg")
    (tmp_path / "classes.txt").write_text("sky\na\nb\nbird\n")
    data = lab.Scenes(tmp_path)
    assert data.classes == ["sky", "bird", "class 9", "class 10", "class 11", "class 12", "class 20"]
    masks = torch.cat([masks for _, masks in data.split(size=32)])
    assert masks.amax(dim=(1, 2)).bincount().tolist() == [0, 2, 2, 2, 2, 2, 2]


@pytest.mark.lessons
@pytest.mark.parametrize(
    ("number", "dataset", "name"),
    [("05", "Imagenette", "church"), ("07", "OxfordIIITPet", "dog"), ("08", "OxfordIIITPet", "dog")],
)
def test_a_lesson_runs_to_its_end_on_a_standard_dataset(number, dataset, name, downloads, tmp_path):
    (source,) = [path for path in lessons.SOURCES if path.name.startswith(number)]
    notebook = read(lessons.solution_path(source))
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    cells[0].source = cells[0].source.replace(" = None  # later", f" = {dataset!r}  # later")
    cells[0].source += f"\nfrom {own.__package__} import own\nown.DOWNLOADS = own.Path({str(downloads)!r})"
    cells[-1].source += f"\nassert {name!r} in {'classes' if number == '05' else 'CLASSES'}"
    notebook.cells = [cell for cell in cells if "cu.audit" not in cell.source]  # the audits take longest
    rehearsal.run(rehearsal.shortened(notebook), tmp_path)
