"""Cuts a function on whole tensors into launches, each a chain whose values stay on chip.

Elementwise ops fuse with anything: with reductions, and as the epilogue of a product. A value goes
through global memory only where tiling would otherwise compute it many times. Every op rounds to
its own type either way, so fusing costs no precision.
"""

from collections.abc import Callable

import attrs

from accelemu.umd.compiler.errors import CompileError
from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import REDUCTIONS, Function, Op, Ref, Tensor, Window
from accelemu.umd.compiler.manager import Context
from accelemu.umd.compiler.passes.simplify import remove_dead_code

_SOURCES = ("load", "fill", "iota")


def fuse(function: Function, context: Context) -> list[Function] | None:
    if function.level != "tensor":
        return None
    chains, kept = _Chains(function), set[str]()
    converts_freely = bool(context.target.vector.also)
    for op in chains.ops:
        if op.name == "dot":  # Each operand is needed once for every tile of the other.
            for ref in op.reads[:2]:
                maker = chains.makers[ref.name]
                if converts_freely and maker.name == "move":
                    maker = chains.makers[maker.reads[0].name]
                kept |= set() if maker.name in _SOURCES else {ref.name}
        elif op.name in REDUCTIONS:  # Its operand is needed once for it, and again after it.
            kept |= {o.writes[0].name for o in chains.behind(op, kept) if o.name == "dot"}
        for ref in op.reads if op.name != "store" else ():
            if isinstance(ref, Ref) and ref.transposed:  # As a column's total, in every row.
                made = chains.behind(Op("", None, (ref,)), kept)
                kept |= {ref.name} if any(o.name in REDUCTIONS for o in made) else set()
    stores = [op for op in chains.ops if op.name == "store"]
    products = [
        o.writes[0].name for op in stores for o in chains.behind(op, kept) if o.name == "dot"
    ]
    kept |= {name for name in products if products.count(name) > 1}
    return chains.cut(kept.__contains__)


def one_launch_for_each_op(function: Function, context: Context) -> list[Function] | None:
    if function.level != "tensor":
        return None
    chains = _Chains(function)
    computed_from = walk.read(op for op in chains.ops if op.name != "store")
    return chains.cut(lambda n: chains.makers[n].name not in _SOURCES and n in computed_from)


class _Chains:
    def __init__(self, function: Function) -> None:
        remove_dead_code(function)
        self._function = function
        self.ops = list(walk.ops(function.body))
        self.makers = {op.dst.name: op for op in self.ops if isinstance(op.dst, Ref)}
        self._check_in_place()

    def behind(self, op: Op, stops: set[str]) -> list[Op]:
        """The ops that `op` needs, in order, as far back as the values in `stops`."""
        needed, found = {ref.name for ref in op.reads}, []
        for each in reversed(self.ops):
            if isinstance(each.dst, Ref) and each.dst.name in needed - stops:
                needed.update(ref.name for ref in each.reads)
                found.append(each)
        return found[::-1]

    def cut(self, is_kept: Callable[[str], bool]) -> list[Function]:
        whole, kept = self._function, dict[str, Window]()
        chains: list[list[Op]] = []
        for op in self.ops:
            if op.name == "store":
                chains.append(self._chain(op, kept))
            elif isinstance(op.dst, Ref) and is_kept(name := op.dst.name):
                buffer, tensor = whole.buffers[name], whole.fresh(f"{name}_gm")
                whole.tensors[tensor] = Tensor(tensor, buffer.dtype, buffer.shape, temporary=True)
                window = Window(tensor, 0, buffer.rows, buffer.columns, buffer.columns)
                chains.append(self._chain(Op("store", window, (op.dst,), where=op.where), kept))
                kept[name] = window
        checks = [op for op in self.ops if op.name == "check"]
        functions = []
        for index, chain in enumerate(chains or [[]]):
            functions.append(part := whole.copy())
            part.name += f"_{index}" if len(chains) > 1 else ""
            part.body = (*(checks if index == 0 else ()), *chain)
            walk.drop_unused_buffers(part)
        return functions

    def _chain(self, store: Op, kept: dict[str, Window]) -> list[Op]:
        ops = [*self.behind(store, set(kept)), store]
        wanted = [name for name in walk.read(ops) if name in kept]
        return [*(Op("load", Ref(n), (kept[n],), where=self.makers[n].where) for n in wanted), *ops]

    def _check_in_place(self) -> None:
        """A tile may be written only over the very elements that it was made from."""
        stores = [op for op in self.ops if op.name == "store"]
        for store in stores:
            for load in (op for op in self.ops if op.name == "load"):
                if load.reads[0].name != store.writes[0].name:
                    continue
                moved = (
                    attrs.evolve(op, args=(ref,))
                    for op in self.ops
                    for index, ref in enumerate(op.reads)
                    if isinstance(ref, Ref) and (ref.transposed or (op.name == "dot" and index < 2))
                )
                crosses = any(o is load for op in moved for o in self.behind(op, set()))
                later = any(op is load for op in self.ops[self.ops.index(store) :])
                if crosses or later or len(stores) > 1 or load.reads != store.writes:
                    name = store.writes[0].name
                    raise CompileError(
                        f"{name} is both loaded and stored; that works only element by element, "
                        "in a kernel with one store",
                        store.where,
                    )
