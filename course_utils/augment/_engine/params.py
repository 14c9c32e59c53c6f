"""The stored form of drawn parameters, and the checks on a replay."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ..._core.sample import Sample

Draws = dict[str, Tensor]
FORMAT_VERSION = 1
_PARAMS_KEYS = {"version", "batch_size", "image_size", "transforms"}
_BOX_KEYS = ("top", "left", "height", "width")


def pack_params(sample: Sample | None, names: list[str], drawn: list[Draws]) -> dict[str, Any]:
    """Return what `make_params` gives. `sample` is None if no part of the pipeline is from this package."""
    return {
        "version": FORMAT_VERSION,
        "batch_size": None if sample is None else sample.count,
        "image_size": None if sample is None else sample.size,
        "transforms": [{"name": name, **draws} for name, draws in zip(names, drawn, strict=True)],
    }


def unpack_params(params: Any, names: list[str]) -> Callable[[int, Draws], Draws]:
    """Check that `params` was drawn for the transforms `names`, and return a function that reads it.

    That function takes the position of a transform and an example of its draws. It returns the saved draws,
    once they are known to have the example's shapes and to fit its dtypes.
    """
    if not isinstance(params, Mapping) or not _PARAMS_KEYS.issubset(params):
        raise TypeError(f"params must be the dict that make_params returned, got a {type(params).__name__}.")
    if params["version"] != FORMAT_VERSION:
        raise ValueError(
            f"params has format version {params['version']!r}, but this course_utils reads version "
            f"{FORMAT_VERSION}. Upgrade the package."
        )
    _require_same("transforms", [entry.get("name") for entry in params["transforms"]], names)

    def read(position: int, example: Draws) -> Draws:
        draws = {}
        for key, like in example.items():
            value = params["transforms"][position].get(key)
            where = f"params[{key!r}] of {names[position]}"
            if not isinstance(value, Tensor) or value.shape != like.shape:
                raise ValueError(f"{where} must be a tensor of shape {tuple(like.shape)}, got {value!r}.")
            draws[key] = value.detach().to(like)
            lossless = (draws[key].to(value) == value).all()
            if not (lossless and value.isfinite().all()):
                raise ValueError(f"{where} must hold finite values that fit {like.dtype}, got {value!r}.")
        return draws

    return read


def check_input(params: Mapping[str, Any], sample: Sample) -> None:
    """Refuse to replay `params` on an input of another batch size or image size."""
    _require_same("batch size", params["batch_size"], sample.count)
    _require_same("image size", tuple(params["image_size"]), sample.size)


def _require_same(what: str, drawn_for: Any, given: Any) -> None:
    if drawn_for != given:
        raise ValueError(f"params was drawn for {what} {drawn_for}, not {given}. Call make_params again.")


def box_draws(boxes: Tensor) -> Draws:
    """Store boxes (B, 4) as four draws: top, left, height and width."""
    return dict(zip(_BOX_KEYS, boxes.T, strict=True))


def drawn_boxes(draws: Draws, size: tuple[int, int], name: str, min_side: int) -> Tensor:
    """Return the boxes (B, 4) in `draws`, which must lie in the image and have no side below `min_side`."""
    boxes = torch.stack([draws[key] for key in _BOX_KEYS], 1)
    corner, sides = boxes[:, :2], boxes[:, 2:]
    inside = (corner >= 0) & (sides >= min_side) & (corner <= torch.tensor(size) - sides)
    require(inside, name, "the box must lie inside the image")
    return boxes


def require(condition: Tensor, name: str, rule: str) -> None:
    """Refuse replayed parameters that no draw could have given, before a backend indexes with them."""
    if not condition.all():
        raise ValueError(f"The params of {name} are out of range: {rule}.")
