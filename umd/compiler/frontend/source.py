"""A kernel's source, parsed once, with its expressions compiled for Python to evaluate."""

import ast
import contextlib
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

from accelemu.umd.compiler.errors import CompileError

_SUPPORTED = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Pass),
    *(ast.For, ast.While, ast.If, ast.Assert, ast.Return),
)
_REFUSED = (ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr)


class Source:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        try:
            lines, first = inspect.getsourcelines(function)
            node = ast.parse(textwrap.dedent("".join(lines))).body[0]
        except (OSError, TypeError, SyntaxError):
            raise CompileError(
                f"the source of {function.__name__} cannot be read; define it in a file or notebook"
            ) from None
        self.path = function.__code__.co_filename
        ast.increment_lineno(node, first - 1)
        if not isinstance(node, ast.FunctionDef):
            raise CompileError("a kernel is a plain `def`", self.where(node))
        for inner in (each for statement in node.body for each in ast.walk(statement)):
            refused = isinstance(inner, ast.stmt) and not isinstance(inner, _SUPPORTED)
            looped_else = isinstance(inner, ast.For | ast.While) and inner.orelse
            if refused or looped_else or isinstance(inner, _REFUSED):
                word = "`else` after a loop" if looped_else else _spelling(inner)
                raise CompileError(f"a kernel cannot use {word}", self.where(inner))
        self.messages = {
            each.lineno: ast.unparse(each.test)
            for each in ast.walk(node)
            if isinstance(each, ast.Assert)
        }
        self.body = [ast.fix_missing_locations(_Lazy().visit(each)) for each in node.body]
        self._code: dict[ast.AST, CodeType] = {}

    def where(self, node: Any) -> str:
        return f"{self.path}:{node.lineno}"

    def code(self, node: ast.stmt | ast.expr) -> CodeType:
        if node not in self._code:
            if isinstance(node, ast.stmt):
                self._code[node] = compile(ast.Module([node], []), self.path, "exec")
            else:
                self._code[node] = compile(ast.Expression(node), self.path, "eval")
        return self._code[node]

    def surroundings(self) -> dict[str, Any]:
        """Its globals and its closure, as they are now."""
        function, names = self.function, dict(self.function.__globals__)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # It has no value yet.
                names[name] = cell.cell_contents
        return names


def assigned(statements: Iterable[ast.AST]) -> list[str]:
    return list(dict.fromkeys(name for statement in statements for name in _targets(statement)))


@functools.lru_cache(4096)
def _targets(statement: ast.AST) -> tuple[str, ...]:
    """The search for tiles records a kernel many times."""
    nodes = ast.walk(statement)
    return tuple(n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))


def _spelling(node: ast.AST) -> str:
    return (
        "`:=`"
        if isinstance(node, ast.NamedExpr)
        else f"`{ast.unparse(node).split()[0].strip(':(')}`"
    )


class _Lazy(ast.NodeTransformer):
    """`and`, `or`, `not` and `x if c else y` cannot be overloaded, so they become calls."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        name = "__all_of__" if isinstance(node.op, ast.And) else "__any_of__"
        return _call(name, node, *node.values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call("__not__", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        return _call("__choose__", node, node.test, node.body, node.orelse)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        sides = [node.left, *node.comparators]
        links = [ast.Compare(sides[i], [op], [sides[i + 1]]) for i, op in enumerate(node.ops)]
        return _call("__all_of__", node, *links) if len(links) > 1 else node


def _call(name: str, original: ast.expr, *operands: ast.expr) -> ast.expr:
    none = ast.arguments([], [], None, [], [], None, [])
    thunks: list[ast.expr] = [ast.Lambda(none, operand) for operand in operands]
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), thunks, []), original)
