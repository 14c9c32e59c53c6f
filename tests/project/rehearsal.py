"""The further runs of a lesson, which do not repeat its long experiments.

The solution runs each training, timing and audit in full, once. Its other runs, with another start method,
other data or open exercises, would only repeat them. There a training has one seed and few steps, and an
experiment that no answer reaches is left out of the learner's copy.
"""

import ast
import contextlib
import functools
import io
import re
from collections import defaultdict
from pathlib import Path

import nbformat
import torch

from course_utils import lab
from course_utils.lab import material
from course_utils.lab.statements import split

EXPERIMENT = re.compile(r"cu\.(audit|profile)\(|lab\.(fit|progress|timings|torchrun)\(|workers(=|\": )[1-9]")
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


class Cell:
    """The global names that a code cell takes from other cells, and those that it gives them."""

    def __init__(self, cell, imported):
        self.cell = cell
        self.takes, self.gives, self.functions = set(), set(), {}
        for statement in split(cell.source):
            (node,) = ast.parse(statement.code).body
            loops = [each.target for each in ast.walk(node) if isinstance(each, ast.For)]
            counters = {each.id for loop in loops for each in ast.walk(loop) if isinstance(each, ast.Name)}
            self.takes |= (statement.reads | statement.mutates) - self.gives - counters - imported
            self.takes |= statement.defines if isinstance(node, ast.AugAssign) else set()
            self.gives |= (statement.defines | statement.mutates) - imported
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                self.functions[node.name] = statement.reads - imported


def cells_of(notebook):
    """Return the code cells. One that uses a function also takes what that function reads."""
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    imported = {
        name for cell in code for each in split(cell.source) if each.is_import for name in each.defines
    }
    cells = [Cell(cell, imported) for cell in code]
    functions = {}
    for cell in cells:
        functions |= cell.functions
        while more := set().union(*(functions.get(name, ()) for name in cell.takes)) - cell.takes:
            cell.takes |= more
    return cells


def reached_from(cells, is_origin):
    """Return the origins, and the cells that take a name from one, directly or through other cells."""
    reached, names = [], set()
    for cell in cells:
        if is_origin(cell) or cell.takes & names:
            reached.append(cell)
            names |= cell.gives
        else:
            names -= cell.gives
    return reached


def without_repeats(notebook):
    """Leave out each experiment that is the same as in the solution, with the cells that show its results.

    It is the same unless an answer reaches it. It stays if a cell that an answer reaches needs it, or a
    slider does.
    """
    cells = cells_of(notebook)
    changed = reached_from(cells, lambda each: material.is_exercise(each.cell))
    sliders = [each for each in cells if "lab.explore(" in each.cell.source]
    needed = []
    wanted = set().union(*(each.takes for each in sliders))  # they are moved after the last cell too
    for each in reversed(cells):
        if each in changed + sliders or each.gives & wanted:
            needed.append(each)
            wanted = wanted - each.gives | each.takes
    repeats = reached_from(cells, lambda each: each not in needed and EXPERIMENT.search(each.cell.source))
    for each in repeats:  # later cells may count on its imports
        imports = [statement.code for statement in split(each.cell.source) if statement.is_import]
        each.cell.update(source="\n".join(imports), outputs=[])
    return notebook


def run(notebook, folder, compare=False):
    """Run every code cell in a real kernel. With `compare`, each must also give the text that is stored."""
    import warm_kernels  # a lesson's kernel runs this file too, and cannot import that one

    with warm_kernels.client(folder) as kernel:
        for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
            messages = []
            reply = kernel.execute_interactive(
                cell.source, allow_stdin=False, timeout=warm_kernels.SECONDS, output_hook=messages.append
            )["content"]
            assert reply["status"] == "ok", "\n".join([cell.source, *reply.get("traceback", [])])
            if compare and "nbval-ignore-output" not in cell.metadata.get("tags", []):
                outputs = [message["content"] for message in messages if "comm" not in message["msg_type"]]
                found, stored = text_of(outputs), text_of(cell.outputs)
                assert found == stored, f"{cell.source}\ngave {found}\nand not {stored}"


def text_of(outputs):
    """Return the text of each stream and of the displays, without what nbval.cfg allows to differ."""
    texts = defaultdict(str)
    for output in outputs:
        if "text" in output:
            texts[output["name"]] += output["text"]
        elif "data" in output:
            texts["displays"] += output["data"].get("text/plain", "") + "\n"
    settings = Path(__file__).with_name("nbval.cfg").read_text("utf-8")
    for pattern, replacement in re.findall("^regex: (.*)\nreplace: (.*)", settings, re.MULTILINE):
        texts = {name: re.sub(pattern, replacement, text) for name, text in texts.items()}
    return texts
