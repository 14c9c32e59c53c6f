"""The loader under audit, as the sandbox has it, and the workers that the checks share."""

import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch.utils.data import DataLoader

from .._isolation import managers, pickling, sandbox
from .._isolation.private_memory import LARGE
from .._isolation.worker_pool import Crew, attempt
from .._state.nodes import ARRAYS, roots, walk
from ._observation import Observation, observe
from ._reader import Reader
from ._report import Finding, Skip


def start_method(loader: DataLoader[Any]) -> str:
    """Without fixing multiprocessing's default, as asking for it would."""
    context = loader.multiprocessing_context
    method = context.get_start_method() if context else multiprocessing.get_start_method(allow_none=True)
    return method or multiprocessing.get_all_start_methods()[0]


@dataclass
class Subject:
    loader: DataLoader[Any]
    between_batches: Callable[[Any], Any] | None
    spawns: bool
    """Whether the loader's workers get their dataset by pickle, as under spawn and forkserver."""
    can_fork: bool
    script: pickling.Script | None
    found: dict[str, list[Finding]] = field(default_factory=dict)
    """The results of the checks that have run, by code."""

    @cached_property
    def reader(self) -> Reader:
        sandbox.pulse("looking through the dataset", 0 if self.can_fork else sandbox.START_SECONDS)
        held = walk(roots(dataset=self.loader.dataset, collate_fn=self.loader.collate_fn))
        managers.move_to_own_manager((place.value for place in held), "fork" if self.can_fork else "spawn")
        return attempt(Reader.of, self.loader)

    @cached_property
    def is_large(self) -> bool:
        arrays = (place for place in walk(self.reader.places()) if isinstance(place.value, ARRAYS))
        # A tensor costs a file descriptor, so many small ones are as awkward as a large one.
        sizes = (max(p.value.nbytes, 2**19 * torch.is_tensor(p.value)) * p.weight for p in arrays)
        return sum(sizes) > LARGE

    @cached_property
    def observation(self) -> Observation:
        if not self.loader.num_workers:
            seen = attempt(observe, self.reader)
        else:
            for place in walk(self.reader.places()) if self.spawns else ():  # as spawning would
                if torch.is_tensor(place.value) and place.direct and place.value.nbytes <= pickling.SMALL:
                    place.value.share_memory_()
            (seen,) = self.crew(1).run(observe)
        self.reader.count = seen.count
        if not seen.count:
            raise Skip("the loader gives no samples.")
        return seen

    def need_workers(self) -> int:
        """How many workers to try. Two show all that more would."""
        if not self.loader.num_workers:
            raise Skip("the loader has no workers.")
        return min(self.loader.num_workers, 2)

    def crew(self, size: int) -> Crew:
        """New workers, of a kind that starts even where the loader's own would not."""
        pack = None if self.can_fork else pickling.with_its_code
        return Crew(self.reader, size, self.loader.generator, pack)

    def spawned(self, size: int, hollow: bool = False) -> Crew:
        pack = partial(pickling.as_a_loader_would, hollow=hollow, foreign_locks=not self.spawns)
        return Crew(self.reader, size, self.loader.generator, pack, idle=hollow)

    @cached_property
    def team(self) -> Crew:
        """An epoch's workers. The check of spawning replaces them with spawned ones, if the loader's are."""
        return self.crew(self.need_workers())

    @cached_property
    def lone(self) -> Crew:
        """A single worker of another epoch."""
        return self.crew(1)
