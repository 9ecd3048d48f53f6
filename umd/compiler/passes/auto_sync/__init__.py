"""AutoSync: orders the commands that touch the same bytes, working from assigned addresses.

A target has either one-bit flags between its pipes (`flags.py`) or queues whose entries the control
stream counts (`tickets.py`). With flags, dependent commands on a pipe that overlaps its own
also get barriers (`barriers.py`). A function with flags of its author's is left alone.
"""

from accelemu.umd.compiler.ir import walk
from accelemu.umd.compiler.ir.nodes import SYNC_OPS, Function, Op
from accelemu.umd.compiler.manager import Context
from accelemu.umd.compiler.passes.auto_sync.barriers import insert_barriers
from accelemu.umd.compiler.passes.auto_sync.flags import insert_flags
from accelemu.umd.compiler.passes.auto_sync.hazards import Hazards, queued
from accelemu.umd.compiler.passes.auto_sync.tickets import insert_tickets

_DRAIN = Op("barrier")


def auto_sync(function: Function, context: Context) -> None:
    if any(op.name in ("set", "wait") for op in walk.ops(function.body)):
        return
    hazards = Hazards(function, context.target)
    function.body = walk.rewrite_ops(
        function.body, lambda op: (_DRAIN, op) if hazards.needs_idle_core(op) else (op,)
    )
    if context.target.flag_ids is None:
        insert_tickets(function, hazards)
    else:
        insert_barriers(function, hazards, insert_flags(function, hazards, context.target.flag_ids))


def barrier_everywhere(function: Function, context: Context) -> None:
    function.body = walk.rewrite_ops(
        function.body, lambda op: (op, _DRAIN) if op.name not in SYNC_OPS and queued(op) else (op,)
    )
