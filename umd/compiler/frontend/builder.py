"""The function that is being recorded, and the place in it that has been reached."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import For, Function, If, Op, Operand, Ref, Statement, While
from accelemu.umd.compiler.ir.scalars import Expr, Var

_CURRENT: contextvars.ContextVar["Builder"] = contextvars.ContextVar("kernel")


def current() -> "Builder":
    if (builder := _CURRENT.get(None)) is None:
        raise CompileError(
            "this works only inside a kernel; to run a kernel, use `await kernel.run(device, ...)`"
        )
    return builder


class Builder:
    def __init__(self, function: Function, launch_grid: tuple[Expr, ...] | None) -> None:
        self.function = function
        self.launch_grid = launch_grid
        self.grid: list[tuple[Var, Expr]] = []
        self.where = ""
        self.calls = 0
        self.depth = 0
        """How many of the device's loops and branches are open."""
        self.block: list[Statement] = []
        self._levels: dict[str, str] = {}
        """Where the kernel first worked on whole tensors, and where on tiles."""
        self._unnamed: set[str] = set()
        self._names: dict[str, str] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    @contextlib.contextmanager
    def nested(self, block: list[Statement]) -> Iterator[None]:
        outer, self.block = self.block, block
        self.depth += 1
        yield
        self.block, self.depth = outer, self.depth - 1

    @property
    def level(self) -> str:
        return "tensor" if "tensor" in self._levels else "tile"

    def at_level(self, level: str) -> None:
        self._levels.setdefault(level, self.where)
        if len(self._levels) > 1:
            other = next(where for name, where in self._levels.items() if name != level)
            raise CompileError(
                "a kernel works either on whole tensors, with no loops or branches, or on tiles; "
                f"line {other.rpartition(':')[2]} does the other"
            )

    def emit(self, name: str, dst: Any, *args: Operand, **attributes: Any) -> None:
        self.block.append(Op(name, dst, args, attributes, where=self.where))

    def new_tile(self, dtype: DType, rows: Expr, columns: Expr) -> Ref:
        ref = self.function.new_buffer(f"t{len(self.function.buffers)}", dtype, rows, columns)
        self._unnamed.add(ref.name)
        return ref

    def new_var(self, hint: str) -> Var:
        var = self.function.new_var(hint)
        self._unnamed.add(var.name)
        return var

    def christen(self, name: str, hint: str) -> None:
        """Have dumps and schedules know a value by the first Python variable that held it."""
        if name in self._unnamed and hint != name:
            self._names[name] = self.function.fresh(hint)
        self._unnamed.discard(name)

    def is_unnamed(self, name: str) -> bool:
        return name in self._unnamed

    def rename(self, name: str, hint: str) -> None:
        """`christen` for a value that was given a name of its own."""
        self._unnamed.add(name)
        self.christen(name, hint)

    def finish(self) -> Function:
        function, names, body = self.function, self._names, tuple(self.block)
        for var, extent in reversed(self.grid):
            body = (For(var, 0, extent, 1, body, parallel=True),)
        function.level = self.level
        for op in walk.ops(body) if function.level == "tile" else ():
            for ref in op.writes:
                if isinstance(ref, Ref) and not _constant(shape := function.shape(ref)):
                    sides = f"{shape[0]} x {shape[1]}"
                    raise CompileError(
                        f"a tile's sides are positive constants, not {sides}", op.where
                    )
        function.buffers = {
            (new := names.get(name, name)): attrs.evolve(buffer, name=new)
            for name, buffer in function.buffers.items()
        }
        body = walk.map_refs(body, lambda r: attrs.evolve(r, name=names.get(r.name, r.name)))
        renamed = {old: Var(new) for old, new in names.items()}
        function.body = walk.rewrite(
            walk.substitute(body, renamed), lambda s: [_define(s, renamed)]
        )
        return function


def _constant(shape: tuple[Expr, Expr]) -> bool:
    return all(isinstance(side, int) and side > 0 for side in shape)


def _define(statement: Statement, names: Mapping[str, Var]) -> Statement:
    if isinstance(statement, Op):
        dst = statement.dst
        return (
            attrs.evolve(statement, dst=names.get(dst.name, dst))
            if isinstance(dst, Var)
            else statement
        )
    if isinstance(statement, If | While):
        return statement
    return attrs.evolve(statement, var=names.get(statement.var.name, statement.var))
