"""Products with packed weights, against the values that the `gguf` package finds in the blocks."""

import gguf
import numpy as np
import pytest

from accelemu.tools import open_machine
from accelemu.tools.run.activity import Activity
from accelemu.umd.ops.linear import Blocks, Packing, linear


def blocks_of(matrix, format):
    kind = gguf.GGMLQuantizationType[format.upper()]
    data = gguf.quantize(matrix, kind)
    values = gguf.dequantize(data, kind)
    scales = data.reshape(len(matrix), matrix.shape[1] // 32, -1)[..., :2].view(np.float16)
    levels = np.rint(values.reshape(*scales.shape[:2], 32) / scales).astype(np.int8)
    return Blocks(levels.transpose(1, 2, 0), scales.transpose(1, 2, 0)), values


@pytest.mark.parametrize(
    ("profile", "format", "rows", "outputs"),
    [
        ("hexagon-v79", "q4_0", 1, 7),
        ("hexagon-v79", "q8_0", 1, 4000),
        ("hexagon-v79", "q4_0", 3, 70),
        ("hexagon-v79", "q8_0", 40, 70),
        ("xdna-npu4", "q4_0", 3, 70),
        ("ascend-a2", "q8_0", 3, 70),
    ],
)
async def test_quantised_weights_are_expanded_on_the_device(
    virtual_clock, rng, profile, format, rows, outputs
):
    blocks, values = blocks_of(rng.standard_normal((outputs, 96), np.float32), format)
    x = rng.integers(-127, 128, (rows, 96))
    x[:, ::32] = 127  # So that Q8_0 holds the activations exactly.
    async with open_machine(profile) as machine:
        device = await machine.open_device()
        packing = Packing.of(device, outputs, 96, format)
        call = linear(x.astype(packing.input_type), packing, *packing.pack(blocks))
        y = await call.run(device, **({} if packing.tiled else {"BM": 16, "BN": 32}))
    assert (np.abs(y - x @ values.T) <= 2**-10 * (np.abs(x) @ np.abs(values.T))).all()


@pytest.mark.parametrize("format", ["fp16", "q4_0"])
async def test_one_row_takes_as_long_as_in_the_calibrated_matmul(virtual_clock, format):
    x = np.zeros((1, 2048), np.float32)
    activity = Activity()
    async with open_machine("hexagon-v79", timing_only=True, sinks=[activity]) as machine:
        device = await machine.open_device()
        packing = Packing.of(device, 2048, 2048, format)
        await linear(x, packing, np.zeros(*packing.parts[0])).run(device)
        await device.matmul(x, np.zeros((2048, 2048), np.float16), weights=format)
    ours, calibrated = (job.end - job.start for job in activity.jobs.values())
    assert ours == pytest.approx(calibrated, rel=0.08)
