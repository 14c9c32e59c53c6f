"""What is particular to the numba backend: threads, workers, memory, its cache and its absence."""

import errno
import os
import tempfile

import numba
import numpy as np
import pytest
import torch
from numba.core.event import install_recorder
from support import photos, python
from torch.utils.data import DataLoader

import course_utils as cu
from course_utils import augment as T
from course_utils.augment.backends import numba_backend
from course_utils.augment.backends.numba_backend.compiler import kernel
from course_utils.augment.backends.numba_backend.executing import LARGE
from course_utils.augment.backends.numba_backend.outputs import allocate
from course_utils.augment.steps import Gather

# The optimised kernels are tested elsewhere, and optimising the checked ones would take most of their time.
CHECKED = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"}
STEPS = [T.RandomResizedCrop(160), T.RandAugment(), T.ToDtype(torch.float32, scale=True)]


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.slow
def test_the_shared_suite_passes_with_bounds_checks(tmp_path):
    # The checked kernels get a cache of their own, since numba does not tell them from the others.
    # Wide masks of all dtypes take the same code, and of the properties one runs every kind of step.
    repeats = "(test_masks_keep_every_bit and not int64) or (test_properties and not joining)"
    chosen = f"(numba-cpu or test_kernels) and not ({repeats})"
    python("-m", "pytest", "-qx", "tests/augment", "-k", chosen, NUMBA_CACHE_DIR=str(tmp_path), **CHECKED)


@pytest.mark.slow
def test_the_bounds_checks_do_see_a_vector_leave_its_array():
    code = """
import numba, numpy, pytest
from course_utils.augment.backends.numba_backend.memory import load_unmasked, take
from course_utils.augment.backends.numba_backend.vectors import lane, ramp
for read in (lambda a: lane(load_unmasked(a, (0,)), 0), lambda a: lane(take(a, (0,), ramp()), 0)):
    assert numba.njit(read)(numpy.ones(16, "f")) == 1
    pytest.raises(IndexError, numba.njit(read), numpy.ones(15, "f"))
"""
    python("-c", code, **CHECKED)


def test_a_step_that_points_outside_never_reaches_a_kernel():
    step = Gather(size=(2, 2), top=np.array([3]))
    with pytest.raises(ValueError, match="does not fit"):
        numba_backend.run(torch.zeros(1, 1, 4, 4), [step])


def test_any_number_of_threads_gives_the_same_pixels(threads):
    images, pipeline, results = photos().repeat(16, 1, 1, 1), T.Compose(STEPS), []
    for count in (1, 2, 3):
        threads(count)
        results.append(pipeline(images, torch.Generator().manual_seed(0)))
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])


def test_workers_run_kernels_after_the_parent_has(start_method, threads):
    images = photos().repeat(8, 1, 1, 1)

    def collate(indices):
        return T.Compose(STEPS)(images, torch.Generator().manual_seed(indices[0]))

    threads(2)
    expected = [collate([seed]) for seed in range(2)]
    loader = DataLoader(
        range(2),
        num_workers=2,
        collate_fn=cu.portable(collate),
        multiprocessing_context=start_method,
        timeout=120,
    )
    assert all(torch.equal(a, b) for a, b in zip(loader, expected, strict=True))


def test_a_large_result_is_right_and_never_overwritten_while_a_view_lives():
    images = torch.randint(256, (3, 3, 1001, 999), dtype=torch.uint8)  # no plane starts on a whole vector
    convert = T.ToDtype(torch.float32)
    result = convert(images)
    assert result.nbytes >= LARGE and torch.equal(result, images.float())
    view = result[1].numpy()[1:]
    del result
    for _ in range(2):
        convert(255 - images)
    assert np.array_equal(view, images[1, 1:])


def test_a_dropped_result_gives_its_memory_to_the_next():
    first, second = (allocate((2, size // 2), np.dtype("u1")) for size in (LARGE, LARGE // 4))
    first[:], second[:] = 7, 9
    del first, second
    assert (allocate((LARGE,), np.dtype("u1")) == 7).all()
    assert (allocate((LARGE // 4,), np.dtype("u1")) == 9).all()


@pytest.mark.slow
def test_a_second_process_compiles_nothing(tmp_path):
    code = """
import torch
from course_utils import augment as T
from numba.core.event import install_recorder
with install_recorder("numba:compile") as recorder:
    T.ToDtype(torch.float32)(T.Pad(1)(torch.zeros(1, 2, 2).byte()))
print(len(recorder.buffer))
"""
    first, second = (int(python("-c", code, NUMBA_CACHE_DIR=str(tmp_path)).stdout) for _ in range(2))
    assert first > 0 and second == 0


def double(number):
    return 2 * number


def compilations():
    """Call a kernel that has nothing in memory, as in a new process, and count the signatures it compiles."""
    fresh = kernel(double)
    with install_recorder("numba:compile") as recorder:
        assert (fresh(3), fresh(0.25)) == (6, 0.5)
    return sum(event.is_start and event.data["dispatcher"].py_func is double for _, event in recorder.buffer)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache folder that holds both signatures of `double`."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))  # numba reads it again when it compiles
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert compilations() == 2
    return next(tmp_path.rglob("*.nbi")).parent


def no_space(*arguments, **options):
    raise OSError(errno.ENOSPC, "No space left on device")


DAMAGE = {
    "empty": lambda file: file.write_bytes(b""),
    "cut off": lambda file: file.write_bytes(file.read_bytes()[:100]),
    "garbage": lambda file: file.write_bytes(np.random.default_rng(0).bytes(500)),
    "another pickle": lambda file: file.write_bytes(b"K\x07."),
}


@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_compiled_again_and_heals(cache, damage, pattern):
    for file in list(cache.glob(pattern)):
        DAMAGE[damage](file)
    assert compilations() == 2
    compilations()  # fills the cache again, if the first call has emptied it
    assert compilations() == 0


def test_a_damaged_cache_on_a_full_disk_is_compiled_each_time(cache, monkeypatch):
    DAMAGE["cut off"](*cache.glob("*.nbi"))
    monkeypatch.setattr(os, "replace", no_space)
    assert [compilations(), compilations()] == [2, 2]


def test_a_kernel_runs_if_no_folder_is_writable_before_or_after_its_import(cache, monkeypatch):
    imported = kernel(double)
    monkeypatch.setattr(tempfile, "TemporaryFile", no_space)  # with which numba tries a folder
    assert imported(1j) == 2j
    assert compilations() == 2


def test_the_cache_hides_no_error_of_the_kernel(cache):
    with pytest.raises(numba.TypingError):
        kernel(double)(None)


@pytest.mark.slow
def test_without_numba_torch_runs_after_one_warning_unless_numba_was_asked_for():
    code = """
import pytest, sys, torch, warnings
warnings.simplefilter("always")
sys.modules["numba"] = None
from course_utils import augment as T
for _ in range(3):
    assert T.Pad(1)(torch.ones(1, 1, 1)).sum() == 1
with pytest.raises(ImportError, match="upgrade numba"):
    T.Compose([T.Pad(1)], backend="numba")(torch.ones(1, 1, 1))
"""
    assert python("-c", code).stderr.count("numba could not be loaded") == 1


def test_asking_for_numba_on_another_device_is_refused():
    with pytest.raises(ValueError, match="runs on the CPU"):
        T.Compose([T.Pad(1)], backend="numba")(torch.ones(1, 2, 2, device="meta"))
