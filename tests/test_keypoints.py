import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import LAYOUT
from torchvision import tv_tensors

from course_utils import KeypointLayout, flip_keypoints

pytestmark = pytest.mark.filterwarnings("error")
COCO = KeypointLayout.preset("coco17")


def numbered(stem, count, first=0):
    return [f"{stem}{number}" for number in range(first, first + count)]


@pytest.mark.parametrize(
    "pair",
    [
        ("left_eye", "right_eye"),
        ("l_eye", "r_eye"),
        ("eye_L", "eye_R"),
        ("leftEar", "rightEar"),
        ("LShoulder", "RShoulder"),
        ("leftear", "rightear"),
        ("earleft", "earright"),
        ("lwrist", "rwrist"),
        ("Left Hip", "right hip"),
        ("LEFT_KNEE", "RIGHT_KNEE"),
        ("paw.L.001", "paw.R.001"),
        ("frontLeftPaw2", "frontRightPaw2"),
        ("left_eye_left_corner", "right_eye_right_corner"),
        ("left_œil", "right_œil"),
        ("hipl", "hipr"),
        ("paw_FL", "paw_FR"),
        ("wheelRL", "wheelRR"),
        ("LH_hoof", "RH_hoof"),
        ("midlegL1", "midlegR1"),
        ("frontleftpaw", "frontrightpaw"),
        ("linkes Ohr", "rechtes Ohr"),
        ("oreille_gauche", "oreille_droite"),
        ("左耳", "右耳"),
    ],
)
def test_pairs_are_found(pair):
    assert KeypointLayout([pair[0], "nose", pair[1]]).flip_index == [2, 1, 0]


def test_spellings_can_be_mixed():
    names = ["left_ear", "right_ear", "paw_FL", "paw_HL", "paw_HR", "paw_FR", "kneer", "kneel", "tail"]
    assert KeypointLayout(names).flip_index == [1, 0, 5, 4, 3, 2, 7, 6, 8]


def test_the_face_of_coco_whole_body_is_paired_as_in_ibug68():
    hands = ["left_thumb1", "right_thumb1"]
    face = [17 + index for index in KeypointLayout.preset("ibug68").flip_index]
    layout = KeypointLayout([*COCO.names, *numbered("face-", 68), *hands])
    assert layout.flip_index == [*COCO.flip_index, *face, 86, 85]


@pytest.mark.parametrize(
    ("others", "doubtful"),
    [
        (["nose"], ["ear1", "ear2"]),
        (["nose", "rear1", "rear2"], ["paw_a", "paw_b"]),
        (["nose"], ["Nearknee", "Offknee"]),
        (["nose"], ["lwrist", "hipl", "paw_FL", "earleft"]),
        (["nose"], ["flpaw", "frpaw"]),
        ([], numbered("face-", 68)),
        (COCO.names, numbered("face-", 70)),
        (COCO.names, numbered("kp", 21)),
        (COCO.names, ["pawl", "rhoof"]),
    ],
)
def test_names_that_look_sided_are_refused(others, doubtful):
    with pytest.raises(ValueError, match=f"The points {', '.join(doubtful)} look .*from_pairs"):
        KeypointLayout(others + doubtful)


@pytest.mark.parametrize("pair", [[], ["left_eye", "right_eye"]])
def test_ordinary_names_are_accepted(pair):
    names = ["tail", "collar", "ear", "heel", "shoulder", "rear", "lip", "leg", "root", "lumbar", "MidHip"]
    names += ["upper_lip", "lower_lip", "dorsal_fin", *numbered("tail", 12), *numbered("thumb", 4)]
    assert KeypointLayout(names + pair).flip_index[: len(names)] == list(range(len(names)))
    assert KeypointLayout.from_pairs(68, [(0, 1)]).flip_index[:3] == [1, 0, 2]


