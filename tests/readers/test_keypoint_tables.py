"""No row of a keypoint file is lost, no box becomes a point, and what is in doubt is refused."""

import csv
import io
import json
import pickle

import numpy as np
import PIL.Image
import pytest
import torch

import course_utils as cu
from course_utils.readers import load_keypoints

pytestmark = pytest.mark.filterwarnings("error")
nan = np.nan


@pytest.fixture
def load(tmp_path):
    PIL.Image.new("L", (9, 6)).save(tmp_path / "a.png")

    def run(text, saved_in="utf-8", **options):
        (tmp_path / "labels.csv").write_bytes(text.encode(saved_in))
        return load_keypoints(tmp_path / "labels.csv", **options)

    return run


def counted(header):
    """A table whose one row holds 1, 2, 3, ..., so that a value shows which column it came from."""
    return f"file,{header}\na.png," + ",".join(str(k + 1) for k in range(header.count(",") + 1))


def coco(keypoints, names=("left_eye", "right_eye"), file_name="a.png", **more):
    data = {
        "images": [{"id": 1, "file_name": file_name}],
        "categories": [{"id": 1, "keypoints": list(names)}],
        "annotations": [{"image_id": 1, "category_id": 1, "keypoints": keypoints, **more}],
    }
    return json.dumps(data, ensure_ascii=False)


def assert_points(dataset, expected):
    np.testing.assert_array_equal(dataset.keypoints, np.array(expected, np.float32), strict=True)


# Rows


@pytest.mark.parametrize("later", ["fine", '"fine"'])
def test_a_quote_that_is_left_open_is_refused_at_its_row(load, later):
    with pytest.raises(ValueError, match=r"labels\.csv, row 4: a quote"):
        load(f'Title\nfile,x,y,note\na.png,1,2,\nb.png,3,4,"dark\nc.png,5,6,{later}\n')


def test_rows_between_two_ditto_marks_are_not_lost(load):
    with pytest.raises(ValueError, match=r"row 3: .* spans lines that look like rows"):
        load('file,x,y,note\na.png,1,2,dark\nb.png,3,4,"\nc.png,5,6,"\n')


@pytest.mark.parametrize(
    "text",
    [
        'file,x,y,note\na.png,1,2,"dark,\nand blurred"\nb.png,3,4,a 5" print',
        '"Eyes" of 2024\n"file" , "x" , "y" \n"a.png" , "1" , 2\n"b.png",3,"4"\x1a',
        '\ufeff"x","y"\n1,2\n\ufeff"x","y"\n3,4\n',
        "# x,y\n1.000000000000000000e+00,2.0e+00\n# x,y\n3,4\n",
        "# Made by a script\n# x y\n1 2\n3   4 \n",
        "% 0\t1\n1\t2\n\n3\t4\n",
        ",x,y\n0,1,2\n,,\n1,3,4\n,,\n",
        "scorer,,me,\nbodyparts,,nose,\n,,,\ncoords,,x,y\nv,a.png,1,2\n,,,\nv,b.png,3,4\n",
    ],
)
def test_tables_that_are_only_written_differently(load, text):
    assert_points(load(text), [[[1, 2]], [[3, 4]]])


@pytest.mark.parametrize(
    "text", ["x,y\n1,2\n,\n3,4", "x,y\n1,2\n-,-\n3,4", "x\ty\tage\n1\t2\t30\n\t\t\n3\t4\t40"]
)
def test_an_empty_row_is_refused_if_nothing_else_identifies_the_rows(load, text):
    with pytest.raises(ValueError, match=r"row 3: it is empty.*write NA"):
        load(text)


def test_a_row_of_missing_values_is_an_instance_even_at_the_end(load):
    assert_points(load("x,y,age\n1,2,30\nNA,NA,NA"), [[[1, 2]], [[nan, nan]]])


@pytest.mark.parametrize(("text", "words"), [("x,y\n5,6\n,\n", "it is empty"), ("0,1\n5,6\n0,1", "equals")])
def test_a_row_that_may_not_be_an_instance_is_refused(load, text, words):
    with pytest.raises(ValueError, match=words):
        load(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a.png,0,1,12.5,33.5\nb.png,0,1,7.5,8.5", "no header"),
        ("// exported\n" + coco([]), "not valid JSON"),
        ("A note\n" * 50 + "x,y\n1,2", "first 50 lines"),
        (",x,y\n0,1,2\n1,3,4\nTotal,4,6", "row 4: 'Total' sums up"),
    ],
)
def test_no_row_is_taken_for_what_it_is_not(load, text, words):
    with pytest.raises(ValueError, match=words):
        load(text)


