"""Targets that do not follow their image. Each case is a faulty loader, or with `bug=False` its twin."""

import functools
import io
import random
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import torch
from cases import Rows, Stream
from torch.utils.data import DataLoader, default_collate
from torchvision import tv_tensors
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import course_utils as cu
from course_utils import lab
from course_utils._core.rng import seeded
from course_utils.diagnose.auditing import _runner, _sandboxes
from course_utils.diagnose.auditing._geometry.verdicts import judge
from course_utils.diagnose.auditing._geometry.views import Reads, view_of
from course_utils.diagnose.auditing._report import Report, Skip
from course_utils.diagnose.auditing.checks import RELATIONS, geometry

PARTNERS = cu.KeypointLayout.preset("kaggle15").flip_index
COUNT = 16


@pytest.fixture(autouse=True)
def only_geometry(monkeypatch):
    codes = ("data-changed", *geometry.CODES)
    monkeypatch.setattr(_runner, "RELATIONS", [(code, check) for code, check in RELATIONS if code in codes])
    monkeypatch.setattr(_sandboxes, "EXPERIMENTS", {})
    monkeypatch.setattr(_sandboxes, "EARLY_TRIALS", {})
    monkeypatch.setattr(_sandboxes, "WORKER_TRIALS", {})


def audited(read, data, collate_fn=None, workers=0, **options):
    dataset = Rows(lambda _, index: read(*data[index]), len(data))
    forked = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
    return cu.audit(DataLoader(dataset, 8, collate_fn=collate_fn, **forked), **options)


def judged(read, data, rounds=3):
    """Judge the reads without a process. Three rounds are the fewest that an audit makes."""
    with seeded("geometry"):
        views = [[view_of(read(*sample)) for sample in data[:14]] for _ in range(rounds)]
    outcomes = judge([Reads("sample", views, [])])
    skipped = {code: str(outcome) for code, outcome in outcomes.items() if isinstance(outcome, Skip)}
    findings = [finding for code in outcomes.keys() - skipped for finding in outcomes[code]]
    return Report(findings, [code for code, outcome in outcomes.items() if outcome == []], skipped)


def verdicts(report):
    return {finding.code: finding.severity for finding in report.findings}


def assert_verdict(report, code, bug, severity="error"):
    if not bug:
        assert not report.findings and code in report.passed, report
        return
    assert verdicts(report) == {code: severity}, report
    assert PIL.Image.open(io.BytesIO(report.findings[0].picture)).width > 200


def coin():
    return random.random() < 0.5


@functools.cache
def scenes():
    return list(zip(*lab.scenes(COUNT), strict=True))


@functools.cache
def faces():
    return list(zip(*lab.faces(COUNT, partly_labelled=0.3), strict=True))


@functools.cache
def videos():
    return [(lab.scene(seed, (64, 80)),) for seed in range(8)]


@functools.cache
def rectangles():
    """Two plain rectangles on a plain ground, with their boxes."""
    rng = np.random.default_rng(0)
    samples = []
    for _ in range(COUNT):
        corners = rng.integers(4, 40, (2, 2))
        boxes = np.hstack([corners, corners + rng.integers(10, 22, (2, 2))])
        image = np.full((64, 64, 3), 30, np.uint8)
        for left, top, right, bottom in boxes:
            image[top:bottom, left:right] = rng.integers(90, 255, 3)
        samples.append((image, boxes.astype(float)))
    return samples


both = pytest.mark.parametrize("bug", [True, False], ids=["faulty", "mended"])


@both
@pytest.mark.parametrize("transform", [v2.RandomCrop(48), v2.RandomRotation(25)], ids=["crop", "rotation"])
def test_a_mask_with_a_draw_of_its_own(transform, bug):
    def read(image, mask):
        mask = tv_tensors.Mask(mask)
        return (transform(image), transform(mask)) if bug else transform(image, mask)

    assert_verdict(judged(read, scenes()), "mask-misaligned", bug)


@both
@pytest.mark.skipif(not _sandboxes.CAN_FORK, reason="needs Linux")
def test_a_small_pil_mask_that_is_not_flipped_in_workers(bug):
    def read(image, mask):
        image = F.to_pil_image(image)
        mask = F.to_pil_image(mask.byte()).resize((32, 32), PIL.Image.NEAREST)
        if coin():
            image = F.hflip(image)
            mask = mask if bug else F.hflip(mask)
        return {"label": np.array(mask), "img": np.array(image)}

    report = audited(read, scenes(), workers=2)
    assert_verdict(report, "mask-misaligned", bug)
    assert not bug or "the image was mirrored but sample['label'] stayed" in report.findings[0].evidence


