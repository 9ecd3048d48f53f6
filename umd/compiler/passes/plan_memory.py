"""PlanMemory: an address for every buffer, from its lifetime.

Buffers that share bytes must take turns, which costs overlap. So it shares as little as it can, and
tries in order: no sharing; within one pipe; between different loops; among single buffers; among
any; and last, results written over the operands that die with them. It does not spill: what does
not fit is an error.
Where no commands overlap, sharing costs nothing, and it shares from the start.
"""

from collections import defaultdict
from collections.abc import Callable

import attrs

from accelemu.umd.compiler.errors import CompileError, DoesNotFitError
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.liveness import Usage, usages
from accelemu.umd.compiler.ir.nodes import Buffer, Function, Ref
from accelemu.umd.compiler.manager import Context
from accelemu.umd.compiler.passes.bufferize import in_place
from accelemu.umd.compiler.target import Memory, Target


@attrs.frozen
class _Item:
    buffer: Buffer
    size: int
    """Of all its copies."""
    usage: Usage
    lifetime: tuple[int, int]
    pipes: set[str]
    private: bool
    """Whether it is never to share, as those that two cores use."""


_Sharing = Callable[[_Item, _Item], bool]
_LEVELS: tuple[_Sharing, ...] = (
    lambda a, b: False,
    lambda a, b: len(a.pipes | b.pipes) == 1,
    lambda a, b: len(a.pipes | b.pipes) == 1 or a.usage.loops[-1:] != b.usage.loops[-1:],
    lambda a, b: max(a.buffer.copies, b.buffer.copies) <= 1,
    lambda a, b: True,
)


def plan_memory(function: Function, context: Context) -> None:
    walk.drop_unused_buffers(function)
    target = context.target
    levels = _LEVELS[-1:] if all(pipe.blocking for pipe in target.pipes.values()) else _LEVELS
    for memory in _items(function, target):
        while not _assign(function, memory, items := _items(function, target)[memory], levels):
            if not _overwrite_operands(function, items):
                raise _overflow(function, memory, items, reuse=True)


def plan_without_reuse(function: Function, context: Context) -> None:
    walk.drop_unused_buffers(function)
    for memory, items in _items(function, context.target).items():
        if not _assign(function, memory, items, _LEVELS[:1]):
            raise _overflow(function, memory, items, reuse=False)


def describe_plan(function: Function, target: Target) -> str:
    """A table for each memory."""
    lines = []
    for memory, items in _items(function, target).items():
        top = max((item.buffer.address or 0) + item.size for item in items)
        if memory.registers:
            used, total = top // memory.alignment, memory.size // memory.alignment
            names = ", ".join(item.buffer.name for item in items)
            lines.append(f"{function.name}, {memory.name}: {used} of {total} registers: {names}")
            continue
        room = "" if memory.base is None else f" of {memory.size:,}"
        lines.append(f"{function.name}, {memory.name}: {top:,}{room} bytes")
        for item in sorted(items, key=lambda item: item.buffer.address or 0):
            first, last = item.lifetime
            lines.append(f"  {item.buffer.address or 0:#09x}  {_row(item)}  live {first}-{last}")
    return "\n".join(lines)


def _items(function: Function, target: Target) -> dict[Memory, list[_Item]]:
    found = defaultdict(list)
    for name, usage in usages(function.body).items():
        if (buffer := function.buffers.get(name)) is None:
            continue
        if not buffer.scope:
            raise CompileError(f"tile {name} has no scope", usage.accesses[0].op.where)
        memory, pipes = target.scopes[buffer.scope].memory, usage.pipes
        private = memory.base is None or len({target.pipes[p].core for p in pipes if p}) > 1
        size = target.size(buffer) * (buffer.copies or 1)
        found[memory].append(_Item(buffer, size, usage, usage.lifetime, pipes, private))
    return found


def _assign(
    function: Function, memory: Memory, items: list[_Item], levels: tuple[_Sharing, ...]
) -> bool:
    _check_given(memory, [item for item in items if item.buffer.address is not None])
    for level in levels:
        addresses = _first_fit(items, level)
        if memory.base is None or all(at + item.size <= memory.size for item, at in addresses):
            for item, at in addresses:
                function.update(item.buffer.name, address=at)
            return True
    return False


