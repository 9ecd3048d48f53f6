"""Hexagon's matmul with HMX ruled out, however many rows there are."""

import attrs
import numpy as np

from accelemu.tools.machine import Machine
from accelemu.umd import HexagonBuilder
from accelemu.umd.hexagon.matmul import emit_matmul
from accelemu.umd.hexagon.matmul_plan import plan_matmul
from accelemu.umd.hexagon.target import Target
from accelemu.umd.matmul import MatmulSpec


async def main(machine: Machine, m: int, n: int, k: int, weights: str) -> None:
    device, cb = await machine.open_device(), HexagonBuilder()
    target = attrs.evolve(Target.of(device.figures), use_hmx=False)
    plan = plan_matmul(MatmulSpec(m, n, k, weights=weights), target)
    emit_matmul(cb, plan, a=cb.arg(1), b=cb.arg(2), c=cb.arg(0))
    inputs = [plan.pack_a(np.zeros((m, k))), plan.pack_b(np.zeros((k, n), np.float32))]
    await device.compute(cb, str(plan), (m, n), np.float32, inputs)
