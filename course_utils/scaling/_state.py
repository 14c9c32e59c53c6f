"""How far a sampler has got, and the stored form of that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._core import validation

FORMAT_VERSION = 1


@dataclass
class Progress:
    """How far one pass over the sampler has got."""

    epoch: int
    batches: int = 0
    """The number of this epoch's batches that have been handed out, those before a resume included."""
    generator: Tensor | None = None
    """The state of the inner sampler's own generator when the epoch began."""
    first: int | None = None
    """A checksum of the epoch's first indices, to notice an inner sampler that does not repeat itself."""
    resumed_at: int = 0
    """The number of batches that this pass skips, because they were consumed before the resume."""
    ended: bool = False


def pack(progress: Progress, seed: int, rank: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the state as plain data, which `torch.load(weights_only=True)` accepts."""
    return {
        "version": FORMAT_VERSION,
        "seed": seed,
        "epoch": progress.epoch,
        "consumed": progress.batches,
        "generator": progress.generator,
        "first": progress.first,
        "rank": rank,
        "settings": settings,
    }


def unpack(state: Any, rank: int, settings: dict[str, Any]) -> tuple[int, Progress]:
    """Return the stored seed and progress, or raise an error if the state does not fit these settings."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise TypeError(f"state must be the dict that state_dict returned, got {state!r:.80}.")
    if state["version"] != FORMAT_VERSION:
        raise ValueError(
            f"The state has format version {state['version']!r}, but this course_utils reads version "
            f"{FORMAT_VERSION}. Upgrade the package."
        )
    required = pack(Progress(epoch=0), seed=0, rank=0, settings={}).keys()
    if missing := required - state.keys():
        raise ValueError(f"The state lacks {sorted(missing)}. Pass all that state_dict returned.")
    for name, value in settings.items():
        if state["settings"].get(name) != value:
            raise ValueError(
                f"The state was saved with {name} {state['settings'].get(name)}, but here it is {value}, so "
                f"the batches would differ. To start that epoch over, call set_epoch({state['epoch']})."
            )
    seed = validation.integer("state['seed']", state["seed"], low=0)
    epoch = validation.integer("state['epoch']", state["epoch"], low=0)
    consumed = validation.integer("state['consumed']", state["consumed"], low=0)
    generator = state["generator"]
    if generator is not None:
        on_cpu = torch.as_tensor(generator, dtype=torch.uint8, device="cpu")  # map_location may have moved it
        generator = torch.Generator().set_state(on_cpu).get_state()  # torch checks it, and we get a copy
    # One rank's state serves all ranks, but its checksum is of that rank's own indices.
    first = state["first"] if state["rank"] == rank else None
    return seed, Progress(epoch, consumed, generator, first, resumed_at=consumed)