@both
@pytest.mark.parametrize("stage", ["batch", "transform(batch)"])
def test_the_stage_that_leaves_the_mask_behind_is_named(stage, bug):
    def flip(batch):
        images, masks = batch
        return (images.flip(-1), masks if bug else masks.flip(-1)) if coin() else batch

    options = {"collate_fn": lambda samples: flip(default_collate(samples))}
    report = audited(lambda *sample: sample, scenes(), **options if stage == "batch" else {"transform": flip})
    assert_verdict(report, "mask-misaligned", bug)
    assert not bug or report.findings[0].path == f"{stage}[1]"


@both
def test_a_mask_that_is_transposed_at_every_read(bug):
    report = judged(lambda image, mask: (image, mask.T if bug else mask), scenes())
    assert_verdict(report, "mask-misaligned", bug, "warning")


@both
def test_a_depth_map_that_is_not_flipped(bug):
    def read(image, mask):
        depth = mask + torch.linspace(1, 3, 64)
        if coin():
            return {"image": image.flip(-1), "depth": depth if bug else depth.flip(-1)}
        return {"image": image, "depth": depth}

    assert_verdict(judged(read, scenes()), "mask-misaligned", bug)


@both
def test_masks_that_some_crops_leave_empty(bug):
    def read(image, mask):
        crop = v2.RandomCrop(48)
        return (crop(image), crop(mask)) if bug else crop(image, tv_tensors.Mask(mask))

    at_the_edge = (torch.arange(64) < 5).long().expand(64, 64)
    data = [(image, mask if index % 2 else at_the_edge) for index, (image, mask) in enumerate(scenes())]
    assert_verdict(judged(read, data), "mask-misaligned", bug)


def test_instances_may_be_reordered_and_dropped_and_patches_erased():
    def read(image, mask):
        instances = torch.stack([mask == label for label in torch.randperm(3) + 1])
        image, instances = v2.RandomCrop(48)(image, tv_tensors.Mask(instances))
        return v2.RandomErasing()(image), {"masks": instances[instances.sum((1, 2)) > 40]}

    assert_verdict(judged(read, scenes()), "mask-misaligned", bug=False)


def test_a_mask_that_is_drawn_for_each_read_is_no_alarm():
    def read(image, _):
        patches = (torch.rand(8, 8) < 0.5).repeat_interleave(8, 0).repeat_interleave(8, 1)
        return {"image": image, "mask": patches}

    assert verdicts(judged(read, scenes())) == {"mask-misaligned": "note"}


