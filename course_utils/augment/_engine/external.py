"""Running the modules and functions of a pipeline that are not from this package."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL.Image import Image as PILImage
from torch import Tensor, nn
from torchvision.transforms import v2
from torchvision.tv_tensors import Image, Mask, TVTensor

from ..._core.callables import nested_callables
from ..._core.calling import call, needs_items
from ..._core.leaves import batch_size_of, describe, main_image, shape_of
from ..._core.rng import global_generators, preserve_rng_state, state_bytes
from ..._core.sample import inspect_sample, refuse_rows
from ..._core.tree import Attribute, Path, leaves, map_leaves, rebuild, show
from ..._core.untyped import refuse_untyped
from ...targets import Label, unwrap, wrap
from . import sanitising
from .contract import mixes_samples
from .splitting import batch_size, for_each_sample

# torchvision's sanitisers leave some of an object's values behind, and its Lambda changes labels. So this
# package's own code runs in their place.
_REPLACEMENTS: dict[type, Callable[[Any, Any], Any]] = {
    v2.Lambda: lambda own, tree: call_lambda(own.lambd, () if own.types == (object,) else own.types, tree),
    v2.ClampBoundingBoxes: lambda own, tree: sanitising.clamp_boxes(tree, own.clamping_mode),
    v2.ClampKeyPoints: lambda own, tree: sanitising.clamp_points(tree),
    v2.SanitizeKeyPoints: lambda own, tree: sanitising.sanitize_points(tree, own.labels_getter),
    v2.SanitizeBoundingBoxes: lambda own, tree: sanitising.sanitize_boxes(
        tree, own.min_size, own.min_area, own.labels_getter
    ),
}


class Outside(nn.Module):
    """Wraps a plain function, so that a `Compose` can hold it.

    Stored parameters and pickles hold the name of this class, so it cannot change.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return call(self.function, *inputs) if len(inputs) == 1 else self.function(*inputs)


def display_name(transform: nn.Module) -> str:
    """Return a function's name, or a module's with its settings, in words that every process agrees on."""
    inner = transform.function if isinstance(transform, Outside) else transform
    if isinstance(inner, nn.Module) and type(inner).__module__.startswith("torch"):
        return re.sub(" at 0x[0-9a-fA-F]+", "", " ".join(repr(inner).split()))
    return getattr(inner, "__name__", type(inner).__name__)


@contextmanager
def watch_global_generators(transform: nn.Module, replaying: bool) -> Iterator[None]:
    """In a replay, refuse a block that draws from a global generator, which no stored draw can repeat."""
    generators = list(global_generators().values()) if replaying else []
    if replaying and torch.cuda.is_initialized():
        generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
    before = list(map(state_bytes, generators))
    yield
    if before != list(map(state_bytes, generators)):
        raise ValueError(
            f"params does not reach {display_name(transform)}, which draws random numbers of its own, so no "
            "replay would equal the last. Use a transform from course_utils.augment in its place, or run it "
            "apart from the pipeline that you replay."
        )


def call_on_leaves(transform: v2.Transform, tree: Any) -> Any:
    """Call a torchvision transform on any nesting, dataclasses included. No result is an overlapping view."""
    found = dict(leaves(tree))
    plain = [x for x in found.values() if isinstance(x, Tensor) and not isinstance(x, TVTensor)]
    # Of the plain tensors, torchvision transforms only the first.
    if any(x.ndim > 1 for x in plain[1:]) and (image := main_image(describe(tree))):
        found = {image.path: image.value} | found
    results = dict(zip(found, transform(list(found.values())), strict=True))

    def separate(_: Path, result: Any) -> Any:
        return wrap(unwrap(result).contiguous(), result) if isinstance(result, Tensor) else result

    return map_leaves(lambda path, x: x if results[path] is x else map_leaves(separate, results[path]), tree)


def call_lambda(function: Callable[[Any], Any], types: tuple[type, ...], tree: Any) -> Any:
    """Call a function on the leaves of each sample that have one of the types, or on all but its labels."""

    def on_sample(sample: Any) -> Any:
        found = describe(sample)
        image = main_image(found) or next(iter(found.values()), None)
        results = {}
        for path, leaf in found.items():
            is_named = type(leaf.value) in types and type(leaf.value) is not Tensor
            is_target = leaf is image or (leaf.known and leaf.kind is not Label)
            if not is_named and not (is_target and isinstance(leaf.value, types or object)):
                continue
            is_watched = not types and leaf is not image and leaf.kind is not Image
            before = leaf.value.clone() if is_watched else None
            results[path] = function(leaf.value)
            if before is not None and not _only_rearranges(before, results[path]):
                raise ValueError(
                    f"Lambda's function changes the values of {show(path)} ({leaf.kind.__name__}). Name the "
                    "types that it is for, as in Lambda(function, tv_tensors.Image)."
                )
        return map_leaves(lambda path, leaf: results.get(path, leaf), sample)

    return for_each_sample(on_sample, tree)


