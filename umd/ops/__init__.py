"""The op library: kernels in the tile language, which run on every family that has a back end.

    y = await ops.matmul(a, b, bias, activation="gelu").run(device)

Each function checks its operands and returns a `Call`. docs/ops.md describes them.
"""

from accelemu.umd.ops.call import Call
from accelemu.umd.ops.flash_attention import attention
from accelemu.umd.ops.movement import gather, transpose
from accelemu.umd.ops.pointwise import cast, elementwise
from accelemu.umd.ops.products import matmul
from accelemu.umd.ops.rows import layer_norm, reduce, rms_norm, softmax
from accelemu.umd.ops.windows import avg_pool2d, conv2d, max_pool2d

__all__ = [
    "Call",
    "attention",
    "avg_pool2d",
    "cast",
    "conv2d",
    "elementwise",
    "gather",
    "layer_norm",
    "matmul",
    "max_pool2d",
    "reduce",
    "rms_norm",
    "softmax",
    "transpose",
]
