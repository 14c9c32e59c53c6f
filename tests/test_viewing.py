import dataclasses
import io
import os
import sys

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import PIL.Image
import pytest
import torch
from matplotlib.colors import to_rgb
from nbclient import NotebookClient
from torch.utils.data import default_collate
from torchvision import tv_tensors

import course_utils as cu
from course_utils import lab

SIZE = (20, 30)
COCO = cu.KeypointLayout.preset("coco17")


def photo(seed=0):
    image = torch.randint(256, (3, *SIZE), generator=torch.Generator().manual_seed(seed), dtype=torch.uint8)
    image[:, 0, 0] = 0
    image[:, 0, 1] = 255
    return image


def boxes(values, box_format="XYXY"):
    return tv_tensors.BoundingBoxes(values, format=box_format, canvas_size=SIZE, dtype=torch.float32)


def pictures(figure):
    return [torch.tensor(axes.images[0].get_array().data).permute(2, 0, 1) for axes in figure.axes]


def notes(figure):
    return " ".join(text.get_text().replace("\n", " ") for text in figure.texts)


def titles(figure):
    return [axes.get_title() for axes in figure.axes]


def markers(axes):
    return {points.get_label(): points.get_offsets().tolist() for points in axes.collections}


@dataclasses.dataclass
class Record:
    image: torch.Tensor


FORMS = {
    "uint8": lambda image: image,
    "float": lambda image: image / 255,
    "half with a gradient": lambda image: (image / 255).half().requires_grad_(),
    "PIL": lambda image: PIL.Image.fromarray(image.permute(1, 2, 0).numpy()),
    "NumPy": lambda image: image.permute(1, 2, 0).numpy(),
    "NumPy with negative strides": lambda image: image.flip(0).permute(1, 2, 0).numpy()[..., ::-1],
    "channels last": lambda image: image.permute(1, 2, 0)[None],
    "typed": tv_tensors.Image,
    "dataclass": Record,
}


@pytest.mark.parametrize("form", FORMS)
def test_an_image_is_drawn_as_it_is(form):
    figure = cu.show(FORMS[form](photo()))
    (drawn,) = pictures(figure)
    assert torch.equal(drawn, photo())
    assert notes(figure) == ""
    assert not plt.fignum_exists(figure.number)


