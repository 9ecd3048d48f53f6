"""A scheduled function as plain data: loops around stages, each of which stores one element."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.scalars import Expr, Scalar, Var


@attrs.frozen
class Array:
    name: str
    dtype: DType
    shape: tuple[int, ...]
    scope: str = "global"


@attrs.frozen
class Load:
    array: Array
    indices: tuple["Node", ...]

    @property
    def dtype(self) -> DType:
        return self.array.dtype


@attrs.frozen
class Apply:
    """`name` is one of the scalar operators, `cast`, `select`, `/`, `rem` or a function's."""

    name: str
    args: tuple["Node", ...]
    dtype: DType


Node: TypeAlias = Load | Apply | Expr | float


@attrs.frozen
class Stage:
    """A block of TIR, with its axes written in terms of the loops around it."""

    name: str
    target: Load
    value: Node
    axes: tuple[Expr, ...]
    predicate: Expr = 1
    init: Node | None = None
    first: Expr = 1
    """Whether this is a reduction's first term, before which `init` is stored."""
    where: str = ""

    @property
    def loads(self) -> list[Load]:
        nodes = (*self.target.indices, self.value, 0 if self.init is None else self.init)
        return [load for node in nodes for load in loads_in(node)]

    def substituted(self, values: Mapping[str, Expr]) -> "Stage":
        return attrs.evolve(
            self,
            target=Load(
                self.target.array, tuple(substitute(i, values) for i in self.target.indices)
            ),
            value=substitute(self.value, values),
            axes=tuple(scalars.substitute(axis, values) for axis in self.axes),
            predicate=scalars.substitute(self.predicate, values),
            init=None if self.init is None else substitute(self.init, values),
            first=scalars.substitute(self.first, values),
        )


@attrs.frozen
class Loop:
    """From 0 to `extent`."""

    var: Var
    extent: int
    body: tuple["Statement", ...]
    binding: str = ""
    """Such as `blockIdx.x`; or `parallel`."""


@attrs.frozen
class TileOp:
    """A stage with the innermost loops that were its own, which have become a tile's axes."""

    stage: Stage
    loops: Mapping[str, int]
    """Their extents, outermost first."""


Statement: TypeAlias = Loop | Stage | TileOp


@attrs.frozen
class Nests:
    name: str
    parameters: tuple[Array, ...]
    body: tuple[Statement, ...]


def loads_in(node: Node) -> Iterator[Load]:
    if isinstance(node, Load):
        yield node
    for child in _children(node):
        yield from loads_in(child)


def variables(node: Node) -> set[str]:
    if isinstance(node, Scalar):
        return {*scalars.variables(node)}
    return {name for child in _children(node) for name in variables(child)}


def substitute(node: Node, values: Mapping[str, Expr]) -> Node:
    children = tuple(substitute(child, values) for child in _children(node))
    if isinstance(node, Load):
        return Load(node.array, children)
    if isinstance(node, Apply):
        return Apply(node.name, children, node.dtype)
    return scalars.substitute(node, values) if isinstance(node, Scalar) else node


def stages(
    body: Iterable[Statement], around: tuple[Loop, ...] = ()
) -> Iterator[tuple[TileOp, tuple[Loop, ...]]]:
    """Each, with the loops around it."""
    for statement in body:
        if isinstance(statement, Loop):
            yield from stages(statement.body, (*around, statement))
        else:
            yield statement if isinstance(statement, TileOp) else TileOp(statement, {}), around


def arrays_of(body: Iterable[Statement]) -> set[Array]:
    found = (op.stage for op, _ in stages(body))
    return {load.array for stage in found for load in (stage.target, *stage.loads)}


def _children(node: Node) -> tuple[Node, ...]:
    return node.indices if isinstance(node, Load) else node.args if isinstance(node, Apply) else ()
