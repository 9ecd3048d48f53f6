"""The memory transfer engines and FIX: which copies exist, and how long each takes."""

from accelemu.firmware.ascend.operations import CopyPadOperation, FixpipeOperation, MoveOperation
from accelemu.firmware.ascend.work import Bench, Work, check_alignment, space_of
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.bandwidth import gbps
from accelemu.firmware.engines.operations import Operation, bind
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd import ascend
from accelemu.uapi.cmd.ascend import (
    BLOCK,
    FRACTAL,
    L1,
    MAX_ROWS,
    PATHS,
    UB,
    UB1,
    Pipe,
    Space,
    Split,
)
from accelemu.uapi.cmd.packets import Copy
from accelemu.uapi.cmd.tiles import ITEM_BYTES, DType, Layout, Tile

_ND = (Layout.ROW_MAJOR, Layout.PER_COLUMN)
_FRACTALS = (Layout.NZ, Layout.ZN)
_ZEROING_PIPES = {Space.L1: Pipe.MTE2, Space.L0A: Pipe.MTE1, Space.L0B: Pipe.MTE1}
_INTO_L1: dict[int, tuple[Layout, ...]] = {
    Layout.ROW_MAJOR: (Layout.NZ, Layout.ROW_MAJOR),
    Layout.COLUMN_MAJOR: (Layout.ZN,),
}


def plan_copy(bench: Bench, copy: Copy) -> list[Work]:
    dst, src, size, rows, dst_stride, src_stride = copy
    pipe = _pipe(bench, src, dst)
    if pipe == Pipe.FIX:
        raise Fault("only a Fixpipe reads L0C")
    if size > 0 and size % BLOCK:  # ASC-9
        moved = size - size % BLOCK
        bench.report("truncated-transfer", f"a plain copy of {size} bytes moves {moved} (ASC-9)")
        copy = copy._replace(row_bytes=moved)
    check_alignment("the destination", dst, dst_stride * (rows > 1))
    check_alignment("the source", src, src_stride * (rows > 1))
    return _timed(bench, pipe, bind(copy, bench.memory))


def plan_copy_pad(bench: Bench, copy: ascend.CopyPad) -> list[Work]:
    pipe = _pipe(bench, copy.src, copy.dst)
    if {space_of(copy.src), space_of(copy.dst)} != {Space.GM, Space.UB}:
        raise Fault("a padded copy goes between GM and UB")
    if not 0 <= copy.rows <= MAX_ROWS:
        raise Fault(f"a padded copy takes up to {MAX_ROWS} rows, not {copy.rows} (ASC-10)")
    if max(abs(copy.dst_gap), abs(copy.src_gap)) >> 40:
        raise Fault("a gap of a padded copy has more than 40 bits")
    if copy.compact and not (bench.config.paths.compact_load and pipe == Pipe.MTE2):
        raise Fault("only a load can be compact, and only with paths.compact_load (ASC-10)")
    if copy.pad_size not in (0, 1, 2, 4, 8):
        raise Fault(f"a pad value has 1, 2, 4 or 8 bytes, not {copy.pad_size}")
    check_alignment("the destination", copy.dst)
    check_alignment("the source", copy.src)
    return _timed(bench, pipe, CopyPadOperation(copy, bench.memory))  # type: ignore[arg-type]


def plan_move(bench: Bench, move: ascend.Move) -> list[Work]:
    dst, src, rows, _ = move
    target = space_of(dst.address)
    if src.dtype:
        pipe = _pipe(bench, src.address, dst.address)
    elif bench.on_cube and target in _ZEROING_PIPES:
        pipe = _ZEROING_PIPES[target]
    else:
        raise Fault("only an AIC writes zeros with a Move, and only to L1, L0A or L0B")
    if pipe == Pipe.FIX:
        raise Fault("only a Fixpipe reads L0C")
    if dst.dtype not in ITEM_BYTES or src.dtype not in (dst.dtype, DType.NONE):
        raise Fault("a Move needs one plain element type on both sides")
    if not {dst.layout, src.layout} <= set(Layout):
        raise Fault("a Move has an unknown layout")
    if src.dtype and dst.layout not in (allowed := _layouts(bench, src, target, rows)):
        names = " or ".join(Layout(layout).name for layout in allowed) or "no layout"
        path = f"{space_of(src.address).name} to {target.name}"
        raise Fault(f"from its source's layout, a Move from {path} gives {names} (ASC-13)")
    check_alignment("the destination", dst.address, dst.stride)
    check_alignment("the source", src.address, src.stride)
    operation = MoveOperation(move, bench.memory)  # type: ignore[arg-type]
    transposes = src.layout in _FRACTALS and (src.layout == Layout.ZN) != (target == Space.L0B)
    return _timed(bench, pipe, operation, transposes=transposes)


