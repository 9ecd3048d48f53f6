"""From the last level of the IR to one core's instruction stream."""

from typing import Any

import attrs
import numpy as np

from accelemu.uapi.cmd.ascend import BLOCK, MAX_ROWS, CopyPad, Fixpipe, Move, Pipe, Split
from accelemu.uapi.cmd.packets import Gather, Matmul
from accelemu.uapi.cmd.tiles import ITEM_BYTES, NO_TILE, NUMPY_TYPES, Tile, Word
from accelemu.umd.cmd.ascend import AscendBuilder
from accelemu.umd.cmd.values import minimum
from accelemu.umd.compiler.backends.ascend.cross_sync import (
    CROSS_SET,
    CROSS_WAIT,
    MEET,
    MEETING_FLAG,
    repeats,
)
from accelemu.umd.compiler.backends.ascend.split_kernel import functions_of, part_of
from accelemu.umd.compiler.backends.ascend.sub_tiling import SUBBLOCK
from accelemu.umd.compiler.backends.ascend.target import CUBE, CUBE_MTE2, FIX, MTE3, M, V, core_of
from accelemu.umd.compiler.codegen import Emitter, Launch
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Block, Function, Op, Ref, Window
from accelemu.umd.compiler.ir.scalars import Expr, Var
from accelemu.umd.compiler.passes.simt import SIMT_GATHER
from accelemu.umd.compiler.target import Target

SIMT_THREADS = 1024


def pipe_of(name: str) -> Pipe:
    return Pipe[name.partition(".")[2]] if name else Pipe.ALL


