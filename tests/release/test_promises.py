"""Programs and files that were made with a release keep working. recording.py wrote the records."""

import json

import pytest
import recording
import torch
from recording import BACKENDS, build, plain, seeded, typed, with_backend
from support import assert_same, python
from torch.utils.data import RandomSampler

import course_utils as cu
from course_utils import augment as T
from course_utils import lab
from course_utils.lab import released
from course_utils.lab.exercises import judges

RELEASES = sorted(path.parent for path in recording.HERE.glob("*/interface.json"))
INTERFACES = {path.name: json.loads((path / "interface.json").read_text("utf-8")) for path in RELEASES}
REPLAYS = {path.name: torch.load(path / "replays.pt", weights_only=True) for path in RELEASES}
DOCUMENTED = set(recording.DOCUMENTED.read_text("utf-8").split())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")
each_release = pytest.mark.parametrize("release", INTERFACES)
each_case = pytest.mark.parametrize(
    ("release", "text"), [(release, text) for release, record in REPLAYS.items() for text in record["cases"]]
)


@pytest.fixture(scope="module")
def received():
    return recording.results()


@pytest.fixture(scope="module")
def checkpoints():
    pytest.importorskip("numpy", "2", reason="NumPy 1 cannot open these pickles, which NumPy 2 wrote")
    return {path.name: torch.load(path / "checkpoint.pt", weights_only=False) for path in RELEASES}


