"""The mixture-of-experts layer, as tile tasks on Ascend."""

import numpy as np
import pytest

from accelemu.tools import open_machine
from accelemu.uapi import InputError
from accelemu.umd.ops.moe import Layer, moe


def make_layer(rng, choices, hidden, intermediate, experts=4):
    w_up = rng.standard_normal((experts, hidden, 2 * intermediate)) / np.sqrt(hidden)
    w_down = rng.standard_normal((experts, intermediate, hidden)) / np.sqrt(intermediate)
    weights = rng.random(choices.shape)
    return Layer(w_up.astype(np.float16), w_down.astype(np.float16), choices, weights)


def token_by_token(layer, x):
    y = np.zeros(x.shape)
    for (token, rank), expert in np.ndenumerate(layer.choices):
        gate, value = np.split(x[token].astype(np.float32) @ layer.w_up[expert], 2)
        y[token] += layer.weights[token, rank] * (
            gate / (1 + np.exp(-gate)) * value @ layer.w_down[expert]
        )
    return y


@pytest.mark.parametrize(
    ("profile", "cores"), [("ascend-a2", 5), pytest.param("ascend-950", 1, marks=pytest.mark.slow)]
)
async def test_uneven_experts_give_numpys_result_either_way(virtual_clock, rng, profile, cores):
    """Expert 0 has two row tiles, expert 2 a single token, and expert 3 none."""
    choices = np.tile([0, 1], (131, 1))
    choices[77, 1] = 2
    layer, x = make_layer(rng, choices, 528, 144), rng.standard_normal((131, 528)).astype("f2")
    async with open_machine(profile, overrides={"aicore.count": cores}, check=True) as machine:
        device = await machine.open_device()
        fused, by_op = [await moe(device, layer, x, fused=way) for way in (True, False)]
    np.testing.assert_allclose(fused, token_by_token(layer, x), atol=5e-3)
    np.testing.assert_array_equal(fused, by_op)
    assert not machine.findings


def test_sizes_must_be_whole_fractals(rng):
    with pytest.raises(InputError, match="multiples of 16"):
        make_layer(rng, np.zeros((1, 1), int), 40, 16)
