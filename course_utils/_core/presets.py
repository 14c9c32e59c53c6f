"""The keypoint orders of well-known datasets. Left and right are the subject's own."""

_SIDES = ("left", "right")

KAGGLE15 = [
    "left_eye_center",
    "right_eye_center",
    "left_eye_inner_corner",
    "left_eye_outer_corner",
    "right_eye_inner_corner",
    "right_eye_outer_corner",
    "left_eyebrow_inner_end",
    "left_eyebrow_outer_end",
    "right_eyebrow_inner_end",
    "right_eyebrow_outer_end",
    "nose_tip",
    "mouth_left_corner",
    "mouth_right_corner",
    "mouth_center_top_lip",
    "mouth_center_bottom_lip",
]

_COCO_PARTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO17 = ["nose", *(f"{side}_{part}" for part in _COCO_PARTS for side in _SIDES)]

# The (first, last) of each run of points that crosses the face. A mirror reverses the order within a run.
_IBUG68_RUNS = [
    (0, 16),  # jaw
    (17, 26),  # eyebrows
    (31, 35),  # nostrils
    (48, 54),  # outer upper lip
    (55, 59),  # outer lower lip
    (60, 64),  # inner upper lip
    (65, 67),  # inner lower lip
]
IBUG68_PAIRS = [
    *((first + step, last - step) for first, last in _IBUG68_RUNS for step in range((last - first + 1) // 2)),
    *zip(range(36, 42), (45, 44, 43, 42, 47, 46), strict=True),  # eyes
]
