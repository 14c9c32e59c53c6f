"""The audit as a whole: other start methods, what it leaves behind, broken datasets and the report."""

import contextlib
import mmap
import multiprocessing
import os
import pickle
import random
import runpy
import sys
import threading
import time
import types

import cases
import numpy as np
import PIL.Image
import psutil
import pytest
import torch
from cases import Rows, Stream, assert_sound, found
from support import photos, python
from torch.utils.data import DataLoader, RandomSampler
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import course_utils as cu
from course_utils.diagnose._isolation import private_memory, sandbox
from course_utils.diagnose.auditing import _runner, _sandboxes
from course_utils.diagnose.auditing._report import CODES, Finding, Report
from course_utils.diagnose.auditing.checks import memory


def spawning_loader(dataset, **options):
    return DataLoader(dataset, 4, num_workers=2, multiprocessing_context="spawn", **options)


def mended_dataset():
    reads = multiprocessing.get_context("spawn").Value("i")
    settings = cu.SharedSettings(scale=1)
    return Rows(cases.mended, points=torch.ones(40, 2), rng=random.Random(0), reads=reads, settings=settings)


@pytest.mark.slow
@pytest.mark.parametrize("can_fork", [True, False], ids=["as on Linux", "as on Windows and macOS"])
def test_under_spawn_faults_are_found_and_their_mended_twins_are_not_blamed(monkeypatch, can_fork):
    if can_fork and not _sandboxes.CAN_FORK:
        pytest.skip("needs Linux")
    monkeypatch.setattr(_sandboxes, "CAN_FORK", can_fork)
    sound = mended_dataset()
    points = torch.rand(40, 2) + 1
    faulty = {"points": points, "reads": 0, "scale": 1, "rng": np.random.default_rng(0)}
    dataset = Rows(cases.half_mended, sound=sound, **faulty)

    def change(loader):
        dataset.scale = sound.settings.scale = 2

    report = cu.audit(spawning_loader(dataset, worker_init_fn=cases.seed_sound_half), between_batches=change)
    assert [(finding.code, finding.path) for finding in report.findings] == [
        ("repeated-randomness", "dataset.rng"),
        ("stale-workers", "dataset.scale"),
        ("data-changed", "dataset.points"),
        ("lost-changes", "dataset.reads"),
    ]
    assert "dataset.sound" not in str(report) and "The same goes" not in str(report)
    assert {"read-fails", "read-hangs", "spawn-fails"} <= set(report.passed)
    assert (points >= 1).all() and not points.is_shared()
    assert (sound.reads.value, sound.settings.scale) == (0, 1)


@pytest.mark.slow
def test_a_sound_loader_under_spawn():
    dataset = mended_dataset()
    loader = spawning_loader(dataset, worker_init_fn=cu.seed_worker)
    report = cu.audit(loader, between_batches=lambda _: setattr(dataset.settings, "scale", 2))
    of_workers = ("repeated-randomness", "stale-workers", "lost-changes", "spawn-fails")
    assert_sound(report, "data-changed", *of_workers)
    assert {"memory-growth", "one-draw", "mask-values"} <= set(report.skipped)
    assert (dataset.reads.value, dataset.settings.scale) == (0, 1)


@pytest.mark.slow
def test_spawned_workers_know_their_shares_of_a_stream_and_agree_on_which_samples_are_equal():
    report = cu.audit(spawning_loader(Stream(cases.overlapping)))
    assert found(report) == {"repeated-stream": "dataset"} and "spawn-fails" in report.passed
    assert "both give 6 of the 30 samples" in report.findings[0].evidence


def test_what_cannot_be_pickled_is_named(start_method):
    for name, value in (("lock", threading.Lock()), ("step", lambda x: x)):
        dataset = Rows(cases.index_of, **{name: value})
        (finding,) = cu.audit(
            DataLoader(dataset, num_workers=1, multiprocessing_context=start_method)
        ).findings
        assert (finding.code, finding.path) == ("spawn-fails", f"dataset.{name}")
        assert finding.severity == ("note" if start_method == "fork" else "error")


