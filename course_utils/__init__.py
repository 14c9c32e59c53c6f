"""Datasets, samplers and augmentation for PyTorch that keep every label in step with its image."""

import lazy_loader

from ._core import moved

__version__ = "0.3.0"

# The exports are listed in __init__.pyi, and each is imported on first use. Importing torchvision takes
# seconds and loads Triton. A spawned worker should pay for that only if it needs it, and the doctor must
# start even when torch is broken.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

moved.keep_old_paths_importable()