def _only_rearranges(before: Tensor, after: Any) -> bool:
    return torch.is_tensor(after) and bool((torch.isin(after.float(), before.float()) | after.isnan()).all())


def call_external(transform: Any, tree: Any) -> Any:
    """Call a module or a function. One from torchvision runs once for each sample, unless it mixes them."""
    transform = transform.function if isinstance(transform, Outside) else transform
    if type(transform) in _REPLACEMENTS:
        return _REPLACEMENTS[type(transform)](transform, tree)
    is_chain = type(transform) in (v2.Compose, nn.Sequential)
    if is_chain and any(map(_is_torchvision, nested_callables(transform))):
        for child in transform.transforms if isinstance(transform, v2.Compose) else transform:
            tree = call_external(child, tree)
        return tree
    batched = batch_size(tree)
    if batched and mixes_samples(transform):
        return call(transform, tree)
    if _is_torchvision(transform):
        refuse_rows(tree)
        return for_each_sample(partial(_call_on_sample, transform), tree)
    with ExitStack() as hooks:
        for inner in nested_callables(transform) if batched else ():
            if _is_torchvision(inner) and isinstance(inner, nn.Module):
                _refuse_one_draw(inner, hooks)
        return _call_on_sample(transform, tree)


def _call_on_sample(transform: Any, tree: Any) -> Any:
    """Of (image, label), a function of one argument gets the image, as a dataset's `transform` would."""
    if isinstance(transform, v2.Transform):
        _refuse_left_behind(transform, tree)
    is_sequence = isinstance(tree, tuple | list) and len(tree) > 1
    if is_sequence and _holds_only_labels(tree) and not needs_items(transform, len(tree)):
        return rebuild(tree, [_call_on_image(transform, tree), *tree[1:]])
    if isinstance(transform, v2.Transform) and any(Attribute in map(type, path) for path, _ in leaves(tree)):
        return call_on_leaves(transform, tree)  # torchvision does not look inside a dataclass
    return call(transform, tree)


def _refuse_left_behind(transform: v2.Transform, tree: Any) -> None:
    """Refuse an untyped position if the transform's next draw moves the image, which a mask shows."""
    image = main_image(describe(tree))
    if image is None or isinstance(image.value, np.ndarray):
        return
    # torchvision moves every TVTensor that has a kernel, also of a type that this package does not know.
    rest = map_leaves(
        lambda path, x: None if path != image.path and isinstance(x, TVTensor | PILImage) else x, tree
    )
    try:
        refuse_untyped(inspect_sample(rest), moves=True)
    except ValueError:  # a shape that only torchvision takes, so its rules hold
        return
    except TypeError as refusal:
        height, width = shape_of(image.value)[-2:]
        places = Mask(torch.arange(height * width, dtype=torch.int32).view(height, width))
        # A transform that takes no mask, such as RandAugment, cannot move a target either.
        with preserve_rng_state(), suppress(TypeError):
            if torch.equal(transform(image.value, places)[1], places):
                return
        raise refusal from None


def _holds_only_labels(items: Any) -> bool:
    """Tell whether no target or picture follows the first item. No value decides, so all samples agree."""
    most_dims = 2 if batch_size_of(items[0]) else 1
    return all(
        isinstance(leaf, Label) or (not isinstance(leaf, TVTensor) and len(shape_of(leaf)) <= most_dims)
        for _, leaf in leaves(list(items[1:]))
    )


def _call_on_image(transform: Any, tree: Any) -> Any:
    advice = (
        "Of (image, label), a function of one argument gets only the image. For both, take two arguments."
    )
    try:
        result = transform(tree[0])
    except Exception as error:
        error.add_note(advice)
        raise
    is_like_sample = isinstance(result, tuple | list) and len(result) == len(tree)
    if is_like_sample and len(shape_of(result[-1])) == len(shape_of(tree[0])) - 1:
        raise TypeError(f"A function returned slices of the image, as if that were the sample. {advice}")
    return result


def _is_torchvision(transform: Any) -> bool:
    return any(kind.__module__.startswith("torchvision.transforms") for kind in type(transform).__mro__)


def _refuse_one_draw(transform: nn.Module, hooks: ExitStack) -> None:
    """While `hooks` is open, raise an error if the transform is given a batch and draws."""
    states: list[Tensor] = []

    def compare(_: Any, inputs: Any, result: Any) -> None:
        if batch_size(inputs) and not torch.equal(states[-1], torch.get_rng_state()):
            raise ValueError(
                f"torchvision's {type(transform).__name__} drew once for a whole batch, inside a function or "
                "a module. Put it into the Compose itself, which runs it for each sample, or take it from "
                "course_utils.augment."
            )

    hooks.enter_context(transform.register_forward_pre_hook(lambda *_: states.append(torch.get_rng_state())))
    hooks.enter_context(transform.register_forward_hook(compare))
