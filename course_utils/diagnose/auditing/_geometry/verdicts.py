"""Running the checks on every target that the reads hold, and gathering the outcomes by code."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...._core.tree import show
from .._report import Finding, Skip
from .alignment import Alignment
from .registration import Registrar
from .slots import check_sides
from .views import CODES_BY_KIND, Reads
from .warping import check_field


@np.errstate(all="ignore")
def judge(stages: list[Reads]) -> dict[str, list[Finding] | Skip]:
    """Report each fault at the first stage that has it. A code is skipped only if nothing decided it."""
    outcomes: dict[str, list[Finding] | Skip] = {}
    for reads in stages:
        reported = {code for code, outcome in outcomes.items() if isinstance(outcome, list) and outcome}
        for code, check in _checks(reads, Registrar(budget=2000)):
            try:
                findings = [] if code in reported else check()
                earlier = outcomes.get(code)
                outcomes[code] = earlier + findings if isinstance(earlier, list) else findings
            except Skip as skip:
                outcomes.setdefault(code, skip)
    return outcomes


def _checks(reads: Reads, registrar: Registrar) -> Iterator[tuple[str, Callable[[], list[Finding]]]]:
    """Yield the checks of the first six targets."""
    views = reads.rounds[0]
    targets = {path: target for view in reversed(views) for path, target in view.items()}
    for path, target in list(targets.items())[:6]:
        is_guess = target.basis == "shape"
        if is_guess and len(target.shape) == 1 and np.mean([path in view for view in views]) < 0.75:
            continue  # a row whose length varies, as a caption's tokens do, fits only by chance
        where = show(path, reads.root).replace("[Ellipsis]", "[...]")
        code = CODES_BY_KIND[target.kind]
        may_be_disparity = is_guess and target.is_dense and target.shape[0] == 1 and len(target.frames) == 2
        if code == "flow-mismatch" or (may_be_disparity and np.nanmax(np.abs(target.values)) > 1):
            yield "flow-mismatch", partial(check_field, reads, path, where, registrar)
        if code != "flow-mismatch":
            alignment = Alignment(reads, path, where, registrar)
            yield code, alignment.check
            if alignment.has_slots:
                yield "sides-not-swapped", partial(check_sides, alignment.pairs, alignment.consensus, where)
