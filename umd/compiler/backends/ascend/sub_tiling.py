"""AutoSubTiling: in a mixed kernel, each of the two AIVs takes half the rows of every tile.

Tiles of one row are computed by both. If any op needs rows of the other half, or the two could
meet in a tensor, nothing changes, and the first AIV works alone.
"""

import attrs

from accelemu.uapi.cmd.ascend import BLOCK, FRACTAL
from accelemu.umd.compiler.backends.ascend.target import VECTOR, core_of, is_mixed
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.liveness import usages
from accelemu.umd.compiler.ir.nodes import VECTOR_OPS, For, Function, Op, Ref, Statement, Window
from accelemu.umd.compiler.ir.scalars import Expr, Var, clamp, maximum, minimum
from accelemu.umd.compiler.manager import Context

SUBBLOCK = "ascend.subblock"


class _CannotSplitError(Exception):
    pass


def sub_tiling(function: Function, context: Context) -> None:
    if not is_mixed(function) or not _stores_stay_apart(function, context.target.blocks):
        return
    halves = {
        name: buffer.rows // 2
        for name, buffer in function.buffers.items()
        if buffer.scope == "ub" and buffer.rows > 1
    }
    if not halves or any(function.buffers[name].rows % 2 for name in halves):
        return
    splitter = _Splitter(function, halves, function.new_var("subblock"))
    try:
        body = walk.rewrite_ops(function.body, lambda op: [splitter.op(op)])
    except _CannotSplitError:
        return
    function.body = (Op(SUBBLOCK, splitter.subblock), *body)
    for name, rows in halves.items():
        function.update(name, rows=rows)


def _stores_stay_apart(function: Function, width: int) -> bool:
    """Whether each output is touched by one store, once in a logical block."""
    written = walk.written(function.body)
    for name, usage in usages(function.body).items():
        if name in function.tensors and name in written:
            logical = all(_is_logical(place.statement, width) for place in usage.loops)
            if len(usage.accesses) > 1 or not logical:
                return False
    return True


def _is_logical(loop: Statement, width: int) -> bool:
    """Whether it is the loop that `blockify` made."""
    return isinstance(loop, For) and (loop.var.name, loop.step) == ("logical", width)


@attrs.frozen
class _Splitter:
    function: Function
    halves: dict[str, int]
    subblock: Var

    def op(self, op: Op) -> Op:
        """`op` for one half."""
        dst, halves = op.dst, self.halves
        touched = [each for each in (*op.reads, *op.writes) if each.name in halves]
        if any(isinstance(each, Ref) and (each.transposed or each.part) for each in touched):
            raise _CannotSplitError
        if core_of(op) != VECTOR:
            return self._from_cube(op) if touched or self._writes_ub(op) else op
        if op.name in ("check", "overflow"):
            return op
        if not touched:
            if not self._writes_ub(op) or op.name == "gather":
                raise _CannotSplitError
            return op
        half = halves[touched[0].name]
        first = self.subblock * half
        match op.name, dst, op.args:
            case "load", _, [Window() as window, *rest]:
                top: Expr = rest[0] if rest else 0  # type: ignore[assignment]
                tops = [self._simple(clamp(top - first, half))] if rest else []
                return attrs.evolve(op, args=(self._window(window, top, first, half), *tops))
            case "store", Window() as window, _:
                return attrs.evolve(op, dst=self._window(window, 0, first, half))
            case name, Ref() as target, args if name in (*VECTOR_OPS, "copy"):
                if name == "iota" or (self._writes_ub(op) and target.name not in halves):
                    raise _CannotSplitError
                args = tuple(self._half(a, half) if isinstance(a, Ref) else a for a in args)
                return attrs.evolve(op, dst=self._half(target, half), args=args)
        raise _CannotSplitError

    def _from_cube(self, op: Op) -> Op:
        """FIX writes both halves at once."""
        source = op.reads[0]
        rows, columns = self.function.shape(source)
        if op.name != "copy" or rows % (2 * FRACTAL) or not isinstance(source, Ref):
            raise _CannotSplitError
        whole = attrs.evolve(source, part=(0, 0, rows, columns))
        return attrs.evolve(op, args=(whole,), attributes={**op.attributes, "split": 1})

    def _half(self, ref: Ref, half: int) -> Ref:
        buffer, first = self.function.buffers[ref.name], self.subblock * half
        rows, columns = self.function.shape(ref)
        if ref.name in self.halves or rows == 1:
            return ref
        if buffer.scope == "ub" and half * buffer.item_bytes % BLOCK == 0:  # A row, transposed.
            return attrs.evolve(ref, part=(0, first, 1, half))
        if buffer.scope == "workspace" or (buffer.scope == "l1" and half % FRACTAL == 0):
            return attrs.evolve(ref, part=(first, 0, half, columns))
        raise _CannotSplitError

    def _window(self, window: Window, top: Expr, first: Expr, half: int) -> Window:
        """The part of `window`, which starts at row `top` of its tile, that is in this half."""
        start = maximum(top, first)
        rows = clamp(minimum(top + window.rows, first + half) - start, half)
        if top == 0:
            start, rows = first, clamp(window.rows - first, half)
        offset = window.offset + self._simple(start - top) * window.stride
        return attrs.evolve(window, offset=offset, rows=self._simple(rows))

    def _simple(self, expr: Expr) -> Expr:
        return scalars.simplify(expr, {self.subblock.name: (0, 1)})

    def _writes_ub(self, op: Op) -> bool:
        return isinstance(op.dst, Ref) and self.function.buffers[op.dst.name].scope == "ub"