def test_words_that_merely_contain_a_side_are_not_sides():
    layout = KeypointLayout(["cleft", "bright_spot", "upright", "lip", "rump", "tail"])
    assert layout.flip_index == list(range(6))
    assert "mirror only" in repr(layout)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: KeypointLayout(["left_eye", "nose"]), "'left_eye' names a side.*'right_eye'"),
        (lambda: KeypointLayout(["rightear", "nose"]), "rightear"),
        (lambda: KeypointLayout(["a", "a"]), "twice"),
        (lambda: KeypointLayout([]), "one or more"),
        (lambda: KeypointLayout([0, 1]), "from_pairs"),
        (lambda: KeypointLayout("coco17"), "preset"),
        (lambda: KeypointLayout.preset("coco"), "coco17"),
        (lambda: KeypointLayout.from_pairs(3, [(0, 3)]), "from 0 to 2"),
        (lambda: KeypointLayout.from_pairs(3, [(0, -1)]), "at least 0"),
        (lambda: KeypointLayout.from_pairs(3, [(0, 1), (1, 2)]), "another pair"),
        (lambda: KeypointLayout.from_pairs(3, [0, 1]), "pairs of indices"),
        (lambda: KeypointLayout.from_flip_index([1, 2, 0]), r"indices\[1\] must be 0, but it is 2"),
        (lambda: KeypointLayout.from_flip_index([0, 0]), r"indices\[0\] must be 1"),
        (lambda: KeypointLayout.from_flip_index([1, 3, 2]), r"indices\[1\] is 3.*from 0 to 2"),
        (lambda: KeypointLayout.from_flip_index([0, -1]), "at least 0"),
        (lambda: KeypointLayout.from_flip_index([(0, 1)]), "must be an integer"),
        (lambda: KeypointLayout.from_flip_index(None), "an index for each point"),
        (lambda: KeypointLayout.from_flip_index([]), "an index for each point"),
        (lambda: flip_keypoints(torch.zeros(6), 9, LAYOUT), r"\(\.\.\., 3, 2\).*got \(6,\)"),
        (lambda: flip_keypoints(torch.zeros(3, 2), 0, LAYOUT), "width"),
        (lambda: flip_keypoints(torch.zeros(3, 2), 9, [1, 0, 2]), "KeypointLayout"),
        (
            lambda: flip_keypoints(tv_tensors.KeyPoints(torch.zeros(3, 2), canvas_size=(9, 5)), 9, LAYOUT),
            "5 wide",
        ),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_presets():
    assert KeypointLayout.preset("kaggle15").flip_index == [1, 0, 4, 5, 2, 3, 8, 9, 6, 7, 10, 12, 11, 13, 14]
    coco17 = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]
    assert KeypointLayout.preset("coco17").flip_index == coco17
    index = KeypointLayout.preset("ibug68").flip_index
    assert [k for k in range(68) if index[k] == k] == [8, 27, 28, 29, 30, 33, 51, 57, 62, 66]
    partners = {0: 16, 17: 26, 21: 22, 31: 35, 36: 45, 39: 42, 41: 46, 48: 54, 55: 59, 60: 64, 65: 67}
    assert {k: index[k] for k in partners} == partners


def test_a_layout_cannot_be_edited_through_its_lists():
    layout = KeypointLayout.preset("coco17")
    layout.flip_index.reverse()
    layout.names.clear()
    assert layout.flip_index[:3] == [0, 2, 1]
    assert layout.names[:3] == ["nose", "left_eye", "right_eye"]


@pytest.mark.parametrize("container", [list, tuple, torch.tensor])
def test_yolos_flip_index_for_people_gives_cocos_pairs(container):
    flip_idx = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]
    layout = KeypointLayout.from_flip_index(container(flip_idx))
    assert layout.flip_index == flip_idx == KeypointLayout.preset("coco17").flip_index


def test_layouts_are_equal_if_their_names_and_pairs_are():
    layout = KeypointLayout.from_pairs(3, [(0, 1)])
    same = KeypointLayout.from_pairs(3, [(1, 0)])
    assert layout == same and hash(layout) == hash(same)
    assert layout != KeypointLayout.from_pairs(3, [(0, 2)])
    assert layout != KeypointLayout(["left_eye", "right_eye", "nose"])


def test_a_flipped_point_is_on_the_pixel_it_marked_under_its_partners_name():
    image = torch.zeros(5, 9)
    image[1, 7], image[2, 0], image[4, 3] = 1, 2, 3
    points = np.array([[7, 1], [0, 2], [3, 4]])
    assert [image.flip(-1)[y, x] for x, y in flip_keypoints(points, 9, LAYOUT)] == [2, 1, 3]
    assert points[0, 0] == 7


def test_a_missing_point_stays_missing_and_the_type_is_kept():
    points = tv_tensors.KeyPoints([[[torch.nan] * 2, [1, 1], [2, 2]]], canvas_size=(4, 9))
    flipped = flip_keypoints(points, 9, LAYOUT)
    assert flipped.canvas_size == (4, 9)
    assert flipped.isnan().all(-1).tolist() == [[False, True, False]]


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_torch_defaults_change_nothing(make, dtype):
    points = make([[1000.1, 1], [0, 2], [3, 4]])
    expected = flip_keypoints(points, 2000, LAYOUT)
    torch.set_default_dtype(dtype)
    try:
        with torch.device("meta"):
            flipped = flip_keypoints(points, 2000, LAYOUT)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(flipped, expected, rtol=0, atol=0)


@given(st.permutations(range(8)), st.integers(0, 4), st.integers(1, 4000))
def test_flipping_twice_is_the_identity(order, pairs, width):
    layout = KeypointLayout.from_pairs(8, [order[2 * k : 2 * k + 2] for k in range(pairs)])
    points = torch.randint(-40, 4 * width, (3, 8, 2)) / 4
    flipped = flip_keypoints(points, width, layout)
    assert not torch.equal(flipped, points)
    assert torch.equal(flip_keypoints(flipped, width, layout), points)