def test_a_cell_may_be_longer_than_the_csv_module_allows(load):
    limit = csv.field_size_limit()
    text = "x,y,Image\n1,2," + "255 " * 200**2
    assert len(text) > limit
    assert load(text)[0]["image"].shape == (1, 200, 200)
    with pytest.raises(ValueError, match="row 3"):
        load(text + '\n3,4,"')
    assert csv.field_size_limit() == limit


# Boxes


@pytest.mark.parametrize(
    "box",
    [
        "x_min,y_min,x_max,y_max",
        "xmin,ymin,xmax,ymax",
        "MinX,MinY,MaxX,MaxY",
        "face_min_x,face_min_y,face_max_x,face_max_y",
        "x_min,y_min,width,height",
        "bbox_x,bbox_y,bbox_w,bbox_h",
        "bboxCenterX,bboxCenterY,a,b",
        "box_cx,box_cy,box_width,box_height",
        "top_left_x,top_left_y,bottom_right_x,bottom_right_y",
    ],
)
def test_a_box_is_not_a_point(load, box):
    dataset = load(counted(f"{box},p10_x,p10_y,p9_x,p9_y"))
    assert dataset.names == ["p9", "p10"]
    assert_points(dataset, [[[7, 8], [5, 6]]])


@pytest.mark.parametrize(
    "box",
    [
        "x1,y1,x2,y2",
        "x,y,w,h",
        "width,height,cx,cy",
        "x_center,y_center,width,height",
        "center_x,center_y,size_x,size_y",
        "face_x,face_y,face_width,face_height",
    ],
)
def test_a_likely_box_is_refused_unless_the_layout_settles_it(load, box):
    text = counted(f"{box},nose_x,nose_y")
    with pytest.raises(ValueError, match=r"may be a box.*layout=.*bbox.*one of 1"):
        load(text)
    assert_points(load(text, layout=cu.KeypointLayout(["nose"])), [[[5, 6]]])


def test_a_layout_can_claim_a_likely_box(load):
    dataset = load(counted("x1,y1,x2,y2,nose_x,nose_y"), layout=cu.KeypointLayout.from_pairs(3, []))
    assert dataset.keypoints.shape == (1, 3, 2)


@pytest.mark.parametrize(
    "header", ["x_min,y_min,x_max,y_max", "x1,y1,x2,y2,class", "x1,y1,x2,y2,label_id", "x,y,w,h"]
)
def test_a_table_of_nothing_but_boxes_needs_a_layout(load, header):
    with pytest.raises(ValueError, match=r"may be a box.*layout="):
        load(counted(header))
    layout = cu.KeypointLayout.from_pairs(header.count("y"), [])
    assert load(counted(header), layout=layout).keypoints[0, 0].tolist() == [1, 2]


@pytest.mark.parametrize(
    "names",
    [
        ["1", "2", "3"],
        ["center", "max"],
        ["tl", "tr", "br", "bl"],
        ["top_left", "top_right", "bottom_right", "bottom_left"],
        ["box_a", "box_b", "box_c", "snout"],
    ],
)
def test_points_that_resemble_a_box_stay(load, names):
    assert load(counted(",".join(f"x_{name},y_{name}" for name in names))).names == names


def test_the_size_of_the_image_makes_no_box(load):
    assert_points(load(counted("width,height,x,y")), [[[3, 4]]])
    assert_points(load(counted("nose_x,nose_y,width,height")), [[[1, 2]]])


# Missing points and visibility


def test_minus_one_marks_a_missing_point(load):
    text = "file,nose_x,nose_y\na.png,-1,6\nb.png,-1,-1\n"
    assert_points(load(text), [[[-1, 6]], [[nan, nan]]])
    assert_points(load(text, missing=nan), [[[-1, 6]], [[-1, -1]]])


@pytest.mark.parametrize("mark", [-2, -999])
def test_another_number_that_may_mark_missing_points_is_asked_about(load, mark):
    text = f"x,y\n{mark},5\n{mark}.0,{mark}.0\n-1,-1"
    with pytest.raises(ValueError, match=f"1 of the 3 points .* missing={mark}"):
        load(text)
    assert_points(load(text, missing=mark), [[[mark, 5]], [[nan, nan]], [[-1, -1]]])
    assert_points(load(text, missing=-1), [[[mark, 5]], [[mark, mark]], [[nan, nan]]])


