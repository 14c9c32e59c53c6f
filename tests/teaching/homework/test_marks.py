"""Every version of every bug, its repairs and the false repairs, judged in this process."""

from dataclasses import replace

import pytest

from course_utils.teaching.class_list import Student
from course_utils.teaching.grading.marking import NOT_MARKED, Outcome, score
from course_utils.teaching.homework import choosing, probing, promises
from course_utils.teaching.homework.key import Bug, Key, bug_definitions
from tools import trial_homework as trial

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This DataLoader will create")]
BUGS = list(bug_definitions())


def assigned(planted, turn=0):
    """An assignment with these bugs. Consecutive turns go through every version of every bug's code."""
    drawn = choosing.choose(Key("hw", f"secret {turn}", 4, []), Student("A", {}), "A")
    versions = {}
    for name, entry in bug_definitions().items():
        choices = list(entry["faulty" if name in planted else "sound"])
        versions[name] = choices[turn % len(choices)]
    bugs = [Bug(name, "", "", "") for name in planted]
    return replace(drawn, bugs=bugs, versions=versions, sizes=replace(drawn.sizes, faces=1, batch_size=12))


def examine(notebook, sizes):
    names = {"__name__": "notebook"}
    for cell in notebook["cells"]:
        source = "".join(cell["source"])
        if source.startswith("## Look"):
            break
        if cell["cell_type"] == "code":
            # These lines would change the settings of the tests' process, or draw faces that nothing uses.
            lines = [line for line in source.splitlines() if "lab." not in line and "num_threads" not in line]
            exec("\n".join(lines), names)
    record = probing.Probe(sizes).record(names["training_batches"], names["validation_set"])
    return promises.examine(record, sizes)


def findings(assignment, *added):
    return examine(trial.notebook(assignment, list(added)), assignment.sizes)


def faults(assignment, *added):
    found = findings(assignment, *added)
    assert found.keys() == {"faults", "unjudged"} and not found["unjudged"], found
    return set(found["faults"])


def test_every_bug_has_a_check_and_a_second_repair_and_places_of_its_own():
    assert set(BUGS) == set(trial.OTHER_REPAIRS) <= set(promises.CHECKS)
    places = [
        {place for kind in ("faulty", "sound") for version in entry[kind].values() for place in version}
        - {"where"}
        for entry in bug_definitions().values()
    ]
    assert sum(map(len, places)) == len(set().union(*places))
    assert max(len(entry[kind]) for entry in bug_definitions().values() for kind in ("faulty", "sound")) == 4


def alone(bug):
    return assigned([bug], BUGS.index(bug))


def among_all(bug):
    return assigned(BUGS, BUGS.index(bug) + 1)


@pytest.mark.parametrize("planted", [[], BUGS], ids=["none", "all"])
def test_the_code_is_as_faulty_as_it_says(planted):
    assert faults(assigned(planted)) == set(planted)


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_alone_fails_only_its_own_check(bug):
    assert faults(alone(bug)) == {bug}


@pytest.mark.parametrize("bug", BUGS)
def test_a_repair_of_the_students_own_counts_while_all_other_bugs_remain(bug):
    assert faults(among_all(bug), trial.OTHER_REPAIRS[bug]) == set(BUGS) - {bug}


def test_those_two_tests_judge_every_version_of_every_bugs_code():
    for kind, assignment_for in [("sound", alone), ("faulty", among_all)]:
        versions = {bug: assignment_for(bug).versions for bug in BUGS}
        for name, entry in bug_definitions().items():
            assert {versions[bug][name] for bug in BUGS if bug != name} == set(entry[kind])


def test_a_pipeline_written_anew_with_the_libraries_is_sound():
    assignment = assigned(BUGS)
    assert examine(trial.rewritten(assignment), assignment.sizes) == {"faults": {}, "unjudged": {}}


