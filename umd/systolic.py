"""The runtime of a systolic array. Its hardware folds a product, so `matmul` is one command."""

import numpy as np

from accelemu.uapi.cmd.packets import Matmul
from accelemu.uapi.cmd.tiles import NUMPY_TYPES, Tile
from accelemu.umd.arrays import TYPE_NAMES, Array
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.matmul import MatmulSpec
from accelemu.umd.native.device import NativeDevice

_MAX_ELEMENTS = 1 << 26
"""In one operand of a command."""


class SystolicDevice(NativeDevice):
    MATMUL_TYPES = ("fp16", "bf16", "int8")

    async def _matmul(self, spec: MatmulSpec, a: Array, b: Array) -> Array:
        m, n, k = spec.m, spec.n, spec.k
        if spec.tile or spec.weights != spec.dtype or max(m * k, k * n, m * n) > _MAX_ELEMENTS:
            return await super()._matmul(spec, a, b)
        cb, operand = CommandBuilder(), TYPE_NAMES[spec.dtype]
        c = Tile(cb.arg(0), TYPE_NAMES[spec.out])
        cb.run(Matmul(c, Tile(cb.arg(1), operand), Tile(cb.arg(2), operand), m, n, k))
        inputs = [np.asarray(each, NUMPY_TYPES[operand]) for each in (a, b)]
        return await self.compute(cb, f"matmul {m}x{k}x{n}", (m, n), spec.out_type, inputs)
