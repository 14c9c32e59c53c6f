"""Where the random parameters of one call come from, and the form in which they are stored."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.rng import global_generators, state_bytes
from ..._core.sample import Sample
from .contract import Context, Draws
from .settings import Settings, display_name

FORMAT_VERSION = 1
_REQUIRED_KEYS = {"version", "batch_size", "image_size", "transforms"}


class DrawLog:
    """Hands each transform of one call its draws, new or saved, and keeps them in order."""

    def __init__(self, generator: torch.Generator | None, saved: Any = None, record: bool = False) -> None:
        if generator is not None and saved is not None:
            raise ValueError("Give generator or params, not both: a replay draws nothing.")
        if generator is not None:
            _check_generator(generator)
        if saved is not None:
            _check_format(saved)
        self.generator = generator
        self.replaying = saved is not None
        self.keeps_draws = record or self.replaying
        """Whether anything will ask for the entries. If not, a transform may draw without the log."""
        self.collating = False
        self.clamps_boxes = True
        self._saved = saved
        self._entries: list[tuple[str, Draws]] = []
        self._first: Context | None = None

    def context(self, sample: Sample) -> Context:
        """Return the context of the first transform to see a sample."""
        context = Context(sample.count, sample.size, self.generator, self.replaying, sample)
        context.collating = self.collating
        context.keeps_draws = self.keeps_draws
        return context

    def draw(self, name: str, context: Context, draw: Callable[[Context], Draws]) -> Draws:
        """Return the draws of the next transform, which `draw` would make."""
        if self._saved is None:
            draws = draw(context)
        else:
            entry = self._next_saved(name)
            if self._first is None:
                _require_same("batch size", self._saved["batch_size"], context.count)
                _require_same("image size", tuple(self._saved["image_size"] or ()), context.size)
            # A throwaway draw shows which keys, shapes and dtypes the saved draws must have.
            draws = _read_draws(entry, draw(replace(context, generator=torch.Generator())))
        self._first = self._first or context
        self._entries.append((name, draws))
        return draws

    def recall(self, name: str) -> Draws:
        """Return the saved draws of the next transform, for when there is no sample to check them against."""
        entry = self._next_saved(name)
        draws = {key: value.cpu().numpy() for key, value in entry.items() if isinstance(value, Tensor)}
        self._entries.append((name, draws))
        return draws

    def skip(self, name: str) -> None:
        """Note a part of the pipeline that takes no draws from here."""
        if self._saved is not None:
            # Earlier versions stored torchvision's random transforms under the name of their wrapper.
            if _names(self._saved["transforms"][len(self._entries) :])[:1] == ["Outside"]:
                name = "Outside"
            self._next_saved(name)
        self._entries.append((name, {}))

    def params(self, settings: Settings) -> dict[str, Any]:
        """Return what `make_params` gives. The sizes are None if no part has asked for draws."""
        return {
            "version": FORMAT_VERSION,
            "batch_size": None if self._first is None else self._first.count,
            "image_size": None if self._first is None else self._first.size,
            "transforms": [
                {"name": name, **{key: torch.from_numpy(array.copy()) for key, array in draws.items()}}
                for name, draws in self._entries
            ],
            "pipeline": settings,
            "clamps_boxes": self.clamps_boxes,
        }

    def check_pipeline(self, settings: Settings) -> None:
        """Refuse a replay on other transforms or other settings."""
        saved = self._saved.get("pipeline", settings)  # the first release did not store it
        _require_same("transforms", _own_names(saved), _own_names(settings))
        for old, new in zip(saved, settings, strict=True):
            for key, value in new["settings"].items():
                if old["settings"].get(key, value) != value:
                    raise ValueError(
                        f"params was drawn for {new['name']} with {key}={old['settings'][key]}, but this "
                        f"one has {key}={value}, so the results would not line up. Call make_params again, "
                        "or delete params['pipeline'] if you mean to replay on other settings."
                    )

    def check_all_replayed(self) -> None:
        _require_same("transforms", _names(self._saved["transforms"]), [name for name, _ in self._entries])

    def _next_saved(self, name: str) -> Mapping[str, Any]:
        saved = self._saved["transforms"]
        so_far = [*(earlier for earlier, _ in self._entries), name]
        if _names(saved[: len(so_far)]) != so_far:
            _require_same("transforms", _names(saved), so_far)
        return saved[len(self._entries)]


@contextmanager
def watch_global_generators(part: nn.Module, replaying: bool) -> Iterator[None]:
    """In a replay, refuse a block that draws from a global generator, which no saved draw can repeat."""
    before = _global_states() if replaying else None
    yield
    if replaying and before != _global_states():
        raise ValueError(
            f"params does not reach {display_name(part)}, which draws random numbers of its own, so no "
            "replay would equal the last. Use a transform from course_utils.augment in its place, or run it "
            "apart from the pipeline that you replay."
        )


def _check_generator(generator: Any) -> None:
    if not isinstance(generator, torch.Generator) or generator.device.type != "cpu":
        raise TypeError(f"generator must be a torch.Generator on the CPU, got {generator!r}.")


def _check_format(params: Any) -> None:
    if not isinstance(params, Mapping) or not _REQUIRED_KEYS.issubset(params):
        raise TypeError(f"params must be the dict that make_params returned, got a {type(params).__name__}.")
    if params["version"] != FORMAT_VERSION:
        raise ValueError(
            f"params has format version {params['version']!r}, but this course_utils reads version "
            f"{FORMAT_VERSION}. Upgrade the package."
        )


def _read_draws(entry: Mapping[str, Any], example: Draws) -> Draws:
    """Return the saved draws, once they are known to have the example's shapes and to fit its dtypes."""
    draws = {}
    for key, array in example.items():
        like = torch.from_numpy(array)
        value = entry.get(key)
        where = f"params[{key!r}] of {entry['name']}"
        if not isinstance(value, Tensor) or value.shape != like.shape:
            raise ValueError(f"{where} must be a tensor of shape {tuple(like.shape)}, got {value!r}.")
        converted = value.detach().to(like)
        lossless = (converted.to(value) == value).all()
        if not (lossless and value.isfinite().all()):
            raise ValueError(f"{where} must hold finite values that fit {like.dtype}, got {value!r}.")
        draws[key] = converted.numpy()
    return draws


def _names(entries: Any) -> list[str]:
    return [entry.get("name") for entry in entries]


def _own_names(settings: Settings) -> list[str]:
    """A part from elsewhere is told by its setting "function", since earlier versions named it otherwise."""
    return ["Outside" if "function" in entry["settings"] else entry["name"] for entry in settings]


def _require_same(what: str, drawn_for: Any, given: Any) -> None:
    if drawn_for != given:
        raise ValueError(f"params was drawn for {what} {drawn_for}, not {given}. Call make_params again.")


def _global_states() -> list[bytes]:
    """Return the states of the global generators, in a form that can be compared."""
    generators = list(global_generators().values())
    if torch.cuda.is_initialized():
        generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
    return [state_bytes(generator) for generator in generators]
