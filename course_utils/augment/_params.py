"""The stored form of drawn parameters, and the checks on a replay."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from .._sample import Sample

Draws = dict[str, Tensor]
FORMAT_VERSION = 1


def pack_params(sample: Sample, names: list[str], drawn: list[Draws]) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "batch_size": sample.count,
        "image_size": sample.size,
        "transforms": [{"name": name, **draws} for name, draws in zip(names, drawn, strict=True)],
    }


def unpack_params(params: Any, sample: Sample, names: list[str]) -> Callable[[int, Draws], Draws]:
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
    for what, drawn_for, given in (
        ("batch size", params["batch_size"], sample.count),
        ("image size", tuple(params["image_size"]), sample.size),
        ("transforms", [entry.get("name") for entry in params["transforms"]], names),
    ):
        if drawn_for != given:
            raise ValueError(f"params was drawn for {what} {drawn_for}, not {given}. Call make_params again.")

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


def require(condition: Tensor, name: str, rule: str) -> None:
    """Refuse replayed parameters that no draw could have given, before a backend indexes with them."""
    if not condition.all():
        raise ValueError(f"The params of {name} are out of range: {rule}.")