NOTEBOOK = """
import multiprocessing, numpy, torch, course_utils as cu
from course_utils.diagnose.auditing import _runner, _sandboxes

class Mine:
    def __init__(self):
        self.rng, self.count = numpy.random.default_rng(0), multiprocessing.Value("i")
        self.big = numpy.ones(9_000_000)
    def __len__(self):
        return 9
    def __getitem__(self, index):
        return self.rng.random()

def show(dataset, method=None):
    report = cu.audit(torch.utils.data.DataLoader(dataset, num_workers=1, multiprocessing_context=method))
    verdicts = [f"{one.severity} {one.code} {one.path};" for one in report.findings]
    if "spawn-fails" in report.passed:
        verdicts.append("spawns")
    print(*verdicts)
"""
REPEATS = "error repeated-randomness dataset.rng;"


@pytest.mark.slow
@pytest.mark.skipif(not _sandboxes.CAN_FORK, reason="needs Linux")
def test_classes_from_a_notebook():
    calls = "show(Mine(), 'fork'); show(cu.portable(Mine()), 'fork')"
    calls += "; _sandboxes.CAN_FORK = False; show(Mine(), 'spawn')"
    assert python("-c", NOTEBOOK + calls).stdout.splitlines() == [
        f"{REPEATS} note spawn-fails dataset;",
        f"{REPEATS} spawns",
        f"{REPEATS} error spawn-fails dataset;",
    ]


@pytest.mark.slow
@pytest.mark.skipif(not _sandboxes.CAN_FORK, reason="needs Linux")
def test_a_script_needs_its_guard_and_is_not_run_again_without_one(tmp_path):
    script, log = tmp_path / "train.py", tmp_path / "log"
    script.write_text(f"{NOTEBOOK}if __name__ == '__main__':\n    show(Mine(), 'fork')")
    assert python(script).stdout.strip() == f"{REPEATS} spawns"
    script.write_text(f"{NOTEBOOK}open({str(log)!r}, 'a').write('run')\nshow(Mine(), 'fork')")
    assert python(script).stdout.strip() == f"{REPEATS} note spawn-fails __main__;"
    assert log.read_text() == "run"


@pytest.mark.slow
def test_an_image_folder_with_v2_transforms_is_sound(tmp_path):
    for k, photo in enumerate(photos()):
        (tmp_path / str(k % 2)).mkdir(exist_ok=True)
        PIL.Image.fromarray(photo.permute(1, 2, 0).numpy()).save(tmp_path / str(k % 2) / f"{k}.jpg")
    steps = [v2.RandomResizedCrop(20), v2.RandAugment(), v2.ToImage(), v2.ToDtype(torch.float32, True)]
    report = cu.audit(DataLoader(ImageFolder(tmp_path, v2.Compose(steps)), 2, True, num_workers=2))
    assert_sound(report, "data-changed", "spawn-fails", "repeated-randomness", "lost-changes")


def test_the_librarys_own_pipelines_are_sound(audit):
    images = cu.InMemoryDataset((photos().repeat(4, 1, 1, 1), list("abcd" * 4)), cu.augment.RandomCrop(40))
    sampler = cu.ScaledBatchSampler(RandomSampler(images), 4, False, (0.5, 2))
    scaled = audit(
        cu.ScaledDataset(images, 32, 8), batch_size=1, batch_sampler=sampler, collate_fn=cu.collate
    )
    patches = audit(cu.portable(cu.PatchDataset(images, 8, 3)), collate_fn=cu.collate_patches)
    for report in (scaled, patches):
        assert_sound(report, "data-changed", "repeated-randomness", "lost-changes", "memory-growth")


def add_one(self, index):
    if self.rows is None:
        self.rows = np.load(self.path, mmap_mode="r+")
    self.rows[index] += 1
    return np.array(self.rows[index])