class AscendEmitter(Emitter[AscendBuilder]):
    def __init__(
        self,
        cb: AscendBuilder,
        function: Function,
        target: Target,
        launch: Launch,
        core: str,
        *,
        idle: bool = False,
    ) -> None:
        super().__init__(
            cb, attrs.evolve(function, body=part_of(function, core, idle=idle)), target, launch
        )
        self._on_cube = core == CUBE
        self._written = walk.written(function.body)
        self._from_aivs = walk.written(op for op in walk.ops(function.body) if op.pipe == MTE3)

    def statements(self, block: Block) -> None:
        for fused, run in functions_of(block):
            if fused:
                self.cb.pipe_barrier(Pipe.V)
                with self.cb.vector_function():
                    super().statements(run)
            else:
                super().statements(run)

    def block(self, block: Block) -> None:
        if block is self.function.body and self._on_cube:
            self._pad_what_vector_cores_write()
        super().block(block)

    def op(self, op: Op) -> None:
        """The scalar cache is not coherent with the pipes or with other cores (ASC-27)."""
        if op.name == "read" and op.reads[0].name in self._written:
            self.cb.cache_flush()
        super().op(op)
        if op.name == "write":
            self.cb.cache_flush()

    # Order.

    def set_flag(self, source: str, target: str, flag: Expr) -> None:
        self.cb.set_flag(pipe_of(source), pipe_of(target), self.word(flag))

    def wait_flag(self, source: str, target: str, flag: Expr) -> None:
        self.cb.wait_flag(pipe_of(source), pipe_of(target), self.word(flag))

    def barrier(self, pipe: str) -> None:
        self.cb.pipe_barrier(pipe_of(pipe))

    def extension(self, op: Op) -> None:
        cb = self.cb
        if op.name in (CROSS_SET, CROSS_WAIT):
            step = cb.cross_set if op.name == CROSS_SET else cb.cross_wait
            for _ in range(repeats(self.function, op)):
                step(pipe_of(op.pipe), op.attributes["flag"])
        elif op.name == MEET:
            cb.pipe_barrier()
            if self._on_cube:
                cb.cross_wait(Pipe.S, MEETING_FLAG)
            cb.cross_set(Pipe.S, MEETING_FLAG)
            if not self._on_cube:
                cb.cross_wait(Pipe.S, MEETING_FLAG)
        elif op.name == SUBBLOCK and isinstance(op.dst, Var):
            self.words[op.dst.name] = cb.subblock
        elif op.name == SIMT_GATHER:
            self._gather(op)
        else:
            super().extension(op)

    # Commands.

    def issue(self, op: Op, command: Any) -> None:
        if isinstance(command, CopyPad) and self._most_rows(op) > MAX_ROWS:
            self._copy_in_parts(op, command)
        else:
            self.cb.post(command)
        if op.pipe == CUBE_MTE2 and isinstance(op.dst, Ref):
            self._pad_rows(Ref(op.dst.name, slot=op.dst.slot))

    def command(self, op: Op) -> Any:
        dst = op.writes[0]
        if op.pipe == M:
            matmul: Matmul = super().command(op)
            return matmul._replace(m=max(matmul.m, 2))  # One row would be read as ND (ASC-15).
        if op.pipe == V:
            return super().command(op)
        if op.name == "fill":
            return Move(self.tile(dst), NO_TILE, *self.shape(dst))
        to, source = self.tile(dst), self.tile(op.reads[0])
        if op.pipe == FIX:
            split = Split.ROWS if op.attributes.get("split") else Split.NONE
            relu = op.attributes.get("relu", 0)
            return Fixpipe(_gapless(to), source, *self.shape(op.reads[0]), split, relu)
        if core_of(op) == CUBE or self._scope(dst) == "l1":
            return Move(to, _gapless(source), *self.shape(dst))
        return self._copy_pad(op, to, source)

    def _copy_pad(self, op: Op, dst: Tile, source: Tile) -> CopyPad:
        """ASC-10."""
        stores, size = op.pipe == MTE3, ITEM_BYTES[dst.dtype]
        in_ub, in_gm = (source, dst) if stores else (dst, source)
        rows, columns = self.shape(op.writes[0])
        if in_ub.stride == size:  # A column without gaps.
            row_bytes, rows, ub_gap, gm_gap = rows * size, 1, 0, 0
        else:
            row_bytes = self.cb.let(columns * size)
            ub_gap, gm_gap = (in_ub.stride - row_bytes) // BLOCK, in_gm.stride - row_bytes
        if stores:
            return CopyPad(dst.address, source.address, row_bytes, rows, gm_gap, ub_gap)
        filler = np.array(op.attributes.get("filler", 0)).astype(NUMPY_TYPES[dst.dtype])
        pad = int.from_bytes(filler.tobytes(), "little")
        return CopyPad(dst.address, source.address, row_bytes, rows, ub_gap, gm_gap, size, pad)

    def _copy_in_parts(self, op: Op, copy: CopyPad) -> None:
        dst, source = self.tile(op.writes[0]), self.tile(op.reads[0])
        with self.cb.loop(0, copy.rows, MAX_ROWS) as row:
            places = {"dst": dst.address + row * dst.stride}
            places["src"] = source.address + row * source.stride
            self.cb.post(copy._replace(rows=minimum(copy.rows - row, MAX_ROWS), **places))

    def _gather(self, op: Op) -> None:
        (table, indices), dst = op.reads, self.tile(op.writes[0])
        source, where = (self.tile(each).address for each in (table, indices))
        rows, table_rows = (self.shape(each)[0] for each in (indices, table))
        with self.cb.vector_function(SIMT_THREADS):
            self.cb.post(Gather(dst.address, source, where, dst.stride, rows, table_rows))

    def _pad_rows(self, ref: Ref) -> None:
        """Zero the rows of L1 that the cube would take as K padding (ASC-16, B4)."""
        buffer, tile = self.function.buffers[ref.name], self.tile(ref)
        if missing := -buffer.rows % (BLOCK // buffer.item_bytes):
            below: Word = tile.address + buffer.rows * BLOCK
            self.cb.post(Move(tile._replace(address=below), NO_TILE, missing, buffer.columns))

    def _pad_what_vector_cores_write(self) -> None:
        """Those tiles share their bytes with no other, so once is enough."""
        names = [name for name in self._from_aivs if self._scope(Ref(name)) == "l1"]
        for name in names:
            for slot in range(self.function.buffers[name].copies or 1):
                self._pad_rows(Ref(name, slot=slot))
        if names:
            self.cb.pipe_barrier()

    def _most_rows(self, op: Op) -> int:
        tile = next(each for each in (*op.reads, *op.writes) if self._scope(each) == "ub")
        return int(self.function.buffers[tile.name].rows)

    def _scope(self, operand: Ref | Window) -> str:
        buffer = self.function.buffers.get(operand.name)
        return buffer.scope if buffer else ""


def _gapless(tile: Tile) -> Tile:
    """A column in UB has no gaps, and must say so, since its stride is not a whole block."""
    column = isinstance(tile.stride, int) and tile.stride == ITEM_BYTES[tile.dtype]
    return tile._replace(stride=0) if column else tile
