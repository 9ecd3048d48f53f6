"""Gives every tile a scope, and inserts the copies between it and the engines that use it.

Each variable has one home, whichever branch or trip wrote it. An op that needs it elsewhere gets a
copy along the cheapest route, which is kept until the variable changes and is made outside the
loops that do not change it. Layout conversion is such a copy too, and so is InsertCVLoadStore: the
route from cube to vector goes through a workspace only on a target that has no direct path.
"""

from collections.abc import Container, Sequence
from typing import TypeAlias

import attrs

from accelemu.uapi.cmd.tiles import DType, Layout
from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.liveness import Usage, usages
from accelemu.umd.compiler.ir.nodes import (
    REDUCTIONS,
    REPORT_OPS,
    Block,
    For,
    Function,
    Op,
    Ref,
    Statement,
    While,
    Window,
)
from accelemu.umd.compiler.manager import Context
from accelemu.umd.compiler.routes import Hop, route
from accelemu.umd.compiler.target import GLOBAL, Path, Target

_TRANSFERS = ("store", "copy")
_Copies: TypeAlias = dict[tuple[str, str, bool], Ref]
"""The copies that are up to date, by variable, scope, and whether they are transposed."""


def infer_scopes(function: Function, context: Context) -> None:
    _Inference(function, context.target, thrifty=True).run()


def copy_at_every_use(function: Function, context: Context) -> None:
    _Inference(function, context.target, thrifty=False).run()