@pytest.mark.parametrize("rows", [40, 2**23])
@pytest.mark.parametrize("kind", ["mapped", "mapped late", "shared"])
def test_files_and_shared_memory_are_left_as_they_were(audit, tmp_path, kind, rows):
    file = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, (rows, 3))
    file[:] = 5
    stored = {"mapped": file, "mapped late": None, "shared": torch.tensor(file).share_memory_()}[kind]
    report = audit(Rows(add_one, rows, rows=stored, path=tmp_path / "rows.npy"), workers=0)
    assert found(report) == {"data-changed": "dataset.rows"}, report
    assert (np.load(tmp_path / "rows.npy") == 5).all() and (stored is None or (stored == 5).all())


def test_randomness_samplers_and_file_positions_are_left_as_they_were(audit, tmp_path):
    (tmp_path / "text").write_bytes(bytes(range(200)) * 9)
    generator, own = torch.Generator().manual_seed(0), random.Random(0)

    def state():
        generators = [torch.get_rng_state().tolist(), generator.get_state().tolist()]
        return pickle.dumps(
            [generators, random.getstate(), np.random.get_state(), own.getstate(), file.tell()]
        )

    with open(tmp_path / "text", "rb", buffering=0) as file:
        dataset = Rows(lambda self, i: torch.rand(1, 4, 4) * self.file.read(1)[0], file=file)
        before = state()
        report = audit(
            dataset, lambda x: x * own.random() * np.random.rand(), shuffle=True, generator=generator
        )
        assert state() == before
    # The dataset and the transform really ran.
    assert "read-fails" in report.passed and "one-draw" in found(report)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("read", "code", "words"),
    [
        (lambda _, i: 1 / (39 - i), "read-fails", "While reading dataset[39]: ZeroDivisionError"),
        (lambda _, i: torch.zeros(i), "read-fails", "While collating a batch"),
        (lambda _, i: os._exit(3), "read-fails", "exit"),
        pytest.param(
            lambda _, i: i == 39 and time.sleep(999),
            "read-hangs",
            "while reading dataset[39]",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_dataset_that_raises_dies_or_hangs(audit, read, code, words, workers):
    report = audit(Rows(read), workers=workers, audit={"timeout": 1 if code == "read-hangs" else 30})
    assert [finding.code for finding in report.findings] == [code] and words in report.findings[0].evidence
    assert not report.ok and not report.passed and len(report.skipped) == len(CODES) - 1


def compute(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_first_read_that_computes_for_long_is_no_hang(audit, tmp_path, workers):
    def read(self, index):
        if not (tmp_path / "compiled").exists():
            compute(2)
            (tmp_path / "compiled").touch()
        return index

    assert_sound(audit(Rows(read), workers=workers, audit={"timeout": 1}))
    assert (tmp_path / "compiled").exists()


@pytest.mark.slow
def test_a_read_that_computes_for_ever_is_a_hang(audit, monkeypatch):
    monkeypatch.setattr(sandbox, "EXTRA_BUSY_SECONDS", 1)
    (finding,) = audit(Rows(lambda *_: compute(999)), audit={"timeout": 1}).findings
    assert finding.code == "read-hangs" and "worked for 2 s while reading dataset[0]" in finding.evidence


@pytest.mark.slow
def test_a_first_read_that_imports_or_compiles_may_take_longer(audit, monkeypatch, tmp_path):
    monkeypatch.setattr(sandbox, "EXTRA_BUSY_SECONDS", 0)
    code = "import time\nend = time.process_time() + 2\nwhile time.process_time() < end: pass"
    (tmp_path / "heavy_package.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    assert_sound(audit(Rows(lambda _, i: __import__("heavy_package") and i), workers=0, audit={"timeout": 1}))


@pytest.mark.slow
@pytest.mark.parametrize("is_initialized", [True, False], ids=["in use", "only asked for"])
def test_with_cuda_the_audit_spawns(monkeypatch, is_initialized):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: is_initialized)
    if is_initialized:
        monkeypatch.setattr(os, "fork", None, raising=False)
    assert_sound(cu.audit(DataLoader(range(8), 4, collate_fn=cases.collate_on_cuda)), "data-changed")


def test_with_cuda_a_loader_that_cannot_be_pickled_is_still_read(audit, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert_sound(audit(Rows(cases.index_of, lock=threading.Lock()), workers=0), "data-changed")


def test_progress_is_shown_and_then_wiped(audit, capsys):
    audit(range(9), workers=0)
    output = capsys.readouterr()
    assert "Auditing" in output.err and "\n" not in output.err and not output.out


def test_unrelated_shared_memory_is_not_copied(audit, monkeypatch, tmp_path):
    def copy_and_record(source, size, mappings):
        with open(tmp_path / "sizes", "a") as log:
            print(size, file=log)
        return make_copy(source, size, mappings)

    make_copy = private_memory._temporary_copy
    monkeypatch.setattr(private_memory, "_temporary_copy", copy_and_record)
    unrelated = [torch.zeros(2**22, dtype=torch.uint8).share_memory_(), mmap.mmap(-1, 2**23)]
    used = torch.zeros(2**21, dtype=torch.uint8).share_memory_()
    assert_sound(audit(Rows(lambda self, i: int(self.rows[i]), rows=used), workers=0), "data-changed")
    sizes = set(map(int, (tmp_path / "sizes").read_text().split()))
    assert len(used) in sizes and not sizes & set(map(len, unrelated))


@pytest.mark.skipif(not _sandboxes.CAN_FORK, reason="needs Linux")
def test_the_audits_processes_end_when_its_caller_is_killed(monkeypatch):
    monkeypatch.setitem(_sandboxes.EARLY_TRIALS, "spawn-fails", lambda _: time.sleep(999))
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()
    dataset = Rows(lambda *_: sender.send("reading") or time.sleep(999))
    loader = DataLoader(dataset, num_workers=1, multiprocessing_context="fork")
    caller = context.Process(target=cu.audit, args=(loader,), kwargs={"timeout": 999})
    caller.start()
    assert receiver.poll(60)
    started = psutil.Process(caller.pid).children(recursive=True)
    caller.kill()
    caller.join()

    def running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 20
    while (left := list(filter(running, started))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        process.kill()
    assert len(started) == 3 and not left  # the trial, the sandbox that records, and its worker


@pytest.mark.parametrize("folder", ["site-packages", "dist-packages", "project"])
def test_a_librarys_own_notes_are_not_lost_changes_wherever_it_is_installed(
    audit, tmp_path, monkeypatch, folder
):
    (tmp_path / folder).mkdir()
    file = tmp_path / folder / "jitter.py"
    file.write_text(
        "class Jitter:\n    last = 0\n    def __call__(self, x):\n        self.last += 1\n        return x"
    )
    module = types.ModuleType("jitter")
    vars(module).update(runpy.run_path(str(file), run_name="jitter"), __file__=str(file))
    monkeypatch.setitem(sys.modules, "jitter", module)
    report = audit(Rows(lambda self, i: self.jitter(i), jitter=module.Jitter()))
    if folder == "project":
        assert found(report) == {"lost-changes": "dataset.jitter.last"}
    else:
        assert_sound(report, "lost-changes")


def test_a_transform_meets_the_same_random_numbers_in_every_audit(audit):
    drawn = []

    def transform(images):
        drawn.append((random.random(), np.random.rand(), torch.rand(()).item()))
        return images

    firsts = []
    for seed in (1, 2):
        for reseed in (random.seed, np.random.seed, torch.manual_seed):
            reseed(seed)
        audit(photos(), transform, workers=0)
        firsts.append(drawn[0])
        drawn.clear()
    assert firsts[0] == firsts[1]


def test_checks_that_cannot_run_are_skipped_not_passed(audit):
    report = audit(range(9), workers=0)
    assert report.passed[:3] == ["read-fails", "read-hangs", "data-changed"]
    assert report.skipped["repeated-stream"] == "the dataset is no stream."
    assert sorted([*report.passed, *report.skipped]) == sorted(CODES)
    assert report.skipped["not-shuffled"] == 'role is not "train".'
    assert report.skipped["repeated-randomness"] == "the loader has no workers."
    empty = audit([])
    assert set(empty.skipped.values()) == {"the loader gives no samples."} and not empty.ok


def test_a_failure_of_the_audit_itself_is_a_skip_and_not_blamed_on_the_loader(audit, monkeypatch):
    monkeypatch.setattr(_runner, "RELATIONS", [*_runner.RELATIONS, ("one-draw", lambda record: 1 / 0)])
    report = audit(range(9), workers=0)
    assert_sound(report, "data-changed", "samples-unseen")
    assert "ZeroDivisionError: division by zero" in report.skipped["one-draw"]


def test_so_is_a_failure_of_its_own_code_in_a_worker(audit, monkeypatch):
    monkeypatch.setattr(memory, "_MIN_ROWS", "many")
    report = audit(Rows(lambda self, i: self.rows[i], rows=list(range(40))))
    assert_sound(report)
    assert "TypeError" in report.skipped["memory-growth"]


def test_a_dataset_may_hold_a_data_frame(audit):
    frame = pytest.importorskip("pandas").DataFrame({"x": range(40)})
    assert_sound(audit(Rows(lambda self, i: self.frame.x[i], frame=frame), workers=0), "wrong-length")


def test_the_report_escapes_the_users_text():
    report = Report(
        [Finding("read-fails", "error", "dataset", "<script>\x1b[2J", "&")], [], {"one-draw": "<b>"}
    )
    assert "&lt;script&gt;" in report._repr_html_() and "one-draw: &lt;b&gt;" in report._repr_html_()
    assert "\x1b" not in str(report) and "ERROR [read-fails]" in str(report) and not report


def test_a_notebook_shows_a_findings_picture():
    report = Report([Finding("mask-values", "error", "sample", '"a"', "b", picture=b"PNG")], [], {})
    assert '<img src="data:image/png;base64,UE5H" alt="&quot;a&quot;"' in report._repr_html_()
    assert "PNG" not in str(report) + repr(report.findings)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"loader": Rows(abs)}, TypeError, "got a Rows"),
        ({"loader": iter([1])}, TypeError, "only once"),
        ({"model": torch.nn.ReLU()}, TypeError, "A ReLU does not"),
        ({"transform": [abs]}, TypeError, "transform must be callable"),
        ({"masks": {"mask": 21}}, TypeError, "range"),
        ({"role": "test"}, ValueError, '"train", "eval" or None'),
        ({"role": "eval", "validation": DataLoader([1])}, ValueError, "goes with a training loader"),
        ({"validation": 1}, TypeError, "validation must be a DataLoader"),
        ({"between_epochs": 1}, TypeError, "between_epochs must be callable"),
        ({"keypoints": torch.zeros(5, 2)}, TypeError, "keypoints must list keys"),
        ({"timeout": 0}, ValueError, "above zero"),
    ],
)
def test_bad_arguments(options, error, words):
    with pytest.raises(error, match=words):
        cu.audit(**{"loader": DataLoader([1])} | options)


def test_a_collate_function_may_need_whole_batches(audit):
    options = {"workers": 0, "batch_size": 60, "collate_fn": lambda x: torch.tensor(x).view(6, 10)}
    assert_sound(audit(range(180), **options), "data-changed")
    assert found(audit(range(200), **options)) == {"read-fails": "dataset"}  # at its last batch


def test_only_indices_that_the_sampler_gives_are_read(audit):
    assert_sound(audit(Rows(lambda _, i: 1 / (i % 2)), sampler=range(1, 40, 2)), "data-changed")
