"""The IR as text. It has Python's syntax, so that editors colour it and `ast` can read it back."""

from collections.abc import Iterator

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
    Tensor,
    While,
    Window,
)

FORMAT = 1


def to_text(module: Module) -> str:
    lines = [f"ir(format={FORMAT}, after={module.after!r})"]
    for function in module.functions:
        lines += ["", *_function(function)]
    return "\n".join(lines) + "\n"


def op_text(op: Op) -> str:
    keywords = {**op.attributes, **({"pipe": op.pipe} if op.pipe else {})}
    arguments = [*map(_operand, op.args), *(f"{key}={value!r}" for key, value in keywords.items())]
    call = f"{op.name}({', '.join(arguments)})"
    return call if op.dst is None else f"{_operand(op.dst)} = {call}"


def _function(function: Function) -> Iterator[str]:
    parameters = [
        *map(_tensor, function.tensors.values()),
        *(f"{s}: int" for s in function.scalars),
    ]
    yield f"@launch(level={function.level!r}, blocks={function.blocks})"
    yield f"def {function.name}({', '.join(parameters)}):"
    for buffer in function.buffers.values():
        yield f"    {_buffer(buffer)}"
    yield from _block(function.body, "    ")


def _tensor(tensor: Tensor) -> str:
    text = f"{tensor.dtype.name.lower()}[{', '.join(map(str, tensor.shape)) or '()'}]"
    return f"{tensor.name}: " + (f"temporary({text})" if tensor.temporary else text)


def _buffer(buffer: Buffer) -> str:
    text = f"{buffer.name}: {buffer.dtype.name.lower()}[{buffer.rows}, {buffer.columns}]"
    fields = {"scope": buffer.scope or None, "copies": buffer.copies or None}
    decided = [f"{key}={value!r}" for key, value in fields.items() if value is not None]
    if buffer.address is not None:
        decided.append(f"address={buffer.address:#x}")
    return f"{text} = buffer({', '.join(decided)})" if decided else text


def _block(block: Block, indent: str) -> Iterator[str]:
    inner = indent + "    "
    if not block:
        yield f"{indent}pass"
    for statement in block:
        match statement:
            case Op(where=where):
                comment = f"  # {where.rpartition('/')[2]}" if where else ""
                yield f"{indent}{op_text(statement)}{comment}"
            case Assign(var, value):
                yield f"{indent}{var} = {value}"
            case For(var, start, stop, step, body, parallel):
                kind = "parallel" if parallel else "range"
                yield f"{indent}for {var} in {kind}({start}, {stop}, {step}):"
                yield from _block(body, inner)
            case While(condition, body):
                yield f"{indent}while {condition}:"
                yield from _block(body, inner)
            case If(condition, body, orelse):
                yield f"{indent}if {condition}:"
                yield from _block(body, inner)
                if orelse:
                    yield f"{indent}else:"
                    yield from _block(orelse, inner)


def _operand(value: object) -> str:
    if isinstance(value, Window):
        return f"{value.name}.window[{value.offset}, {value.rows}, {value.columns}, {value.stride}]"
    if not isinstance(value, Ref):
        return str(value)
    text = value.name if value.slot == 0 else f"{value.name}[{value.slot}]"
    if value.part:
        text += f".part[{', '.join(map(str, value.part))}]"
    return f"{text}.T" if value.transposed else text
