"""Keypoint files, as people really save them."""

import json

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import course_utils as cu
from course_utils import lab
from course_utils.readers import load_keypoints
from course_utils.readers._label_files.image_columns import grey_values

nan = np.nan
EXPECTED = [[[1.5, 2], [3, 4.25]], [[nan, nan], [7, 1008.5]]]
HEADER = "file,left_eye_x,left_eye_y,right_eye_x,right_eye_y\n"
CLEAN = HEADER + "é/a.png,1.5,2,3,4.25\né/b.png,,,7,1008.5\n"
DEEPLABCUT = "scorer,,,me,me,me,me\nbodyparts,,,left_eye,left_eye,right_eye,right_eye\ncoords,,,x,y,x,y\n"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    (folder / "é").mkdir()
    PIL.Image.new("L", (9, 6), 50).save(folder / "é/a.png")

    def run(content, where="", encoding="utf-8", **options):
        (folder / where / "labels.txt").write_bytes(
            content if isinstance(content, bytes) else content.encode(encoding)
        )
        return load_keypoints(folder / where / "labels.txt", **options)

    return run


def assert_expected(dataset):
    np.testing.assert_array_equal(dataset.keypoints, EXPECTED)
    assert dataset.layout.flip_index == [1, 0] and len(dataset) == 2
    assert dataset[0]["image"].shape == (3, 6, 9) and dataset[0]["keypoints"].canvas_size == (6, 9)
    with pytest.raises(FileNotFoundError, match=r"Sample 1 .*b\.png"):
        dataset[1]


@settings(max_examples=150)
@given(st.data())
def test_any_way_of_saving_gives_the_same_result(load, data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    delimiter, point, missing = pick(*",;\t|"), pick(*".,"), pick("", "NA", "NaN", "n/a", "#N/A", "null")
    quote, case, slash = pick("{}", '"{}"', " {} "), pick(str.lower, str.upper, str.title), pick(*"/\\")
    quote = '"{}"' if delimiter == point else quote
    header, *rows = (line.split(",") for line in CLEAN.splitlines())
    rows = [
        [name.replace("/", slash), *(cell.replace(".", point) or missing for cell in row)]
        for name, *row in rows
    ]
    order, table = data.draw(st.permutations(range(5))), [list(map(case, header)), *rows]
    index = pick([[]] * 3, [[""], ["0"], ["1"]], [["index"], ["0"], ["1"]])
    table = [first + [row[k] for k in order] for first, row in zip(index, table, strict=True)]
    lines = [delimiter.join(map(quote.format, row)) for row in table]
    lines.insert(2, pick("", delimiter * 4))
    text = pick("\n", "\r\n", "\r").join([*pick([], ["Eyes, 2024; v2", ""], [f"sep={delimiter}"]), *lines])
    dataset = load(text, encoding=pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    sides = [[name.lower() for name in dataset.names].index(name) for name in ("left_eye", "right_eye")]
    dataset.keypoints = dataset.keypoints[:, sides]
    assert_expected(dataset)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("1008.5", '"1,008.5"'),
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("4.25", "4,25").replace("1008.5", "1.008,5"),
        CLEAN.replace(",,,", ",,9,"),
        CLEAN.replace(
            "left_eye_x,left_eye_y,right_eye_x,right_eye_y", "leftEyeX,leftEyeY,x_rightEye,y_rightEye"
        ),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("_y\n", "_y\n-,-,-,-,-\n").replace("_", " "),
        DEEPLABCUT + "labeled-data,é,a.png,1.5,2,3,4.25\nlabeled-data,é,b.png,,,7,1008.5",
    ],
)
def test_other_spellings(load, text):
    assert_expected(load(text, where="é"))


@pytest.mark.parametrize("start", ["labeled-data", "/home/ann/data", r"C:\data"])
def test_frames_of_two_videos_that_share_a_name_are_told_apart(tmp_path, start):
    for grey, video in enumerate(["one", "two"]):
        (tmp_path / video).mkdir()
        PIL.Image.new("L", (9, 6), grey).save(tmp_path / video / "a.png")
    text = f"bodyparts,nose,nose\ncoords,x,y\n{start}/one/a.png,1,2\n{start}/two/a.png,3,4\n"
    with pytest.raises(FileNotFoundError, match=r"Sample 1 .*images="):
        load_keypoints(text.encode(), tmp_path / "one")[1]
    assert [sample["image"].max() for sample in load_keypoints(text.encode(), tmp_path)] == [0, 1]
    assert load_keypoints(text.replace("/two/", "/one/").encode(), tmp_path / "one")[1]["image"].max() == 0


