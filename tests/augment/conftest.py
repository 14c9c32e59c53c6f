"""The shared suite: a test that uses the `backend` fixture runs once for each backend and device."""

import dataclasses
import importlib.util
import os

import pytest
import torch
from support import INTERPRETED

from course_utils.augment import backends


def by_names(function):
    """Remembers a function of Triton's types, which cannot all be hashed, and whose names say everything."""
    results = {}

    def remembered(*kinds):
        key = tuple(getattr(kind, "name", None) for kind in kinds)
        if key not in results:
            results[key] = function(*kinds)
        return results[key]

    return remembered


def hasten_interpreter():
    """Spares Triton's interpreter its repeated bookkeeping. Every operation of a kernel still runs."""
    import triton.language as tl
    from triton.runtime import interpreter

    # At each call of a helper, it repeats the set-up of the kernel.
    set_up_and_call = interpreter.InterpretedFunction.__call__

    def call(self, *args, **kwargs):
        ours = self.fn.__module__.startswith("course_utils")
        return self.rewrite()(*args, **kwargs) if ours else set_up_and_call(self, *args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call

    # It repeats integer arithmetic in 64 bits, for an assertion that it drops unless it is debugging.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)

    # It builds the same few types and shapes anew for every value.
    interpreter._get_np_dtype = by_names(interpreter._get_np_dtype)
    tl.block_type.with_element_ty = by_names(tl.block_type.with_element_ty)
    tl.block_type.to_ir = by_names(tl.block_type.to_ir)
    build = tl.tensor.__init__

    @by_names
    def attributes(kind):
        build(blank := object.__new__(tl.tensor), None, kind)
        return vars(blank)

    tl.tensor.__init__ = lambda self, handle, type: vars(self).update(attributes(type), handle=handle)


if os.environ.get("NUMBA_BOUNDSCHECK") == "1":
    TARGETS = ["numba-cpu"]
elif INTERPRETED:
    TARGETS = ["triton-cpu"]
    hasten_interpreter()
else:
    TARGETS = ["torch-cpu", "numba-cpu"]
    if torch.cuda.is_available():
        TARGETS += ["torch-cuda", *(["triton-cuda"] if importlib.util.find_spec("triton") else [])]


@pytest.fixture(scope="module", params=TARGETS)
def backend(request):
    """The backend and device under test. Hypothesis accepts no fixture of a narrower scope."""
    return request.param


@pytest.fixture(autouse=True)
def redirect_to_backend(request, monkeypatch):
    """In a test that uses `backend`, sends all work on CPU tensors there, and brings the result back."""
    if "backend" not in request.fixturenames:
        return
    name, device = request.getfixturevalue("backend").split("-")
    prepare = backends.prepare

    def redirected(asked, planes, steps, staging):
        if asked != "auto" or not planes.is_cpu:
            return prepare(asked, planes, steps, staging)
        job = prepare(name, planes.to(device), steps, staging)
        return lambda: job().cpu()

    monkeypatch.setattr(backends, "prepare", redirected)
