"""The lowering of scheduled nests, on ones that are written here, so that they need no TVM."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from accelemu.uapi.cmd.tiles import DType
from accelemu.umd.compiler import Program
from accelemu.umd.compiler.backends import backend_for
from accelemu.umd.compiler.ir.scalars import Var, equal
from accelemu.umd.compiler.manager import Context
from accelemu.umd.tvm.lowering import lower
from accelemu.umd.tvm.nests import Apply, Array, Load, Loop, Nests, Stage


def nest(inner, **extents):
    for name, extent in reversed(extents.items()):
        inner = Loop(Var(name), extent, (inner,))
    return inner


@pytest.mark.accelemu(each=["hexagon-v79", "ascend-a2"], check=True)
async def test_a_cached_product_with_tails(device, rng):
    io, ii, j, ko, ki, row, column = map(Var, ("io", "ii", "j", "ko", "ki", "row", "column"))
    a, b = Array("a", DType.F16, (50, 40)), Array("b", DType.F16, (40, 24))
    c, cache = Array("c", DType.F32, (50, 24)), Array("cache", DType.F16, a.shape, "local.L1")
    at, i, k = (io * 32 + row, column), io * 32 + ii, ko * 16 + ki
    fill = Stage("cache", Load(cache, at), Load(a, at), at, at[0] < 50)
    factors = (Apply("cast", (x,), DType.F32) for x in (Load(cache, (i, k)), Load(b, (k, j))))
    total = Apply("+", (Load(c, (i, j)), Apply("*", tuple(factors), DType.F32)), DType.F32)
    product = Stage("c", Load(c, (i, j)), total, (i, j, k), (i < 50) & (k < 40), 0.0, equal(k, 0))
    body = nest(fill, row=32, column=40), nest(product, ko=3, ii=32, j=24, ki=16)
    backend, function = (
        backend_for(device),
        Nests("f", (a, b, c), (Loop(io, 2, body, "blockIdx.x"),)),
    )
    program = Program(
        lower(function, backend.target), backend, Context(backend.target, backend.passes())
    )

    x, w = (rng.integers(-3, 4, each.shape).astype(np.float16) for each in (a, b))
    await program.run(device, x, w, out := np.empty(c.shape, np.float32))
    assert_array_equal(out, x @ w)
    ir, scope = program.ir("frontend"), "l1" if "ascend" in device.name else "vtcm"
    assert f"cache: f16[32, 48] = buffer(scope='{scope}')" in ir
    assert (
        ir.index("io in parallel(0, 2, 1)")
        < ir.index("cache = load(")
        < ir.index("ko in range(0, 3")
    )
