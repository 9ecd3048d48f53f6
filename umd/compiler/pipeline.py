"""The passes that every back end starts from, in order."""

from accelemu.umd.compiler.manager import Pass
from accelemu.umd.compiler.passes.auto_sync import auto_sync, barrier_everywhere
from accelemu.umd.compiler.passes.blockify import blockify, launch_every_block
from accelemu.umd.compiler.passes.bufferize import bufferize
from accelemu.umd.compiler.passes.check_overflow import check_overflow
from accelemu.umd.compiler.passes.combine import combine
from accelemu.umd.compiler.passes.fuse import fuse, one_launch_for_each_op
from accelemu.umd.compiler.passes.infer_scopes import copy_at_every_use, infer_scopes
from accelemu.umd.compiler.passes.map_engines import map_engines, prefer_vector
from accelemu.umd.compiler.passes.multibuffer import multibuffer, single_buffer
from accelemu.umd.compiler.passes.pad import pad, pad_every_tile
from accelemu.umd.compiler.passes.plan_memory import plan_memory, plan_without_reuse
from accelemu.umd.compiler.passes.prefetch import prefetch
from accelemu.umd.compiler.passes.schedule import apply_schedule
from accelemu.umd.compiler.passes.simplify import simplify
from accelemu.umd.compiler.passes.tile import tile

STANDARD = (
    Pass("fuse", fuse, off=one_launch_for_each_op),
    Pass("tile", tile, off=tile),  # The search sees that it is off, and takes fixed sizes.
    Pass("schedule", apply_schedule),
    Pass("simplify", simplify),
    Pass("combine", combine),
    Pass("bufferize", bufferize),
    Pass("blockify", blockify, off=launch_every_block),
    Pass("map_engines", map_engines, off=prefer_vector),
    Pass("check_overflow", check_overflow),
    Pass("infer_scopes", infer_scopes, off=copy_at_every_use),
    Pass("multibuffer", multibuffer, off=single_buffer),
    Pass("prefetch", prefetch),
    Pass("pad", pad, off=pad_every_tile),
    Pass("plan_memory", plan_memory, off=plan_without_reuse),
    Pass("auto_sync", auto_sync, off=barrier_everywhere),
)
