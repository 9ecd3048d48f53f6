"""Lets HVX prepare the next operands while HMX multiplies.

The control thread is an HVX thread, so adding a product to its sum straight after pushing it would
leave HVX waiting. In a loop that ends so, each product is added one trip later, and it and its
operands get a second copy.
"""

import attrs

from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import Assign, Block, For, Function, If, Op, Ref, Statement
from accelemu.umd.compiler.manager import Context


def overlap_hmx(function: Function, context: Context) -> None:
    reads, writes = walk.read(function.body), walk.written(function.body)

    def pipeline(loop: Statement) -> Block:
        if not isinstance(loop, For) or walk.trips(loop) in (0, 1):
            return (loop,)
        end = max(
            (at + 1 for at, s in enumerate(loop.body) if not isinstance(s, Assign)), default=0
        )
        match loop.body[:end]:
            case [
                *before,
                Op("dot", Ref() as product, pipe="hmx") as dot,
                Op("add", Ref() as total) as add,
            ]:
                private = reads[product.name] == writes[product.name] == 1
                touched = {*walk.read([*before, dot]), *walk.written(before)}
            case _:
                return (loop,)
        moves = walk.scalars_read([add]) & walk.scalars_written([loop])
        if add.args != (total, product) or not private or total.name in touched or moves:
            return (loop,)
        made_here = walk.written(each for each in before if isinstance(each, Op))
        doubled = {product.name} | {
            ref.name
            for ref in dot.reads
            if made_here[ref.name] == writes[ref.name] == reads[ref.name] == 1
        }
        if any(function.buffers[name].copies for name in doubled):
            return (loop,)
        for name in doubled:
            function.update(name, copies=2)
        count = function.new_var("products")
        start = walk.map_refs(
            (*before, dot), lambda r: attrs.evolve(r, slot=count % 2) if r.name in doubled else r
        )
        earlier = attrs.evolve(product, slot=(count + 1) % 2)
        finish = If(count > 0, (attrs.evolve(add, args=(total, earlier)),))
        body = (*start, finish, Assign(count, count + 1), *loop.body[end:])
        return Assign(count, 0), attrs.evolve(loop, body=body), finish

    if "multibuffer" not in context.disabled:
        function.body = walk.rewrite(function.body, pipeline)
