"""Multi-scale training: one random scale for each batch, sent to the workers inside the keys."""

from ._dataset import ScaledDataset
from ._keys import ScaledKey as _Key  # noqa: F401  (pickles of version 0.1 know it by this name)
from ._sampler import ScaledBatchSampler

__all__ = ["ScaledBatchSampler", "ScaledDataset"]
