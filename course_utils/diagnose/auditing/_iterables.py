"""Any iterable of batches as a stream of its samples, which is a kind of dataset that the checks know."""

__calls_user_code__ = True

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from ..._core.leaves import describe, main_image, shape_of
from ...unbatching import unbatch


class Unbatched(IterableDataset[Any]):
    """The samples in the batches of `batches`, which starts its own workers if it has any."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self.batches = batches
        self._latest: Any = None  # the batch that is being taken apart

    def __iter__(self) -> Iterator[Any]:
        for batch in self.batches:
            self._latest = batch
            yield from samples_of(batch)

    def batch_size(self) -> int:
        return len(samples_of(next(iter(self.batches), [0])))

    def collate(self, samples: list[Any]) -> Any:
        """Return the real batch in which the last of these samples came."""
        return self._latest


def samples_of(batch: Any) -> list[Any]:
    """Return the samples of a batch. With a lone image or a plain number in it, it is one sample itself."""
    found = describe(batch)
    image = main_image(found)
    has_lone_image = image is not None and len(shape_of(image.value)) == 3 and len(image.path) < 2
    if has_lone_image or any(isinstance(leaf.value, int) and len(path) < 2 for path, leaf in found.items()):
        return [batch]
    return unbatch(batch)


def as_loader(name: str, loader: Any) -> tuple[DataLoader[Any], bool]:
    """Return the loader, the one inside a wrapper or one of its samples, and whether there was a wrapper."""
    for candidate in (loader, *getattr(loader, "__dict__", {}).values()):
        if isinstance(candidate, DataLoader):
            return candidate, candidate is not loader
    if not isinstance(loader, Iterable) or isinstance(loader, str | Tensor | range):
        raise TypeError(
            f"{name} must be a DataLoader or another iterable of batches, got a {type(loader).__name__}. "
            "Write DataLoader(dataset)."
        )
    if isinstance(loader, Iterator):
        raise TypeError(
            f"{name} can be read only once. Pass the object from which each epoch's batches come."
        )
    stream = Unbatched(loader)
    return DataLoader(stream, collate_fn=stream.collate), False
