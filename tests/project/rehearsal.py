"""A lesson with its long experiments cut short.

The solution runs each training and timing in full, once. Its other runs, with another start method and with
the exercises open, would only repeat them. There every cell runs, but a training has one seed and few steps.
"""

import contextlib
import functools
import io

import nbformat
import torch

from course_utils import lab

STEPS = 12  # more than one epoch in the lesson whose workers live through a training
BRIEF = 100  # a training of this many steps takes no time, and a lesson may print its result


def shorten_experiments():
    """Runs in the lesson's kernel. What the lesson prints stays the same."""
    fit, progress, timings = lab.fit, lab.progress, lab.timings

    def short_fit(model, batches, loss, steps, **options):
        return fit(model, batches, loss, steps if steps <= BRIEF else STEPS, **options)

    def first_seed_only(items, label):
        for item in progress(items, label):
            if not isinstance(items, range) or item == items[0]:
                yield item

    def one_round(jobs, rounds=9):
        for _ in progress(range(rounds + 1), "timing"):
            pass
        with contextlib.redirect_stdout(io.StringIO()):
            return timings(jobs, rounds=1)

    lab.fit = short_fit
    lab.progress = first_seed_only
    lab.timings = one_round
    torch.compile = functools.partial(torch.compile, backend="eager")


def shortened(notebook):
    start = f"import runpy\nrunpy.run_path({__file__!r})['shorten_experiments']()"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(start, execution_count=1))
    return notebook
