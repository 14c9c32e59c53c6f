"""Calling the user's batch transform without knowing how it likes to be called, and without a trace."""

import copy
import dataclasses
import itertools
import random
import time
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.tv_tensors import Mask

from .._core.rng import preserve_rng_state, stored_generators
from .._core.tree import Path, children, leaves, map_leaves, rebuild
from ..batches import default_device, to_device
from ..targets import own_copy, unwrap
from ._isolation.errors import Skip, describe

_TRIES, _SECONDS = 36, 0.1


class _Fields(dict[str, Any]):
    """The attributes of `owner`."""

    owner: Any


def opened(tree: Any) -> Any:
    """With dataclasses and namespaces as dicts, so that their fields are leaves."""

    def open_leaf(_: Path, leaf: Any) -> Any:
        if isinstance(leaf, types.SimpleNamespace):
            names = list(vars(leaf))
        elif dataclasses.is_dataclass(type(leaf)):
            names = [field.name for field in dataclasses.fields(leaf) if hasattr(leaf, field.name)]
        else:
            return leaf
        fields = _Fields({name: opened(getattr(leaf, name)) for name in names})
        fields.owner = leaf
        return fields

    return map_leaves(open_leaf, tree)


def _closed(node: Any) -> Any:
    """Undoes `opened`."""
    if isinstance(node, _Fields):
        owner = copy.copy(node.owner)
        for name, value in node.items():
            object.__setattr__(owner, name, _closed(value))  # it may be frozen
        return owner
    below = children(node)
    return node if below is None else rebuild(node, map(_closed, below.values()))


@contextmanager
def on_trial(transform: Any) -> Iterator[Any]:
    """The transform, copied if it can be, under seeds that give one verdict every time."""
    with suppress(Exception):
        transform = copy.deepcopy(transform)
    with rewound(transform), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
            seed(0)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(0)
        with torch.no_grad():
            yield transform


@contextmanager
def rewound(transform: Any) -> Iterator[None]:
    """Undoes the draws made meanwhile. Else a loop that ends by the clock would decide what is drawn next."""
    with (
        preserve_rng_state(*stored_generators(transform)),
        torch.random.fork_rng(enabled=torch.cuda.is_initialized()),
    ):
        yield


def pictures(tree: Any) -> dict[Path, Tensor]:
    """The tensors that could be a batch of images, likeliest first. Failing those, batches of signals."""
    tensors = [(path, x) for path, x in leaves(tree) if isinstance(x, Tensor)]
    images = [(path, x) for path, x in tensors if x.ndim >= 3]
    images.sort(key=lambda pair: (isinstance(pair[1], Mask), pair[1].ndim == 3))
    signals = [(path, x) for path, x in tensors if x.ndim == 2 and x.is_floating_point()]
    return {path: unwrap(x) for path, x in images or signals}


def on_image(transform: Callable[..., Any], tree: Any) -> Any:
    """The batch with only its likeliest images transformed."""
    path, image = next(iter(pictures(tree).items()))
    result = transform(image)
    return map_leaves(lambda where, leaf: result if where == path else leaf, tree)


def way_to_call(transform: Callable[..., Any], batch: Any) -> Callable[[Any], Any]:
    """The transform on all of a batch, on its items or on its image, as bytes or as floats."""

    def floats(tree: Any) -> Any:
        first = next(iter(pictures(tree)), None)
        return map_leaves(lambda p, x: unwrap(x) / 255 if p == first and x.dtype == torch.uint8 else x, tree)

    def on_all(tree: Any) -> Any:
        return opened(transform(_closed(tree)))

    def on_items(tree: Any) -> Any:
        if not isinstance(tree, tuple | list):
            raise TypeError("the batch is no tuple")
        return opened(transform(*_closed(tree)))

    held = (
        itertools.chain(transform.parameters(), transform.buffers())
        if isinstance(transform, nn.Module)
        else ()
    )
    devices = dict.fromkeys([*(tensor.device for tensor in held), torch.device("cpu"), default_device()])
    calls, errors = (on_all, on_items, partial(on_image, transform)), []
    for device, call, convert in itertools.product(devices, calls, (None, floats)):

        def way(tree: Any, device: Any = device, call: Any = call, convert: Any = convert) -> Any:
            own = to_device(map_leaves(lambda _, leaf: own_copy(leaf), tree), device)
            return to_device(call(convert(own) if convert else own), "cpu")

        try:
            deadline = time.monotonic() + _SECONDS
            with rewound(transform):
                for _ in range(_TRIES):  # a transform that mostly does nothing mostly accepts anything
                    way(batch)
                    if time.monotonic() > deadline:
                        break
            return way
        except Exception as error:
            errors.append(error)
    raise Skip(f"transform raised {describe(errors[0])}.")
