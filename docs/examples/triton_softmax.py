"""A Triton kernel as it would be written for a GPU, on an NPU. It needs the `triton` extra.

accelemu run docs/examples/triton_softmax.py --device ascend-a2 --check
accelemu compile docs/examples/triton_softmax.py --after ttir --after frontend
"""

import numpy as np
import triton
import triton.language as tl

from accelemu.umd.triton import TritonKernel


@triton.autotune([triton.Config({"ROWS": rows}) for rows in (1, 8, 64)], key=["m", "n"])
@triton.heuristics({"WIDTH": lambda args: triton.next_power_of_2(args["n"])})
@triton.jit
def softmax(out_ptr, x_ptr, m, n, stride, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, WIDTH)[None, :]
    mask = (rows < m) & (columns < n)
    x = tl.load(x_ptr + rows * stride + columns, mask=mask, other=-float("inf"))
    powers = tl.exp(x - tl.max(x, axis=1)[:, None])
    tl.store(out_ptr + rows * stride + columns, powers / tl.sum(powers, axis=1)[:, None], mask=mask)


async def main(machine, m=500, n=700):
    def grid(meta):
        return (triton.cdiv(m, meta["ROWS"]),)

    x = np.random.default_rng(0).standard_normal((m, n), np.float32)
    out = np.empty_like(x)
    await TritonKernel(softmax)[grid](await machine.open_device(), out, x, m, n, n)
    return np.allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True))
