"""Reads a `PrimFunc` of the apache-tvm package into `nests`.

TIR has no source lines, so a stage is placed at its line of the function's TVMScript.
"""

import keyword
import linecache
import re
import zlib
from typing import Any

from accelemu.uapi.cmd.tiles import DType
from accelemu.uapi.errors import InputError
from accelemu.uapi.extras import require
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.nodes import INTEGERS, Function
from accelemu.umd.compiler.ir.scalars import Expr, Scalar, binary
from accelemu.umd.compiler.lanes import floats, formulas
from accelemu.umd.tvm.nests import Apply, Array, Load, Loop, Nests, Node, Stage, Statement

_TYPES = {
    "float32": DType.F32,
    "float16": DType.F16,
    "bfloat16": DType.BF16,
    "bool": DType.I8,
    "int8": DType.I8,
    "uint8": DType.U8,
    "int16": DType.I16,
    "int32": DType.I32,
}
_OPERATORS = {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "FloorDiv": "//",
    "FloorMod": "%",
    "Div": "/",
    "Mod": "rem",
    "Min": "min",
    "Max": "max",
    "And": "&",
    "Or": "|",
    "EQ": "==",
    "NE": "!=",
    "LT": "<",
    "LE": "<=",
    "GT": "<",
    "GE": "<=",
}
_CALLS = {"if_then_else": "select", "round": "rint"}
"""Unlike C's, TVM's `round` takes a half to the even side."""
_SPATIAL, _REDUCE = 0, 2
_PARALLEL = 1


def read(scheduled: Any, name: str | None) -> tuple[Nests, str]:
    """From a `Schedule`, an `IRModule` of one function, or a `PrimFunc`. Also gives its script."""
    tvm, function = require("tvm", "tvm"), getattr(scheduled, "mod", scheduled)
    if isinstance(function, tvm.IRModule):
        if len(functions := list(function.functions.values())) != 1:
            raise InputError(
                f"this module has {len(functions)} functions; give one, as mod['main']"
            )
        function = functions[0]
    if type(function).__name__ != "PrimFunc":
        kind = type(scheduled).__name__
        raise InputError(f"expected TVM's Schedule, IRModule or PrimFunc, not a {kind}")
    name = _identifier(name or str((function.attrs or {}).get("global_symbol", "main")))
    reader = _Reader(script := str(function.script()) + "\n")
    parameters = tuple(map(reader.array, function.params))
    return Nests(name, parameters, reader.statements(function.body, 1)), script


def _identifier(name: str) -> str:
    word = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII) or "_"
    return f"{word}_" if keyword.iskeyword(word) else word


