"""XDNA no-ops in chains, as XRT's run lists send them. Our runtime has no chains."""

from accelemu.tools.conform.cases._xdna import Npu
from accelemu.tools.conform.target import Target
from accelemu.tools.machine import Machine


async def main(machine: Machine, chains: int, length: int = 24) -> None:
    npu = await Npu.open(Target(machine.nodes[0], [], machine))
    context, chain = await npu.context(), await npu.chain([await npu.command()] * length)
    submitted = [await npu.submit(context, chain) for _ in range(chains)]
    await npu.finish(context, submitted[-1])
