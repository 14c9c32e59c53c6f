"""Finding the random transforms that a dataset holds, and watching or bypassing their calls."""

__calls_user_code__ = True

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from ..._core.state import Node

# It is given the step, a function that makes the real call, and what the step would return if it did nothing.
Handler = Callable[[Node, Callable[[], Any], Any], Any]
_LIBRARIES = ("torchvision.transforms", "albumentations", "kornia.augmentation", "timm.data", "course_utils")
_RANDOM_NAME = re.compile(
    r"Random|^Rand[A-Z]|Jitter|Jiggle|Augment(Wide)?$|AugMix|MixUp|CutMix|Elastic|Noise"
)


def is_random_step(value: Any) -> bool:
    """Return whether the value is a transform that is meant to draw, going by its name or its chance `p`."""
    kind = type(value)
    if isinstance(value, type) or not callable(value):
        return False
    chance = getattr(value, "__dict__", {}).get("p")
    if not isinstance(chance, int | float):
        return bool(_RANDOM_NAME.search(kind.__name__))
    has_chance = 0 < chance < 1 and kind.__module__.startswith(_LIBRARIES)
    return chance > 0 and (has_chance or bool(_RANDOM_NAME.search(kind.__name__)))


def random_steps(nodes: Iterable[Node]) -> dict[str, Node]:
    """Return the outermost random transforms by their paths. One of our pipelines counts as one step."""
    steps: dict[str, Node] = {}
    pipelines = []
    for node in nodes:
        if type(node.value).__module__.startswith("course_utils.augment"):
            pipelines.append(node)  # it runs its steps without calling them
        if is_random_step(node.value) and not node.path.startswith(tuple(f"{path}." for path in steps)):
            step = next((outer for outer in pipelines if node.path.startswith(f"{outer.path}.")), node)
            steps[step.path] = step
    return steps


@contextmanager
def intercepting(steps: Collection[Node], handler: Handler) -> Iterator[None]:
    """Inside the block, a call of one of the steps gives what the handler does."""
    nodes = {id(node.value): node for node in steps}

    def intercepted(original: Any) -> Any:
        def call(step: Any, *arguments: Any, **options: Any) -> Any:
            run = partial(original, step, *arguments, **options)
            if id(step) not in nodes:
                return run()
            return handler(
                nodes[id(step)], run, arguments[0] if len(arguments) == 1 else arguments or options
            )

        return call

    originals = {type(node.value): type(node.value).__call__ for node in steps}
    with ExitStack() as stack:
        for kind, original in originals.items():
            stack.enter_context(patch.object(kind, "__call__", intercepted(original)))
        yield