@pytest.mark.parametrize(
    ("part", "hidden"),
    [
        ("mirror", ["mirror-names", "mirror-position", "augmented-validation"]),
        ("square", ["piling-squares", "stale-side"]),
        ("brightness", ["one-factor", "augmented-validation"]),
        ("shuffle", ["same-order", "lost-faces"]),
        ("crop", ["drifting-labels", "crop-labels", "repeated-crops"]),
        ("workers", ["repeated-crops", "stale-side"]),
        ("whole epochs", ["repeated-crops", "lost-faces"]),
        ("batches", ["repeated-crops", "one-factor"]),
    ],
)
def test_removing_a_part_mends_nothing_and_costs_one_mark(part, hidden):
    assignment = assigned(hidden)
    found = findings(assignment, trial.REMOVALS[part], trial.OTHER_REPAIRS["augmented-validation"])
    outcome = Outcome(dict.fromkeys(hidden, NOT_MARKED))
    score(outcome, found, assignment)
    assert outcome.solved == [] and outcome.broken == [found["faults"][part]]


SEEDED_BY_INDEX = """
    def read(self, index, inner=Faces.__getitem__):
        np.random.seed(index)
        return inner(self, index)
    Faces.__getitem__ = read
"""
ADDED_BRIGHTNESS = "def brighten(images):\n    return images + 0.2 * torch.rand(len(images), 1, 1, 1)"
DROPPED_LAST = """
    def DataLoader(*arguments, inner=DataLoader, **options):
        return inner(*arguments, **options, drop_last=True)
"""
HALF_SWAPPED = "def mirror(image, points):\n    return image.flip(-1), points[list(LAYOUT.flip_index)]"


@pytest.mark.parametrize(
    ("bug", "attempt", "failing"),
    [
        ("repeated-crops", SEEDED_BY_INDEX, {"repeated-crops"}),
        ("drifting-labels", trial.OTHER_REPAIRS["stale-side"], {"drifting-labels"}),  # fresh workers hide it
        ("one-factor", ADDED_BRIGHTNESS, {"brightness"}),
        ("mirror-names", HALF_SWAPPED, {"mirror-names", "mirror-position"}),
        ("stale-side", "def side_in(epoch):\n    return {first_side}", {"stale-side"}),
        ("lost-faces", DROPPED_LAST, {"lost-faces", "last batch"}),
        ("same-order", "EPOCHS = 1", {"epochs"}),
    ],
)
def test_a_false_repair_is_seen(bug, attempt, failing):
    assert set(findings(assigned([bug], turn=2), attempt)["faults"]) == failing


def test_what_was_sound_and_is_broken_costs_a_mark():
    mended = assigned(["one-factor", "lost-faces"])
    found = findings(assigned(["mirror-position"]))
    outcome = Outcome(dict.fromkeys(["first", "second"], NOT_MARKED))
    score(outcome, found, mended)
    assert (outcome.solved, len(outcome.broken), outcome.total) == (["first", "second"], 1, 1)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("HEIGHT = 70", "70 pixels high"),
        ("def brighten(images):\n    return torch.rand_like(images)", "no window of any that went in"),
        ("def brighten(images):\n    return images * torch.nan", "no window of any that went in"),
        ("def brighten(images):\n    pass", "Is a `return` missing?"),
        ("def brighten(images):\n    raise SystemExit", "SystemExit"),
        ("def training_batches(*arguments):\n    return []", "no batch"),
        ("def side_in(epoch):\n    return 8\nEPOCHS = 10**9", "goes on past 4 epochs"),
    ],
)
def test_a_pipeline_that_cannot_be_read_is_told_why(code, words):
    assert words in findings(assigned([]), code)["failure"]


@pytest.mark.parametrize(
    "recorded", ['{"faults": {}, "unjudged": {}}', "[]", "{", '{"runs": [[[[0, "AAAA", [1]]], 2]]}']
)
def test_a_kernel_can_only_hand_over_pictures_and_no_verdict(recorded):
    assert "cannot be read" in promises.examine(recorded, assigned([]).sizes)["failure"]
