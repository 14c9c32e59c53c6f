"""Drawing a student's bugs and sizes from the key's secret."""

import hmac
import itertools
import random
from collections import Counter

from ..class_list import Student
from ..students import file_stem
from .key import Assignment, Bug, Key, Sizes, bug_definitions

BUGS = 4  # by default
MAX_BUGS = 8
# A window is never square, so that taking its height for its width shows.
_WINDOWS = list(itertools.permutations(range(74, 89), 2))


def choose(key: Key, student: Student, label: str) -> Assignment:
    """Draw an assignment. Bugs and windows that the key has already come again only when all are used."""
    rng = random.Random(_digest(key, "choice", label))
    used_bugs = Counter(frozenset(bug.name for bug in each.bugs) for each in key.assignments)
    choices = _balanced_choices(key.bugs_each)
    planted = min(rng.sample(choices, len(choices)), key=used_bugs.__getitem__)
    used_windows = Counter((each.sizes.height, each.sizes.width) for each in key.assignments)
    height, width = min(rng.sample(_WINDOWS, len(_WINDOWS)), key=used_windows.__getitem__)
    sizes = Sizes(
        faces=rng.randrange(400, 500),
        seed=rng.randrange(10**6),
        batch_size=rng.randint(12, 20),
        height=height,
        width=width,
        first_side=rng.randint(6, 11),
        growth=rng.randint(2, 4),
        brightness_percent=rng.randint(15, 35),
    )
    bugs = []
    versions = {}
    for name, entry in bug_definitions().items():
        versions[name] = rng.choice(list(entry["faulty" if name in planted else "sound"]))
        if name in planted:
            bugs.append(Bug(name, entry["what"], entry["faulty"][versions[name]]["where"], entry["lesson"]))
    ending = f"_{key.homework}.ipynb"
    taken = {each.file.removesuffix(ending).casefold() for each in key.assignments}
    ticket = f"{key.homework}:{_digest(key, 'ticket', label)[:12]}"
    file = file_stem(label, taken) + ending
    return Assignment(label, student.name, student.ids, file, ticket, bugs, sizes, versions)


def _digest(key: Key, purpose: str, label: str) -> str:
    """Derive a value from which neither the secret nor the value for another purpose can be worked out."""
    return hmac.new(key.secret.encode(), f"{purpose} {label}".encode(), "sha256").hexdigest()


def _balanced_choices(count: int) -> list[frozenset[str]]:
    """List the sets of bugs of which half make samples false, so that all students have similar work."""
    false_samples = {name for name, entry in bug_definitions().items() if entry["family"] == "false samples"}
    choices = map(frozenset, itertools.combinations(bug_definitions(), count))
    return [choice for choice in choices if len(choice & false_samples) == (count + 1) // 2]
