"""Walks a kernel's statements, deciding what it can and recording the rest for the device.

Every value gets a variable of its own. One that a loop or a branch changes gets one more, into
which each trip or side moves it at its end; `bufferize` later removes the moves that it can.
"""

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.frontend.builder import current
from accelemu.umd.compiler.frontend.prelude import PRELUDE, Arm, Range, merge
from accelemu.umd.compiler.frontend.source import Source, assigned
from accelemu.umd.compiler.frontend.values import (
    Int,
    Tile,
    as_expr,
    as_tile,
    describe,
    is_integer,
    truth,
)
from accelemu.umd.compiler.frontend.views import View
from accelemu.umd.compiler.ir import scalars, walk
from accelemu.umd.compiler.ir.nodes import Assign, For, If, Statement, While
from accelemu.umd.compiler.ir.scalars import Var

_MAX_CALLS = 32
_MAX_UNROLLED = 4096


class _Returned(NamedTuple):
    value: Any


def call(source: Source, arguments: Mapping[str, Any]) -> Any:
    """Record the function's body in place, and give what it returns."""
    builder = current()
    where, builder.calls = builder.where, builder.calls + 1
    if builder.calls > _MAX_CALLS:
        raise CompileError(f"calls are inlined, and these nest more than {_MAX_CALLS} deep")
    returned = _Frame(source, arguments).run(source.body, last=True)
    builder.where, builder.calls = where, builder.calls - 1
    return returned and returned.value