@pytest.mark.parametrize(
    "convert",
    [lambda x: (x / 255 - 0.45) / 0.225, torch.Tensor.float, torch.Tensor.long, lambda x: x / 255 / 255],
    ids=["normalised", "floats to 255", "int64", "divided twice"],
)
def test_other_ranges_are_rescaled_together_and_that_is_said(convert):
    batch = torch.stack([photo(), photo() // 2])
    given = convert(batch)
    figure = cu.show(given)
    assert torch.equal(torch.stack(pictures(figure)), batch)
    assert f"rescaled for display: its values run from {given.min():.4g} to {given.max():.4g}" in notes(
        figure
    )
    assert torch.equal(given, convert(batch))


def test_nan_is_marked_and_spoils_nothing_else():
    image = photo() / 255
    image[1, 5, 6] = torch.nan
    expected = photo()
    expected[:, 5, 6] = torch.tensor([255, 0, 255])
    figure = cu.show(image)
    assert torch.equal(pictures(figure)[0], expected) and "NaN" in notes(figure)
    assert "NaN" in notes(cu.show(torch.full((3, *SIZE), torch.nan)))


def detection(index):
    count = index + 1
    masks = torch.zeros(count, *SIZE, dtype=torch.bool)
    masks[-1, 10:, 10:] = True
    target = {
        "boxes": boxes([[1, 2, 9 + each, 8] for each in range(count)]),
        "labels": torch.arange(count) + 5,
        "masks": tv_tensors.Mask(masks),
        "keypoints": tv_tensors.KeyPoints(torch.full((count, 17, 2), 3.0 + index), canvas_size=SIZE),
    }
    return photo(index), target


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("collate", [cu.collate, list, lambda samples: tuple(zip(*samples, strict=True))])
def test_each_sample_of_a_detection_batch_gets_its_own_targets(collate, count):
    figure = cu.show(collate([detection(index) for index in range(count)]))
    assert len(figure.axes) == count
    for index, (axes, drawn) in enumerate(zip(figure.axes, pictures(figure), strict=True)):
        assert [text.get_text() for text in axes.texts] == [str(5 + each) for each in range(index + 1)]
        assert markers(axes)["centre"] == [[3 + index] * 2] * (index + 1)
        assert torch.equal(drawn[:, :10], photo(index)[:, :10])
        box_colour = torch.tensor(axes.patches[-1].get_edgecolor()[:3]) * 255
        assert (drawn[:, 15, 15] - (photo(index)[:, 15, 15] + box_colour) / 2).abs().max() <= 1


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("as_dict", [False, True])
def test_the_default_collate_may_have_dropped_the_types(count, as_dict):
    mask = torch.zeros(SIZE, dtype=torch.long)
    mask[:5] = 15
    mask[5] = 255
    samples = [(photo(index), mask, index, f"{index}.png") for index in range(count)]
    if as_dict:
        samples = [dict(zip(("x", "y", "label", "file"), sample, strict=True)) for sample in samples]
    figure = cu.show(default_collate(samples))
    assert titles(figure)[-1] == ("label: {0}\nfile: {0}.png" if as_dict else "{0}\n{0}.png").format(
        count - 1
    )
    changed = (pictures(figure)[-1] != photo(count - 1)).any(0)
    assert changed[:6].all() and not changed[6:].any()
    assert [text.get_text() for text in figure.legends[0].texts] == ["mask 15", "mask 255"]


@pytest.mark.parametrize("shape", [SIZE, (1, *SIZE)])
@pytest.mark.parametrize("collate", [list, lambda samples: tuple(zip(*samples, strict=True))])
def test_listed_images_get_their_own_masks(collate, shape):
    figure = cu.show(collate([(photo(index), torch.full(shape, index % 2)) for index in range(3)]))
    is_plain = [torch.equal(drawn, photo(index)) for index, drawn in enumerate(pictures(figure))]
    assert is_plain == [True, False, True]


def test_a_one_hot_mask_of_floats_is_drawn_like_one_of_integers():
    ids = torch.arange(SIZE[1]).expand(SIZE) // 6
    one_hot = torch.nn.functional.one_hot(ids).permute(2, 0, 1)
    (expected,), (drawn,) = (pictures(cu.show((photo(), mask))) for mask in (one_hot, one_hot.float()))
    assert torch.equal(drawn, expected) and not torch.equal(drawn, photo())


def test_a_grey_image_in_a_list_of_samples_is_no_mask():
    assert titles(cu.show([(photo(), "a"), (photo()[:1] // 128, "b")])) == ["a", "b"]


@pytest.mark.parametrize("mode", ["P", "L"])
def test_a_pil_mask_beside_a_pil_image_is_laid_over_it(mode):
    figure = cu.show((FORMS["PIL"](photo()), PIL.Image.new(mode, SIZE[::-1], 7)))
    assert len(figure.axes) == 1 and figure.legends[0].texts[0].get_text() == "mask 7"


@pytest.mark.parametrize(
    "given",
    [
        boxes([[2, 4, 12, 10]]),
        boxes([[2, 4, 10, 6]], "XYWH"),
        boxes([[7, 7, 10, 6]], "CXCYWH"),
        boxes([[7, 7, 6, 10, 90]], "CXCYWHR"),
        [[2, 4, 12, 10]],
    ],
)
def test_a_box_runs_along_the_edges_of_its_pixels(given):
    figure = cu.show({"image": photo(), "boxes": given, "names": ["cat"], "scores": torch.tensor([0.914])})
    (axes,) = figure.axes
    corners = sorted(axes.patches[0].get_xy()[:4].round(4).tolist())
    assert corners == [[1.5, 3.5], [1.5, 9.5], [11.5, 3.5], [11.5, 9.5]]
    assert axes.images[0].get_extent() == [-0.5, 29.5, 19.5, -0.5]
    assert axes.texts[0].get_text() == "cat 0.91"


def test_left_and_right_differ_in_colour_and_shape():
    points = torch.arange(17.0)[:, None].expand(17, 2)
    figure = cu.show((photo(), tv_tensors.KeyPoints(points, canvas_size=SIZE)), layout=COCO)
    drawn = {side: [x for x, _ in xy] for side, xy in markers(figure.axes[0]).items()}
    assert drawn == {"left": list(range(1, 17, 2)), "right": list(range(2, 17, 2)), "centre": [0]}
    left, right, _ = figure.axes[0].collections
    assert (left.get_facecolor() != right.get_facecolor()).any()
    assert len(left.get_paths()[0]) != len(right.get_paths()[0])


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        (cu.KeypointLayout(["REar", "LEar", "tail"]), {"left": [1], "right": [0], "centre": [2]}),
        (
            cu.KeypointLayout.from_pairs(3, [(0, 2)]),
            {"first of a pair": [0], "second of a pair": [2], "centre": [1]},
        ),
        (None, {"point": [0, 1, 2]}),
    ],
)
def test_the_sides_of_any_layout(layout, expected):
    figure = cu.show({"image": photo(), "landmarks": [[0, 5], [1, 5], [2, 5]]}, layout=layout)
    assert {side: [x for x, _ in xy] for side, xy in markers(figure.axes[0]).items()} == expected


def test_the_sides_of_68_face_points():
    figure = cu.show({"image": photo(), "keypoints": torch.arange(68.0)[:, None].expand(68, 2)})
    right = {int(x) for x, _ in markers(figure.axes[0])["right"]}
    jaw, brow, nose, eye = range(8), range(17, 22), (31, 32), range(36, 42)
    assert right == {*jaw, *brow, *nose, *eye, 48, 49, 50, 58, 59, 60, 61, 67}


def test_points_with_the_flag_zero_are_left_out():
    triples = torch.tensor([[0.0, 0, 0], [4, 5, 2]])
    for target in ({"keypoints": triples}, {"keypoints": triples[:, :2], "flags": cu.Visibility([0, 2])}):
        assert markers(cu.show((photo(), target)).axes[0]) == {"point": [[None, None], [4, 5]]}


def test_two_frames_flow_and_disparity_get_a_panel_each():
    flow = torch.zeros(2, *SIZE)
    flow[:, 0, :3] = torch.tensor([[4, -4, torch.nan], [0, 0, 0]])
    disparity = cu.Disparity(torch.linspace(2, 9, 600).view(1, *SIZE))
    figure = cu.show({"frames": [photo(0), photo(1)], "flow": cu.Flow(flow), "depth": disparity})
    first, second, drawn_flow, drawn_disparity = pictures(figure)
    assert torch.equal(first, photo(0)) and torch.equal(second, photo(1))
    expected = [to_rgb(name) for name in ("red", "cyan", "black", "white")]
    assert torch.equal(drawn_flow[:, 0, :4].T / 255, torch.tensor(expected))
    assert drawn_disparity[:, -1, -1].tolist() == [253, 231, 37]  # the yellow end of viridis
    assert "4 px" in notes(figure) and "from 2 (purple) to 9 (yellow)" in notes(figure)


@pytest.mark.parametrize("time_third", [False, True])
def test_each_frame_of_a_video_is_a_picture(time_third):
    clips = torch.stack([photo(index) for index in range(10)]).view(2, 5, 3, *SIZE)
    figure = cu.show((clips.transpose(1, 2) if time_third else clips, ["run", "sit"]), max_images=7)
    assert torch.equal(torch.stack(pictures(figure)), clips.flatten(0, 1)[:7])
    assert titles(figure) == ["run"] * 5 + ["sit"] * 2 and "first 7 of 10" in notes(figure)


def test_a_grey_batch_with_soft_labels():
    figure = cu.show((torch.rand(2, 28, 28), torch.tensor([[0.3, 0, 0.7], [0, 1, 0]])))
    assert titles(figure) == ["2 (70%), 0 (30%)", "1 (100%)"]


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({"boxes": boxes([[9, 2, 3, 8]])}, "negative width"),
        ({"boxes": boxes([[0.1, 0.2, 0.5, 0.9]])}, "fractions of the image's size"),
        ({"boxes": boxes([[31, 2, 40, 8]])}, "wholly outside"),
        ({"boxes": boxes([[torch.nan] * 4])}, "NaN"),
        ({"boxes": torch.tensor([[2, 2, 5, 5]])}, "drawn as XYXY"),
        ({"keypoints": torch.tensor([[30.0, 2]])}, "outside the picture"),
        ({"points": tv_tensors.KeyPoints([[1, 1]], canvas_size=(30, 20))}, "canvas_size of points"),
        ({"mask": tv_tensors.Mask(torch.ones(10, 10))}, "mask does not have the size"),
        ({"y": torch.ones(SIZE).long()}, "y has no type. By its shape, it is drawn as mask."),
        ({"joints": torch.ones(5, 2)}, "joints has no type. By its key, it is drawn as keypoints."),
        ({"heatmaps": torch.rand(17, *SIZE)}, "17 channels"),
        ({"intrinsics": torch.eye(3), "pose": torch.eye(4)}, "Not shown: intrinsics, pose."),
    ],
)
def test_what_is_doubtful_is_named(extra, expected):
    assert expected in notes(cu.show({"image": photo(), **extra}))


def test_panels_side_by_side_are_all_named():
    assert titles(cu.show({"left": photo(0), "right": photo(1)})) == ["left", "right"]
    assert titles(cu.show(cu.Disparity(torch.rand(1, *SIZE)))) == ["The disparity"]


def test_a_class_stands_above_its_box_unless_it_would_leave_the_picture():
    target = {"boxes": boxes([[2, 10, 5, 13], [9, 0, 14, 8]]), "labels": torch.tensor([1, 2])}
    (axes,) = cu.show((photo(), target)).axes
    assert [text.get_verticalalignment() for text in axes.texts] == ["bottom", "top"]


def test_a_sample_without_objects():
    target = {
        "boxes": boxes(torch.zeros(0, 4)),
        "labels": [],
        "masks": tv_tensors.Mask(torch.zeros(0, *SIZE)),
    }
    target["keypoints"] = torch.zeros(0, 17, 3)
    assert torch.equal(pictures(cu.show((photo(), target), layout=COCO))[0], photo())


def test_dollar_signs_stay_text():
    text = r"$\no{$"
    figure = cu.show(
        {"image": photo(), "label": text, "boxes": boxes([[1, 1, 5, 5]]), "names": [text], text: {1}}
    )
    figure.savefig(io.BytesIO())
    assert titles(figure) == [f"label: {text}"]


def test_the_figure_takes_a_title():
    assert cu.show(photo(), title="It costs $5").get_suptitle() == "It costs $5"


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        ([], {}, "no image"),
        (torch.utils.data.TensorDataset(torch.zeros(2, 3, 8, 8)), {}, r"TensorDataset.*dataset\[0\]"),
        (torch.zeros(0, 3, 8, 8), {}, "no image"),
        (photo(), {"max_images": 0}, "max_images"),
        (photo(), {"layout": "coco17"}, "KeypointLayout"),
        ({"image": photo(), "keypoints": torch.ones(5, 2)}, {"layout": COCO}, "17 points, but .* 5"),
    ],
)
def test_bad_input_is_named_and_leaves_no_figure(batch, options, message):
    before = plt.get_fignums()
    with pytest.raises((TypeError, ValueError), match=message):
        cu.show(batch, **options)
    assert plt.get_fignums() == before


