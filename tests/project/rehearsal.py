"""A lesson with its long experiments cut short.

The solution runs each training and timing in full, once. Its other runs, with another start method and with
the exercises open, would only repeat them. There every cell runs, but a training has one seed and few steps.
"""

import ast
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
    fit, progress, time_ms = lab.fit, lab.progress, lab.time_ms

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
            return time_ms(jobs, rounds=1)

    lab.fit = short_fit
    lab.progress = first_seed_only
    lab.time_ms = one_round
    torch.compile = functools.partial(torch.compile, backend="eager")


def without_claims_about_training(sources):
    """The cells' code without the asserts that read a result of `lab.fit`, however indirectly."""
    trained = set()

    def uses_training(node):
        return "lab.fit(" in ast.unparse(node) or bool(names(node, ast.Load) & trained)

    class DropClaims(ast.NodeTransformer):
        def visit_Assert(self, node):
            return ast.Pass() if uses_training(node) else node

    for source in sources:
        statements = []
        for statement in ast.parse(source).body:
            if uses_training(statement):
                trained |= bound_names(statement)
            else:
                trained -= bound_names(statement)
            statements.append(DropClaims().visit(statement))
        code = ast.unparse(ast.Module(statements, type_ignores=[]))
        yield source if code == ast.unparse(ast.parse(source)) else code


def names(node, context):
    found = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))
    return {name.id for name in found if isinstance(name.ctx, context)}


def bound_names(statement):
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Assign):  # without the variables of a comprehension
        return {name for target in statement.targets for name in names(target, ast.Store)}
    return names(statement, ast.Store)


def shortened(notebook):
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell, source in zip(
        cells, without_claims_about_training([cell.source for cell in cells]), strict=True
    ):
        cell.source = source
    start = f"import runpy\nrunpy.run_path({__file__!r})['shorten_experiments']()"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(start, execution_count=1))
    return notebook
