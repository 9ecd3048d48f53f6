"""A finished function in the style of Ascend C. It is for reading, and no compiler takes it."""

from collections.abc import Iterator

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.backends.ascend import target as core
from accelemu.umd.compiler.backends.ascend.cross_sync import CROSS_SET, CROSS_WAIT, MEET, repeats
from accelemu.umd.compiler.backends.ascend.emitter import pipe_of
from accelemu.umd.compiler.backends.ascend.split_kernel import functions_of, part_of
from accelemu.umd.compiler.backends.ascend.sub_tiling import SUBBLOCK
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.naming import name_repeats
from accelemu.umd.compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    For,
    Function,
    If,
    Op,
    Ref,
    While,
    Window,
)
from accelemu.umd.compiler.ir.scalars import Scalar
from accelemu.umd.compiler.passes.simt import SIMT_GATHER
from accelemu.umd.compiler.target import Target

_TYPES = {
    DType.F32: "float",
    DType.F16: "half",
    DType.BF16: "bfloat16_t",
    DType.I8: "int8_t",
    DType.U8: "uint8_t",
    DType.I16: "int16_t",
    DType.I32: "int32_t",
}
_POSITIONS = {"ub": "VECCALC", "l1": "A1", "l0a": "A2", "l0b": "B2", "l0c": "CO1"}
_NAMES = {
    "dot": "Mmad",
    "fill": "Duplicate",
    "iota": "CreateVecIndex",
    "move": "Cast",
    "copy": "Cast",
    "row_max": "ReduceMax",
    "row_min": "ReduceMin",
    "row_sum": "ReduceSum",
    "log": "Ln",
    "print": "printf",
    "check": "assert",
    "write": "SetValue",
    SIMT_GATHER: "Simt::Gather",
}
_TRANSFERS = {
    core.CUBE_MTE2: "DataCopyNd2Nz",
    core.MTE1: "LoadData",
    core.FIX: "Fixpipe",
    core.MTE2: "DataCopyPad",
    core.MTE3: "DataCopyPad",
}
_SHOWN = ("relu", "split", "filler", "text")


def listing(function: Function, target: Target) -> str:
    parameters = [f"__gm__ {_TYPES[t.dtype]} *{t.name}" for t in function.tensors.values()]
    parameters += [f"int64_t {name}" for name in function.scalars]
    if any(buffer.scope == "workspace" for buffer in function.buffers.values()):
        parameters.append("GM_ADDR workspace")
    lines = [
        f"// {target.name}, blockDim = {_scalar(function.blocks)}",
        f"__global__ __aicore__ void {function.name}({', '.join(parameters)})",
        "{",
        "    int64_t block = GetBlockIdx(), blocks = GetBlockNum();",
    ]
    cores = sorted(core.cores_of(function.body)) or [core.VECTOR]
    halved = any(op.name == SUBBLOCK for op in walk.ops(function.body))
    for name in cores:
        own = name_repeats(function.copy(), part_of(function, name))
        used = walk.read(own) + walk.written(own)
        body = [_declaration(b) for b in function.buffers.values() if b.name in used]
        body += _block(function, own, set())
        if len(cores) == 2:
            alone = "  // The second AIV only takes part in the cross-core flags."
            note = alone if name == core.VECTOR and not halved else ""
            body = [
                f"if ASCEND_IS_{'AIC' if name == core.CUBE else 'AIV'} {{{note}",
                *_indent(body),
                "}",
            ]
        lines += _indent(body)
    return "\n".join([*lines, "}", ""])


def _declaration(buffer: Buffer) -> str:
    kind, copies = _TYPES[buffer.dtype], f"[{buffer.copies}]" if buffer.copies > 1 else ""
    shape = f"// {buffer.rows} x {buffer.columns}"
    if buffer.scope == "vreg":
        return f"RegTensor<{kind}> {buffer.name};"
    if buffer.scope == "workspace":
        return (
            f"GlobalTensor<{kind}> {buffer.name}{copies}(workspace + {buffer.address:#x});  {shape}"
        )
    place = f"TPosition::{_POSITIONS[buffer.scope]}, {buffer.address:#x}"
    return f"LocalTensor<{kind}> {buffer.name}{copies}({place});  {shape}"


