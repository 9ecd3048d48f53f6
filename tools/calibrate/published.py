"""The published measurements. docs/calibration.md gives their sources and conditions.

A row is a built-in workload with its documented parameters wherever one matches, and else a script.
"""

from collections.abc import Iterator
from pathlib import Path

from accelemu.tools.calibrate.rows import TOTAL_TIME, Parameters, Quantity, Row, busy

V73, V75, V79 = "hexagon-v73", "hexagon-v75", "hexagon-v79"
NPU1, NPU4 = "xdna-npu1", "xdna-npu4"
A2, A950 = "ascend-a2", "ascend-950"


def published_rows() -> list[Row]:
    return [*_hexagon(), *_hexagon_with_host(), *_xdna(), *_ascend_vector(), *_ascend_cube()]


def _script(name: str) -> str:
    return str(Path(__file__).parent / "scripts" / f"{name}.py")


def _rate(unit: str, work: float) -> Quantity:
    return Quantity(unit, TOTAL_TIME.time, lambda time, _: work / time)


def _hexagon() -> Iterator[Row]:
    for name, m, k, n, weights, time in (
        ("CAL-1a", 1, 2048, 2048, "q4_0", 43),
        ("CAL-1a", 1, 2048, 2048, "fp16", 134),
        ("CAL-1b", 1, 2048, 6144, "q4_0", 120),
        ("CAL-1b", 1, 2048, 6144, "fp16", 395),
        ("CAL-2a", 512, 2048, 2048, "q4_0", 698),
        ("CAL-2a", 1024, 2048, 2048, "q4_0", 1426),
        ("CAL-2b", 512, 2048, 6144, "q4_0", 1721),
        ("CAL-2b", 1024, 2048, 6144, "q4_0", 3460),
        ("CAL-2c", 512, 6144, 2048, "q4_0", 2534),
        ("CAL-2d", 256, 256, 256, "q4_0", 46),
        ("CAL-2d", 1024, 1024, 1024, "q4_0", 481),
    ):
        product: Parameters = {"m": m, "k": k, "n": n, "weights": weights}
        yield Row(name, V79, f"{m}x{k}x{n} {weights}", time, "matmul", product)
    for keys, us in ((128, 1397.3), (256, 939.8), (512, 984.0), (2048, 2076.2)):
        sizes = {"queries": 512, "keys": keys, "heads": 16, "kv_heads": 8, "head_size": 128}
        yield Row("CAL-3", V79, f"attention, {keys} keys", us, "attention", sizes)

    sizes, tiles = {"m": 128, "k": 2048, "n": 256}, 128 * 2048 * 256 // 32**3
    per_tile = Quantity(
        "cycles",
        busy("hmx"),
        lambda time, profile: time * float(profile.figures["dsp.clock_mhz"].value) / tiles,
    )
    for device, cycles in ((V79, 8.35), (V73, 16.34)):
        yield Row("CAL-5", device, "HMX's time for a tile", cycles, "matmul", sizes, per_tile)


def _hexagon_with_host() -> Iterator[Row]:
    """These include llama.cpp's own time on the host, which our runtime does not spend."""
    on_hmx = {1: 503.14, 16: 493.53, 64: 433.03, 128: 526.41, 512: 972.68}
    on_hvx = {1: 383.59, 16: 832.73, 64: 2122.89, 128: 3882.65, 512: 13334.43}
    for name, engine, target, least, times in (
        ("CAL-4a", "HMX", "matmul", 32, on_hmx),
        ("CAL-4b", "HVX", _script("matmul_on_hvx"), 1, on_hvx),
    ):
        for m, time in times.items():
            product: Parameters = {"m": max(m, least), "k": 2048, "n": 2048, "weights": "q8_0"}
            case = f"{m}x2048x2048 q8_0 on {engine}"
            yield Row(name, V75, case, time, target, product, TOTAL_TIME, counted=False)

    def per_token(phase: str, key: str = "time_us") -> Quantity:
        return Quantity("us", lambda run: run[phase][key] / run[phase]["tokens"])

    model: Parameters = {"model": "qwen3-1.7b", "weights": "q4_0"}
    prompt = {**model, "prompt_tokens": 512, "tokens": 1}
    step = {**model, "prompt_tokens": 1, "tokens": 2}
    for case, measured, parameters, quantity in (
        ("Qwen3-1.7B, prefill of 512", 2159, prompt, _per_second(per_token("prefill"))),
        ("decode (one step run)", 30.6, step, _per_second(per_token("decode"))),
        ("the device's part of a step", 17200, step, per_token("decode", "device_time_us")),
    ):
        yield Row("CAL-9", V79, case, measured, "llm", parameters, quantity, counted=False)


def _per_second(each: Quantity) -> Quantity:
    return Quantity("tokens/s", each.time, lambda time, _: 1e6 / time)


