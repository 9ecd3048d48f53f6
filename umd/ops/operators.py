"""`Device`'s operators for a family with no hand-scheduled ones: any arrays in, the library run."""

import numpy as np

from accelemu.uapi.cmd.tiles import NUMPY_TYPES
from accelemu.uapi.errors import InputError
from accelemu.umd.arrays import TYPE_NAMES, Array, stored_as
from accelemu.umd.device import Device
from accelemu.umd.matmul import MatmulSpec
from accelemu.umd.ops import flash_attention, products, rows


async def matmul(device: Device, spec: MatmulSpec, a: Array, b: Array) -> Array:
    if spec.weights != spec.dtype:
        raise InputError(f"weights={spec.weights} is not available on {device.name}")
    a, b = (each.astype(NUMPY_TYPES[TYPE_NAMES[spec.dtype]], copy=False) for each in (a, b))
    tiles = dict(zip(("BM", "BK", "BN"), spec.tile, strict=True)) if spec.tile else {}
    c: Array = await products.matmul(a, b, dtype=spec.out_type).run(device, **tiles)
    return c


async def softmax(device: Device, x: Array) -> Array:
    y: Array = await rows.softmax(stored_as("x", x, "fp32")).run(device)
    return y


async def attention(device: Device, q: Array, k: Array, v: Array, mask: Array | None) -> Array:
    q, k, v = (stored_as(name, each, "fp16") for name, each in zip("qkv", (q, k, v), strict=True))
    if mask is not None:
        mask = stored_as("mask", np.where(mask, 0, -np.inf) if mask.dtype == bool else mask, "fp32")
    call = flash_attention.attention(q, k, v, mask, dtype=np.float32)
    o: Array = await call.run(device, **device.attention_tiles(*k.shape[1:]))
    return o