class _Inference:
    def __init__(self, function: Function, target: Target, *, thrifty: bool) -> None:
        self._function, self._target, self._thrifty = function, target, thrifty
        self._vector = target.vector.scope

    def run(self) -> None:
        function = self._function
        for name, usage in usages(function.body).items():
            if name in function.buffers and not function.buffers[name].scope:
                function.update(name, scope=self._home(usage))
        function.body = self._block(function.body, {})

    # Homes.

    def _home(self, usage: Usage) -> str:
        writers = [access.op for access in usage.accesses if access.writes]
        wanted = [
            (self._inputs(access.op, index)[0], operand)
            for access in usage.accesses
            if not access.writes
            for index, operand in enumerate(access.op.reads)
            if operand == access.operand and isinstance(operand, Ref)
        ]
        if all(op.name == "load" for op in writers):
            hops = {self._first_stop(scope, ref, writers) for scope, ref in wanted}
            return hops.pop() if len(hops) == 1 else self._vector
        choices = [self._outputs(op) for op in writers]
        possible = [scope for scope in choices[0] if all(scope in each for each in choices)]
        needs = {"" if ref.transposed else scope for scope, ref in wanted}
        if self._thrifty and len(needs) == 1 and (need := needs.pop()) in possible:
            return need
        return possible[0] if possible else self._vector

    def _first_stop(self, goal: str, ref: Ref, loads: list[Op]) -> str:
        hops = goal != GLOBAL and route(self._target, GLOBAL, goal, ref.transposed)
        scope = hops[0].path.target if hops else self._vector
        return scope if all(self._loadable(op, scope) for op in loads) else self._vector

    def _loadable(self, op: Op, name: str) -> bool:
        """Outside plain rows, a tile can be loaded only from its first row, and padded with 0."""
        scope = self._target.scopes[name]
        if not any((path.source, path.target) == (GLOBAL, name) for path in self._target.paths):
            return False
        whole = self._function.shape(op.reads[0]) == self._function.shape(op.writes[0])
        if name == self._vector or (op.name == "load" and whole and len(op.args) == 1):
            return True
        simple = scope.layout == Layout.ROW_MAJOR or not (op.args[1:] or op.attributes.get("pad"))
        return op.name == "load" and bool(scope.fill_pipe) and simple

    def _inputs(self, op: Op, index: int) -> Sequence[str]:
        """The scopes in which an op can read that one of its operands, the best first."""
        matrix, function = self._target.matrix, self._function
        if op.name == "store":
            return (GLOBAL,)
        if matrix and op.pipe == matrix.pipe:
            return ((matrix.a, matrix.b, matrix.result)[index],)
        broadcast = (
            op.name not in ("dot", *REDUCTIONS)
            and op.writes
            and function.shape(op.reads[index]) != function.shape(op.writes[0])
        )
        plain = broadcast or op.name in REPORT_OPS
        return (self._vector,) if plain else (self._vector, *self._target.vector.also)

    def _outputs(self, op: Op) -> Sequence[str]:
        matrix = self._target.matrix
        if matrix and op.pipe == matrix.pipe:
            return (matrix.result,)
        plain = op.name in ("load", "gather", *REDUCTIONS)
        return (self._vector,) if plain else (self._vector, *self._target.vector.also)

    # Copies.

    def _block(self, block: Block, copies: _Copies) -> Block:
        out: list[Statement] = []
        for statement in block:
            changed = walk.written([statement])
            if isinstance(statement, Op):
                self._op(statement, copies if self._thrifty else {}, out)
            else:
                if isinstance(statement, For | While):
                    _forget(copies, changed)
                    self._hoist(statement.body, changed, copies, out)
                out.append(walk.map_children(statement, lambda b: self._block(b, dict(copies))))
            _forget(copies, changed)
        return tuple(out)

    def _hoist(
        self, body: Block, changed: Container[str], copies: _Copies, out: list[Statement]
    ) -> None:
        for op in walk.ops(body) if self._thrifty else ():
            for index, ref in enumerate(op.reads):
                if isinstance(ref, Ref) and ref.name not in changed and op.name not in _TRANSFERS:
                    hops = self._hops(op, index)
                    while hops and self._target.scopes[hops[-1].path.target].scarce:
                        hops = hops[:-1]
                    self._follow(ref.name, hops, op, out, copies)

    def _op(self, op: Op, copies: _Copies, out: list[Statement]) -> None:
        function = self._function
        if "." in op.name or op.name == "copy":
            out.append(op)
        elif op.name == "store":
            source, window = op.reads[0], op.writes[0]
            assert isinstance(source, Ref)
            dtype = function.dtype(window)
            convert = dtype != function.dtype(source)
            hops = self._route(op, self._scope(source), GLOBAL, source.transposed, convert)
            staged = self._follow(source.name, hops[:-1], op, out, {}, dtype)
            out.append(attrs.evolve(op, args=(staged,), pipe=hops[-1].path.pipe))
        else:
            args = list(op.args)
            for index, ref in enumerate(op.reads):
                if isinstance(ref, Ref) and (hops := self._hops(op, index)):
                    args[index] = self._follow(ref.name, hops, op, out, copies)
            self._produce(attrs.evolve(op, args=tuple(args)), out)

    def _hops(self, op: Op, index: int) -> tuple[Hop, ...]:
        ref = op.reads[index]
        assert isinstance(ref, Ref)
        home, allowed = self._scope(ref), self._inputs(op, index)
        whole = op.writes and self._function.shape(ref) == self._function.shape(op.writes[0])
        can_transpose = op.name == "move" and home == self._vector and whole
        if home in allowed and (can_transpose or not ref.transposed):
            return ()
        return self._route(op, home, allowed[0], ref.transposed)

    def _produce(self, op: Op, out: list[Statement]) -> None:
        """Emit `op`, and take its result home if it cannot write there itself."""
        function, dst = self._function, op.dst
        if not isinstance(dst, Ref):
            out.append(op)
            return
        home = scope = self._scope(dst)
        if op.name in ("load", "gather"):
            if not self._loadable(op, home):
                scope = self._first_stop(home, dst, [op])
            paths = (p for p in self._target.paths if (p.source, p.target) == (GLOBAL, scope))
            op = attrs.evolve(op, pipe=next(paths).pipe)
        elif home not in self._outputs(op):
            scope = self._outputs(op)[0]
        if scope == home:
            out.append(op)
            return
        first = self._like(dst.name, scope, function.dtype(dst), function.shape(dst))
        out.append(attrs.evolve(op, dst=first))
        hops = self._route(op, scope, home)
        last = self._follow(first.name, hops[:-1], op, out, {})
        out += self._copy(dst, last, hops[-1].path, op)

    def _follow(
        self,
        name: str,
        hops: Sequence[Hop],
        user: Op,
        out: list[Statement],
        copies: _Copies,
        dtype: DType | None = None,
    ) -> Ref:
        """Copy a variable along a route, as far as that has not been done."""
        function, ref, flipped = self._function, Ref(name), False
        for path, transposes, converts in hops:
            flipped ^= transposes
            key = (name, path.target, flipped)
            if key not in copies:
                source = Ref(ref.name, transposes)
                new_type = dtype if converts and dtype else function.dtype(ref)
                copies[key] = self._like(name, path.target, new_type, function.shape(source))
                out += self._copy(copies[key], source, path, user)
            ref = copies[key]
        return ref

    def _copy(self, dst: Ref, source: Ref, path: Path, user: Op) -> list[Op]:
        """A column that changes its layout in a transfer passes through a buffer of whole rows."""
        function, scopes, pipe = self._function, self._target.scopes, self._target.vector.pipe
        copy = Op("copy", dst, (source,), pipe=path.pipe, where=user.where)
        relayout = path.pipe != pipe and scopes[path.source].layout != scopes[path.target].layout
        for end in (dst, source) if relayout else ():
            if scopes[(buffer := function.buffers[end.name]).scope].misaligns(buffer):
                wide = self._like(end.name, buffer.scope, buffer.dtype, (buffer.rows, 2))
                wide = attrs.evolve(wide, part=(0, 0, buffer.rows, 1))
                move = attrs.evolve(copy, name="move", pipe=pipe)
                first, second = (copy, move) if end is dst else (move, copy)
                return [attrs.evolve(first, dst=wide), attrs.evolve(second, args=(wide,))]
        return [copy]

    def _like(self, name: str, scope: str, dtype: DType, shape: tuple[int, int]) -> Ref:
        return self._function.new_buffer(f"{name}_{scope.replace('.', '_')}", dtype, *shape, scope)

    def _scope(self, ref: Ref | Window) -> str:
        return self._function.buffers[ref.name].scope

    def _route(
        self, op: Op, source: str, goal: str, transpose: bool = False, convert: bool = False
    ) -> tuple[Hop, ...]:
        if hops := route(self._target, source, goal, transpose, convert):
            return hops
        raise CompileError(f"{self._target.name} has no way from {source} to {goal}", op.where)


def _forget(copies: _Copies, changed: Container[str]) -> None:
    for key in [key for key in copies if key[0] in changed]:
        del copies[key]
