import ast
import subprocess
import sys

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
def test_importing_loads_nothing_heavy(code, absent):
    report = f"; import sys; print([name for name in {absent.split()} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code + report], text=True).strip() == "[]"


def test_the_exports_are_the_declared_ones():
    assert dir(cu) == sorted(cu.__all__)
    with pytest.raises(AttributeError, match="nothing"):
        cu.nothing  # noqa: B018


def test_the_library_never_imports_the_course():
    library = [p for p in (ROOT / "course_utils").rglob("*.py") if p.name != "__main__.py"]
    for path in (p for p in library if "lab" not in p.relative_to(ROOT).parts):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
                assert "lab" not in ".".join(names).split("."), path
