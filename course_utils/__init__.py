"""Datasets, samplers and augmentation for PyTorch that keep every label in step with its image."""

from typing import TYPE_CHECKING

from ._lazy import lazy_exports

__version__ = "0.1.0"
__all__ = [
    "Disparity",
    "Flow",
    "InMemoryDataset",
    "KeypointLayout",
    "PatchDataset",
    "ScaledBatchSampler",
    "ScaledDataset",
    "SharedSettings",
    "Visibility",
    "audit",
    "augment",
    "collate",
    "collate_patches",
    "default_device",
    "flip_keypoints",
    "portable",
    "profile",
    "readers",
    "seed_worker",
    "to_device",
]

if TYPE_CHECKING:
    from . import augment, readers
    from .batches import collate, default_device, to_device
    from .datasets import InMemoryDataset
    from .diagnose.auditing import audit
    from .diagnose.profiling import profile
    from .keypoints import KeypointLayout, flip_keypoints
    from .patches import PatchDataset, collate_patches
    from .scaling import ScaledBatchSampler, ScaledDataset
    from .targets import Disparity, Flow, Visibility
    from .workers import SharedSettings, portable, seed_worker
else:
    # Importing torchvision takes seconds and loads Triton. A spawned worker should pay for that only
    # if it needs it, and the doctor must start even when torch is broken.
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "augment": [],
            "batches": ["collate", "default_device", "to_device"],
            "datasets": ["InMemoryDataset"],
            "diagnose.auditing": ["audit"],
            "diagnose.profiling": ["profile"],
            "keypoints": ["KeypointLayout", "flip_keypoints"],
            "patches": ["PatchDataset", "collate_patches"],
            "readers": [],
            "scaling": ["ScaledBatchSampler", "ScaledDataset"],
            "targets": ["Disparity", "Flow", "Visibility"],
            "workers": ["SharedSettings", "portable", "seed_worker"],
        },
    )
