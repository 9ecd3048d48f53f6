"""A mixture-of-experts layer as tile tasks in one launch on Ascend, after HyperParallel-MoE.

`plan` turns the router's choices into two static lists, of cube tasks and of vector tasks, joined
by event counters. `workers` is the one kernel that works through them. It is written with the
command builder, since the tile language has no way for one block to wait for another.
"""

import contextlib

import numpy as np

from accelemu.uapi.cmd.tiles import Layout
from accelemu.umd.arrays import Array
from accelemu.umd.native.device import NativeDevice
from accelemu.umd.ops.moe.plan import Layer, Stage, plan_tasks
from accelemu.umd.ops.moe.workers import Operands, build_workers

__all__ = ["Layer", "Stage", "moe"]


async def moe(device: NativeDevice, layer: Layer, x: Array, *, fused: bool = True) -> Array:
    """The layer's output in fp16. Unless `fused`, the same tasks run in a launch for each stage."""
    plan = plan_tasks(layer)
    code = bytes(build_workers(layer, Layout[device.figures["buffers.l0a_layout"]]))
    async with contextlib.AsyncExitStack() as stack:
        keep = stack.enter_async_context

        async def new(rows: int, columns: int) -> object:
            return await keep(await device.buffer((rows, columns), np.float16))

        out = await keep(await device.buffer(x.shape, np.float16))
        slots = len(plan.tokens)
        operands = Operands(
            x=await keep(await device.upload(x, np.float16)),
            w_up=await keep(await device.upload(layer.w_up, np.float16)),
            w_down=await keep(await device.upload(layer.w_down, np.float16)),
            out=out,
            sorted=await new(slots, layer.hidden),
            wide=await new(slots, 2 * layer.intermediate),
            gated=await new(slots, layer.intermediate),
            results=await new(slots, layer.hidden),
            tokens=await keep(await device.upload(plan.tokens)),
            slots=await keep(await device.upload(plan.slots)),
            gates=await keep(await device.upload(plan.gates)),
            events=await keep(await device.buffer(plan.events, np.int32)),
        )
        launches = {"moe": list(Stage)} if fused else {s.name.lower(): [s] for s in Stage}
        lists = {
            name: [await keep(await device.upload(each)) for each in plan.lists(stages)]
            for name, stages in launches.items()
        }
        stream, blocks = await keep(await device.stream()), device.figures["aicore.count"]
        for name, tables in lists.items():
            await stream.launch(code, *operands, *tables, blocks=blocks, name=name)
        await stream.synchronize()
        return np.array(out.array)
