"""The IR: the same few nodes at every level, with more of their fields decided at each.

Tiles are variables and control flow is structured, as in the command stream that it becomes.
Statements are immutable; a pass gives its `Function` a new body.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs

from accelemu.uapi.cmd.packets import VectorOp
from accelemu.uapi.cmd.tiles import ITEM_BYTES, DType
from accelemu.umd.compiler.ir.scalars import Expr, Scalar, Var

REDUCTIONS = ("row_max", "row_min", "row_sum")
VECTOR_OPS = tuple(op.name.lower() for op in VectorOp)
"""Each is the `VectorOp` of that name. Their tile arguments may be a row or a column, which is
broadcast, and their last may be a number."""

OTHER_OPS = {
    "load": "tile = load(window, top, pad=): rows from `top` on; the rest of the tile becomes pad",
    "store": "window = store(tile): its top left corner, converted to the tensor's type",
    "gather": "tile = gather(table window, index window): a row for each index, then zeros",
    "dot": "tile = dot(a, b[, addend])",
    "copy": "tile = copy(tile), from one scope to another",
    "read": "scalar = read(window)",
    "write": "window = write(scalar)",
    "print": "print([tile,] scalars..., text=)",
    "check": "check(tile or scalar, text=): stops the job unless all of it is true",
    "overflow": "overflow(tile, text=): reports values that fp16 cannot hold",
    "set": "set(id, to=pipe): raises a flag once this pipe's earlier work has ended",
    "wait": "wait(id, source=pipe): holds this pipe until the flag is up",
    "barrier": "barrier(): drains its pipe, or with none every pipe of the core",
}
"""A back end may add ops with a dot in their names. They write `dst` and read `args`."""

SYNC_OPS = ("set", "wait", "barrier")
REPORT_OPS = ("print", "check", "overflow")
INTEGERS = (DType.I8, DType.U8, DType.I16, DType.I32)


@attrs.frozen
class Tensor:
    """A contiguous array in global memory."""

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    temporary: bool = False
    """Whether the runtime allocates it, to carry a value from one launch to the next."""


@attrs.frozen
class Buffer:
    """The declaration of a tile variable. Its sides are constants, except at tensor level."""

    name: str
    dtype: DType
    rows: Any
    columns: Any
    scope: str = ""
    copies: int = 0
    """How many rotating copies it has; 0 until that is decided, which counts as 1."""
    address: int | None = None
    """The offset of the first copy in its scope's memory."""

    @property
    def shape(self) -> tuple[Any, Any]:
        return self.rows, self.columns

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]


@attrs.frozen
class Ref:
    """A use of a tile variable."""

    name: str
    transposed: bool = False
    slot: Expr = 0
    """Which copy."""
    part: tuple[Expr, Expr, Expr, Expr] | None = None
    """Row, column, rows and columns, before any transposing; or None for all of it."""


@attrs.frozen
class Window:
    """Rows of adjacent elements of a tensor, all within it. Offset and stride count elements."""

    name: str
    offset: Expr
    rows: Expr
    columns: Expr
    stride: Expr


Operand: TypeAlias = Ref | Window | Scalar | int | float


@attrs.frozen
class Op:
    name: str
    dst: Ref | Window | Var | None = None
    args: tuple[Operand, ...] = ()
    attributes: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    pipe: str = ""
    """Where it runs. Scalar ops have none, and run on every core."""
    where: str = attrs.field(default="", eq=False)
    """`FILE:LINE` of the source that it came from."""

    @property
    def reads(self) -> list[Ref | Window]:
        return [arg for arg in self.args if isinstance(arg, Ref | Window)]

    @property
    def writes(self) -> list[Ref | Window]:
        return [self.dst] if isinstance(self.dst, Ref | Window) else []


@attrs.frozen
class Assign:
    var: Var
    value: Expr


@attrs.frozen
class For:
    """As Python's `range`, with the bounds read once."""

    var: Var
    start: Expr
    stop: Expr
    step: Expr
    body: "Block"
    parallel: bool = False
    """Whether its trips are independent logical blocks. Such loops nest at a function's top."""


@attrs.frozen
class While:
    condition: Expr
    body: "Block"


@attrs.frozen
class If:
    condition: Expr
    body: "Block"
    orelse: "Block" = ()


Statement: TypeAlias = Op | Assign | For | While | If
Block: TypeAlias = tuple[Statement, ...]


@attrs.define
class Function:
    """One launch."""

    name: str
    tensors: dict[str, Tensor] = attrs.Factory(dict)
    scalars: tuple[str, ...] = ()
    """Integer parameters: arguments, and the sizes of a generic kernel's tensors."""
    buffers: dict[str, Buffer] = attrs.Factory(dict)
    body: Block = ()
    blocks: Expr = 1
    """How many physical blocks are launched."""
    level: str = "tile"
    """`tensor` while its variables are whole tensors that have yet to be tiled."""
    tiles: Mapping[str, int] = attrs.field(factory=dict, eq=False)
    """The tile sizes that were chosen for it."""
    _taken: set[str] = attrs.field(factory=set, eq=False, repr=False)

    def copy(self) -> "Function":
        return attrs.evolve(
            self, tensors=dict(self.tensors), buffers=dict(self.buffers), taken=set(self._taken)
        )

    def fresh(self, hint: str) -> str:
        """A name like `hint` that nothing in this function has."""
        name, number = hint, 0
        while any(name in used for used in (self._taken, self.buffers, self.tensors, self.scalars)):
            number += 1
            name = f"{hint}_{number}"
        if name in RESERVED:
            return self.fresh(f"{hint}_")
        self._taken.add(name)
        return name

    def new_var(self, hint: str) -> Var:
        return Var(self.fresh(hint))

    def new_buffer(
        self, hint: str, dtype: DType, rows: Expr, columns: Expr, scope: str = ""
    ) -> Ref:
        name = self.fresh(hint)
        self.buffers[name] = Buffer(name, dtype, rows, columns, scope)
        return Ref(name)

    def update(self, name: str, **changes: Any) -> None:
        """Change fields of a buffer."""
        self.buffers[name] = attrs.evolve(self.buffers[name], **changes)

    def shape(self, operand: Ref | Window) -> tuple[Any, Any]:
        if isinstance(operand, Window):
            return operand.rows, operand.columns
        rows, columns = operand.part[2:] if operand.part else self.buffers[operand.name].shape
        return (columns, rows) if operand.transposed else (rows, columns)

    def dtype(self, operand: Ref | Window) -> DType:
        return (self.buffers if isinstance(operand, Ref) else self.tensors)[operand.name].dtype


RESERVED = frozenset({"block", "blocks", "inf", "nan", "min", "max"})


@attrs.frozen
class Module:
    """Functions that are launched in order."""

    functions: tuple[Function, ...]
    after: str = ""
    """The last pass that has run on it."""
