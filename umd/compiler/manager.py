"""Runs passes over a module, verifying after each, and keeps what each one left."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.compiler.ir.nodes import Function, Module
from accelemu.umd.compiler.ir.verifier import verify
from accelemu.umd.compiler.target import Target

if TYPE_CHECKING:
    from accelemu.umd.compiler.schedule import Schedule

Transform: TypeAlias = Callable[[Function, "Context"], Sequence[Function] | None]
"""Changes the function in place, or returns the functions that replace it."""


def _nothing(function: Function, context: "Context") -> None:
    pass


@attrs.frozen
class Pass:
    name: str
    run: Transform
    off: Transform = _nothing
    """What runs instead when it is switched off: the least that still gives a right program."""


@attrs.frozen
class Context:
    target: Target
    passes: Sequence[Pass]
    disabled: Collection[str] = ()
    schedule: "Schedule | None" = None
    check_overflow: bool = False
    sizes: Mapping[str, int] = attrs.Factory(dict)
    """The scalar parameters at first use. They may guide choices, but must not be relied on."""
    tiles: Mapping[str, int] = attrs.Factory(dict)
    """Tile sizes that are given, and so not searched for."""
    rank: int = 0
    """Which of the search's results to take; 0 is the best."""

    def position(self, name: str) -> int:
        names = [each.name for each in self.passes]
        if name not in names:
            raise InputError(
                f"{self.target.name} has no pass '{name}'; {did_you_mean(name, names)}"
            )
        return names.index(name)


def run_passes(module: Module, context: Context, *, checked: bool = True) -> Iterator[Module]:
    """The module after each of the passes that it has not been through."""
    first = context.position(module.after) + 1 if module.after else 0
    for each in context.passes[first:]:
        transform = each.off if each.name in context.disabled else each.run
        functions: list[Function] = []
        for function in map(Function.copy, module.functions):
            replacements = transform(function, context)
            functions += [function] if replacements is None else replacements
        for function in functions if checked else ():
            verify(function, context.target)
        module = Module(tuple(functions), each.name)
        yield module


def insert(passes: Sequence[Pass], *new: Pass, after: str) -> list[Pass]:
    """`passes`, with a back end's own put in."""
    at = [each.name for each in passes].index(after) + 1
    return [*passes[:at], *new, *passes[at:]]