def test_each_animal_of_a_deeplabcut_row_is_an_instance(load):
    header = "scorer,me,me,me,me\nindividuals,m1,m1,m2,m2\nbodyparts,nose,nose,nose,nose\ncoords,x,y,x,y\n"
    dataset = load(header + "a.png,1,2,3,4", where="é")
    assert dataset.keypoints.tolist() == [[[1, 2]], [[3, 4]]] and dataset[1]["image"].shape == (3, 6, 9)


@pytest.mark.parametrize(
    "header", [",0,1,2,3", "name,x1,y1,x2,y2", "image_name,part_9_x,part_9_y,part_10_x,part_10_y"]
)
def test_numbered_points_need_the_callers_layout(load, header):
    text = header + CLEAN[CLEAN.index("\n") :]
    assert load(text).layout is None
    assert_expected(load(text, layout=cu.KeypointLayout.from_pairs(2, [(0, 1)])))


def test_a_kaggle_file_in_any_column_order(load):
    rows = [line.split(",") for line in lab.data_file("faces.csv").read_text().splitlines()]
    dataset, (images, points) = load("\n".join(",".join(row[::-1]) for row in rows)), lab.faces(6)
    assert dataset.layout == cu.KeypointLayout.preset("kaggle15")
    batch = next(iter(DataLoader(dataset, 6, collate_fn=cu.collate)))
    assert (batch["image"].int() - images).abs().max() <= 1
    torch.testing.assert_close(batch["keypoints"].data, points, atol=1e-3, rtol=0, equal_nan=True)
    dataset[0]["keypoints"].zero_()
    labels_only = load("\n".join(",".join(row[:-1]) for row in rows))
    np.testing.assert_array_equal(labels_only.keypoints, dataset.keypoints)
    with pytest.raises(ValueError, match="labels only"):
        labels_only[0]


@settings(max_examples=300)
@given(
    st.text("0123456789   .x-", max_size=14)
    | st.lists(st.integers(0, 300)).map(lambda v: " ".join(map(str, v)))
)
def test_grey_values_are_read_as_python_reads_them(cell):
    try:
        expected = [float(word) for word in cell.split()]
    except ValueError:
        expected = [-1]
    found = grey_values(cell)
    if set(expected) <= set(range(256)):
        assert found.tolist() == expected
    else:
        assert found is None


def coco(**changes):
    notes = [[1.5, 2, 2, 3, 4.25, 1], [0, 0, 0, 7, 1008.5, 2]]
    data = {
        "images": [
            {"id": 7, "file_name": "é/b.png"},
            {"id": 3, "file_name": "é/a.png", "height": 6, "width": 9},
        ],
        "categories": [
            {"id": 1, "name": "face", "keypoints": ["left_eye", "right_eye"]},
            {"id": 2, "name": "dot"},
        ],
        "annotations": [
            {"image_id": i, "category_id": 1, "keypoints": k} for i, k in zip((3, 7), notes, strict=True)
        ],
    }
    data["annotations"] += changes.pop("more", [])
    return json.dumps(data | changes)


def test_coco(load):
    dataset = load(
        coco(more=[{"image_id": 3, "category_id": 1, "iscrowd": 1}, {"image_id": 3, "category_id": 2}])
    )
    assert_expected(dataset)
    assert cu.augment.RandomHorizontalFlip(1, dataset.layout)(dataset[0])["visibility"].tolist() == [1, 2]
    mixed = coco(more=[{"image_id": 3, "category_id": 2, "keypoints": [1, 2, 2]}])
    assert_expected(load(mixed, category="face", encoding="utf-16"))
    with pytest.raises(ValueError, match="category="):
        load(mixed)


def test_an_image_of_another_size_than_its_labels_is_refused(load):
    with pytest.raises(ValueError, match=r"\(6, 9\), but its labels are for \(9, 6\).*exif="):
        load(coco().replace('"height": 6, "width": 9', '"height": 9, "width": 6'))[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no header"),
        (HEADER, "no rows"),
        (CLEAN + "Total,1,2,3,4", "row 4: 'Total' is not an image's name"),
        (CLEAN.replace("4.25", "4.2x"), "row 2, column 'right_eye_y': '4.2x' is not a number"),
        (CLEAN.replace("7,", "inf,"), "row 3, column 'right_eye_x'"),
        (CLEAN.replace("4.25", '"4,25"'), "row 2, column 'right_eye_y'"),
        (CLEAN.replace("4.25", "4,25"), "row 2: it has 6 cells"),
        (CLEAN[:-9], "row 3: .*cut off"),
        ('x,y\n"1,234",5', "decimals or thousands"),
        (CLEAN.replace("left_eye_y", "other"), "'left_eye_x' has no y"),
        (CLEAN.replace("right", "left"), "two columns"),
        (CLEAN.replace("right", "the"), "layout="),
        ("a,b,x,y\n1.png,2.png,1,2", "could each name the image"),
        ("x,y,Image\n1,2,1 2 3 4 5", "row 2, column 'Image': 5 grey values do not make a square"),
        ("x,y,Image\n1,2,1 2 3 4\n1,2,1 2 3", "row 3, column 'Image': 3 grey values .* 2 × 2"),
        ("x,y,Image\n1,2,1 2 3 256", "from 0 to 255"),
        ("PK\x03\x04", "workbook"),
        (coco()[:-9], "cut off"),
        ("[]", "not a COCO"),
        (coco(images=[]), r"annotations\[0\]: no entry"),
        (coco().replace("1008.5, 2", "1008.5"), r"annotations\[1\]: keypoints must be 2 times"),
    ],
    ids=range(21),
)
def test_what_is_wrong_is_named(load, text, words):
    with pytest.raises(ValueError, match=rf"labels\.txt.*{words}"):
        load(text)


