"""A dataset that decodes each sample of another once, and from then on reads it from memory-mapped files."""

import dataclasses
import os
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

from torch.utils.data import Dataset

from ._cache.building import Builder
from ._cache.files import Reader
from ._cache.records import decode
from ._cache.source import Source
from ._core import validation

__all__ = ["CachedDataset"]


class _Key:
    """Stands for one dataset in this process. A copy is the same key, and an unpickled one is not."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


# A cache does not hold its dataset as an attribute, or each spawned worker would be sent a copy.
_DATASETS: WeakKeyDictionary[_Key, Any] = WeakKeyDictionary()


class CachedDataset(Dataset[Any]):
    """A dataset that gives the samples of `dataset` from a cache of decoded pixels in `folder`.

    The first use builds the cache. Later ones open it at once if the dataset's state, code and files are as
    they were. Otherwise they compare every sample with its source, and raise an error if one differs. A PIL
    picture comes back as a `tv_tensors.Image` of shape (C, H, W), and the rest of a sample as it was. You may
    edit a sample freely.

    Augment after the cache. A dataset that reads at random is refused, since a cached random crop would be
    the same crop for ever.

    Args:
        dataset: A dataset with a length, whose sample `i` is always the same.
        folder: Where the cache is kept. It is created if need be. Give each dataset its own.
        max_side: A picture with a longer side than this is shrunk to it, and its typed targets follow.
        num_workers: The number of DataLoader workers that read `dataset` to build or compare the cache.

    Example:
        >>> import PIL.Image
        >>> import course_utils as cu
        >>> photos = [(PIL.Image.new("RGB", (640, 480)), "cat"), (PIL.Image.new("RGB", (60, 80)), "dog")]
        >>> cached = cu.CachedDataset(photos, "cache", max_side=320)
        >>> [(image.shape, label) for image, label in cached]
        [(torch.Size([3, 240, 320]), 'cat'), (torch.Size([3, 80, 60]), 'dog')]
    """

    def __init__(
        self,
        dataset: Any,
        folder: str | os.PathLike[str],
        *,
        max_side: int | None = None,
        num_workers: int = 0,
    ) -> None:
        validation.indexable("dataset", dataset)
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"folder must be a path, got {folder!r}.")
        self.folder = Path(folder).expanduser().absolute()
        self.max_side = None if max_side is None else validation.integer("max_side", max_side)
        self._key = _Key()
        _DATASETS[self._key] = dataset

        source = Source(dataset, self.max_side, validation.integer("num_workers", num_workers, low=0))
        manifest = Builder(source, self.folder).current_manifest()
        self._reader = Reader(self.folder, dataclasses.replace(manifest, fingerprints=(), opened=()))
        # The files only name a sample's classes, such as a dataclass. The dataset has supplied them.
        self._classes = source.classes

    @property
    def dataset(self) -> Any:
        """The dataset that was cached. Pickling leaves it out, so a spawned worker does not have it."""
        if self._key not in _DATASETS:
            raise AttributeError(
                "A pickled CachedDataset, such as a spawned worker's, has no .dataset, .classes or .targets. "
                "Take what you need from them before the workers start."
            )
        return _DATASETS[self._key]

    @property
    def classes(self) -> Any:
        """The `classes` of the dataset that was cached, if it has any."""
        return self.dataset.classes

    @property
    def targets(self) -> Any:
        """The `targets` of the dataset that was cached, if it has any."""
        return self.dataset.targets

    def __len__(self) -> int:
        """Return the number of samples."""
        return self._reader.manifest.length

    def __getitem__(self, index: int) -> Any:
        """Return sample `index`. A negative index counts from the end."""
        index = validation.index(index, len(self), "Put ScaledDataset outside the cache.")
        return decode(self._reader.read(index, self._classes))
