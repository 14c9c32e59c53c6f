import multiprocessing

import PIL.Image
import psutil
import pytest
from cases import tiles
from torch.utils.data import DataLoader

import course_utils as cu
from course_utils.diagnose import _clock
from course_utils.diagnose.auditing import _epochs, _identities, _sandboxes
from course_utils.diagnose.auditing.checks import memory


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    """Lets counts alone end each pass, so that no verdict depends on how busy the machine is.

    Two passes would then read tens of thousands of keys, so their counts stand in for their second or so.
    """
    for module in (_clock, _epochs):
        monkeypatch.setattr(module, "own_seconds", lambda: 0)
    for module in (_identities, memory):
        monkeypatch.setattr(module, "_MAX_KEYS", 600)


@pytest.fixture
def audit(monkeypatch):
    """Audits a dataset under fork, without the slow trial of a spawned worker, and looks for leftovers."""
    if not _sandboxes.CAN_FORK:
        pytest.skip("needs Linux")
    monkeypatch.setattr(_sandboxes, "EARLY_TRIALS", {})

    def run(dataset, *arguments, workers=2, audit=None, **options):
        before = set(psutil.Process().children(recursive=True))
        context = {"multiprocessing_context": "fork"} if workers else {}
        loader = DataLoader(dataset, **{"batch_size": 4, "num_workers": workers} | context | options)
        report = cu.audit(loader, *arguments, **audit or {})
        assert set(psutil.Process().children(recursive=True)) <= before
        assert not multiprocessing.active_children()
        return report

    return run


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The tiles as files, in a folder for each class."""
    root = tmp_path_factory.mktemp("tiles")
    for number, (image, label) in enumerate(zip(*tiles(), strict=True)):
        (root / str(label)).mkdir(exist_ok=True)
        PIL.Image.fromarray(image.permute(1, 2, 0).numpy()).save(root / str(label) / f"{number:02}.png")
    return root


@pytest.fixture(scope="session")
def files(folder):
    return sorted(map(str, folder.glob("*/*.png")))
