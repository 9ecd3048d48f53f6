"""The cube: Mmad from L0A and L0B into L0C, a fractal by a fractal each cycle (ASC-15)."""

from accelemu.firmware.ascend.work import Bench, Work, check_alignment, space_of
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.operations import bind
from accelemu.uapi.cmd.ascend import BLOCK, FRACTAL, FRACTALS_IN_FLIGHT, MAX_ROWS, Pipe, Space
from accelemu.uapi.cmd.packets import Matmul
from accelemu.uapi.cmd.tiles import ITEM_BYTES, DType, Layout, Tile
from accelemu.uapi.sizes import round_up

_SUM_TYPES: dict[int, DType] = {
    DType.F16: DType.F32,
    DType.BF16: DType.F32,
    DType.F32: DType.F32,
    DType.I8: DType.I32,
}


def plan_matmul(bench: Bench, matmul: Matmul) -> list[Work]:
    dst, a, b, m, n, k, c, row_scale, scale_bias = matmul
    config = bench.config
    if not bench.on_cube:
        raise Fault("an AIV has no cube: a matmul needs an AIC (ASC-2)")
    if not 0 <= min(m, n, k) <= max(m, n, k) <= MAX_ROWS:
        raise Fault(f"m, n and k go up to {MAX_ROWS}, and are {m}, {n} and {k} (ASC-15)")
    fractals = -(-m // FRACTAL) * -(-n // FRACTAL)
    in_order = fractals >= FRACTALS_IN_FLIGHT
    if k == 0 and not (a.dtype or b.dtype or c.dtype):
        _expect("dst", dst, Space.L0C, Layout.NZ16)
        clear = bind(Matmul(dst, a, b, m, n, 0), bench.memory)
        return [Work(Pipe.M, clear, config.time(config.cube.start_cycles), in_order=in_order)]
    if a.dtype != b.dtype or _SUM_TYPES.get(a.dtype) != dst.dtype:
        raise Fault("the cube sums F16, BF16 or F32 products in F32, and I8 ones in I32 (ASC-15)")
    if row_scale.dtype or scale_bias.dtype:
        raise Fault("the cube scales nothing: that takes a Fixpipe or an AIV (ASC-6)")
    a_layout = Layout[config.buffers.l0a_layout]
    if m == 1 and a.layout == a_layout and not config.cube.optional_gemv:
        bench.report("gemv-layout", "with m = 1 the cube reads A as ND, not as fractals (ASC-15)")
        a = a._replace(layout=Layout.ROW_MAJOR, stride=0)
    gemv = m == 1 and a.layout == Layout.ROW_MAJOR
    _expect("a", a, Space.L0A, Layout.ROW_MAJOR if gemv else a_layout)
    _expect("b", b, Space.L0B, Layout.ZN)
    _expect("dst", dst, Space.L0C, Layout.NZ16)
    if c.dtype and c != dst:
        _expect("c, if it is not dst,", c, Space.L1, Layout.PER_COLUMN)
    k0 = BLOCK // ITEM_BYTES[a.dtype]
    k = round_up(k, k0)  # ASC-16
    operation = bind(matmul._replace(a=a, k=k), bench.memory)
    cycles = fractals * k / (config.cube.fp32_k if a.dtype == DType.F32 else k0)
    busy = config.time(cycles + config.cube.start_cycles)
    return [Work(Pipe.M, operation, busy, in_order=in_order)]


def _expect(name: str, tile: Tile, space: Space, layout: Layout) -> None:
    if (space_of(tile.address), tile.layout) != (space, layout):
        raise Fault(f"operand {name} must lie in {space.name} as {layout.name} (ASC-4, ASC-13)")
    check_alignment(f"operand {name}", tile.address, tile.stride)