def _block(function: Function, block: Block, declared: set[str]) -> list[str]:
    declared, lines = set(declared), []

    def braces(opening: str, body: Block) -> list[str]:
        return [f"{opening} {{", *_indent(_block(function, body, declared)), "}"]

    for fused, run in functions_of(block):
        own: list[str] = []
        for statement in run:
            match statement:
                case Op():
                    own += _op(function, statement)
                case Assign(var, value):
                    own.append(
                        f"{'' if var.name in declared else 'int64_t '}{var} = {_scalar(value)};"
                    )
                    declared.add(var.name)
                case For(var, start, stop, step, body):
                    test = ">" if isinstance(step, int) and step < 0 else "<"
                    first, end, stride = map(_scalar, (start, stop, step))
                    head = f"int64_t {var} = {first}; {var} {test} {end}; {var} += {stride}"
                    own += braces(f"for ({head})", body)
                case While(condition, body):
                    own += braces(f"while ({_scalar(condition)})", body)
                case If(condition, body, orelse):
                    own += braces(f"if ({_scalar(condition)})", body)
                    if orelse:
                        own[-1:] = braces("} else", orelse)
        lines += ["__VEC_SCOPE__ {", *_indent(own), "}"] if fused else own
    return lines


def _op(function: Function, op: Op) -> Iterator[str]:
    pipe, attributes = pipe_of(op.pipe).name, op.attributes
    if op.name in ("set", "wait"):
        other = pipe_of(attributes.get("to") or attributes["source"]).name
        event = f"{pipe}_{other}" if op.name == "set" else f"{other}_{pipe}"
        yield f"{op.name.title()}Flag<HardEvent::{event}>({_operand(op.args[0])});"
    elif op.name == "barrier":
        yield f"PipeBarrier<PIPE_{pipe}>();"
    elif op.name in (CROSS_SET, CROSS_WAIT):
        call = f"CrossCore{'Set' if op.name == CROSS_SET else 'Wait'}Flag<2, PIPE_{pipe}>"
        yield from [f"{call}({attributes['flag']});"] * repeats(function, op)
    elif op.name == MEET:
        yield "SyncAiCore();"
    elif op.name in (SUBBLOCK, "read"):
        value = f"GetValue({_operand(op.args[0])})" if op.args else "GetSubBlockIdx()"
        yield f"int64_t {op.dst} = {value};"
    else:
        operands = [_operand(each) for each in (*op.writes, *op.args)]
        operands += [f"/* {key} */ {attributes[key]!r}" for key in _SHOWN if key in attributes]
        source = f"  // {op.where.rpartition('/')[2]}" if op.where else ""
        yield f"{_call(function, op)}({', '.join(operands)});{source}"


def _call(function: Function, op: Op) -> str:
    if op.name in ("load", "store", "copy") and op.pipe != core.V:
        return _TRANSFERS[op.pipe]
    if op.name in ("move", "copy") and function.dtype(op.reads[0]) == function.dtype(op.writes[0]):
        return "Copy"
    if op.name == "fill" and op.pipe != core.V:
        return "InitConstValue"
    name = _NAMES.get(op.name, op.name.title().replace("_", ""))
    with_number = op.name in ("add", "sub", "mul", "div", "max", "min") and len(op.reads) == 1
    return f"{name}s" if with_number else name


def _operand(value: object) -> str:
    if isinstance(value, Window):
        sizes = ", ".join(map(_scalar, (value.rows, value.columns, value.stride)))
        return f"{value.name}[{_scalar(value.offset)}], {{{sizes}}}"
    if not isinstance(value, Ref):
        return _scalar(value)
    text = value.name if value.slot == 0 else f"{value.name}[{_scalar(value.slot)}]"
    text += f".Slice({', '.join(map(_scalar, value.part))})" if value.part else ""
    return f"Transposed({text})" if value.transposed else text


def _scalar(value: object) -> str:
    return str(value).replace("//", "/") if isinstance(value, Scalar) else str(value)


def _indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