def accepts_the_same_calls(old, new):
    """Whether every old parameter is in its place, still optional if it was, and new ones are optional."""
    # Every transform without arguments shows the *args and **kwargs of nn.Module, which refuses them.
    old = [[name, kind, default and "optional"] for name, kind, default in old if not kind.startswith("VAR")]
    required = {name for name, _, default in old if default is None}
    new = [[name, kind, None if name in required else default] for name, kind, default in new]
    positional = [each for each in old if each[1] in POSITIONAL]
    added = [each for each in new if each not in old]
    return (
        new[: len(positional)] == positional
        and all(each in new for each in old)
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def assert_same_members(name, value, recorded):
    now = recording.describe(value)
    for member, old in recorded.items():
        if member and f"{name}.{member}" not in DOCUMENTED:
            continue
        assert member in now, f"{name}.{member} is gone"
        if old:
            assert accepts_the_same_calls(old, now[member]), f"{name}.{member}: {old} became {now[member]}"
        elif old == [] and member == "" and not isinstance(value, type):
            assert accepts_the_same_calls([], now[member]), f"{name} now requires an argument"


def assert_recorded_pixels(actual, expected):
    """Another processor may round an image by one level. Everything else must be as it was."""
    actual, expected = plain(actual), dict(expected)
    image, wanted = actual.pop("image"), expected.pop("image")
    assert_same(actual, expected, atol=1e-4)
    assert_same(image, wanted, atol=1e-4 if wanted.is_floating_point() else 1)
    if torch.backends.cpu.get_cpu_capability().startswith("AVX") and not wanted.is_floating_point():
        assert (image != wanted).float().mean() < 0.002


def test_the_first_release_is_recorded_with_every_one_of_its_transforms():
    prefix = "course_utils.augment:"
    names = {name.removeprefix(prefix) for name in INTERFACES["0.1.0"]["names"] if name.startswith(prefix)}
    cases = " ".join(REPLAYS["0.1.0"]["cases"])
    assert len(names) == 23
    assert [name for name in names if f"T.{name}(" not in cases] == ["InterpolationMode"]


@each_release
def test_documented_names_keep_their_arguments(release):
    names = INTERFACES[release]["names"]
    assert {"course_utils:collate", "course_utils.augment:Compose"} <= DOCUMENTED & set(names)
    for name in DOCUMENTED & set(names):
        value = recording.resolve(name)
        if names[name]:
            assert_same_members(name, value, names[name])


@each_release
def test_results_keep_their_attributes(release, received):
    for call, recorded in INTERFACES[release]["results"].items():
        assert_same_members(call, type(received[call]), recorded)


@pytest.mark.parametrize(
    ("later", "accepted"),
    [
        (lambda a, b=1, *, c=2: 0, True),
        (lambda a, b=1, d=3, *, e=4, c=2: 0, True),
        (lambda a=0, b=1, *, c=2: 0, True),
        (lambda a, b, *, c=2: 0, False),
        (lambda a, b=2, *, c=2: 0, True),
        (lambda a, d=3, b=1, *, c=2: 0, False),
        (lambda x, b=1, *, c=2: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a, b=1: 0, False),
        (lambda a, b=1, *, c=2, d: 0, False),
    ],
)
def test_a_changed_signature_is_noticed(later, accepted):
    old = recording.parameters(lambda a, b=1, *, c=2: 0)
    assert accepts_the_same_calls(old, recording.parameters(later)) == accepted


@each_release
def test_commands_keep_their_flags(release):
    now = recording.command_line()
    for command, flags in INTERFACES[release]["commands"].items():
        assert set(flags) <= set(now[command]), command


@each_release
def test_exercise_ids_and_finding_codes_stay(release, received):
    report = received["audit"]
    codes = {*report.passed, *report.skipped, *(finding.code for finding in report.findings)}
    assert set(INTERFACES[release]["findings"]) <= codes
    assert set(map(released.current_id, INTERFACES[release]["exercises"])) <= set(judges())


@each_case
@pytest.mark.parametrize("name", BACKENDS)
def test_stored_parameters_replay_to_the_same_pixels(release, text, name):
    case, batch = REPLAYS[release]["cases"][text], typed(REPLAYS[release]["inputs"])
    replayed = with_backend(build(text), name)(batch, params=case["params"])
    assert_recorded_pixels(replayed, case["outputs"][name])


@each_case
def test_a_pickled_pipeline_replays_and_draws_as_a_new_one_does(release, text, checkpoints):
    transform, batch = checkpoints[release]["transforms"][text], typed(REPLAYS[release]["inputs"])
    assert type(transform) is type(build(text))
    case = REPLAYS[release]["cases"][text]
    assert_recorded_pixels(transform(batch, params=case["params"]), case["outputs"]["numba"])
    assert_same(transform(batch, seeded())["image"], build(text)(batch, seeded())["image"])


@each_release
@pytest.mark.slow
def test_a_checkpoint_loads_where_nothing_has_been_imported(release):
    path = recording.HERE / release / "checkpoint.pt"
    code = "import sys, torch; print(len(torch.load(sys.argv[1], weights_only=False)['transforms']))"
    assert int(python("-c", code, str(path)).stdout) == len(REPLAYS[release]["cases"])


@each_release
def test_a_pipeline_loads_with_weights_only_once_its_classes_are_allowed(release):
    classes = [T.Compose, T.RandomCrop, T.RandomHorizontalFlip, T.ToDtype, cu.KeypointLayout]
    with torch.serialization.safe_globals([*classes, torch.nn.ModuleList]):
        pipeline = torch.load(recording.HERE / release / "pipeline.pt", weights_only=True)
    assert pipeline(typed(REPLAYS[release]["inputs"]))["image"].shape == (8, 3, 12, 12)


@each_release
def test_a_sampler_resumes_from_its_stored_state_and_from_its_pickle(release, checkpoints):
    stored = checkpoints[release]
    new = cu.ScaledBatchSampler(RandomSampler(range(8)), 3, False, (0.5, 1.5))
    for sampler in (new, stored["sampler"]):
        sampler.load_state_dict(stored["state"])
        assert list(sampler) == stored["rest of the epoch"] != []


@each_release
def test_pickled_datasets_give_the_same_samples(release, checkpoints):
    stored = checkpoints[release]
    assert_same([stored["scaled"][key] for key in stored["keys"]], stored["scaled samples"], atol=1)
    torch.manual_seed(recording.SEED)
    patches = stored["patches"][0]
    torch.manual_seed(recording.SEED)
    assert_same(patches, cu.PatchDataset(stored["patches"].dataset, 5, 2)[0])
    assert stored["portable"][2]["name"] == "c"


@each_release
def test_other_pickled_objects_open_whole(release, checkpoints, received):
    stored = checkpoints[release]
    assert stored["settings"].strength == 0.5
    assert [type(target) for target in stored["targets"]] == [cu.Flow, cu.Disparity, cu.Visibility]
    if release not in ("0.1.0", "0.2.0"):
        assert_same(stored["label"], cu.Label([0.25, 3.0]))
    assert "ERROR [one-draw]" in str(stored["report"])
    assert f"Bottleneck: {stored['profile'].bottleneck}" in str(stored["profile"])
    assert stored["check"].status == "wrong"
    assert stored["networks"] == [type(lab.landmark_net()), type(lab.segmentation_net())]
    assert stored["keypoint dataset"] is type(received["load_keypoints"])