def test_a_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"course-utils\[show\]"):
        cu.show(photo())


@pytest.mark.slow
def test_a_notebook_displays_each_figure_once():
    cells = [
        "import torch, course_utils as cu; image = torch.rand(3, 9, 9); cu.show(image)",
        "cu.show(image)",
        "for _ in range(2): figure = cu.show(image)",
        "figure",
        "from course_utils import lab; lab.show({'image': image, 'label': 3})",
        "lab.explore(lambda gain=1: cu.show(image * gain), gain=(1, 3, 1))",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook).execute(env={k: v for k, v in os.environ.items() if k != "MPLBACKEND"})
    counts = [
        sum("image/png" in output.get("data", {}) for output in cell.outputs) for cell in notebook.cells
    ]
    assert counts == [1, 1, 2, 1, 1, 1]


@pytest.fixture
def shown(monkeypatch):
    figures = []
    monkeypatch.setattr(plt, "show", lambda: figures.extend(map(plt.figure, plt.get_fignums())))
    plt.close("all")
    with plt.rc_context({"figure.constrained_layout.use": True}):
        yield figures
    plt.close("all")


def test_lab_show_takes_a_sample(shown):
    image, target = detection(1)
    lab.show({"image": image, **target}, "Two objects")
    (figure,) = shown
    assert len(figure.axes[0].patches) == 2 and figure.get_suptitle() == "Two objects"


@pytest.mark.parametrize(
    ("points", "sides"),
    [(None, {}), (np.ones((17, 2)), {"labelled left": 8, "labelled right": 8, "labelled centre": 1})],
)
def test_lab_show_takes_any_points(shown, points, sides):
    lab.show([photo()], "Points", points=[points])
    assert {side: len(xy) for side, xy in markers(shown[0].axes[0]).items()} == sides


def test_lab_show_gives_a_name_one_colour_in_all_panels(shown):
    corners = torch.tensor([[1.0, 2, 6, 8], [9, 3, 14, 9]])
    lab.show([photo(), photo()], named_boxes=[(corners, ["cat", "dog"]), (corners[:1], ["dog"])])
    (cat, dog), (second_dog,) = (axes.patches for axes in plt.gcf().axes)
    assert second_dog.get_edgecolor() == dog.get_edgecolor() != cat.get_edgecolor()
    assert cat.get_xy()[[0, 2]].tolist() == [[0.5, 1.5], [5.5, 7.5]]