def _xdna() -> Iterator[Row]:
    for device, dtype, out, tile, (m, k, n), tops in (
        (NPU1, "int8", "int8", "112x112x112", (4032, 4032, 4032), 6.52),
        (NPU1, "int8", "int8", "112x104x128", (4032, 4160, 4096), 6.48),
        (NPU1, "int8", "int16", "80x104x128", (4160, 4160, 4096), 5.75),
        (NPU1, "int8", "int32", "80x88x96", (4160, 4224, 4224), 4.42),
        (NPU1, "bf16", "bf16", "96x56x96", (4224, 4032, 4224), 3.12),
        (NPU4, "int8", "int8", "144x72x144", (4032, 4320, 4608), 37.35),
        (NPU4, "int8", "int16", "128x72x112", (4096, 4320, 4480), 30.77),
        (NPU4, "int8", "int16", "160x64x96", (4480, 4224, 4608), 29.59),
        (NPU4, "int8", "int32", "96x64x96", (4224, 4224, 4608), 24.74),
        (NPU4, "bf16", "bf16", "112x48x96", (4032, 4224, 4608), 14.52),
    ):
        product: Parameters = {"m": m, "k": k, "n": n, "dtype": dtype, "out": out, "tile": tile}
        rate, band = _rate("TOPS", 2e-6 * m * k * n), 4 * int(tile.partition("x")[0])
        case = f"{dtype} to {out}, {tile}"
        yield Row("GEMM", device, case, tops, "matmul", product, rate, part={"m": band})
    yield Row("no-op", NPU1, "latency", 110.0, "noop", {}, TOTAL_TIME)
    yield Row("no-op", NPU1, "pipelined", 23385.2, "noop", {"jobs": 500}, _rate("jobs/s", 500e6))
    each, chains = Quantity("us", TOTAL_TIME.time, lambda time, _: time / 2400), {"chains": 100}
    yield Row("no-op", NPU1, "chained", 27.7, _script("chained_noops"), chains, each)


def _ascend_vector() -> Iterator[Row]:
    square = {"m": 8192, "n": 8192}
    for device, time in ((A2, 6909.6), (A950, 8924.021)):
        target, sizes = _script("add_on_one_core"), {"tiles": 16384, "tile": 4096}
        yield Row("C2", device, "add on one AIV", time, target, sizes, part={"tiles": 128})
    for name, device, case, time, tile, buffers in (
        ("C3", A2, "add, single buffers", 268.5, 16384, 1),
        ("C4", A2, "add, double buffers", 264.02, 16384, 2),
        ("C4", A950, "add, double buffers", 247.665, 21760, 2),
    ):
        yield Row(name, device, case, time, "add", square | {"tile": tile, "buffers": buffers})

    def read(height: int, width: int, columns: int = 12288, **more: int) -> Parameters:
        return {"rows": 12288, "columns": columns, "height": height, "width": width, **more}

    for name, case, parameters, times in (
        ("C7", "read, 1x64 at a time", read(1, 64), (564.84, 884.06)),
        ("C8", "read, 64x1024", read(64, 1024), (215.82, 188.52)),
        ("C9", "read, misaligned", read(64, 1024, 12287), (275.3, 192.07)),
        ("C10", "read into L1, 64x256", read(64, 256, into_l1=1), (230.24, 190.52)),
        ("C11", "read into L1, misaligned", read(64, 256, 12287, into_l1=1), (438.76,)),
        ("C12", "read four times", read(64, 1024, passes=4), (828.06,)),
        ("C13", "each quarter four times", read(64, 1024, parts=4, passes=4), (365.74,)),
    ):
        for device, time, cores in zip((A2, A950), times, (48, 64), strict=False):
            part = {"columns": 3072, "rows": cores} if name == "C7" else {}
            yield Row(name, device, case, time, _script("read"), parameters, part=part)
    unfused: Parameters = {**square, "disable": "register_fusion"}
    yield Row("C17", A2, "GELU through UB", 369.827, _script("gelu"), square)
    yield Row("C17", A950, "GELU through UB", 351.525, _script("gelu"), unfused)
    yield Row("C18", A950, "GELU in registers", 348.868, _script("gelu"), square)


def _ascend_cube() -> Iterator[Row]:
    """Each part of a product is two whole rounds of tiles over the cube cores."""
    for name, device, size, out, tile, time, part in (
        ("C14", A2, 8192, "fp16", "128x64x256", 4121.16, {"m": 512, "n": 3072}),
        ("C14", A950, 8192, "fp16", "256x64x256", 2572.047, {"m": 1024, "n": 2048}),
        ("C21", A2, 1536, "fp32", "128x64x256", 38.8, {}),
        ("C21", A2, 6144, "fp32", "128x64x256", 1506.0, {"m": 512, "n": 3072}),
    ):
        product: Parameters = {**dict.fromkeys("mkn", size), "out": out, "tile": tile}
        yield Row(name, device, f"{size} cubed to {out}", time, "matmul", product, part=part)
    sizes, part = dict.fromkeys("mkn", 8192), {"m": 512, "n": 3072}
    yield Row("C19", A2, "8192 cubed with GELU", 4236.944, _script("gelu"), sizes, part=part)
    for length, time in ((1024, 20.96), (4096, 88.902), (16384, 909.058)):
        sizes = {"queries": length, "keys": length, "heads": 1, "kv_heads": 1, "head_size": 128}
        part = {"keys": 2048} if length > 4096 else {}
        yield Row("C22", A2, f"attention, length {length}", time, "attention", sizes, part=part)
