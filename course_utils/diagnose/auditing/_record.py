"""The record of one loader. Most checks are plain functions of it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, IterableDataset, default_collate

from ..._core.fingerprints import Snapshot
from ..._core.state import Node, roots, walk
from ..._core.tree import Path
from ...caching import CachedDataset
from .._isolation.main_script import Script
from ._epochs import Epochs
from ._expectations import Expectations
from ._geometry.views import Viewer, view_of
from ._iterables import Unbatched
from ._keys import NamedMasks
from ._reads import Levels, Read
from ._report import Skip

Role = Literal["train", "eval"]
_MIN_IMAGES = 10  # to correlate with their sources


@dataclass(frozen=True)
class Job:
    """One loader, with what `audit` was told about it."""

    loader: DataLoader[Any]
    role: Role | None = None
    masks: NamedMasks = field(default_factory=dict)
    keypoints: list[Path] = field(default_factory=list)
    between_batches: Callable[[Any], Any] | None = None
    between_epochs: Callable[[Any], Any] | None = None
    expected: Expectations | None = None
    has_transform: bool = False
    spawns: bool = False
    """Whether the loader's workers get their dataset by pickle, as under spawn and forkserver."""
    can_fork: bool = False
    """Whether the audit may fork its own processes."""
    script: Script | None = None
    timeout: float = 15
    is_validation: bool = False
    has_wrapper: bool = False
    """Whether the loader was taken out of an object whose own work is not seen, such as a prefetcher."""

    def for_validation(self, loader: DataLoader[Any], has_wrapper: bool) -> "Job":
        """If the loop transforms training batches, what the model gets from this loader is unknown."""
        expected = None if self.has_transform else self.expected
        no_loop: Any = {"between_batches": None, "between_epochs": None, "has_transform": False}
        job = replace(self, loader=loader, has_wrapper=has_wrapper, **no_loop)
        return replace(job, role="eval", expected=expected, is_validation=True)

    def require_workers(self) -> None:
        if not self.loader.num_workers:
            raise Skip("the loader has no workers.")

    @property
    def viewer(self) -> Viewer:
        return partial(view_of, masks=tuple(self.masks), keypoints=tuple(self.keypoints))


@dataclass
class Pass:
    """Some batches, read one after another."""

    reads: list[Read] = field(default_factory=list)
    batches: list[Read] = field(default_factory=list)
    ended: bool = False
    """Whether a stream came to its end."""


@dataclass
class Run:
    """What one worker read in one epoch. The passes begin with the same batches."""

    first: Pass = field(default_factory=Pass)
    again: Pass = field(default_factory=Pass)
    replays: list[Pass] = field(default_factory=list)
    """Short passes from seeds that are the same each time and in every worker."""
    rounds: list[Pass] = field(default_factory=list)
    """Several reads of a few samples, with their views for the geometry."""
    bypassed: dict[str, Pass] = field(default_factory=dict)
    """For each random transform, a replay in which its result was thrown away."""
    same_seeds: list[Read] = field(default_factory=list)
    """Reads of a few samples that have targets, each from the same seeds."""
    states: list[Snapshot] = field(default_factory=list)
    """The dataset's state before the first pass, after it, and after each replay."""
    state_keys: list[Any] = field(default_factory=list)
    """The rows that those cover."""
    failure: str | None = None
    """What reading again raised, although the first pass went well."""
    own_objects: dict[Path, bool] = field(default_factory=dict)
    """The parts of a batch that are the same object in every read, and whether each is a tensor."""
    used_names: set[str] = field(default_factory=set)
    """The names of the attributes and variables that reading may have used."""
    users_names: set[str] = field(default_factory=set)
    """Those in the user's own code."""
    follows_set_epoch: bool = False
    """Whether a stream's order depends on its `set_epoch`."""


class SampleIdentity(NamedTuple):
    """What one key stands for."""

    key: Any
    place: Any
    """The path of the file, or else the id of the innermost dataset with the index in it."""
    content: str | None
    """A hash of the file, the stored row or the sample's input. It is None if that is blank."""


