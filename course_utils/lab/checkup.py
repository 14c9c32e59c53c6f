"""`course-utils doctor`, which checks that this Python is ready for the course.

It must start even when packages are broken, so each probe imports what it needs itself.
"""

import importlib
import multiprocessing
import os
import platform
import shlex
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import metadata

from .stopping import protect_kernel

_REINSTALL = "Install the course again, with its `[course]` extra. In a clone, delete .venv and use run.py."
_MATCH_TORCH = "torch and torchvision must come from one release. Reinstall both in one command."
_WORKERS = (
    "Workers need shared memory and the right to start processes. In Docker add `--shm-size=2g`. "
    'In a script, put the code that loads data under `if __name__ == "__main__":`.'
)
_DEVICE = "The course also runs on a CPU. Set the environment variable COURSE_UTILS_DEVICE=cpu to choose it."
# For each module, the name of its distribution and the oldest version that works.
PACKAGES = {
    "torch": ("torch", "2.9"),
    "torchvision": ("torchvision", "0.24"),
    "numpy": ("numpy", "1.26"),
    "PIL": ("pillow", "10.1"),
    "cloudpickle": ("cloudpickle", "3.0"),
    "numba": ("numba", "0.60"),
    "tifffile": ("tifffile", "2024.8.30"),
    "imagecodecs": ("imagecodecs", "2024.9.22"),
    "simplejpeg": ("simplejpeg", "1.8.1"),
    "xxhash": ("xxhash", "3.4.1"),
    "charset_normalizer": ("charset-normalizer", "3.3"),
    "filelock": ("filelock", "3.12"),
    "tqdm": ("tqdm", "4.66.3"),
    "kornia": ("kornia", "0.8.2"),
    "timm": ("timm", "1.0.15"),
    "webdataset": ("webdataset", "1.0.2"),
    "matplotlib": ("matplotlib", "3.8"),
    "skimage": ("scikit-image", "0.22"),
    "psutil": ("psutil", "5.9"),
    "ipywidgets": ("ipywidgets", "7.7"),
    "mlxtend": ("mlxtend", "0.23.1"),
}


def doctor() -> bool:
    """Print the versions, the device, the start method and the result of a trial with two workers.

    Each line that fails is followed by advice on how to fix it. So is an NVIDIA card beside a CPU build of
    torch, which is no failure.

    Returns:
        Whether everything works.

    Example:
        >>> from course_utils import lab
        >>> ready = lab.doctor()
        ok    python ...
        Ready for the course.
    """
    failures = 0
    for name, probe, remedy in _probes():
        try:
            print(f"ok    {name:<18} {probe()}", flush=True)
        except Exception as error:
            failures += 1
            lines = str(error).strip().splitlines()
            reason = lines[-1] if lines else ""
            print(f"FAIL  {name:<18} {type(error).__name__}: {reason}")
            print(f"      To fix it: {remedy}", flush=True)
    with suppress(Exception):  # there is no NVIDIA driver, or torch is broken, which has been reported
        print(_advice_on_unused_card(), end="")
    if failures:
        print(f"\n{failures} of these failed. Fix the first one first.")
    else:
        print("\nReady for the course.")
    return failures == 0


def _probes() -> Iterator[tuple[str, Callable[[], str], str]]:
    """Yield each probe's name, a function that describes what it found or raises, and the remedy."""
    yield "python", lambda: f"{platform.python_version()} on {platform.system()}", _REINSTALL
    for module, (name, _) in PACKAGES.items():
        remedy = f"{_MATCH_TORCH} {_REINSTALL}" if name == "torchvision" else _REINSTALL
        yield name, partial(_version, module), remedy
    yield "photographs", _photographs, _REINSTALL
    yield "device", _device, _DEVICE
    yield "start method", _start_method, _WORKERS
    yield "two workers", _two_workers, _WORKERS


def _version(module: str) -> str:
    name, oldest = PACKAGES[module]
    version = getattr(importlib.import_module(module), "__version__", None) or metadata.version(name)
    from packaging.version import Version

    if Version(version).release < Version(oldest).release:
        raise RuntimeError(f"version {version} is older than {oldest}")
    return str(version)


def _photographs() -> str:
    from .samples.photos import portrait, stereo_pair

    portrait()
    stereo_pair()
    return "load without a network"


def _device() -> str:
    import torch

    from ..batches import default_device

    device = default_device()
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def _advice_on_unused_card() -> str:
    """Return how to get a CUDA build of torch, if this one has no GPU support and there is an NVIDIA card."""
    import torch

    if torch.version.cuda or torch.version.hip or os.environ.get("COURSE_UTILS_DEVICE"):
        return ""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    cards = subprocess.check_output(query, text=True, timeout=20).splitlines()
    card, driver, capability = cards[0].split(", ")
    lines = [
        f"note  {card} is not used, because this torch is a CPU build. The course runs without it.",
        f"To use it, close all notebooks, and run in {'PowerShell' if os.name == 'nt' else 'a terminal'}:",
        *_commands_for_cuda(int(driver.partition(".")[0]), float(capability)),
    ]
    return "\n      ".join(lines) + "\n"


def _commands_for_cuda(driver: int, capability: float) -> list[str]:
    """Return the commands that replace torch by the newest build for this driver and this kind of card."""
    if (metadata.distribution("torch").read_text("INSTALLER") or "").strip() == "conda":
        return ["conda install --channel conda-forge pytorch-gpu torchvision"]
    if driver >= 580 and capability >= 7.5:
        build = "cu130"
    elif capability >= 10:
        build = "cu128"
    else:
        build = "cu126"
    python = f'& "{sys.executable}"' if os.name == "nt" else shlex.quote(sys.executable)
    return [
        f"{python} -m pip uninstall --yes torch torchvision",  # or pip finds the CPU build good enough
        f"{python} -m pip install torch torchvision --index-url https://download.pytorch.org/whl/{build}",
    ]


def _start_method() -> str:
    return multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]


def _two_workers() -> str:
    import torch
    from torch.utils.data import DataLoader, Dataset

    from ..workers import portable

    # A worker cannot import a local class by name, just as it cannot import a class from a notebook.
    class ProcessIds(Dataset[torch.Tensor]):
        def __len__(self) -> int:
            return 4

        def __getitem__(self, index: int) -> torch.Tensor:
            return torch.full((256, 256), os.getpid())

    protect_kernel()  # lesson 00 runs the doctor before `setup`
    with warnings.catch_warnings(action="ignore"):  # torch advises against two workers on one core
        loader = DataLoader(portable(ProcessIds()), num_workers=2, timeout=120, generator=torch.Generator())
        others = {int(batch.max()) for batch in loader} - {os.getpid()}
    if len(others) != 2:
        raise RuntimeError(f"batches came from {len(others)} other processes, not 2")
    return "sent 4 batches from 2 other processes"
