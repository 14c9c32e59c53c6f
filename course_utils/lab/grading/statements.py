"""A code cell as its top-level statements, with the global names that each sets and reads."""

import ast
import re
import symtable
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from IPython.core.inputtransformer2 import TransformerManager

_WRAPPER = re.compile(r"\A\s*%%(time|capture)\b.*")  # cell magics whose body is ordinary code
# Shell escapes, and the magics that install or start a shell, as IPython writes them out.
_SHELL = re.compile(
    r"get_ipython\(\)\.(system|getoutput|run_\w+_magic\('(pip|conda|\w*mamba|uv|\w*sh|sx|script)')"
)


@dataclass(frozen=True, eq=False)
class Statement:
    code: str  # without comments, and in one layout, so that equal statements have equal text
    sets: frozenset[str]
    changes: frozenset[str]  # `table[0] = 1` and `table.append(1)` change `table`
    reads: frozenset[str]
    checks: tuple[tuple[str, str], ...]  # the exercise and the answer's expression of each `lab.check`
    is_import: bool

    @property
    def is_blank(self) -> bool:
        return re.search(r"def .*:\n +raise NotImplementedError$", self.code, re.MULTILINE) is not None

    @property
    def runs_a_shell(self) -> bool:
        return _SHELL.search(self.code) is not None


def split(cell: str) -> list[Statement]:
    """Raises SyntaxError for a cell that a kernel would not run either."""
    with warnings.catch_warnings(action="ignore"):
        try:
            python = TransformerManager().transform_cell(_WRAPPER.sub("", cell))
            return [_statement(node) for node in ast.parse(python).body]
        except (ValueError, RuntimeError, MemoryError) as error:  # null bytes, or nested too deeply
            raise SyntaxError(str(error)) from None


def _statement(node: ast.stmt) -> Statement:
    code = ast.unparse(node)
    top = symtable.symtable(code, "cell", "exec")
    names = [
        symbol
        for table in _tables(top)
        for symbol in table.get_symbols()
        if table is top or symbol.is_global()
    ]
    return Statement(
        code,
        sets=frozenset(name.get_name() for name in names if name.is_assigned() or name.is_imported()),
        changes=frozenset(_changed(node)),
        reads=frozenset(name.get_name() for name in names if name.is_referenced()),
        checks=tuple(_checks(node)),
        is_import=isinstance(node, ast.Import | ast.ImportFrom),
    )


def _tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables(child)


def _changed(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return
    target = node.value.func if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else node
    if isinstance(target, ast.Attribute | ast.Subscript) and (
        target is not node or isinstance(target.ctx, ast.Store)
    ):
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            yield target.id
    for child in ast.iter_child_nodes(node):
        yield from _changed(child)


def _checks(node: ast.AST) -> Iterator[tuple[str, str]]:
    for call in ast.walk(node):
        if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] == "check":
            match [*call.args, *(keyword.value for keyword in call.keywords)]:
                case [ast.Constant(str(exercise)), answer]:
                    yield exercise, ast.unparse(answer)
