"""Random kernels that pass tiles between the cube and the vector cores, against numpy.

Their loops carry values, make any number of trips and hold branches, so they reach each way in
which the cores are ordered. FUZZ_EXAMPLES sets how many there are.
"""

import os
import random
import runpy
import types

import numpy as np
import pytest
from ascend_rig import A2, A5

from accelemu.umd.compiler import Options, tl

OPTIONAL = ["sub_tiling", "cv_pipeline", "cross_sync", "multibuffer", "infer_scopes", "auto_sync"]
NAMES = "uvw"


def source(rng, side):
    """Every value is a small whole number, so that fp16 holds it exactly."""

    def load(row):
        return f"tl.load({rng.choice('ab')}, ({row}, {rng.choice([0, 0, 3])}), ({side}, {side}))"

    def operand(row):
        tile = load(row) if rng.random() < 0.5 else f"{rng.choice(NAMES)}.to(tl.float16)"
        return tile + ".T" * (rng.random() < 0.15)

    def value(row):
        other, product = rng.choice(NAMES), f"(tl.dot({load(row)}, {load(row)}) % 5)"
        return rng.choice(
            [
                f"tl.dot({operand(row)}, {operand(row)})",
                f"tl.dot({operand(row)}, {operand(row)}, {other})",
                f"tl.dot({product}.to(tl.float16), {load(row)}) + {other}",
                f"{other} * 2 + tl.sum({rng.choice(NAMES)}, 1)",
                f"{other} + {load(row)}",
            ]
        )

    def block(depth, row):
        for _ in range(rng.randint(1, 2)):
            kind, index = rng.random(), f"t{depth}"
            if depth < 2 and kind < 0.6 - 0.4 * depth:
                yield f"for {index} in range({rng.choice(['n', 'n', '3', 'i'])}):"
                yield from (f"    {line}" for line in block(depth + 1, f"{row} + {index}"))
            elif depth < 2 and kind > 0.9:
                yield f"if ({row}) % 2 == 0:"
                yield from (f"    {line}" for line in block(depth + 1, row))
            else:
                yield f"{rng.choice(NAMES)} = ({value(row)}) % 7"

    lines = [f"i = tl.grid(tl.cdiv(out.shape[0], {side}))"]
    lines += [f"{name} = {load('i')}.to(tl.float32)" for name in NAMES]
    lines += [*block(0, "i"), *block(0, "i"), f"tl.store(out, (i * {side}, 0), u + v + w)"]
    return "\n    ".join(["def kernel(a, b, out, n):", *lines])


class Tile(np.ndarray):
    def to(self, _):
        return self


def on_host(path, a, b, shape, side, n):
    out = np.zeros((shape[0] + side, side))

    def load(x, at, sides):
        padded = np.pad(x, [(0, 200), (0, 200)]).astype(float)
        return padded[at[0] : at[0] + sides[0], at[1] : at[1] + sides[1]].view(Tile)

    for block in range(-(-shape[0] // side)):
        language = types.SimpleNamespace(
            grid=lambda _, block=block: block,
            cdiv=lambda *_: None,
            load=load,
            store=lambda _, at, tile: np.copyto(out[at[0] : at[0] + side], tile),
            dot=lambda x, y, addend=0: x @ y + addend,
            sum=lambda x, axis: x.sum(axis, keepdims=True),
            float16=None,
            float32=None,
        )
        runpy.run_path(path, {"tl": language})["kernel"](a, b, out, n)
    return out[: shape[0], : shape[1]]


@pytest.mark.accelemu(each=[A2, A5], overrides={"aicore.count": 2}, check=True)
@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_EXAMPLES", "6"))))
async def test_a_mixed_kernel_is_right_and_clean(seed, device, tmp_path):
    rng, path = random.Random(seed), tmp_path / "mixed.py"
    side, n = rng.choice([32, 32, 32, 18, 7]), rng.choice([0, 1, 2, 5])
    path.write_text(source(rng, side))
    sizes = [rng.randint(side // 2, 2 * side) for _ in "rc"]
    a, b = np.random.default_rng(seed).integers(0, 4, (2, *sizes)).astype(np.float16)
    out = np.zeros((rng.randint(1, 5 * side), rng.randint(1, side)), np.float32)
    kernel = tl.kernel(runpy.run_path(str(path), {"tl": tl})["kernel"])
    options = Options(disable=[name for name in OPTIONAL if rng.random() < 0.1])
    await kernel.run(device, a, b, out, n, options=options)
    assert (out == on_host(str(path), a, b, out.shape, side, n)).all(), path.read_text()
