"""All that the shared passes know of a device. A back end fills it in from the profile's figures.

A scope is a memory together with a layout, and paths join scopes. So one search for a route finds
both the transfers that an operand needs and its changes of layout.
"""

from collections.abc import Callable, Mapping

import attrs

from accelemu.uapi.cmd.tiles import DType, Layout, Tile
from accelemu.uapi.structs import abi
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Buffer, Function, Op

GLOBAL = "gm"
"""Where tensors are, as the end of a path. It is not a scope: no buffer can be put there."""


@attrs.frozen
class Memory:
    """What one physical block has of it."""

    name: str
    base: int | None
    """Its first address; or None for a workspace, which the runtime allocates in global memory."""
    size: int
    alignment: int
    registers: bool = False
    """Whether tiles only stream through it, each in one register of `alignment` addresses."""


@attrs.frozen
class Scope:
    memory: Memory
    layout: int = Layout.ROW_MAJOR
    transposed: int | None = Layout.COLUMN_MAJOR
    """The layout in which the same bytes are the transposed matrix, if there is one."""
    row_alignment: int = 1
    """Each line starts on a multiple of this many bytes."""
    fill_pipe: str = ""
    """The pipe that can fill a buffer here, as a masked load or an accumulator needs."""
    scarce: bool = False
    """Whether an operand should be brought here at each use, and not be kept across a loop."""

    def tile(self, buffer: Buffer) -> Tile:
        """The form of `buffer` here, at address 0. A single column is stored without gaps."""
        tile = Tile(0, buffer.dtype, self.layout)
        stride = tile.lines(buffer.rows, buffer.columns)[1]
        if self.layout != Layout.ROW_MAJOR or buffer.columns > 1 or buffer.rows == 1:
            stride += -stride % self.row_alignment
        return tile._replace(stride=stride)

    def misaligns(self, buffer: Buffer) -> bool:
        """Whether it is a column whose rows, having no gaps, are too close for a transfer."""
        column = self.layout == Layout.ROW_MAJOR and buffer.columns == 1 and buffer.rows > 1
        return bool(column and self.row_alignment > buffer.item_bytes)

    def size(self, buffer: Buffer) -> int:
        """The bytes of one copy, padding included."""
        tile = self.tile(buffer)
        size: int = tile.lines(buffer.rows, buffer.columns)[0] * tile.stride
        return size + -size % self.memory.alignment


@attrs.frozen
class Pipe:
    """A queue of commands that runs beside the others."""

    core: str = ""
    """Flags join only pipes of one core. Between cores, the back end orders the work itself."""
    blocking: bool = False
    """Whether the control stream waits for each command, so that loads must be issued early."""
    ordered: bool = True
    """Whether a command starts only once the last has ended. If not, dependences need barriers."""


@attrs.frozen
class Path:
    source: str
    target: str
    pipe: str
    converts: bool = False
    """Whether it can change the element type on the way."""
    transposes: bool = False
    cost: float = 1.0


@attrs.frozen
class VectorUnit:
    pipe: str
    scope: str
    """Where its operands are by default. It needs a path from there to there that does all."""
    also: tuple[str, ...] = ()
    """Other scopes that it can read and write in place."""
    multiplies: bool = False
    """Whether it takes the matrix products that the matrix unit cannot."""
    mixes_types: bool = True
    """Whether arithmetic can convert its operands and its result, and not only `move`."""


@attrs.frozen
class MatrixUnit:
    pipe: str
    a: str
    b: str
    result: str
    """The scopes of its operands."""
    types: Mapping[DType, DType]
    """The result's type, for each type of operands that it takes."""
    accumulates: bool
    """Whether it can add to its own last result at full precision."""
    granule: int
    """It works on whole squares of this side."""


@attrs.frozen(eq=False)
class Target:
    name: str
    """For messages only."""
    scopes: Mapping[str, Scope]
    pipes: Mapping[str, Pipe]
    paths: tuple[Path, ...]
    vector: VectorUnit
    matrix: MatrixUnit | None = None
    blocks: int = 1
    """How many blocks run at once."""
    vector_blocks: int | None = None
    """How many do if they multiply no matrices, where that is more."""
    flag_ids: int | None = None
    """One-bit flags for each pair of pipes; or None if the control stream waits by counting."""
    argument_slots: int = abi.DRM_ACCELEMU_MAX_ARGS
    command_bytes: int = 4096
    """The fixed cost of a command, as the off-chip bytes that could be moved in that time."""
    burst_bytes: int = 64
    """A shorter row of a strided transfer takes as long as one of this many bytes."""
    needs_barrier: Callable[[Function, Op], bool] = attrs.field(default=lambda *_: True, repr=False)
    """Whether an op that depends on an earlier one of its own unordered pipe must wait for it."""

    def width(self, function: Function) -> int:
        """How many blocks of this function run at once."""
        if self.vector_blocks and all(op.name != "dot" for op in walk.ops(function.body)):
            return self.vector_blocks
        return self.blocks

    def size(self, buffer: Buffer) -> int:
        """The bytes of one copy of a buffer that has its scope."""
        return self.scopes[buffer.scope].size(buffer)
