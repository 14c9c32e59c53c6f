import ast
import collections
import graphlib
import subprocess
import sys
from importlib.util import resolve_name

import pytest
from support import ROOT

import course_utils as cu


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import course_utils", "matplotlib kornia numba triton IPython torch"),
        ("from course_utils import *", "matplotlib kornia numba IPython skimage course_utils.lab"),
        ("from course_utils import portable, SharedSettings, seed_worker", "torchvision"),
    ],
)
@pytest.mark.slow
def test_importing_loads_nothing_heavy(code, absent):
    report = f"; import sys; print([name for name in {absent.split()} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code + report], text=True).strip() == "[]"


def test_the_exports_are_the_declared_ones():
    assert dir(cu) == sorted(cu.__all__)
    with pytest.raises(AttributeError, match="nothing"):
        cu.nothing  # noqa: B018


# A part may import itself and those of a lower rank. Any part not named here is a flat module.
RANKS = {"__main__": 7, "cli": 6, "teaching": 5, "lab": 4, "diagnose": 3, "readers": 3, "_core": 1}
RANKS |= {"targets": 0, "_encoded": -1}
FLAT = 2  # the flat modules, scaling and augment, which may also import one another
# Within a part, what each of these may not import.
KEPT_APART = {
    "augment._engine": ["augment._transforms"],
    "augment.steps": ["augment._", "augment.backends"],
    "diagnose.auditing": ["diagnose.profiling"],
    "diagnose.profiling": ["diagnose.auditing"],
    "diagnose._isolation": ["diagnose.auditing", "diagnose.profiling"],
}
PACKAGE = ROOT / "course_utils"
MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
STUBS = {module: path.with_suffix(".pyi") for module, path in MODULES.items()}


def source_of(module):
    """A module's text, with the stub that lists its lazy exports."""
    return "".join(path.read_text("utf-8") for path in (MODULES[module], STUBS[module]) if path.exists())


def imported(module, source):
    """What it takes from course_utils, as the rest of each dotted name. Imports inside functions count."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names += [f"{base}.{alias.name}" for alias in node.names]
    return [name.split(".")[1:] for name in names if name.split(".")[0] == "course_utils"]


def violations(module, source):
    _, own, *inner = module.split(".")
    found = []
    for names in imported(module, source):
        part = names[0] if names else ""
        if own == "__init__":
            allowed = part not in ("lab", "teaching", "cli")
        elif not ({f"course_utils.{part}", f"course_utils.{part}.__init__"} & MODULES.keys()):
            allowed = own in ("lab", "cli")  # the package's exports lead anywhere
        elif inner[:1] == ["backends"]:  # they know of steps, but not of transforms or targets
            allowed = names[:2] in (["augment", "backends"], ["augment", "steps"])
        else:
            ours, theirs = RANKS.get(own, FLAT), RANKS.get(part, FLAT)
            allowed = part == own or theirs < ours or ours == theirs == FLAT
        barred = KEPT_APART.get(".".join([own, *inner[:1]]), [])
        if not allowed or ".".join(names).startswith(tuple(barred)):
            found.append(".".join(["course_utils", *names]))
    return found


def test_imports_point_one_way():
    found = {module: violations(module, source_of(module)) for module in MODULES}
    assert {module: names for module, names in found.items() if names} == {}


def test_the_flat_modules_and_augment_form_no_cycle():
    graph = collections.defaultdict(set)
    for module in MODULES:
        own = module.split(".")[1]
        if own != "__init__" and own not in RANKS:
            graph[own] |= {names[0] for names in imported(module, source_of(module))} - {own}
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("__init__", "from . import lab"),
        ("lab.handout", "from ..teaching.grading import syllabus"),
        ("diagnose.auditing.checks.one_draw", "def f():\n    from ....lab.plots.style import use"),
        ("diagnose.auditing._runner", "from ...readers import read_image"),
        ("diagnose._isolation.sandbox", "from ..auditing._report import Skip"),
        ("readers._images", "import course_utils.diagnose.auditing"),
        ("batches", "from .readers import read_image"),
        ("augment.__init__", "from .. import diagnose"),
        ("augment._transforms.flips", "from ... import audit"),
        ("augment._engine.runner", "from .._transforms.compose import Compose"),
        ("datasets", "import course_utils as cu"),
        ("targets", "from .batches import collate"),
        ("_core.sample", "from ..batches import collate"),
        ("augment.backends.checked", "from ...targets import Flow"),
        ("augment.backends.numba_backend.lowering", "from ..._transforms.compose import Compose"),
    ],
)
def test_an_import_that_points_the_wrong_way_is_seen(module, source):
    assert len(violations(f"course_utils.{module}", source)) == 1