def _first_fit(items: list[_Item], may_share: _Sharing) -> list[tuple[_Item, int]]:
    placed = [(item, at) for item in items if (at := item.buffer.address) is not None]
    for item in sorted(items, key=lambda item: -item.size):
        if item.buffer.address is not None:
            continue
        at = 0
        for other, start in sorted(placed, key=lambda pair: pair[1]):
            shares = not (item.private or other.private) and may_share(item, other)
            if start < at + item.size and (not shares or _together(item, other)):
                at = max(at, start + other.size)
        placed.append((item, at))
    return placed


def _together(a: _Item, b: _Item) -> bool:
    return a.lifetime[0] <= b.lifetime[1] and b.lifetime[0] <= a.lifetime[1]


def _check_given(memory: Memory, items: list[_Item]) -> None:
    for index, item in enumerate(items):
        name, at, where = (
            item.buffer.name,
            item.buffer.address or 0,
            item.usage.accesses[0].op.where,
        )
        if at < 0 or at % memory.alignment or at + item.size > memory.size:
            raise CompileError(
                f"{name} cannot be at {at:#x}: it has {item.size:,} bytes, and {memory.name} has "
                f"{memory.size:,} in units of {memory.alignment}",
                where,
            )
        for other in items[:index]:
            start = other.buffer.address or 0
            if start < at + item.size and at < start + other.size and _together(item, other):
                message = f"{name} and {other.buffer.name} overlap while both are live"
                raise CompileError(message, where)


def _overwrite_operands(function: Function, items: list[_Item]) -> bool:
    """Merge each result with an operand that dies in making it. False if there is none."""
    by_name, merged = {item.buffer.name: item for item in items}, set[str]()
    for item in items:
        born = item.usage.accesses[0]
        for operand in born.op.reads:
            dying = by_name.get(operand.name)
            if dying is None or {operand.name, item.buffer.name} & merged:
                continue
            position = born.path[-1].first
            a, b = (attrs.evolve(each.buffer, name="", copies=0) for each in (item, dying))
            rotating = [each for each in (dying, item) if each.buffer.copies > 1]
            kept = rotating[0] if rotating else dying
            if (
                dying.lifetime[1] == position == item.lifetime[0]
                and dying.usage.depth == item.usage.depth
                and a == b
                and not (item.private or dying.private)
                and born.op.name != "dot"
                and in_place(function, born.op, operand.name)
            ):
                _merge(function, item if kept is dying else dying, kept)
                merged |= {operand.name, item.buffer.name}
    return bool(merged)


def _merge(function: Function, gone: _Item, kept: _Item) -> None:
    model = kept.usage.accesses[0].operand
    assert isinstance(model, Ref)
    function.body = walk.map_refs(
        function.body,
        lambda ref: (
            attrs.evolve(ref, name=model.name, slot=model.slot)
            if ref.name == gone.buffer.name
            else ref
        ),
    )
    del function.buffers[gone.buffer.name]


def _overflow(
    function: Function, memory: Memory, items: list[_Item], *, reuse: bool
) -> DoesNotFitError:
    def live_at(start: _Item) -> list[_Item]:
        at = start.lifetime[0]
        return [i for i in items if not reuse or i.private or i.lifetime[0] <= at <= i.lifetime[1]]

    peak = max(items, key=lambda item: sum(each.size for each in live_at(item)))
    live = sorted(live_at(peak), key=lambda item: -item.size)
    total = sum(item.size for item in live)
    planned = max(at + item.size for item, at in _first_fit(items, _LEVELS[-1 if reuse else 0]))
    gaps = f" ({planned:,} with the gaps between them)" if total <= memory.size else ""
    advice = "Use smaller tiles or an inner loop"
    if any(item.buffer.copies > 1 for item in live):
        advice += ", or switch off multibuffer, which made the extra copies"
    return DoesNotFitError(
        f"{memory.name} overflow: {function.name} needs {total:,} bytes here{gaps}, and "
        f"{memory.size:,} are available\nLive at the peak:\n"
        + "".join(f"  {_row(item)}\n" for item in live)
        + f"{advice}.",
        peak.usage.accesses[0].op.where,
    )


def _row(item: _Item) -> str:
    buffer, copies = item.buffer, item.buffer.copies or 1
    kind = f"{buffer.dtype.name.lower()}[{buffer.rows}, {buffer.columns}]"
    count = f"{copies} {'copy  ' if copies == 1 else 'copies'}"
    return f"{buffer.name:<20} {kind:<18} {item.size // copies:>10,} bytes x {count}"
