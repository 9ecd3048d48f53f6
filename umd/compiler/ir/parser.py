"""Reads back what the printer wrote, perhaps edited. The text is parsed, and never executed."""

import ast
import math
import re
from typing import Any

import attrs

from accelemu.uapi.cmd.tiles import NUMPY_TYPES, DType
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    For,
    Function,
    If,
    Module,
    Op,
    Ref,
    Statement,
    Tensor,
    While,
    Window,
)
from accelemu.umd.compiler.ir.printer import FORMAT
from accelemu.umd.compiler.ir.scalars import Expr, Scalar, Var

SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_TYPES = {DType(dtype).name.lower(): DType(dtype) for dtype in NUMPY_TYPES}


def parse(text: str, path: str = "<ir>") -> Module:
    """`path` is for messages."""
    try:
        tree = ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError) as error:
        raise CompileError(str(error.args[0]), f"{path}:{getattr(error, 'lineno', 1)}") from None
    match tree.body:
        case [ast.Expr(ast.Call(ast.Name("ir")) as header), *definitions] if definitions:
            fields = _Parser(path).keywords(header)
        case _:
            raise CompileError("IR starts with `ir(format=1, ...)` and has functions", f"{path}:1")
    if fields.get("format") != FORMAT:
        message = f"this release reads IR format {FORMAT}, not {fields.get('format')}"
        raise CompileError(message, f"{path}:{header.lineno}")
    return Module(tuple(_Parser(path).parse(node) for node in definitions), fields.get("after", ""))


class _Parser:
    def __init__(self, path: str) -> None:
        self._path = path
        self._function = Function("")

    def parse(self, node: ast.stmt) -> Function:
        function = self._function
        match node:
            case ast.FunctionDef(decorator_list=[ast.Call(ast.Name("launch")) as launch]):
                function.name, fields = node.name, self.keywords(launch)
            case _:
                raise self._error(node, "a function under `@launch(...)`")
        function.level, function.blocks = fields.get("level", "tile"), fields.get("blocks", 1)
        for parameter in node.args.args:
            name = parameter.arg
            match parameter.annotation:
                case ast.Name("int"):
                    function.scalars += (name,)
                case ast.Call(ast.Name("temporary"), [inner]):
                    function.tensors[name] = Tensor(name, *self._type(inner), temporary=True)
                case other:
                    function.tensors[name] = Tensor(name, *self._type(other or parameter))
        function.body = self._block(node.body)
        for name in walk.scalars_written(function.body):
            function.fresh(name)
        return function

    def keywords(self, call: ast.Call) -> dict[str, Any]:
        return {str(keyword.arg): self._operand(keyword.value) for keyword in call.keywords}

    def _block(self, nodes: list[ast.stmt]) -> Block:
        return tuple(each for node in nodes if (each := self._statement(node)) is not None)

    def _statement(self, node: ast.stmt) -> Statement | None:
        match node:
            case ast.Pass():
                return None
            case ast.AnnAssign(ast.Name(name), annotation, None | ast.Call() as call):
                dtype, shape = self._type(annotation)
                fields = self.keywords(call) if call else {}
                kinds = {"scope": str, "copies": int, "address": int}
                if len(shape) != 2 or any(type(v) is not kinds.get(k) for k, v in fields.items()):
                    raise self._error(
                        node, "TYPE[ROWS, COLUMNS] = buffer(scope=, copies=, address=)"
                    )
                self._function.buffers[name] = Buffer(name, dtype, shape[0], shape[1], **fields)
                return None
            case ast.For(
                ast.Name(name), ast.Call(ast.Name("range" | "parallel" as kind), [a, b, c])
            ):
                start, stop, step = map(self._scalar, (a, b, c))
                return For(Var(name), start, stop, step, self._block(node.body), kind == "parallel")
            case ast.While(test, body):
                return While(self._scalar(test), self._block(body))
            case ast.If(test, body, orelse):
                return If(self._scalar(test), self._block(body), self._block(orelse))
            case ast.Expr(ast.Call() as call):
                return self._op(None, call)
            case ast.Assign([target], value):
                dst = self._operand(target)
                if isinstance(value, ast.Call):
                    scalar = ast.unparse(value.func) in ("min", "max") and isinstance(dst, Var)
                    if not scalar:
                        return self._op(dst, value)
                if isinstance(dst, Var):
                    return Assign(dst, self._scalar(value))
        raise self._error(node, "a statement of the IR")

    def _op(self, dst: Any, call: ast.Call) -> Op:
        if not re.fullmatch(r"[\w.]+", ast.unparse(call.func)):
            raise self._error(call, "an op")
        attributes, args = self.keywords(call), tuple(map(self._operand, call.args))
        pipe, where = attributes.pop("pipe", ""), f"{self._path}:{call.lineno}"
        return Op(ast.unparse(call.func), dst, args, attributes, pipe, where)

    def _operand(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() | str() as value):
                return value
            case ast.Name("inf" | "nan" as name):
                return math.inf if name == "inf" else math.nan
            case ast.Name(name):
                return Ref(name) if name in self._function.buffers else Var(name)
            case ast.UnaryOp(ast.USub(), inner):
                value = self._operand(inner)
                return -value if isinstance(value, float) else -self._scalar(inner)
            case ast.Attribute(inner, "T"):
                return attrs.evolve(self._ref(inner), transposed=True)
            case ast.Subscript(ast.Attribute(inner, "part"), ast.Tuple([_, _, _, _] as sizes)):
                part: Any = tuple(map(self._scalar, sizes))
                return attrs.evolve(self._ref(inner), part=part)
            case ast.Subscript(
                ast.Attribute(ast.Name(name), "window"), ast.Tuple([_, _, _, _] as sizes)
            ):
                return Window(name, *map(self._scalar, sizes))
            case ast.Subscript(inner, slot):
                return attrs.evolve(self._ref(inner), slot=self._scalar(slot))
            case ast.Call(ast.Name("min" | "max" as extreme), [a, b]):
                return scalars.binary(extreme, self._scalar(a), self._scalar(b))
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in SYMBOLS:
                symbol, left, right = SYMBOLS[type(op)], self._scalar(a), self._scalar(b)
                if symbol in (">", ">="):
                    symbol, left, right = symbol.replace(">", "<"), right, left
                if symbol in ("//", "%") and right == 0:
                    return scalars.Binary(symbol, left, right)
                return scalars.binary(symbol, left, right)
        raise self._error(node, "an operand")

    def _ref(self, node: ast.expr) -> Ref:
        if not isinstance(ref := self._operand(node), Ref):
            raise self._error(node, "a declared tile")
        return ref

    def _scalar(self, node: ast.expr) -> Expr:
        if not isinstance(value := self._operand(node), int | Scalar):
            raise self._error(node, "an integer expression")
        return value

    def _type(self, node: ast.expr | ast.arg) -> tuple[DType, tuple[Expr, ...]]:
        match node:
            case ast.Subscript(ast.Name(name), sides) if name in _TYPES:
                listed = sides.elts if isinstance(sides, ast.Tuple) else [sides]
                return _TYPES[name], tuple(map(self._scalar, listed))
        raise self._error(node, f"a type such as f16[64, 32], of {', '.join(_TYPES)}")

    def _error(self, node: ast.stmt | ast.expr | ast.arg, expected: str) -> CompileError:
        found = ast.unparse(node).splitlines()[0]
        return CompileError(f"expected {expected}, not `{found}`", f"{self._path}:{node.lineno}")
