"""`load_boxes`, on small COCO files."""

import json
import pickle

import PIL.Image
import pytest
import torch

import course_utils as cu


@pytest.fixture
def coco(tmp_path):
    PIL.Image.new("L", (30, 20)).save(tmp_path / "a.jpg")
    PIL.Image.new("RGB", (12, 10)).save(tmp_path / "b.png")
    return {
        "images": [
            {"id": 7, "file_name": "a.jpg", "height": 20, "width": 30},
            {"id": 3, "file_name": "b.png"},
            {"id": 4, "file_name": "a.jpg"},
        ],
        "categories": [{"id": 90, "name": "cat"}, {"id": 0, "name": "dog"}],
        "annotations": [
            {"image_id": 7, "category_id": 0, "bbox": [1, 2, 3, 4.5]},
            {"image_id": 4, "category_id": 90, "bbox": [0, 0, 9, 9]},
            {"image_id": 3, "category_id": 90, "bbox": [0, 0, 9, 9], "iscrowd": 1},
            {"image_id": 7, "category_id": 90, "bbox": [5, 6, 7, 8], "iscrowd": 0},
        ],
    }


def load(coco, folder, **options):
    return cu.readers.load_boxes(json.dumps(coco).encode(), folder, **options)


def test_each_image_has_its_own_objects_with_labels_from_one(coco, tmp_path):
    dataset = pickle.loads(pickle.dumps(load(coco, tmp_path)))
    assert dataset.classes == ["background", "cat", "dog"] and dataset.category_ids == [None, 90, 0]
    images, targets = zip(*dataset, strict=True)
    assert [image.shape for image in images] == [(3, 20, 30), (3, 10, 12), (3, 20, 30)]
    assert json.dumps([target["image_id"] for target in targets]) == "[7, 3, 4]"
    assert [target["labels"].tolist() for target in targets] == [[2, 1], [], [1]]
    assert targets[0]["boxes"].tolist() == [[1, 2, 4, 6.5], [5, 6, 12, 14]]
    assert (targets[0]["boxes"].format.name, targets[0]["boxes"].canvas_size) == ("XYXY", (20, 30))
    assert targets[1]["boxes"].shape == (0, 4) and targets[1]["labels"].dtype == torch.int64


def test_editing_a_sample_leaves_the_dataset_alone(coco, tmp_path):
    dataset = load(coco, tmp_path)
    dataset[2][1]["boxes"].zero_()
    dataset[2][1]["labels"].zero_()
    assert dataset[2][1]["boxes"].tolist() == [[0, 0, 9, 9]] and dataset[2][1]["labels"].tolist() == [1]


def test_a_file_without_annotations_gives_empty_targets(coco, tmp_path):
    assert [len(target["boxes"]) for _, target in load(coco | {"annotations": []}, tmp_path)] == [0, 0, 0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"image_id": 99}, "an image_id"),
        ({"category_id": 99}, "a category_id"),
        ({"bbox": None}, "needs a bbox"),
        ({"bbox": [1, 2, -3, 4]}, "from 0 up"),
    ],
)
def test_a_bad_annotation_is_named(coco, tmp_path, change, words):
    coco["annotations"][1] |= change
    with pytest.raises(ValueError, match=rf"annotations\[1\].*{words}"):
        load(coco, tmp_path)


def test_an_image_that_is_not_the_labelled_one_is_refused(coco, tmp_path):
    turned = PIL.Image.Exif()
    turned[0x0112] = 6
    PIL.Image.new("RGB", (30, 20)).save(tmp_path / "a.jpg", exif=turned)
    with pytest.raises(ValueError, match=r"a\.jpg has \(height, width\) \(30, 20\).*exif="):
        load(coco, tmp_path)[0]
    assert load(coco, tmp_path, exif=False)[0][0].shape == (3, 20, 30)
    (tmp_path / "b.png").unlink()
    with pytest.raises(FileNotFoundError, match=r"b\.png"):
        load(coco, tmp_path)[1]
    with pytest.raises(NotADirectoryError, match="images must be a folder"):
        load(coco, tmp_path / "nowhere")


def test_the_encoding_that_an_error_asks_for_can_be_passed(coco, tmp_path):
    coco["categories"][0]["name"] = "、猫"
    content = json.dumps(coco, ensure_ascii=False).encode("shift_jis")
    with pytest.raises(ValueError, match="encoding="):
        cu.readers.load_boxes(content, tmp_path)
    assert cu.readers.load_boxes(content, tmp_path, encoding="shift_jis").classes[1] == "、猫"
