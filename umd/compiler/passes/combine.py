"""Fuses neighbouring tile ops into one command, where that loses no precision.

A sum with a product becomes an accumulating product, `exp(a - b)` and `rsqrt(a + b)` are one
command each, and a cast moves into the store or the arithmetic beside it.
"""

from collections.abc import Callable

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import INTEGERS, VECTOR_OPS, Block, Function, Op, Ref, Statement
from accelemu.umd.compiler.manager import Context
from accelemu.umd.compiler.passes.bufferize import in_place

_PAIRS = {("exp", "sub"), ("rsqrt", "add")}


def combine(function: Function, context: Context) -> None:
    _combine(function, context, lambda op: True)


def read_products(function: Function, context: Context) -> None:
    """For after `map_engines`, which gives a matrix unit's narrow result a cast of its own."""
    products = {op.writes[0] for op in walk.ops(function.body) if op.name == "dot"}
    _combine(function, context, lambda op: op.name == "move" and op.reads[0] in products)


def _combine(function: Function, context: Context, may_go: Callable[[Op], bool]) -> None:
    reads, writes = walk.read(function.body), walk.written(function.body)
    mixes = context.target.vector.mixes_types

    def block(statements: Block) -> Block:
        done: list[Statement | None] = []
        producers: dict[str, int] = {}
        """Ops of this block whose only reader is yet to come, and whose inputs still stand."""
        for statement in statements:
            statement = walk.map_children(statement, block)
            for ref in statement.reads if isinstance(statement, Op) else ():
                if isinstance(ref, Ref) and ref == Ref(ref.name) and ref.name in producers:
                    producer = done[at := producers.pop(ref.name)]
                    assert isinstance(producer, Op)
                    assert isinstance(statement, Op)
                    if fused := _fuse(function, producer, statement, mixes=mixes):
                        done[at], statement = None, fused
            changed = {*walk.written([statement]), *walk.scalars_written([statement])}
            for name, at in list(producers.items()):
                inputs = [each for each in done[at : at + 1] if each]
                if changed & {*walk.read(inputs), *walk.scalars_read(inputs)}:
                    del producers[name]
            if isinstance(statement, Op) and isinstance(dst := statement.dst, Ref):
                buffer = function.buffers[dst.name]
                placed = buffer.scope or buffer.copies or buffer.address is not None
                if reads[dst.name] == writes[dst.name] == 1 and not placed and may_go(statement):
                    producers[dst.name] = len(done)
            done.append(statement)
        return tuple(each for each in done if each)

    function.body = block(function.body)
    walk.drop_unused_buffers(function)


def _fuse(function: Function, first: Op, second: Op, *, mixes: bool) -> Op | None:
    """One op that does both, if there is one."""
    link, dst = first.dst, second.dst
    if not isinstance(link, Ref) or (not isinstance(dst, Ref) and second.name != "store"):
        return None
    dtype = function.dtype(link)
    if first.name == "move" and function.shape(source := first.reads[0]) == function.shape(link):
        widens = dtype == DType.F32 and function.dtype(source) not in INTEGERS
        in_arithmetic = mixes and widens and second.name in VECTOR_OPS
        stored = second.name == "store" and function.dtype(second.writes[0]) == dtype
        clobbered = dst is not None and dst.name == source.name
        if (stored or in_arithmetic) and not clobbered:
            return attrs.evolve(second, args=tuple(source if a == link else a for a in second.args))
    if not isinstance(dst, Ref) or function.shape(dst) != function.shape(link):
        return None
    if (second.name, first.name) in _PAIRS and len(second.args) == 1 and dtype == DType.F32:
        return attrs.evolve(second, args=first.args)
    if second.name == "add" and first.name == "dot" and len(first.args) == 2:
        addend = next(arg for arg in second.args if arg != link)
        whole = isinstance(addend, Ref) and function.shape(addend) == function.shape(dst)
        if whole and {dtype} == {function.dtype(ref) for ref in (dst, *second.reads)}:
            return attrs.evolve(first, dst=dst, args=(*first.args, addend))
    writable = first.name in VECTOR_OPS and (
        dst.name not in walk.read([first]) or in_place(function, first, dst.name)
    )
    if second.name == "move" and mixes and writable and dtype == DType.F32:
        return attrs.evolve(first, dst=dst)  # Arithmetic runs in float32 and rounds once.
    return None
