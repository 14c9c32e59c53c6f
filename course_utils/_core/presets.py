"""The keypoint orders of well-known datasets. Left and right are the subject's own."""

_SIDES = ("left", "right")

KAGGLE15 = [
    *(f"{side}_eye_center" for side in _SIDES),
    *(f"{side}_eye_{end}_corner" for side in _SIDES for end in ("inner", "outer")),
    *(f"{side}_eyebrow_{end}_end" for side in _SIDES for end in ("inner", "outer")),
    "nose_tip",
    *(f"mouth_{side}_corner" for side in _SIDES),
    "mouth_center_top_lip",
    "mouth_center_bottom_lip",
]

_COCO_PARTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO17 = ["nose", *(f"{side}_{part}" for part in _COCO_PARTS for side in _SIDES)]

# Each run of points reads the same backwards in a mirror: (first, last).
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
