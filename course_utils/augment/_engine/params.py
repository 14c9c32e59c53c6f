"""The stored form of drawn parameters, and the checks on a replay."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ..._core.sample import Sample

Draws = dict[str, Tensor]
FORMAT_VERSION = 1
_BOX = ("top", "left", "height", "width")


def pack_params(sample: Sample | None, names: list[str], drawn: list[Draws]) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "batch_size": sample and sample.count,
        "image_size": sample and sample.size,
        "transforms": [{"name": name, **draws} for name, draws in zip(names, drawn, strict=True)],
    }


def unpack_params(params: Any, names: list[str]) -> Callable[[int, Draws], Draws]:
    """Check that `params` fits, and return a reader of one transform's draws, given an example of them."""
    if not isinstance(params, Mapping) or not {"version", "batch_size", "image_size", "transforms"} <= set(
        params
    ):
        raise TypeError(f"params must be the dict that make_params returned, got a {type(params).__name__}.")
    if params["version"] != FORMAT_VERSION:
        raise ValueError(
            f"params has format version {params['version']!r}, but this course_utils reads version "
            f"{FORMAT_VERSION}. Upgrade the package."
        )
    _same("transforms", [entry.get("name") for entry in params["transforms"]], names)

    def read(position: int, example: Draws) -> Draws:
        draws = {}
        for key, like in example.items():
            value = params["transforms"][position].get(key)
            where = f"params[{key!r}] of {names[position]}"
            if not isinstance(value, Tensor) or value.shape != like.shape:
                raise ValueError(f"{where} must be a tensor of shape {tuple(like.shape)}, got {value!r}.")
            draws[key] = value.detach().to(like)
            if not (value.isfinite().all() and (draws[key].to(value) == value).all()):
                raise ValueError(f"{where} must hold finite values that fit {like.dtype}, got {value!r}.")
        return draws

    return read


def check_input(params: Mapping[str, Any], sample: Sample) -> None:
    _same("batch size", params["batch_size"], sample.count)
    _same("image size", tuple(params["image_size"]), sample.size)


def _same(what: str, drawn_for: Any, given: Any) -> None:
    if drawn_for != given:
        raise ValueError(f"params was drawn for {what} {drawn_for}, not {given}. Call make_params again.")


def box_draws(boxes: Tensor) -> Draws:
    return dict(zip(_BOX, boxes.T, strict=True))


def drawn_boxes(draws: Draws, size: tuple[int, int], name: str, least: int) -> Tensor:
    """The boxes (B, 4) in `draws`, checked to lie in the image and to have sides of at least `least`."""
    boxes = torch.stack([draws[key] for key in _BOX], 1)
    corner, sides = boxes[:, :2], boxes[:, 2:]
    inside = (corner >= 0) & (sides >= least) & (corner <= torch.tensor(size) - sides)
    require(inside, name, "the box must lie inside the image")
    return boxes


def require(condition: Tensor, name: str, rule: str) -> None:
    """Refuse replayed parameters that no draw could have given, before a backend indexes with them."""
    if not condition.all():
        raise ValueError(f"The params of {name} are out of range: {rule}.")
