"""The paths that modules had in a release. A pickle names each class by the path it had when it was saved."""

import importlib
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_FAMILIES = ("affine", "color", "compose", "convert", "crops", "flips", "policies", "resize")
_MOVES = {
    "_engines": "scaling._frameworks",
    "_progress": "scaling._state",
    **{f"augment._{family}": f"augment._transforms.{family}" for family in _FAMILIES},
    "augment._engine.foreign": "augment._engine.external",
    "diagnose._report": "diagnose.auditing._report",
    "diagnose._timings": "diagnose.profiling._profile",
}
NEW_PATHS = {f"course_utils.{old}": f"course_utils.{new}" for old, new in _MOVES.items()}


class _Redirect:
    """An import finder and loader that answers an old path with the module at its new one."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in NEW_PATHS else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make the placeholder that `exec_module` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(NEW_PATHS[module.__name__])


def keep_old_paths_importable() -> None:
    sys.meta_path.append(_Redirect())


def allow_old_paths(classes: Iterable[type]) -> None:
    """Let `torch.load(weights_only=True)` find these classes under their old paths.

    A program that allows one of them with `add_safe_globals` allows only its present path.
    """
    from torch.serialization import add_safe_globals

    old_paths = {new: old for old, new in NEW_PATHS.items()}
    moved = [cls for cls in classes if cls.__module__ in old_paths]
    add_safe_globals([(cls, f"{old_paths[cls.__module__]}.{cls.__name__}") for cls in moved])
