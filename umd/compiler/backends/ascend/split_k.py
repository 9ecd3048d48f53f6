"""Feeds the cube in slices of K, so that a tile in L1 can be deeper than L0A and L0B are.

Deep tiles make few, long transfers from GM. The slices are the deepest of which L0 holds two.
"""

import attrs

from accelemu.uapi.cmd.ascend import BLOCK, FRACTAL, MAX_ROWS
from accelemu.umd.compiler.backends.ascend.target import M
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Block, For, Function, Op, Ref, Statement
from accelemu.umd.compiler.ir.scalars import Expr
from accelemu.umd.compiler.manager import Context
from accelemu.umd.compiler.target import Target


def split_k(function: Function, context: Context) -> None:
    def block(statements: Block, loads: dict[str, Op]) -> Block:
        """`loads` has the copy from L1 that made each buffer, while its source still stands."""
        out: list[Statement] = []
        for statement in statements:
            changed = walk.written([statement])
            loads = {n: op for n, op in loads.items() if not {n, op.reads[0].name} & changed.keys()}
            if not isinstance(statement, Op):
                out.append(walk.map_children(statement, lambda b, known=loads: block(b, known)))  # type: ignore[misc]
            elif statement.name == "dot" and all(r.name in loads for r in statement.reads[:2]):
                a, b = (loads[ref.name] for ref in statement.reads[:2])
                out += _sliced(function, context.target, statement, a, b)
            else:
                out.append(statement)
                if statement.name == "copy" and _is_free_operand(
                    function, statement.writes[0].name
                ):
                    loads[statement.writes[0].name] = statement
        return tuple(out)

    body = block(function.body, {})
    unread = walk.read(function.body).keys() - walk.read(body).keys()
    function.body = walk.rewrite_ops(
        body, lambda op: [] if unread & walk.written([op]).keys() else [op]
    )
    walk.drop_unused_buffers(function)


def _is_free_operand(function: Function, name: str) -> bool:
    buffer = function.buffers[name]
    return buffer.scope in ("l0a", "l0b") and buffer.address is None


def _sliced(function: Function, target: Target, dot: Op, load_a: Op, load_b: Op) -> Block:
    a, b = (function.buffers[ref.name] for ref in dot.reads[:2])

    def fits(depth: int) -> bool:
        slices = (attrs.evolve(a, columns=depth), attrs.evolve(b, rows=depth))
        room = all(2 * target.size(s) <= target.scopes[s.scope].memory.size for s in slices)
        return room and depth <= MAX_ROWS

    k, unit = a.columns, max(FRACTAL, BLOCK // a.item_bytes)
    if fits(k) or k <= unit:
        return (dot,)
    depth = next((each for each in range(k - k % unit, 0, -unit) if fits(each)), unit)
    depth = next((each for each in range(depth, depth // 2, -unit) if k % each == 0), depth)

    def load(copy: Op, row: Expr, column: Expr, rows: int, columns: int) -> Op:
        source, buffer = copy.reads[0], function.buffers[copy.writes[0].name]
        assert isinstance(source, Ref)
        part = (column, row, columns, rows) if source.transposed else (row, column, rows, columns)
        if source.part:
            part = (source.part[0] + part[0], source.part[1] + part[1], *part[2:])
        dst = function.new_buffer(f"{buffer.name}_k", buffer.dtype, rows, columns, buffer.scope)
        return attrs.evolve(copy, dst=dst, args=(attrs.evolve(source, part=part),))

    def step(at: Expr, depth: int) -> Block:
        left, right = load(load_a, 0, at, a.rows, depth), load(load_b, at, 0, depth, b.columns)
        return left, right, attrs.evolve(dot, args=(*left.writes, *right.writes, *dot.writes))

    at, whole = function.new_var("depth"), k - k % depth
    clear = () if dot.args[2:] else (Op("fill", dot.dst, (0,), pipe=M, where=dot.where),)
    tail = step(whole, k - whole) if whole < k else ()
    return (*clear, For(at, 0, whole, depth, step(at, depth)), *tail)