@settings(max_examples=400)
@given(st.sampled_from([CLEAN, coco(), DEEPLABCUT + "a,b,c.png,1,2,3,4"]), st.data())
def test_a_damaged_file_loads_or_is_refused_by_name(load, text, data):
    content = bytearray(text.encode())
    for _ in range(3):
        start = data.draw(st.integers(0, len(content)))
        junk = st.sampled_from([b"", b",", b'"', b"\n", b"[]", b"null", b"\x00", b"\x81", b"9", b"x"])
        content[start : start + data.draw(st.integers(0, 6))] = data.draw(junk)
    try:
        assert load(bytes(content)).keypoints.shape[2] == 2
    except ValueError as error:
        assert "labels.txt" in str(error)


def with_boxes(*boxes, image_id=7):
    image = {"id": image_id, "file_name": "é/a.png"}
    annotation = {"image_id": image_id, "category_id": 1, "keypoints": [2, 1, 2, 5, 3, 1, 0, 0, 0]}
    return json.dumps({"images": [image], "annotations": [annotation | {"bbox": box} for box in boxes]})


@pytest.mark.parametrize("image_id", [7, "frame-7"])
def test_a_coco_sample_has_its_box_and_image_id_on_request(load, image_id):
    content = with_boxes([0, 0, 1, 1], [1, 0.5, 6, 4], image_id=image_id)
    assert list(load(content)[0]) == ["image", "keypoints", "visibility"]
    dataset = load(content, box=True, image_id=True)
    sample = dataset[1]
    assert sample["box"].tolist() == [[1, 0.5, 6, 4]] and sample["box"].canvas_size == (6, 9)
    assert sample["image_id"] == image_id and type(sample["image_id"]) is type(image_id)
    flip = cu.augment.RandomHorizontalFlip(p=1, layout=cu.KeypointLayout.from_flip_index([1, 0, 2]))
    batch = flip.collate([dataset[0], sample])
    assert batch["box"][1].tolist() == [[2, 0.5, 6, 4]] and list(batch["image_id"]) == [image_id] * 2


def test_without_a_bbox_the_box_holds_the_pixels_of_the_points(load):
    with pytest.warns(UserWarning, match="1 of the 2 annotations have no bbox"):
        dataset = load(with_boxes(None, [0, 0, 1, 1]), box=True)
    assert [sample["box"].tolist() for sample in dataset] == [[[2, 1, 4, 3]], [[0, 0, 1, 1]]]


def test_a_table_gives_boxes_round_its_points_and_numbers_its_images(load):
    rows = "é/a.png,1,2,3,4\né/b.png,1,1,1,1\né/a.png,,,7,1\né/a.png,,,,\n"
    dataset = load(HEADER + rows, box=True, image_id=True)
    samples = [dataset[index] for index in (0, 2, 3)]
    assert [sample["box"].tolist() for sample in samples] == [[[1, 2, 3, 3]], [[7, 1, 1, 1]], [[0, 0, 0, 0]]]
    assert [sample["image_id"] for sample in samples] == [0, 0, 0]
    faces = load_keypoints(lab.data_file("faces.csv"), image_id=True)
    assert [face["image_id"] for face in faces] == list(range(6))


@pytest.mark.parametrize("bad", [[1, 2, 3], [1, 2, -3, 4], [1, 2, None, 4], "wide"])
def test_a_bad_bbox_is_named_if_boxes_are_asked_for(load, bad):
    content = with_boxes([0, 0, 1, 1], bad)
    assert len(load(content)) == 2
    with pytest.raises(ValueError, match=r"annotations\[1\]: bbox must be"):
        load(content, box=True)
