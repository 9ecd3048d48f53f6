"""Checks that a function is well formed, whether a pass made it or a person edited it."""

import re

from accelemu.uapi.errors import did_you_mean
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import (
    OTHER_OPS,
    REDUCTIONS,
    VECTOR_OPS,
    Assign,
    Block,
    For,
    Function,
    Op,
    Ref,
    Window,
)
from accelemu.umd.compiler.ir.printer import op_text
from accelemu.umd.compiler.ir.scalars import BLOCK, BLOCKS, Scalar, Var
from accelemu.umd.compiler.target import Target

# The kinds of the result and of the arguments: Tile, Window, Variable, Integer, Float, or none.
_SIGNATURES = {
    **dict.fromkeys(VECTOR_OPS, "T=T[TVIF]?"),
    **dict.fromkeys((*REDUCTIONS, "move", "copy"), "T=T"),
    **dict.fromkeys(("fill", "iota"), "T=[VIF]"),
    **dict.fromkeys(("set", "wait"), "-=[VI]"),
    "select": "T=TT[VIF]",
    "load": "T=W[VI]?",
    "store": "W=T",
    "gather": "T=WW",
    "dot": "T=TTT?",
    "read": "V=W",
    "write": "W=[VI]",
    "print": "-=T?[VI]{0,16}",
    "check": "-=[TVI]",
    "overflow": "-=T",
    "barrier": "-=",
}
_KINDS = ((Ref, "T"), (Window, "W"), (Scalar, "V"), (int, "I"), (float, "F"))
_PIPE_ATTRIBUTES = {"set": "to", "wait": "source"}


def verify(function: Function, target: Target | None = None) -> None:
    """With a `target`, scopes and pipes must also be its own."""
    for buffer in function.buffers.values():
        if function.level != "tensor" and not all(
            isinstance(side, int) and side > 0 for side in buffer.shape
        ):
            raise CompileError(f"the sides of tile {buffer.name} must be positive constants")
        if target and buffer.scope and buffer.scope not in target.scopes:
            hint = did_you_mean(buffer.scope, target.scopes)
            raise CompileError(
                f"{buffer.name}: {target.name} has no scope '{buffer.scope}'; {hint}"
            )
    if unknown := set(scalars.variables(function.blocks)) - set(function.scalars):
        raise CompileError(f"the number of blocks depends on {min(unknown)}, not a parameter")
    if (
        never := function.buffers.keys()
        & walk.read(function.body) - walk.written(function.body).keys()
    ):
        reader = next(op for op in walk.ops(function.body) if min(never) in walk.read([op]))
        raise CompileError(f"{min(never)} is read but never written", reader.where)
    _block(function, function.body, {*function.scalars, BLOCK.name, BLOCKS.name}, target)


def _block(function: Function, block: Block, known: set[str], target: Target | None) -> None:
    """A scalar lives from its first assignment to the end of the block that has it."""
    known = set(known)
    for statement in block:
        where = next((op.where for op in walk.ops([statement])), "")
        for expr in walk.own_scalars(statement):
            if unknown := set(scalars.variables(expr)) - known:
                raise CompileError(f"{min(unknown)} is not defined here", where)
        if isinstance(statement, Op):
            if problem := _operands(function, statement) or (target and _pipes(statement, target)):
                raise CompileError(f"{problem}, in `{op_text(statement)}`", where)
            if isinstance(statement.dst, Var):
                known.add(statement.dst.name)
        elif isinstance(statement, Assign):
            known.add(statement.var.name)
        elif isinstance(statement, For) and statement.step == 0:
            raise CompileError(f"the loop over {statement.var} has step 0", where)
        inside = known | {statement.var.name} if isinstance(statement, For) else known
        for child in walk.children(statement):
            _block(function, child, inside, target)


def _operands(function: Function, op: Op) -> str | None:
    for operand in (*op.reads, *op.writes):
        if operand.name not in (function.buffers if isinstance(operand, Ref) else function.tensors):
            return f"{operand.name} is not declared"
    if "." in op.name:
        return None
    if op.name not in _SIGNATURES:
        return f"there is no op '{op.name}'; {did_you_mean(op.name, _SIGNATURES)}"
    dst, *args = (
        next((letter for kind, letter in _KINDS if isinstance(value, kind)), "-")
        for value in (op.dst, *op.args)
    )
    if not re.fullmatch(_SIGNATURES[op.name], f"{dst}={''.join(args)}"):
        return f"the form is {OTHER_OPS.get(op.name, 'tile = op(tile[, tile or number])')}"
    whole = all(isinstance(each, Ref) and not each.part for each in (*op.reads, *op.writes))
    if isinstance(op.dst, Ref) and whole and function.level != "tensor":
        return _shapes(op.name, function.shape(op.dst), [function.shape(r) for r in op.reads])
    return None


def _shapes(name: str, result: tuple[int, int], shapes: list[tuple[int, int]]) -> str | None:
    if name == "dot":
        (m, k), (depth, n), *addend = shapes
        right = k == depth and all(shape == (m, n) for shape in (result, *addend))
    elif name in REDUCTIONS:
        right = result == (shapes[0][0], 1)
    else:
        allowed = (result,) if name == "copy" else (result, (1, result[1]), (result[0], 1))
        right = all(shape in allowed for shape in shapes)
    return None if right else f"shapes {', '.join(map(str, shapes))} cannot give {result}"


def _pipes(op: Op, target: Target) -> str | None:
    named = [op.pipe] if op.pipe else []
    if op.name in _PIPE_ATTRIBUTES:
        named = [op.pipe, str(op.attributes.get(_PIPE_ATTRIBUTES[op.name], ""))]
    for pipe in named:
        if pipe not in target.pipes:
            return f"{target.name} has no pipe '{pipe}'; {did_you_mean(pipe, target.pipes)}"
    return None