def test_a_picture_that_repeats_is_no_alarm():
    rows, columns = np.indices((64, 64))
    tiles = torch.from_numpy((rows // 8 + columns // 8) % 2).float()[None]
    report = judged(lambda _, mask: v2.RandomCrop(48)(tiles, tv_tensors.Mask(mask)), scenes())
    assert not report.findings, report


FORMS = {
    "typed": lambda points: tv_tensors.KeyPoints(points, canvas_size=(96, 96)),
    "flat-and-normalised": lambda points: ((points - 47.5) / 47.5).flatten(),
    "with-flags": lambda points: torch.cat([points.nan_to_num(), 2 * points[:, :1].isfinite()], 1).numpy(),
}


def mirrored(points, order=PARTNERS):
    return torch.stack([95 - points[order, 0], points[order, 1]], 1)


@both
@pytest.mark.parametrize("form", FORMS)
def test_sides_that_are_not_swapped(form, bug):
    def read(image, points):
        if coin():
            image = image.flip(-1)
            points = mirrored(points, list(range(15)) if bug else PARTNERS)
        return image, FORMS[form](points)

    report = judged(read, faces())
    assert_verdict(report, "sides-not-swapped", bug)
    assert "keypoints-misaligned" in report.passed


@pytest.mark.parametrize(
    "write",
    [lambda points: points.flip(-1), lambda points: points.T.flatten(), lambda points: points / 4],
    ids=["y first", "every x first", "on a smaller grid"],
)
def test_points_in_a_rare_format_are_no_alarm(write):
    def read(image, points):
        image, points = (image.flip(-1), mirrored(points)) if coin() else (image, points)
        return {"image": image, "keypoints": write(points)}

    assert_verdict(judged(read, faces()), "keypoints-misaligned", bug=False)


def test_a_flip_of_the_wrong_coordinate_is_not_taken_for_a_rare_format():
    def read(image, points):
        wrong = mirrored(points.flip(-1)).flip(-1)
        return (image.flip(-1), wrong) if coin() else (image, points)

    assert_verdict(judged(read, faces()), "keypoints-misaligned", bug=True)


def test_one_pair_that_is_not_swapped():
    order = [*PARTNERS[:11], 11, 12, *PARTNERS[13:]]
    report = judged(
        lambda x, points: (x.flip(-1), mirrored(points, order)) if coin() else (x, points), faces()
    )
    assert_verdict(report, "sides-not-swapped", True, "warning")
    assert "11 and 12" in report.findings[0].evidence


@both
def test_flags_that_keep_their_order(bug):
    def read(image, points):
        flags = torch.tensor([1] + [2] * 14)
        if coin():
            return {
                "image": image.flip(-1),
                "pts": mirrored(points),
                "visible": flags if bug else flags[PARTNERS],
            }
        return {"image": image, "pts": points, "visible": flags}

    assert_verdict(judged(read, faces()), "sides-not-swapped", bug)


def test_points_on_the_middle_line_have_no_sides():
    def read(image, points):
        points = points[[10, 14]]
        return (image.flip(-1), mirrored(points, [0, 1])) if coin() else (image, points)

    assert verdicts(judged(read, faces())) == {"sides-not-swapped": "note"}


@both
def test_points_that_miss_the_crop_under_a_key_that_was_named(bug):
    def read(image, points):
        left, top = np.random.randint(0, 20, 2).tolist()
        offset = torch.tensor([top, left] if bug else [left, top])
        return {"x": image[:, top : top + 76, left : left + 76], "where": (points - offset - 40) / 20}

    assert_verdict(audited(read, faces(), keypoints=["where"]), "keypoints-misaligned", bug)


@both
def test_points_that_move_up_when_one_leaves_the_image(bug):
    def read(image, points):
        left, top = np.random.randint(0, 36, 2).tolist()
        points = points - torch.tensor([left, top])
        is_inside = ((points >= 0) & (points < 60)).all(1)
        rows = torch.cat([points, torch.ones(15, 1)], 1) * is_inside[:, None]
        return image[:, top : top + 60, left : left + 60], rows[
            (~is_inside).argsort(stable=True)
        ] if bug else rows

    data = list(zip(*lab.faces(COUNT, partly_labelled=0), strict=True))
    assert_verdict(judged(read, data), "keypoints-misaligned", bug, "warning")


def test_a_set_of_points_of_any_size_may_lose_some():
    rng = np.random.default_rng(0)
    data = [(image, rng.uniform(0, 64, (4 + index, 2))) for index, (image, _) in enumerate(scenes())]

    def read(image, points):
        left, top = np.random.randint(0, 16, 2)
        points = points - (left, top)
        inside = points[((points >= 0) & (points < 48)).all(1)]
        return {"image": image[:, top : top + 48, left : left + 48], "points": inside}

    assert_verdict(judged(read, data), "keypoints-misaligned", bug=False)


def test_sides_are_not_passed_if_no_read_is_mirrored():
    assert "mirrored" in judged(lambda *sample: sample, faces()).skipped["sides-not-swapped"]


def test_tokens_are_not_boxes():
    data = [(image, torch.arange(3 + index % 4) * 7 + 1) for index, (image, _) in enumerate(scenes())]
    report = audited(lambda x, tokens: (x.flip(-1) if coin() else x, tokens), data, collate_fn=list)
    assert not report.findings and "no such target" in report.skipped["boxes-misaligned"]


@both
def test_each_patch_of_a_stack_has_its_own_mask(bug):
    crop = v2.RandomCrop(48)

    def read(image, mask):
        patches, masks = zip(*(crop(image, tv_tensors.Mask(mask)) for _ in range(4)), strict=True)
        return torch.stack(patches), torch.stack(masks[::-1] if bug else masks)

    assert_verdict(judged(read, scenes()), "mask-misaligned", bug)


@both
def test_points_that_are_never_scaled(bug):
    report = judged(lambda x, points: (F.resize(x, [48, 48]), points if bug else points / 2), faces())
    assert_verdict(report, "keypoints-misaligned", bug, "warning")


def test_points_at_the_middle_of_discs_are_in_place():
    rows, columns = np.indices((64, 64))
    centres = np.random.default_rng(0).uniform(14, 50, (COUNT, 1, 2))
    data = [
        ((np.hypot(columns - x, rows - y) < 9).astype("float32"), np.array([[x, y]])) for ((x, y),) in centres
    ]
    assert_verdict(
        judged(lambda x, points: {"image": x, "points": points}, data), "keypoints-misaligned", False
    )


def test_a_row_of_features_is_no_alarm():
    rows = np.random.default_rng(0).uniform(5, 60, (COUNT, 8))
    data = [(image, row) for (image, _), row in zip(scenes(), rows, strict=True)]
    report = judged(lambda image, row: (image.flip(-1) if coin() else image, row), data)
    assert verdicts(report) == {"keypoints-misaligned": "note"}


@pytest.mark.parametrize("key, severity", [("id", "warning"), ("orig_size", "note")])
def test_boxes_of_the_larger_image_may_be_meant_beside_its_size(key, severity):
    report = judged(lambda x, boxes: (x[::2, ::2].copy(), {"boxes": boxes, key: 64}), rectangles())
    assert verdicts(report) == {"boxes-misaligned": severity}


BOX_FORMS = {
    "corners": lambda boxes: {"boxes": torch.tensor(boxes)},
    "coco": lambda boxes: [{"bbox": [x, y, right - x, bottom - y]} for x, y, right, bottom in boxes.tolist()],
    "yolo": lambda boxes: np.c_[
        [3, 7], (boxes[:, :2] + boxes[:, 2:]) / 128, (boxes[:, 2:] - boxes[:, :2]) / 64
    ],
}


@both
@pytest.mark.parametrize("form", BOX_FORMS)
def test_boxes_that_are_not_flipped(form, bug):
    def read(image, boxes):
        if coin():
            image = image[:, ::-1].copy()
            boxes = boxes if bug else boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [64, 0, 64, 0]
        return image, BOX_FORMS[form](boxes)

    assert_verdict(judged(read, rectangles()), "boxes-misaligned", bug)


@both
@pytest.mark.parametrize("form", ["XYXY", "XYWH"])
def test_boxes_whose_left_edge_is_mirrored_and_stays_the_left_one(form, bug):
    def read(image, boxes):
        left, top, right, bottom = boxes.T
        width = right - left
        if coin():
            image = image[:, ::-1].copy()
            left, right = (64 - left, 64 - right) if bug else (64 - right, 64 - left)
        extent = (right, bottom) if form == "XYXY" else (width, bottom - top)
        return image, {"boxes": np.stack([left, top, *extent], 1)}

    at_the_top = []
    for image, boxes in rectangles():
        gap = int(boxes[:, 1].min())
        at_the_top.append((np.roll(image, -gap, 0), boxes - [0, gap, 0, gap]))
    assert_verdict(judged(read, at_the_top), "boxes-misaligned", bug)


def test_boxes_may_be_turned_clipped_and_dropped():
    pipeline = v2.Compose(
        [v2.RandomRotation(20), v2.RandomCrop(48), v2.SanitizeBoundingBoxes(6, labels_getter=None)]
    )

    def read(image, boxes):
        return pipeline(
            F.to_image(image), tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(64, 64))
        )

    assert_verdict(judged(read, rectangles()), "boxes-misaligned", bug=False)


def boxed(side=64):
    """The scenes at this size, each with its mask and the box round its commonest class."""
    samples = []
    for image, mask in scenes():
        mask = F.resize(tv_tensors.Mask(mask), [side, side])
        box = masks_to_boxes((mask == mask[mask > 0].mode().values)[None])
        boxes = tv_tensors.BoundingBoxes(box, format="XYXY", canvas_size=(side, side))
        samples.append((F.resize(image, [side, side]), {"mask": mask, "boxes": boxes}))
    return samples


@both
def test_boxes_that_stay_while_the_image_turns_a_little(bug):
    def read(image, targets):
        turn = v2.RandomRotation(15)
        return (turn(image), targets["boxes"]) if bug else turn(image, targets["boxes"])

    assert_verdict(judged(read, boxed(192)), "boxes-misaligned", bug)


@pytest.mark.parametrize("transform", [v2.RandomRotation(8), v2.RandomPerspective(0.2)], ids=["turn", "tilt"])
def test_targets_with_a_small_draw_of_their_own_are_not_passed(transform):
    report = judged(lambda image, targets: (transform(image), transform(image, targets)[1]), boxed())
    assert not report.passed


def test_targets_that_miss_a_move_of_a_few_pixels_get_a_note():
    report = judged(lambda image, targets: (v2.RandomRotation(8)(image), targets), boxed())
    assert verdicts(report) == {"mask-misaligned": "note", "boxes-misaligned": "note"}


@both
def test_flow_that_is_not_scaled(bug):
    def read(scene):
        first, second = (F.resize(scene[key], [128, 160]) for key in ("left", "next"))
        flow = scene["flow"].repeat_interleave(2, 1).repeat_interleave(2, 2)
        return first, second, flow if bug else flow * 2

    report = judged(read, videos())
    assert_verdict(report, "flow-mismatch", bug)
    assert not bug or "multiplied by about 2.0" in report.findings[0].evidence


@both
def test_flow_whose_vectors_are_not_mirrored(bug):
    def read(scene):
        frames = torch.cat([scene["left"], scene["next"]])
        signs = torch.tensor([1 if bug else -1, 1]).view(2, 1, 1)
        if coin():
            return {"images": frames.flip(-1), "flow": scene["flow"].flip(-1) * signs}
        return {"images": frames, "flow": scene["flow"]}

    assert_verdict(judged(read, videos()), "flow-mismatch", bug)


@both
def test_a_stereo_flip_that_keeps_the_views(bug):
    def read(scene):
        dimensions = [-1 if bug else -2] if coin() else []
        return {key: scene[key].flip(dimensions) for key in ("left", "right", "disparity")}

    assert_verdict(judged(read, videos()), "flow-mismatch", bug)


@both
@pytest.mark.parametrize("fault", ["too long", "cropped apart", "flipped apart"])
def test_a_real_stereo_pair(fault, bug):
    left, right, disparity = (
        F.resize(x, [250, 370], F.InterpolationMode.NEAREST_EXACT) for x in lab.stereo_pair()
    )

    def read(top):
        shift = random.randint(8, 20) if bug and fault == "cropped apart" else 0
        second = F.crop(right, top + shift, 40, 128, 256)
        second = second.flip(-1) if bug and fault == "flipped apart" and coin() else second
        factor = 0.62 if bug and fault == "too long" else 0.5
        return (
            F.crop(left, top, 40, 128, 256),
            second,
            cu.Disparity(F.crop(disparity, top, 40, 128, 256) * factor),
        )

    assert_verdict(judged(read, [(0,), (30,), (60,), (90,)], rounds=4), "flow-mismatch", bug)


def test_flow_that_is_normalised_is_a_note():
    report = judged(
        lambda scene: {"a": scene["left"], "b": scene["next"], "flow": scene["flow"] / 20}, videos()
    )
    assert verdicts(report) == {"flow-mismatch": "note"}


def test_a_stream_is_read_from_its_start_each_time():
    stream = Stream(lambda _: ((x.flip(-1) if coin() else x, mask) for x, mask in scenes()))
    assert_verdict(cu.audit(DataLoader(stream, 4)), "mask-misaligned", bug=True)


def test_the_report_is_the_same_whatever_the_seed():
    reports = []
    for seed in (1, 2):
        random.seed(seed)
        reports.append(audited(lambda x, mask: (x.flip(-1) if coin() else x, mask), scenes()))
    assert reports[0].findings and reports[0].findings == reports[1].findings


def test_what_cannot_be_decided_is_skipped_with_the_reason():
    report = audited(lambda _, mask: (torch.rand(3, 64, 64), mask), scenes(), keypoints=["nose"])
    assert "could not be registered" in report.skipped["mask-misaligned"]
    assert "sample['nose']" in report.skipped["sides-not-swapped"]
    assert "no such target" in report.skipped["flow-mismatch"]


def test_points_that_decay_are_one_finding_and_a_change_of_colour_does_not_pass_them(monkeypatch):
    points = torch.stack([marks for _, marks in faces()])
    dataset = Rows(lambda _, index: (faces()[index][0], points[index].add_(2)), COUNT)
    dataset.points = points
    report = cu.audit(DataLoader(dataset, 8), transform=lambda batch: (batch[0] // 2, batch[1]))
    assert verdicts(report) == {"data-changed": "error"}
    assert "data-changed" in report.skipped["keypoints-misaligned"]


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(geometry, "find_spec", lambda name: None)
    assert "course-utils[audit]" in audited(lambda *sample: sample, scenes()).skipped["mask-misaligned"]


@pytest.mark.slow
def test_importing_the_audit_does_not_import_the_extra():
    code = "import sys, course_utils; course_utils.audit; print({'skimage', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_hole_that_is_drawn_for_each_read_is_no_alarm_although_two_are_alike():
    def read(image, _):
        hole = torch.zeros(48, 48)
        top, left = random.choices(range(4, 28), k=2)
        hole[top : top + 16, left : left + 16] = 1
        return {"image": v2.RandomCrop(48)(image), "mask": hole}

    def cropped_apart(image, mask):
        return {"image": v2.RandomCrop(48)(image), "mask": v2.RandomCrop(48)((mask > 0).float())}

    assert verdicts(audited(read, scenes())) == {"mask-misaligned": "note"}
    assert verdicts(audited(cropped_apart, scenes())) == {"mask-misaligned": "error"}
