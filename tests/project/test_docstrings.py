"""Every public name has a docstring that describes each argument and shows an example that runs."""

import doctest
import inspect
import re
from unittest import mock

import matplotlib.pyplot as plt
import pytest

import course_utils as cu
from course_utils import lab
from course_utils._core.rng import preserve_rng_state
from course_utils.augment._transforms.base import BaseTransform
from course_utils.lab import outcomes


def exports(prefix, module):
    values = {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    return {name: value for name, value in values.items() if not inspect.ismodule(value)}


def methods(name, cls):
    public = {key: getattr(cls, key) for key in vars(cls) if not key.startswith("_")}
    public.pop("get_params", None)  # which is torchvision's own function
    return {f"{name}.{key}": value for key, value in public.items() if inspect.isroutine(value)}


EXPORTS = {
    **exports("cu", cu),
    **exports("augment", cu.augment),
    **exports("readers", cu.readers),
    **exports("lab", lab),
    **exports("lab.diagrams", lab.diagrams),
    "augment.BaseTransform": BaseTransform,
}
METHODS = {
    key: method
    for name, value in EXPORTS.items()
    if inspect.isclass(value)
    for key, method in methods(name, value).items()
}
PUBLIC = EXPORTS | METHODS
NEVER_CONSTRUCTED = (cu.Report, cu.Finding, cu.Profile, cu.readers.KeypointDataset, BaseTransform)


def parameters(value):
    if value in NEVER_CONSTRUCTED:
        return []
    names = inspect.signature(value).parameters
    return [name for name in names if name not in ("self", "cls")]


def described_arguments(docstring):
    section = re.search(r"^Args:\n((?: {4}.*\n?)+)", docstring, re.MULTILINE)
    return re.findall(r"^ {4}\**(\w+):", section[1], re.MULTILINE) if section else []


def own_docstring(value):
    """`inspect.getdoc` would accept a docstring that is inherited from torch."""
    return inspect.cleandoc(value.__doc__ or "")


@pytest.mark.parametrize("name", PUBLIC)
def test_each_argument_is_described(name):
    docstring = own_docstring(PUBLIC[name])
    assert docstring
    assert described_arguments(docstring) == parameters(PUBLIC[name])


WITH_EXAMPLE = [
    pytest.param(name, marks=pytest.mark.slow) if name == "lab.torchrun" else name
    for name, value in PUBLIC.items()
    if name in EXPORTS or ">>>" in own_docstring(value)
]


@pytest.mark.parametrize("name", WITH_EXAMPLE)
def test_the_example_runs(name, tmp_path, monkeypatch):
    """An example starts with no names, so it can be pasted as it is. A method may rely on its class's."""
    monkeypatch.chdir(tmp_path)
    docstring = own_docstring(PUBLIC[name])
    example = doctest.DocTestParser().get_doctest(docstring, {"__name__": "example"}, name, None, None)
    assert any(step.want for step in example.examples), "The example must show a result."
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    with plt.rc_context(), preserve_rng_state(), mock.patch.dict(outcomes.latest, clear=True):
        result = runner.run(example, out=report.append)
    plt.close("all")
    assert result.failed == 0, "".join(report)
    assert result.attempted > 0
