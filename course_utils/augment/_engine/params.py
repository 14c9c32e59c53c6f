"""The form in which the draws of a call are stored, and the checks that a replay is on the same pipeline."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .contract import Context, Draws, TransformInterface
from .external import display_name

FORMAT_VERSION = 1
_REQUIRED_KEYS = {"version", "batch_size", "image_size", "transforms"}
# A replay may differ in these settings, as when a mask is warped apart from its image.
_FREE_SETTINGS = {
    "antialias",
    "backend",
    "fill",
    "interpolation",
    "labels_getter",
    "merge_warps",
    "p",
    "swap",
}


class DrawLog:
    """Keeps an entry for each transform of one call, with its draws. Given `stored`, it replays those."""

    def __init__(self, pipeline: TransformInterface, stored: Any = None) -> None:
        self.replaying = stored is not None
        self._stored = stored
        self.params: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "batch_size": None,  # both sizes stay None if no transform looks at an image
            "image_size": None,
            "transforms": [],
            "pipeline": _list_settings(pipeline._flatten()),
        }
        if self.replaying:
            _check_format(stored)
            _check_settings(stored, self.params["pipeline"])

    def begin(self, transform: nn.Module, context: Context | None = None) -> None:
        """Begin the entry of the next transform. One that looks at the image gives its context."""
        entries = self.params["transforms"]
        entries.append({"name": type(transform).__name__})
        if self.replaying:
            names = _names(self._stored["transforms"][: len(entries)])
            if context is None and names[-1:] == ["Outside"]:  # as earlier versions named torchvision's
                entries[-1]["name"] = "Outside"
            if names != _names(entries):
                self.check_all_replayed()
        if context is not None and self.params["batch_size"] is None:
            self.params |= {"batch_size": context.count, "image_size": context.size}
            if self.replaying:
                _require_same("batch size", self._stored["batch_size"], context.count)
                _require_same("image size", tuple(self._stored["image_size"] or ()), context.size)

    def draws(self, draw: Callable[[Context], Draws], context: Context) -> Draws:
        """Return what `draw` gives, and add it to the last entry. In a replay, return what that entry has."""
        entries = self.params["transforms"]
        prefix = context.prefix
        if not self.replaying:
            draws = draw(context)
            entries[-1] |= {prefix + key: torch.from_numpy(array.copy()) for key, array in draws.items()}
            return draws
        entry = self._stored["transforms"][len(entries) - 1]
        if context.sample is None:  # `invert` has nothing to check the draws against
            own = [key for key in entry if key.startswith(prefix) and isinstance(entry[key], Tensor)]
            return {key.removeprefix(prefix): entry[key].cpu().numpy() for key in own}
        # A throwaway draw shows which keys, shapes and dtypes the stored draws must have.
        example = draw(replace(context, generator=torch.Generator()))
        return {key: _read(entry, prefix + key, torch.from_numpy(array)) for key, array in example.items()}

    def check_all_replayed(self) -> None:
        _require_same("transforms", _names(self._stored["transforms"]), _names(self.params["transforms"]))


def _check_format(params: Any) -> None:
    if not isinstance(params, Mapping) or not _REQUIRED_KEYS.issubset(params):
        raise TypeError(f"params must be the dict that make_params returned, got a {type(params).__name__}.")
    if params["version"] != FORMAT_VERSION:
        raise ValueError(
            f"params has format version {params['version']!r}, but this course_utils reads version "
            f"{FORMAT_VERSION}. Upgrade the package."
        )


def _read(entry: Mapping[str, Any], key: str, like: Tensor) -> Any:
    """Return a stored draw as an array, once it is known to have the shape of `like` and to fit its dtype."""
    value = entry.get(key)
    where = f"params[{key!r}] of {entry['name']}"
    if not isinstance(value, Tensor) or value.shape != like.shape:
        raise ValueError(f"{where} must be a tensor of shape {tuple(like.shape)}, got {value!r}.")
    converted = value.detach().to(like)
    if not ((converted.to(value) == value) & value.isfinite()).all():
        raise ValueError(f"{where} must hold finite values that fit {like.dtype}, got {value!r}.")
    return converted.numpy()


def _list_settings(transforms: list[Any], prefix: str = "") -> list[dict[str, Any]]:
    """Describe each transform, at any depth, by its "name" and its "settings"."""
    entries = []
    for transform in transforms:
        name = prefix + type(transform).__name__
        if isinstance(transform, TransformInterface):
            entries.append({"name": name, "settings": _own_settings(transform)})
            entries += _list_settings(transform._children(), f"{name}.")
        else:
            entries.append({"name": name, "settings": {"function": display_name(transform)}})
    return entries


def _own_settings(transform: nn.Module) -> dict[str, str]:
    """Return the attributes that are arguments of a constructor. A subclass may keep others, that change."""
    constructors = filter(
        inspect.isfunction, [vars(kind).get("__init__") for kind in type(transform).__mro__]
    )
    compared = {name for init in constructors for name in init.__code__.co_varnames} - _FREE_SETTINGS
    return {
        name: repr(value)
        for name, value in vars(transform).items()
        if name in compared and isinstance(value, int | float | str | tuple | None)
    }


def _check_settings(params: Any, settings: list[dict[str, Any]]) -> None:
    """Refuse a replay on other transforms or other settings."""

    def names(entries: Any) -> list[str]:
        """A transform from elsewhere goes by its "function", since earlier versions named it otherwise."""
        return ["Outside" if "function" in entry["settings"] else entry["name"] for entry in entries]

    stored = params.get("pipeline", settings)  # the first release did not store it
    _require_same("transforms", names(stored), names(settings))
    for old, new in zip(stored, settings, strict=True):
        for key, value in new["settings"].items():
            if old["settings"].get(key, value) != value:
                raise ValueError(
                    f"params was drawn for {new['name']} with {key}={old['settings'][key]}, but this one has "
                    f"{key}={value}, so the results would not line up. Call make_params again, or delete "
                    "params['pipeline'] if you mean to replay on other settings."
                )


def _names(entries: Any) -> list[str]:
    return [entry.get("name") for entry in entries]


def _require_same(what: str, drawn_for: Any, given: Any) -> None:
    if drawn_for != given:
        raise ValueError(f"params was drawn for {what} {drawn_for}, not {given}. Call make_params again.")
