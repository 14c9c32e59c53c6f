import multiprocessing
import os

import matplotlib
import pytest
import torch
from hypothesis import settings
from support import INTERPRETED, ROOT

if "PYTEST_XDIST_WORKER" in os.environ:  # each test process has one core, and so has whatever it starts
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    torch.set_num_threads(1)
search_path = [str(ROOT / "tests/startup"), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each new process would compile the package again
os.environ["COURSE_UTILS_PROGRESS"] = "off"  # no test, and nothing that it starts, touches a learner's files
multiprocessing.set_forkserver_preload(["torch", "torchvision"])  # or each worker would import them
matplotlib.use("agg")
examples = 4 if INTERPRETED else 60
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=examples, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A whole audit starts processes of its own, and reads its loader many times."""
    for item in items:
        if "audit" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def seeded():
    # For a card that is not in use, torch.manual_seed would only store a traceback, which takes milliseconds.
    (torch if torch.cuda.is_initialized() else torch.default_generator).manual_seed(0)


START_METHODS = [
    name if name == "fork" else pytest.param(name, marks=pytest.mark.slow)
    for name in multiprocessing.get_all_start_methods()
]


@pytest.fixture(params=START_METHODS)
def start_method(request):
    return request.param


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return torch.device(request.param)