class _Reader:
    def __init__(self, script: str) -> None:
        self._path, self._lines = (
            f"<tir {zlib.crc32(script.encode()):08x}>",
            script.splitlines(True),
        )
        linecache.cache[self._path] = (len(script), None, self._lines, self._path)
        self._names = Function("")
        self._arrays: dict[int, Array] = {}
        self._values: dict[int, Node] = {}
        self._line = self._find("def ", 0)

    def array(self, buffer: Any) -> Array:
        if buffer.id_ not in self._arrays:
            kind = buffer.ty
            if type(kind).__name__ != "BufferType":
                raise self._refuse(f"the parameter {buffer.name} is not a buffer")
            if len(kind.strides) or not all(hasattr(side, "value") for side in kind.shape):
                raise self._refuse(f"{buffer.name} must have a constant shape, and no strides")
            name, shape = self._names.fresh(_identifier(buffer.name)), (int(n) for n in kind.shape)
            dtype, scope = self._type(buffer.dtype), str(kind.storage_scope)
            self._arrays[buffer.id_] = Array(name, dtype, tuple(shape), scope)
        return self._arrays[buffer.id_]

    def statements(self, node: Any, predicate: Expr) -> tuple[Statement, ...]:
        match type(node).__name__:
            case "SeqStmt":
                return tuple(s for each in node.seq for s in self.statements(each, predicate))
            case "For":
                return (self._loop(node, predicate),)
            case "SBlockRealize":
                return self._block(node, predicate)
            case "BufferStore":
                raise self._refuse("a store must be the whole body of a block that has axes")
            case kind:
                raise self._refuse(f"TIR's {kind} is not supported")

    def _loop(self, node: Any, predicate: Expr) -> Loop:
        var = self._names.new_var(_identifier(node.loop_var.name))
        start, extent = self._index(node.min), self._index(node.extent)
        if not isinstance(extent, int) or (node.step is not None and self._index(node.step) != 1):
            raise self._refuse(f"the loop over {var} must have a constant extent, and step by 1")
        self._values[node.loop_var.id_] = start + (var if extent > 1 else 0)
        binding = "parallel" if node.kind == _PARALLEL else ""
        if node.thread_binding is not None:
            binding = str(node.thread_binding.thread_tag)
        return Loop(var, extent, self.statements(node.body, predicate), binding)

    def _block(self, node: Any, predicate: Expr) -> tuple[Statement, ...]:
        block, first, axes = node.block, [], []
        self._line = self._find(f'sblock("{block.name_hint}"', self._line)
        predicate = formulas.both(predicate, self._index(node.predicate))
        for axis, value in zip(block.iter_vars, node.iter_values, strict=True):
            if axis.iter_type not in (_SPATIAL, _REDUCE):
                raise self._refuse(f"{axis.var.name} is neither a spatial nor a reduction axis")
            axes.append(index := self._index(value))
            self._values[axis.var.id_] = index
            if axis.iter_type == _REDUCE:
                first.append(scalars.equal(index, self._index(axis.dom.min)))
        if len(block.match_buffers):
            raise self._refuse("a tensorized block is not supported; products are found anyway")
        body, init = block.body, block.init
        if type(body).__name__ != "BufferStore" or block.name_hint == "root":
            if init is not None:
                raise self._refuse("a reduction must have one result; decompose a blockized one")
            return self.statements(body, predicate)
        if init is not None and type(init).__name__ != "BufferStore":
            raise self._refuse("a reduction must start with one store")
        stage = Stage(
            _identifier(str(block.name_hint)),
            Load(self.array(body.buffer), tuple(map(self._node, body.indices))),
            self._node(body.value),
            tuple(axes),
            predicate,
            None if init is None else self._node(init.value),
            formulas.both(*first),
            f"{self._path}:{self._line}",
        )
        return (stage,)

    def _index(self, node: Any) -> Expr:
        if not isinstance(value := self._node(node), int | Scalar):
            raise self._refuse("a loop or an axis cannot depend on a buffer's elements")
        return value

    def _node(self, node: Any) -> Node:
        match kind := type(node).__name__:
            case "IntImm":
                return int(node.value)
            case "FloatImm":
                return floats.rounded(float(node.value), self._type(node.ty.dtype))
            case "Var" if node.id_ in self._values:
                return self._values[node.id_]
            case "TensorLoad":
                return Load(self.array(node.source), tuple(map(self._node, node.indices)))
            case "Cast" if str(node.ty.dtype) == "bool":
                return self._apply("!=", node, node.value, 0)
            case "Cast":
                return self._apply("cast", node, node.value)
            case "Not":
                return self._apply("^", node, node.a, 1)
            case "Select":
                return self._apply(
                    "select", node, node.condition, node.true_value, node.false_value
                )
            case "Call":
                name = str(getattr(node.op, "name", "a call of a function"))
                function = _CALLS.get(name.rpartition(".")[2]) or floats.find(name)
                if function is None:
                    raise self._refuse(f"{name} is not supported")
                return self._apply(function, node, *node.args)
            case "GT" | "GE":
                return self._apply(_OPERATORS[kind], node, node.b, node.a)
            case _ if kind in _OPERATORS:
                return self._apply(_OPERATORS[kind], node, node.a, node.b)
        raise self._refuse(f"TIR's {kind} is not supported")

    def _apply(self, name: str, node: Any, *operands: Any) -> Node:
        """What is made of indices alone is folded into one."""
        args = tuple(each if type(each) is int else self._node(each) for each in operands)
        indices, kind = [arg for arg in args if isinstance(arg, int | Scalar)], str(node.ty.dtype)
        if len(indices) == len(args) and kind in ("int32", "int64", "bool"):
            if name == "cast":
                return indices[0]
            if name in scalars.OPERATORS:
                return binary(name, *indices)
        widened = kind == "int64" and name == "cast" and getattr(args[0], "dtype", None) in INTEGERS
        return args[0] if widened else Apply(name, args, self._type(kind))

    def _type(self, dtype: Any) -> DType:
        if str(dtype) not in _TYPES:
            raise self._refuse(f"devices have no {dtype}; the types are {', '.join(_TYPES)}")
        return _TYPES[str(dtype)]

    def _find(self, text: str, after: int) -> int:
        lines = enumerate(self._lines[after:], after + 1)
        return next(
            (n for n, line in lines if text in line and "#" not in line.split(text)[0]), after
        )

    def _refuse(self, message: str) -> CompileError:
        return CompileError(message, f"{self._path}:{self._line}")