class _Frame:
    def __init__(self, source: Source, arguments: Mapping[str, Any]) -> None:
        self._source, self._builder = source, current()
        outside = source.surroundings()
        for name in assigned(source.body):
            outside.pop(name, None)
        self._names = {**outside, **arguments, "__builtins__": PRELUDE}
        self._lost: dict[str, str] = {}
        """Why each name that a loop or a branch left without a value has none."""
        self._depth = self._builder.depth

    def run(self, nodes: list[ast.stmt], *, last: bool = False) -> _Returned | None:
        """`last` says that nothing of the function comes after these statements."""
        for index, node in enumerate(nodes):
            self._builder.where = where = self._source.where(node)
            try:
                if last and isinstance(node, ast.If) and _returns(node):
                    return self._if(node, rest=nodes[index + 1 :])
                if returned := self._statement(node, last=last):
                    return returned
            except CompileError as error:
                raise (
                    error if error.where else CompileError(error.message, where)
                ) from error.__cause__
            except Exception as error:
                lost = isinstance(error, NameError) and self._lost.get(error.name or "")
                raise CompileError(lost or f"{type(error).__name__}: {error}", where) from error
        return None

    def _statement(self, node: ast.stmt, *, last: bool) -> _Returned | None:
        match node:
            case ast.If():
                return self._if(node)
            case ast.For():
                return self._for(node)
            case ast.While():
                self._while(node)
            case ast.Assert():
                self._assert(node)
            case ast.Return(value):
                if self._builder.depth > self._depth and not last:
                    raise CompileError("a kernel cannot return from inside a loop on the device")
                return _Returned(value and self._evaluate(value))
            case _:
                self._simple(node)
        return None

    def _evaluate(self, node: ast.expr) -> Any:
        return eval(self._source.code(node), self._names)

    def _simple(self, node: ast.stmt) -> None:
        for inner in ast.walk(node) if self._builder.depth > self._depth else ():
            match inner:
                case ast.Subscript(base, _, ast.Store()) if isinstance(self._evaluate(base), View):
                    pass
                case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                    raise CompileError("a loop or branch on the device can change only plain names")
        exec(self._source.code(node), self._names)
        for name in assigned([node]):
            match self._names.get(name):
                case Tile(ref=held) | Int(expr=Var() as held):
                    self._builder.christen(held.name, name)

    def _assert(self, node: ast.Assert) -> None:
        value = self._evaluate(node.test)
        text = str(self._evaluate(node.msg)) if node.msg else self._source.messages[node.lineno]
        if isinstance(value, Tile):
            self._builder.at_level("tile")
        if isinstance(value, Tile | Int) or (not value and self._builder.depth):
            tested = value.ref if isinstance(value, Tile) else truth(value)
            self._builder.emit("check", None, tested, text=text)
        elif not value:
            raise CompileError(f"assertion failed: {text}")

    # Branches.

    def _if(self, node: ast.If, rest: list[ast.stmt] | None = None) -> _Returned | None:
        """With `rest`, the function's remaining statements become part of either side."""
        builder, condition, last = self._builder, truth(self._evaluate(node.test)), rest is not None
        sides = [[*side, *(rest or ())] for side in (node.body, node.orelse)]
        if isinstance(condition, int):
            return self.run(sides[not condition], last=last)
        builder.at_level("tile")
        before, where, arms, results = dict(self._names), builder.where, [], []
        for side in sides:
            block: list[Statement] = []
            with builder.nested(block):
                returned = self.run(side, last=last)
            results.append(Arm(block, returned and returned.value))
            arms.append(Arm(block, dict(self._names)))
            self._names.clear()
            self._names.update(before)
        builder.where = where
        result = _Returned(merge("result", *results)) if last else None
        for name in () if last else assigned([node]):
            if all(name in arm.value for arm in arms):
                try:
                    self._names[name] = merge(name, *(Arm(b, names[name]) for b, names in arms))
                except CompileError as error:
                    self._lose(name, error.message)
            else:
                self._lose(name, f"{name} gets a value on only one side of line {node.lineno}")
        builder.block.append(If(condition, tuple(arms[0].block), tuple(arms[1].block)))
        return result

    def _lose(self, name: str, reason: str) -> None:
        self._names.pop(name, None)
        self._lost[name] = reason

    # Loops.

    def _for(self, node: ast.For) -> _Returned | None:
        builder, items = self._builder, self._evaluate(node.iter)
        if not isinstance(items, Range):
            bind = ast.copy_location(
                ast.Assign([node.target], ast.Name("__item__", ast.Load())), node
            )
            for count, self._names["__item__"] in enumerate(items):
                if count == _MAX_UNROLLED:
                    raise CompileError(f"this loop is unrolled, and has over {count:,} trips")
                self._simple(ast.fix_missing_locations(bind))
                if returned := self.run(node.body):
                    return returned
            return None
        if not isinstance(node.target, ast.Name) or items.step == 0:
            raise CompileError("a loop over a range has one index, and a step that is not 0")
        var, index = builder.function.new_var(node.target.id), node.target.id
        self._names.pop(index, None)
        carried = self._enter_loop(node)
        self._names[index] = Int(var)
        body = self._trip(node, carried)
        builder.block.append(For(var, items.start, items.stop, items.step, tuple(body)))
        return None

    def _while(self, node: ast.While) -> None:
        builder, carried = self._builder, self._enter_loop(node)
        going, first = builder.function.new_var("going"), truth(self._evaluate(node.test))
        builder.block.append(Assign(going, first))
        body = self._trip(node, carried)
        with builder.nested(body):
            body.append(Assign(going, truth(self._evaluate(node.test))))
        builder.block.append(While(going, tuple(body)))

    def _enter_loop(self, node: ast.For | ast.While) -> dict[str, Any]:
        """Gives a variable to each value that the loop may change."""
        builder, carried = self._builder, {}
        builder.at_level("tile")
        for name in filter(self._names.__contains__, assigned(node.body)):
            value = self._names[name]
            if is_integer(value):
                builder.block.append(Assign(var := builder.function.new_var(name), as_expr(value)))
                value = Int(var)
            elif isinstance(value, Tile | float):
                tile = as_tile(value)
                value = Tile(builder.function.new_buffer(name, tile.dtype, *tile.sides))
                builder.emit("move", value.ref, tile.ref)
            carried[name] = self._names[name] = value
        return carried

    def _trip(self, node: ast.For | ast.While, carried: dict[str, Any]) -> list[Statement]:
        builder, body = self._builder, list[Statement]()
        with builder.nested(body):
            self.run(node.body)
            builder.where = self._source.where(node)
            changed = {
                n: self._names.get(n) for n in carried if self._names.get(n) is not carried[n]
            }
            for name, new in list(changed.items()):
                if not _alike(old := carried[name], new):
                    reason = f"{name} is {describe(old)} before the loop, but {describe(new)} in it"
                    if not isinstance(old, Tile | Int) or _is_read(old, body):
                        raise CompileError(f"{reason}; a loop keeps its tiles' types and shapes")
                    self._lost[name] = reason
                    del carried[name], changed[name]
            self._move_together([(carried[name], new) for name, new in changed.items()])
        for name in assigned([node]):
            if name not in carried:
                self._lose(name, self._lost.get(name, f"{name} has a value only inside its loop"))
        self._names.update(carried)
        return body

    def _move_together(self, moves: list[tuple[Any, Any]]) -> None:
        """As `a, b = b, a` does: a source that is also a destination is first set aside."""
        builder, function, later = self._builder, self._builder.function, list[tuple[Any, Any]]()
        targets = {old.ref.name if isinstance(old, Tile) else old.expr.name for old, _ in moves}
        for old, new in moves:
            if isinstance(old, Tile):
                if (source := new.ref).name in targets:
                    source = function.new_buffer("aside", new.dtype, *new.sides)
                    builder.emit("move", source, new.ref)
                later.append((old.ref, source))
            else:
                if targets & set(scalars.variables(value := as_expr(new))) - {old.expr.name}:
                    builder.block.append(Assign(aside := function.new_var("aside"), value))
                    value = aside
                later.append((old.expr, value))
        for dst, source in later:
            if isinstance(dst, Var):
                builder.block.append(Assign(dst, source))
            else:
                builder.emit("move", dst, source)


def _returns(node: ast.If) -> bool:
    return any(isinstance(inner, ast.Return) for inner in ast.walk(node))


def _alike(old: Any, new: Any) -> bool:
    if isinstance(old, Tile):
        return isinstance(new, Tile) and (old.dtype, old.sides) == (new.dtype, new.sides)
    return isinstance(old, Int) and is_integer(new)


def _is_read(value: Tile | Int, body: list[Statement]) -> bool:
    if isinstance(value, Tile):
        return value.ref.name in walk.read(body)
    return str(value.expr) in walk.scalars_read(body)
