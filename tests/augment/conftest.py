"""The shared suite: a module that uses the `backend` fixture runs once for each backend and device."""

import os

import pytest
import torch

from course_utils.augment import backends

if os.environ.get("NUMBA_BOUNDSCHECK") == "1":
    TARGETS = ["numba-cpu"]
else:
    TARGETS = ["torch-cpu", "numba-cpu", *(["torch-cuda"] if torch.cuda.is_available() else [])]


@pytest.fixture(scope="module", params=TARGETS)
def backend(request):
    """Sends all work on CPU tensors to one backend on one device, and brings the result back."""
    (name, device), run = request.param.split("-"), backends.run

    def redirected(asked, planes, steps):
        if asked != "auto" or not planes.is_cpu:
            return run(asked, planes, steps)
        return run(name, planes.to(device), steps).cpu()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "run", redirected)
        yield request.param
