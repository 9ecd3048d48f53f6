"""Applies the user's `Schedule`. A step that would change the kernel's results is refused."""

import re
from typing import Any

import attrs

from accelemu.uapi.errors import did_you_mean
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.liveness import usages
from accelemu.umd.compiler.ir.nodes import Block, For, Function, If, Op, Statement
from accelemu.umd.compiler.manager import Context
from accelemu.umd.compiler.passes.simplify import remove_dead_code
from accelemu.umd.compiler.target import Target


def apply_schedule(function: Function, context: Context) -> None:
    for name, *args in context.schedule.steps if context.schedule else ():
        remove_dead_code(function)
        try:
            getattr(_Scheduler(function, context.target), name)(*args)
        except CompileError as error:
            step = f"{name}({', '.join(map(repr, args))})"
            raise CompileError(f"schedule step {step}: {error.message}", error.where) from None


@attrs.frozen
class _Scheduler:
    function: Function
    target: Target

    # Loops.

    def split(self, name: str, factor: int) -> None:
        loop = self._loop(name)
        outer, inner = (self.function.new_var(f"{name}_{half}") for half in ("outer", "inner"))
        trip, trips = outer * factor + inner, walk.trips(loop)
        body = walk.substitute(loop.body, {name: loop.start + trip * loop.step})
        if trips % factor != 0:
            body = _guarded(body, scalars.binary("<", trip, trips))
        nest = (For(inner, 0, factor, 1, body),)
        self._replace(loop, For(outer, 0, scalars.cdiv(trips, factor), 1, nest, loop.parallel))

    def reorder(self, *names: str) -> None:
        nest = self._nest(names)
        if not all(map(self._independent, nest)):
            raise CompileError("their trips depend on one another")
        order = iter(map(self._loop, names))
        loops = [next(order) if loop.var.name in names else loop for loop in nest]
        body = nest[-1].body
        for loop in reversed(loops):
            body = (attrs.evolve(loop, body=body),)
        self._replace(nest[0], *body)

    def fuse(self, first: str, second: str) -> None:
        nest = self._nest((first, second))
        if [loop.var.name for loop in nest] != [first, second]:
            raise CompileError(f"{second} must be the whole body of {first}")
        outer, inner = nest
        var, width = self.function.new_var(f"{first}_{second}"), walk.trips(inner)
        divisor = scalars.maximum(width, 1)
        values = {
            first: outer.start + var // divisor * outer.step,
            second: inner.start + var % divisor * inner.step,
        }
        body, parallel = walk.substitute(inner.body, values), outer.parallel and inner.parallel
        self._replace(outer, For(var, 0, walk.trips(outer) * width, 1, body, parallel))

    def bind_task(self, name: str) -> None:
        loop, body = self._loop(name), self.function.body
        while (
            len(body) == 1 and isinstance(body[0], For) and body[0].parallel and body[0] is not loop
        ):
            body = body[0].body
        if len(body) != 1 or body[0] is not loop:
            raise CompileError(
                "it must be the whole body of the kernel, or of a loop that is bound"
            )
        if not self._independent(loop):
            raise CompileError("its trips depend on one another")
        self._replace(loop, attrs.evolve(loop, parallel=True))

    # Buffers.

    def cache_read(self, tensor: str, scope: str, at: str | None) -> None:
        loads = self._accesses("load", tensor)
        for op in loads:
            self.function.update(op.writes[0].name, scope=self._scope(scope))
        if at is None:
            return
        loop = self._loop(at)
        inside = [op for op in walk.ops(loop.body) if any(op is load for load in loads)]
        varying = walk.scalars_written(loop.body) & walk.scalars_read(inside)
        if not inside or varying or walk.written(loop.body)[tensor]:
            reason = f"they depend on {min(varying)}" if varying else "it has none, or stores there"
            raise CompileError(f"the loads cannot move to the top of {at}: {reason}")
        rest = walk.rewrite_ops(loop.body, lambda op: [] if any(op is o for o in inside) else [op])
        self._replace(loop, attrs.evolve(loop, body=(*inside, *rest)))

    def cache_write(self, tensor: str, scope: str) -> None:
        function, stores = self.function, self._accesses("store", tensor)

        def stage(op: Op) -> list[Op]:
            if not any(op is store for store in stores):
                return [op]
            dtype, sides = function.dtype(op.writes[0]), function.shape(op.reads[0])
            staged = function.new_buffer(f"{tensor}_cache", dtype, *sides, self._scope(scope))
            move = Op("move", staged, op.args, where=op.where)
            return [move, attrs.evolve(op, args=(staged,))]

        function.body = walk.rewrite_ops(function.body, stage)

    def set_scope(self, tile: str, scope: str) -> None:
        self._update(tile, scope=self._scope(scope))

    def set_address(self, tile: str, address: int) -> None:
        self._update(tile, address=address)

    def double_buffer(self, tile: str, copies: int) -> None:
        self._update(tile, copies=copies)

    def tensorize(self, tile: str, unit: str) -> None:
        names = self._tiles(tile)
        made = [op for op in walk.ops(self.function.body) if set(walk.written([op])) & names]
        products = {r.name for op in made for r in op.reads if op.name == "add"} | names
        dots = [
            o
            for o in walk.ops(self.function.body)
            if o.name == "dot" and o.writes[0].name in products
        ]
        if not dots:
            raise CompileError(f"{tile} is not the result of a dot")
        self.function.body = walk.rewrite_ops(
            self.function.body,
            lambda op: [attrs.evolve(op, attributes={"unit": unit}) if op in dots else op],
        )

    # Finding things by name.

    def _loop(self, name: str) -> For:
        loops = {s.var.name: s for s in walk.statements(self.function.body) if isinstance(s, For)}
        if name not in loops:
            raise CompileError(f"there is no loop '{name}'; {did_you_mean(name, loops)}")
        return loops[name]

    def _tiles(self, name: str) -> set[str]:
        """Every value that a Python variable held."""
        buffers = self.function.buffers
        if not (
            found := {each for each in buffers if re.fullmatch(rf"{re.escape(name)}(_\d+)?", each)}
        ):
            raise CompileError(f"there is no tile '{name}'; {did_you_mean(name, buffers)}")
        return found

    def _scope(self, name: str) -> str:
        if name not in self.target.scopes:
            hint = did_you_mean(name, self.target.scopes)
            raise CompileError(f"{self.target.name} has no scope '{name}'; {hint}")
        return name

    def _accesses(self, kind: str, tensor: str) -> list[Op]:
        ops = [op for op in walk.ops(self.function.body) if op.name == kind]
        names = [(op.reads if kind == "load" else op.writes)[0].name for op in ops]
        if tensor not in names:
            raise CompileError(
                f"there is no {kind} of '{tensor}'; {did_you_mean(tensor, set(names))}"
            )
        return [op for op, name in zip(ops, names, strict=True) if name == tensor]

    def _nest(self, names: tuple[str, ...]) -> list[For]:
        """The loops from the outermost of these to the innermost, each the whole of the last."""
        named = [self._loop(name) for name in names]
        nest = [next(s for s in walk.statements(self.function.body) if any(s is n for n in named))]
        while isinstance(last := nest[-1], For) and not set(names) <= {n.var.name for n in nest}:  # type: ignore[union-attr]
            if len(last.body) != 1 or not isinstance(last.body[0], For):
                raise CompileError(f"loop {last.var} has more in it than the next loop")
            nest.append(last.body[0])
        loops = [loop for loop in nest if isinstance(loop, For)]
        bounds = walk.scalars_read(attrs.evolve(loop, body=()) for loop in loops)
        if len(set(names)) < len(names) or bounds & walk.scalars_written(loops[:1]):
            raise CompileError(
                "they must differ, and have bounds that do not depend on one another"
            )
        return loops

    def _independent(self, loop: For) -> bool:
        """Whether no trip passes a value to the next. Stores are trusted not to overlap."""
        if loop.parallel:
            return True
        written, used = walk.written(loop.body), usages(self.function.body)
        for name in written:
            if name in self.function.tensors:
                if name in walk.read(loop.body):
                    return False
            elif used[name].carried or not any(p.statement is loop for p in used[name].loops):
                return False
        outside = walk.rewrite(self.function.body, lambda s: [] if s == loop else [s])
        return not walk.scalars_written(loop.body) & walk.scalars_written(outside)

    def _update(self, tile: str, **changes: Any) -> None:
        for name in self._tiles(tile):
            self.function.update(name, **changes)

    def _replace(self, old: For, *new: Statement) -> None:
        self.function.body = walk.rewrite(
            self.function.body, lambda s: new if isinstance(s, For) and s.var == old.var else (s,)
        )


def _guarded(body: Block, condition: scalars.Expr) -> Block:
    """The guard goes inside any nest of loops, so that they can still be reordered."""
    if len(body) == 1 and isinstance(loop := body[0], For):
        return (attrs.evolve(loop, body=_guarded(loop.body, condition)),)
    return (If(condition, body),)
