"""Splitting a code cell into top-level statements, and finding the global names that each one uses."""

import ast
import functools
import re
import symtable
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from IPython.core.inputtransformer2 import TransformerManager

from . import released

_WRAPPING_MAGIC = re.compile(r"\A\s*%%(time|capture)\b.*")  # cell magics whose body is ordinary code
# Shell escapes, and the magics that install or start a shell, as IPython writes them out.
_SHELL = re.compile(
    r"get_ipython\(\)\.(system|getoutput"
    r"|run_\w+_magic\('(pip|conda|\w*mamba|uv|\w*sh|sx|script|rm|rmdir|mv|cp)')"
)


@dataclass(frozen=True, eq=False)
class Statement:
    code: str  # without comments, and in one layout, so that equal statements have equal text
    defines: frozenset[str]
    mutates: frozenset[str]  # `table[0] = 1` and `table.append(1)` mutate `table`
    reads: frozenset[str]
    checks: tuple[tuple[str, str], ...]  # the exercise and the answer's expression of each `lab.check`
    is_import: bool
    handed_out: bool = False  # whether its cell is known to be the course's, perhaps of another version

    @property
    def is_blank(self) -> bool:
        """Whether it holds a function whose body is still the lesson's `raise NotImplementedError`."""
        return re.search(r"def .*:\n +raise NotImplementedError$", self.code, re.MULTILINE) is not None

    @property
    def runs_a_shell(self) -> bool:
        return _SHELL.search(self.code) is not None


@functools.lru_cache(maxsize=4096)  # an update and a class both hold the same cells many times
def split(cell: str) -> list[Statement]:
    """Split a cell into statements. Raises SyntaxError for a cell that a kernel would not run either."""
    with warnings.catch_warnings(action="ignore"):
        try:
            python = TransformerManager().transform_cell(_WRAPPING_MAGIC.sub("", cell))
            return [_statement(node) for node in ast.parse(python).body]
        except (ValueError, RuntimeError, MemoryError) as error:  # null bytes, or nested too deeply
            raise SyntaxError(str(error)) from None


def _statement(node: ast.stmt) -> Statement:
    code = ast.unparse(node)
    symbols = list(_global_symbols(symtable.symtable(code, "cell", "exec")))
    defined = [symbol for symbol in symbols if symbol.is_assigned() or symbol.is_imported()]
    return Statement(
        code,
        defines=frozenset(symbol.get_name() for symbol in defined),
        mutates=frozenset(_mutated_names(node)),
        reads=frozenset(symbol.get_name() for symbol in symbols if symbol.is_referenced()),
        checks=tuple(_check_calls(node)),
        is_import=isinstance(node, ast.Import | ast.ImportFrom),
    )


def _global_symbols(scope: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    """Yield the names at the top level, and the globals that functions and classes use inside."""
    yield from (each for each in scope.get_symbols() if scope.get_type() == "module" or each.is_global())
    for child in scope.get_children():
        yield from _global_symbols(child)


def _mutated_names(node: ast.AST) -> Iterator[str]:
    """Yield `x` for each `x.a = ...`, `x[i] = ...` or bare `x.method()` outside a definition."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            yield from _root_name(node)
        case ast.Expr(value=ast.Call(func=ast.Attribute() | ast.Subscript() as method)):
            yield from _root_name(method)
    for child in ast.iter_child_nodes(node):
        yield from _mutated_names(child)


def _root_name(node: ast.AST) -> Iterator[str]:
    """Yield the `x` of `x.a[0].b`, or nothing if the chain does not start with a name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id


def _check_calls(node: ast.AST) -> Iterator[tuple[str, str]]:
    for call in ast.walk(node):
        if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] == "check":
            arguments = call.args + [keyword.value for keyword in call.keywords]
            match arguments:
                case [ast.Constant(str(exercise)), answer]:
                    yield released.current_id(exercise), ast.unparse(answer)