def test_a_few_points_in_the_corner_are_not_suspected(load):
    assert load("x,y\n-2,-2\n0,0\n0,0\n" + "5,6\n" * 100).keypoints.isfinite().all()
    with pytest.raises(ValueError, match="missing=0"):
        load("x,y\n" + "0,0\n" * 20)


def test_missing_applies_to_coco_and_clears_the_flag(load):
    dataset = load(coco([-1, -1, 2, 3, 4, 1]), missing=-1)
    assert_points(dataset, [[[nan, nan], [3, 4]]])
    assert dataset[0]["visibility"].tolist() == [0, 1]
    with pytest.raises(TypeError, match="missing must be a number, got 'NA'"):
        load("x,y\n1,2", missing="NA")


@pytest.mark.parametrize(
    "form", ["{0}_x,{0}_y,{0}_v", "{0}X,{0}Y,{0}Visible", "x_{0},y_{0},vis_{0}", "{0} x,{0} y,{0} visibility"]
)
def test_a_visibility_column_means_what_it_does_in_coco(load, form):
    names = ["left_eye", "right_eye", "nose"]
    layout = cu.KeypointLayout(names[::-1])
    header = ",".join(map(form.format, names))
    sample = load(f"file,{header}\na.png,1,2,2,3,4,0,5,6,1", layout=layout)[0]
    torch.testing.assert_close(
        sample, load(coco([1, 2, 2, 3, 4, 0, 5, 6, 1], names), layout=layout)[0], equal_nan=True
    )
    assert isinstance(sample["visibility"], cu.Visibility)
    assert sample["visibility"].tolist() == [1, 0, 2]
    assert sample["keypoints"].isnan().all(-1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("file,x1,y1,v1,x2,y2,v2\na.png,1,2,TRUE,0,0,FALSE", [1, 0]),
        ("file;x1;y1;v1;x2;y2;v2\na.png;1;2;0,93;3;4;-1", [1, 0]),
        ("file,x1,y1,x2,y2,v2\na.png,1,2,,,2", [2, 0]),
        ("bodyparts,a,a,a,b,b,b\ncoords,x,y,visible,x,y,visible\na.png,1,2,,3,4,0", [1, 0]),
    ],
)
def test_other_flags(load, text, flags):
    dataset = load(text)
    assert_points(dataset, [[[1, 2], [nan, nan]]])
    assert dataset[0]["visibility"].tolist() == flags


def test_flags_among_numbered_columns_are_refused(load):
    with pytest.raises(ValueError, match="every third numbered column"):
        load("file,0,1,2,3,4,5\na.png,10,20,2,30,40,1")
    assert load(counted("0,1,2,3,4,5")).keypoints.shape == (1, 3, 2)


def test_a_column_of_speeds_is_no_visibility(load):
    with pytest.raises(ValueError, match=r"row 3, column 'nose_v': '7\.5'.*rename"):
        load("file,nose_x,nose_y,nose_v\na.png,1,2,0\na.png,3,4,7.5")


# DeepLabCut and COCO


def test_unique_body_parts_go_with_every_animal(load):
    text = (
        "individuals,m1,m1,m2,m2,m2,m2,single,single\nbodyparts,snout,snout,snout,snout,tag,tag,nest,nest\n"
    )
    dataset = load(text + "coords,x,y,x,y,x,y,x,y\na.png,1,2,3,4,5,6,7,8")
    assert dataset.names == ["snout", "nest", "tag"]
    assert_points(dataset, [[[1, 2], [7, 8], [nan, nan]], [[3, 4], [7, 8], [5, 6]]])
    assert dataset[1]["image"].shape == (3, 6, 9)


def test_points_under_several_keys_are_read_as_the_caller_says(load):
    body = [1, 2, 2, 3, 4, 2]
    text = coco(body, face_kpts=[5, 6, 1], lefthand_kpts=[7, 8, 0.5], foot_kpts=[0, 0, 0], num_keypoints=2)
    with pytest.raises(ValueError, match=r"keys=\['keypoints', 'face_kpts', 'lefthand_kpts'\]"):
        load(text)
    assert load(text, keys=["keypoints"]).layout.flip_index == [1, 0]
    whole = load(text, keys=["keypoints", "foot_kpts", "lefthand_kpts", "face_kpts"])
    assert_points(whole, [[[1, 2], [3, 4], [nan, nan], [7, 8], [5, 6]]])
    assert whole.names[1:3] == ["right_eye", "foot_kpts_0"] and whole.layout is None
    assert whole[0]["visibility"].tolist() == [2, 2, 0, 1, 1]
    assert_points(load(coco(body, face_kpts=body[3:])), [[[1, 2], [3, 4]]])


