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
    epoch: int
    batches: int = 0
    generator: Tensor | None = None
    """The state of the inner sampler's own generator when the epoch began."""
    first: int | None = None
    """A checksum of the epoch's first indices, to notice an inner sampler that does not repeat itself."""
    resumed_at: int = 0
    ended: bool = False


def pack(progress: Progress, seed: int, rank: int, settings: dict[str, Any]) -> dict[str, Any]:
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
    """The seed and the progress, if the state fits a sampler with these settings."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise TypeError(f"state must be the dict that state_dict returned, got {state!r:.80}.")
    if state["version"] != FORMAT_VERSION:
        raise ValueError(
            f"The state has format version {state['version']!r}, but this course_utils reads version "
            f"{FORMAT_VERSION}. Upgrade the package."
        )
    if missing := pack(Progress(0), 0, 0, {}).keys() - state.keys():
        raise ValueError(f"The state lacks {sorted(missing)}. Pass all that state_dict returned.")
    for name, value in settings.items():
        if state["settings"].get(name) != value:
            raise ValueError(
                f"The state was saved with {name} {state['settings'].get(name)}, but here it is {value}, so "
                f"the batches would differ. To start that epoch over, call set_epoch({state['epoch']})."
            )
    seed, epoch, consumed = (
        validation.integer(f"state[{k!r}]", state[k], 0) for k in ("seed", "epoch", "consumed")
    )
    generator = state["generator"]
    if generator is not None:  # map_location may have moved it
        generator = torch.Generator().set_state(torch.as_tensor(generator).to("cpu", torch.uint8)).get_state()
    first = state["first"] if state["rank"] == rank else None  # one rank's state serves them all
    return seed, Progress(epoch, consumed, generator, first, resumed_at=consumed)
