"""Finds evaluation data that is still augmented, or random in another way."""

from collections import Counter

from ...._core.tree import show
from .._parts import content_hash, numeric_leaves
from .._report import Finding, Skip
from .._subject import Examples, Subject
from .._survey import varying_leaves
from .._transform_calls import infer_call_adapter, isolated_copy

_FIX = "Give the evaluation data a transform of its own, without random steps."
_CALLS = 24


def check(subject: Subject) -> list[Finding]:
    if subject.role != "eval":
        raise Skip('role is not "eval".')
    seen = subject.survey
    if subject.reader.is_stream:
        if all(len(reads) == 1 for reads in seen.reads) or (seen.varying() and not seen.ended):
            raise Skip("the stream's samples cannot be read again in the same order.")
        first, second = (Counter(reads[k].content for reads in seen.reads) for k in (0, -1))
        return (
            [] if first == second else _finding("dataset", "Two passes over the stream give other samples.")
        )
    for key, path in seen.varying():
        evidence = f"Reading dataset[{key!r}] again gives another {show(path)}."
        ran = [step for step in seen.steps if seen.calls[step]]
        if ran:
            return _finding(ran[0], f"{evidence} It passes through {ran[0]} ({seen.steps[ran[0]]}).")
        return _finding("dataset", evidence)
    for leaf, *_ in filter(None, map(varying_leaves, seen.batches)):
        return _finding(
            "collate_fn", f"Collating the same samples again gives another {show(leaf, 'batch')}."
        )
    return []


def check_transform(examples: Examples) -> list[Finding]:
    if examples.role != "eval" or examples.transform is None:
        raise Skip('role is not "eval".')
    with isolated_copy(examples.transform) as copy:
        call = infer_call_adapter(copy, examples.batch)
        results = (
            tuple(content_hash(x) for _, x in numeric_leaves(call(examples.batch))) for _ in range(_CALLS)
        )
        first = next(results)
        if all(result == first for result in results):
            return []
    return _finding("transform", "Given the same batch again, transform gives another result.")


def _finding(path: str, evidence: str) -> list[Finding]:
    return [Finding("random-evaluation", "error", path, evidence, _FIX)]