def test_keys_are_checked(load):
    with pytest.raises(ValueError, match="no annotation with points under 'face'"):
        load(coco([1, 2, 2, 3, 4, 2]), keys=["face"])
    with pytest.raises(TypeError, match="keys must be a list"):
        load(coco([1, 2, 2, 3, 4, 2]), keys="keypoints")
    with pytest.raises(ValueError, match="for COCO files"):
        load("x,y\n1,2", keys=["keypoints"])


def test_coco_points_without_flags_are_refused(load):
    with pytest.raises(ValueError, match="flag is 60"):
        load(coco([10, 20, 30, 40, 50, 60], names=[]))


# Encodings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("word", ["é", "ß", "°", "€", "ÅÄÖ", "þór", "µ", "José", "½", "œuf", "À", "–", "×"])
def test_a_few_accented_letters_are_enough(load, tmp_path, word, encoding):
    (tmp_path / "a.png").rename(tmp_path / f"{word}.png")
    for text in (f"f,x,y\n{word}.png,1,2", coco([1, 2, 2], ["nose"], f"{word}.png")):
        assert load(text, encoding)[0]["keypoints"].tolist() == [[1, 2]]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("position", [8190, 8191, 8192])
def test_the_only_accented_letter_may_come_late(load, position, encoding):
    assert load("a" * (position - 1) + "\né_x,é_y\n1,2", encoding).names == ["é"]


@pytest.mark.parametrize("text", ["file;x;y\nкошка.png;1;2", coco([1, 2, 2], ["nose"], "кошка.png")])  # noqa: RUF001
def test_another_encoding_is_asked_for(load, tmp_path, text):
    (tmp_path / "a.png").rename(tmp_path / "кошка.png")
    with pytest.raises(FileNotFoundError, match="encoding="):
        load(text, "cp1251")[0]
    assert load(text, "cp1251", encoding="cp1251")[0]["image"].shape == (3, 6, 9)
    with pytest.raises(ValueError, match=r"labels\.csv .* not text in utf-8"):
        load(text, "cp1251", encoding="utf-8")
    with pytest.raises(ValueError, match=r"encoding must .* got 'russian'"):
        load(text, encoding="russian")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_byte_order_mark_must_be_named(load, encoding):
    with pytest.raises(ValueError, match=r"labels\.csv .*encoding="):
        load("é_x,é_y\n1,2", encoding)
    assert load("é_x,é_y\n1,2", encoding, encoding=encoding).names == ["é"]


def test_a_plain_name_gets_no_advice_on_encodings(load):
    with pytest.raises(FileNotFoundError, match=r"b\.png\. Pass the folder"):
        load("file,x,y\nb.png,1,2")[0]


# The dataset


@pytest.mark.parametrize("text", ["file,x,y\r\na.png,1,2\r\n", coco([1, 2, 2], ["nose"])])
def test_labels_from_bytes_and_file_objects(load, tmp_path, text):
    expected = load(text)[0]
    for make in (text.encode, lambda: io.BytesIO(text.encode("utf-16")), lambda: io.StringIO(text)):
        torch.testing.assert_close(load_keypoints(make(), tmp_path)[0], expected)
        with pytest.raises(ValueError, match=r"unnamed file lies in no folder.*images="):
            load_keypoints(make())[0]
    for mode in ("r", "rb"):
        with open(tmp_path / "labels.csv", mode) as file:
            torch.testing.assert_close(load_keypoints(file)[0], expected)
            assert not file.closed


def test_names_that_look_sided_are_refused_or_give_no_layout(load):
    ears = "ear1_x,ear1_y,ear2_x,ear2_y"
    assert load(counted(ears)).layout is None
    with pytest.raises(ValueError, match=r"ear1, ear2.*from_pairs.*layout="):
        load(counted(f"{ears},hipl_x,hipl_y,hipr_x,hipr_y"))


def test_torch_defaults_and_pickling_change_nothing(load):
    text = "x,y,v,Image\n1,2,2,1 2 3 4"
    expected = load(text)[0]
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            sample = load(text)[0]
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(sample, expected)
    torch.testing.assert_close(pickle.loads(pickle.dumps(load(text)))[0], expected)