def plan_fixpipe(bench: Bench, fix: ascend.Fixpipe) -> list[Work]:
    dst, src, _, _, split, *_, slopes = fix
    if _pipe(bench, src.address, dst.address) != Pipe.FIX:
        raise Fault("a Fixpipe reads L0C")
    if src.layout != Layout.NZ16 or src.dtype not in (DType.F32, DType.I32):
        raise Fault("L0C holds F32 or I32 in layout NZ16 (ASC-12)")
    target = space_of(dst.address)
    if dst.layout != Layout.NZ and (dst.layout != Layout.ROW_MAJOR or target == Space.L1):
        raise Fault("a Fixpipe writes NZ or, outside L1, ROW_MAJOR (ASC-6)")
    if slopes.dtype and (space_of(slopes.address), slopes.layout) != (Space.L1, Layout.PER_COLUMN):
        raise Fault("the slopes of a parametric ReLU are a PER_COLUMN operand in L1")
    if split not in range(len(Split)) or (split and not UB <= dst.address < L1):
        raise Fault(f"split {split} is not a way to share a matrix between the two UBs")
    check_alignment("the destination", dst.address, dst.stride)
    check_alignment("the source", src.address, src.stride)
    operations = (FixpipeOperation(part, bench.memory) for part in _parts(fix))  # type: ignore[arg-type]
    return [work for operation in operations for work in _timed(bench, Pipe.FIX, operation)]


def _parts(fix: ascend.Fixpipe) -> list[ascend.Fixpipe]:
    """One for each UB that it writes."""
    dst, src, rows, columns, split, *_, slopes = fix
    if not (split and rows and columns):
        return [fix]
    if (rows if split == Split.ROWS else columns) % (2 * FRACTAL) or slopes.dtype:
        raise Fault("a split Fixpipe needs halves of whole fractals, and no slopes")
    src = src if src.stride else src.packed(rows, columns)
    if split == Split.ROWS:
        half, rest = fix._replace(src=src, rows=rows // 2), src.at(row=rows // 2)
    else:
        half, rest = fix._replace(src=src, columns=columns // 2), src.at(column=columns // 2)
    return [half, half._replace(src=rest, dst=dst._replace(address=dst.address - UB + UB1))]


def _pipe(bench: Bench, src: int, dst: int) -> Pipe:
    """ASC-4."""
    source, target = space_of(src), space_of(dst)
    path = PATHS.get((source, target))
    if path is None or (path.needs and not getattr(bench.config.paths, path.needs)):
        raise Fault(f"this device has no path from {source.name} to {target.name} (ASC-4)")
    if path.on_cube != bench.on_cube:
        owner = "an AIC" if path.on_cube else "an AIV"
        raise Fault(f"only {owner} copies from {source.name} to {target.name} (ASC-4)")
    return path.pipe


def _layouts(bench: Bench, src: Tile, target: Space, rows: int) -> tuple[int, ...]:
    """Those that a Move can make of `src`."""
    from_l1 = space_of(src.address) == Space.L1
    if target == Space.L0A and src.layout in _ND and rows == 1:
        return _ND
    if target in (Space.L0A, Space.L0B):
        wanted = Layout.ZN if target == Space.L0B else Layout[bench.config.buffers.l0a_layout]
        return (wanted,) if src.layout in _FRACTALS or src.layout == wanted else ()
    if target == Space.L1:
        return _INTO_L1.get(src.layout, (src.layout,))
    return (src.layout, Layout.ROW_MAJOR) if from_l1 else (src.layout,)


def _timed(
    bench: Bench, pipe: Pipe, operation: Operation, *, transposes: bool = False
) -> list[Work]:
    config, mte, output = bench.config, bench.config.mte, operation.output
    if not output.size:
        return []
    source = operation.sources[0] if operation.sources else output
    target = space_of(output.address)
    least = config.time(mte.issue_cycles)
    if target == Space.GM:
        rate = mte.to_gm_gbps
        if pipe == Pipe.FIX:
            rate = mte.fix_to_gm_gbps * (mte.fix_dense_ratio if output.span == output.size else 1)
        busy, latency = round(output.size / gbps(rate)), round(mte.write_latency_ns * NS)
        return [Work(pipe, operation, max(busy, least), latency, ((output, True),))]
    if space_of(source.address) == Space.GM:
        rate = mte.gm_to_ub_gbps if target == Space.UB else mte.gm_to_l1_gbps
        busy, latency = round(source.size / gbps(rate)), round(mte.read_latency_ns * NS)
        return [Work(pipe, operation, max(busy, least), latency, ((source, False),))]
    if target in (Space.L0A, Space.L0B):
        rate = mte.l0a_bytes_per_cycle if target == Space.L0A else mte.l0b_bytes_per_cycle
        rate = min(rate, mte.transpose_bytes_per_cycle) if transposes else rate
        busy = config.time(output.size / rate)
    else:
        busy = round(output.size / gbps(mte.on_chip_gbps))
    return [Work(pipe, operation, max(busy, least))]
