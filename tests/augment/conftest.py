"""The shared suite: a module that uses the `backend` fixture runs once for each backend and device."""

import importlib.util
import os

import pytest
import torch
from support import INTERPRETED

from course_utils.augment import backends

if os.environ.get("NUMBA_BOUNDSCHECK") == "1":
    TARGETS = ["numba-cpu"]
elif INTERPRETED:
    from triton.runtime import interpreter

    TARGETS = ["triton-cpu"]
    # At each call of a helper, the interpreter repeats the set-up of the kernel: a third of its time.
    set_up_and_call = interpreter.InterpretedFunction.__call__

    def call(self, *args, **kwargs):
        ours = self.fn.__module__.startswith("course_utils")
        return self.rewrite()(*args, **kwargs) if ours else set_up_and_call(self, *args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call
else:
    TARGETS = ["torch-cpu", "numba-cpu"]
    if torch.cuda.is_available():
        TARGETS += ["torch-cuda", *(["triton-cuda"] if importlib.util.find_spec("triton") else [])]


@pytest.fixture(scope="module", params=TARGETS)
def backend(request):
    """Sends all work on CPU tensors to one backend on one device, and brings the result back."""
    (name, device), prepare = request.param.split("-"), backends.prepare

    def redirected(asked, planes, steps, parcel):
        if asked != "auto" or not planes.is_cpu:
            return prepare(asked, planes, steps, parcel)
        job = prepare(name, planes.to(device), steps, parcel)
        return lambda: job().cpu()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "prepare", redirected)
        yield request.param