@dataclass
class Record:
    """What a loader was seen to do. It is made in the sandbox, and gets the rest in the caller's process."""

    job: Job
    size: int | None
    """The length of the dataset, if it has one."""
    batch_size: int | None
    """The length of the first batch, or None if the loader does not batch."""
    epochs: Epochs
    workers: list[Run] = field(default_factory=lambda: [Run()])
    """The first epoch. Only the first worker, or the process itself if there is none, makes every pass."""
    later: Run | None = None
    """The first worker in the next epoch, after `between_batches` and `between_epochs`."""
    alone: Run | None = None
    """A stream, read by a single worker."""
    main_state: Snapshot = field(default_factory=dict)
    """The dataset's state in the main process, once the first worker had finished."""
    moved_files: dict[int, str] = field(default_factory=dict)
    """The main process's files whose position the first worker moved, by their descriptors."""
    identities: list[SampleIdentity] = field(default_factory=list)
    """One for each key of the first epochs, as far as the time reached."""
    has_all_identities: bool = False
    copies: list[list[Read]] = field(default_factory=list)
    """For keys whose contents are equal, a read of each from the same seeds."""
    readable_beyond: list[tuple[str, str, int, int]] = field(default_factory=list)
    """Each dataset that can be read to the end of a longer table: their names, and then their lengths."""
    validation: "Record | None" = None
    transform: Any = None
    transformed: list[Read] = field(default_factory=list)
    """Several results of `transform` for the first batch, and then one for each further kept batch."""
    transform_failure: str = "no transform was given."

    @property
    def run(self) -> Run:
        return self.workers[0]

    @property
    def is_stream(self) -> bool:
        return isinstance(self.job.loader.dataset, IterableDataset)

    @property
    def is_wrapped(self) -> bool:
        """Whether the batches come from some other iterable, whose workers and collating cannot be seen."""
        return isinstance(self.job.loader.dataset, Unbatched)

    @property
    def is_unfinished(self) -> bool:
        """Whether the images are still whole numbers, and a wrapper may convert and normalise them unseen."""
        return self.job.has_wrapper and any(x.levels and not x.levels.is_float for x in self.kept("batch"))

    @property
    def joins_samples(self) -> bool:
        return self.batch_size not in (None, 1)

    @property
    def has_own_collate(self) -> bool:
        return (
            self.joins_samples and self.job.loader.collate_fn is not default_collate and not self.is_wrapped
        )

    @cached_property
    def held(self) -> list[Node]:
        """All that the dataset holds."""
        return list(walk(roots(dataset=self.job.loader.dataset)))

    @cached_property
    def held_with_sources(self) -> list[Node]:
        """All that the dataset holds, and then all that the datasets behind its caches hold."""
        nodes = list(self.held)
        seen = {id(node.value): node.value for node in nodes}
        for path, value, *_ in nodes:  # which grow meanwhile, since a cache may lie behind another
            if isinstance(value, CachedDataset) and hasattr(value, "dataset"):
                nodes += walk(roots(**{f"{path}.dataset": value.dataset}), seen=seen)
        return nodes

    @cached_property
    def reads(self) -> list[Read]:
        """The first worker's reads from its own seeds."""
        return [read for each in (self.run.first, self.run.again, *self.run.rounds) for read in each.reads]

    @cached_property
    def by_key(self) -> list[list[Read]]:
        """The reads of each key. A stream's keys are its positions."""
        groups = defaultdict(list)
        for read in self.reads:
            groups[repr(read.key)].append(read)
        return list(groups.values())

    @cached_property
    def first(self) -> list[Read]:
        """The first read of each key."""
        return [reads[0] for reads in self.by_key]

    @property
    def against_sources(self) -> list[tuple[Levels, Levels]]:
        """The levels of each measured image, with those of the file or row that it comes from."""
        return [(read.levels, read.original) for read in self.first if read.levels and read.original]

    @cached_property
    def varying(self) -> dict[Path, Any]:
        """Each leaf that differs between the reads of a key, with such a key."""
        return {path: one.key for one, *again in reversed(self.by_key) for path in one.differences(*again)}

    @cached_property
    def varying_in_batches(self) -> list[Path]:
        """The leaves that differ between two batches of the same keys."""
        pairs = [(self.run.first, self.run.again), *((self.run.rounds[0], x) for x in self.run.rounds[1:])]
        batches = (pair for one, two in pairs for pair in zip(one.batches, two.batches, strict=False))
        return [path for one, two in batches for path in one.differences(two)]

    @property
    def varying_in_transform(self) -> list[Path]:
        """The leaves that differ between the results of `transform` for the first batch."""
        calls = [read for read in self.transformed if not read.key]
        return calls[0].differences(*calls) if calls else []

    @property
    def is_augmented(self) -> bool:
        return bool(self.job.has_transform or self.varying or self.varying_in_batches)

    @property
    def seeds(self) -> bool:
        """Whether the user's code seeds a generator, or makes one."""
        return bool(self.run.users_names & {"default_rng", "RandomState", "Random", "manual_seed", "seed"})

    @property
    def stages(self) -> dict[str, list[Read]]:
        """The results of the dataset, the collate function and `transform`, as a user would name them."""
        stages = {"sample": self.first, "batch": self.run.first.batches, "transform(batch)": self.transformed}
        return {root: reads for root, reads in stages.items() if reads}

    def kept(self, root: str) -> list[Read]:
        """Return the reads of one stage whose values were kept."""
        return [read for read in self.stages.get(root, ()) if read.value is not None]

    @property
    def results(self) -> list[Read]:
        """The kept batches as the model gets them, once each."""
        batches = self.kept("transform(batch)") or self.kept("batch")
        return list({batch.key: batch for batch in batches}.values())

    @property
    def normalisation(self) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        """The mean and the deviation with which the last stage always calls torchvision's `normalize`."""
        calls = (
            {x[:2] for read in reads for x in read.trace.normalisations} for reads in self.stages.values()
        )
        *_, last = set(), *filter(None, calls)
        return next(iter(last)) if len(last) == 1 else None

    def require_transform(self) -> Any:
        """Return the batch on which `transform` ran, or raise `Skip`."""
        if not self.transformed:
            raise Skip(self.transform_failure)
        return self.kept("batch")[0].value

    def require_validation(self) -> "Record":
        if self.validation is None:
            raise Skip("no validation was given, or it could not be read.")
        return self.validation

    @cached_property
    def is_bgr(self) -> bool | None:
        """Whether red and blue are exchanged against the files, or None if that is unclear.

        Each channel's means are standardised over the images first, which undoes any normalisation. Crops
        and colour jitter only add noise.
        """
        pairs = [(ours.means, theirs.means) for ours, theirs in self.against_sources]
        means = np.array([pair for pair in pairs if len(pair[0]) == len(pair[1]) == 3])
        if len(means) < _MIN_IMAGES or (means.std(0) == 0).any():
            return None
        ours, theirs = ((means - means.mean(0)) / means.std(0)).transpose(1, 2, 0)
        warmths = np.array([ours[0] - ours[2], theirs[0] - theirs[2]])
        if np.corrcoef(ours[1], theirs[1])[0, 1] < 0.3 or warmths.std(1).min() < 0.02:
            return None  # another colour space, or grey pictures
        correlation = np.corrcoef(warmths)[0, 1]
        return bool(correlation < 0) if abs(correlation) >= max(0.5, 3 / np.sqrt(len(means))) else None
