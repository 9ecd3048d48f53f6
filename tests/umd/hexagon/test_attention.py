import numpy as np
import pytest

from accelemu.uapi import InputError
from accelemu.umd.hexagon.attention_plan import AttentionPlan, AttentionSpec, plan_attention
from accelemu.umd.hexagon.target import Target

V79 = Target(threads=6, vtcm_bytes=8 << 20)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def small(size):
    return pytest.mark.accelemu(overrides={"vtcm.bytes": size})


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "queries", "keys", "size", "on_hmx"),
    [
        (4, 2, 100, 333, 64, True),
        (3, 1, 11, 100, 128, True),
        (2, 2, 5, 5, 64, True),
        (1, 1, 2, 200, 192, True),
        (8, 4, 4, 200, 128, False),
        (6, 2, 23, 130, 48, False),
        pytest.param(2, 1, 90, 700, 64, True, marks=small(200 << 10)),
        pytest.param(2, 1, 40, 200, 64, True, marks=pytest.mark.accelemu("hexagon-v73")),
    ],
)
async def test_matches_numpy(
    device, recorder, rng, heads, kv_heads, queries, keys, size, on_hmx, masked
):
    """FA-1"""
    q = rng.standard_normal((heads, queries, size)) * 2
    k, v = rng.standard_normal((2, kv_heads, keys, size))
    # A window, so that some rows have whole blocks masked, the first among them.
    distance = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    mask = (distance >= 0) & (distance < 70) if masked else None
    out = await device.attention(q, k, v, mask)
    k, v = (np.repeat(array, heads // kv_heads, 0) for array in (k, v))
    scores = np.where(mask if masked else True, q @ k.swapaxes(1, 2) / size**0.5, -np.inf)
    np.testing.assert_allclose(out, softmax(scores) @ v, atol=0.01)
    assert bool(recorder.ops("hmx")) == on_hmx


async def zeros(device, keys):
    await device.attention(np.zeros((1, 256, 64)), np.zeros((1, keys, 64)), np.zeros((1, keys, 64)))


@pytest.mark.accelemu(timing_only=True)
@pytest.mark.parametrize(("keys", "threads"), [(128, 1), (192, 6)])
async def test_a_short_context_runs_on_one_thread(device, recorder, keys, threads):
    """FA-2"""
    await zeros(device, keys)
    assert len({op.engine for _, _, op in recorder.ops("hvx")}) == threads


@pytest.mark.accelemu(timing_only=True)
async def test_hmx_works_on_the_neighbouring_blocks_during_each_softmax(device, recorder):
    """FA-3"""
    await zeros(device, 192)
    hmx = recorder.ops("hmx")
    order = ["qk", "qk", "o_update", "qk", "o_update", "o_update", "o_proc"]
    assert [op.label for _, _, op in hmx] == order
    softmaxes = recorder.ops("hvx", "softmax")
    assert any(a < d and c < b for a, b, _ in hmx for c, d, _ in softmaxes)


def test_vtcm_use_is_the_backends():
    """FA-4"""
    spec = AttentionSpec(queries=512, keys=2048, heads=16, kv_heads=8, head_size=128)
    assert AttentionPlan(spec, V79, br=512, bc=256).vtcm_bytes == 4_678_144
    with pytest.raises(InputError, match="VTCM overflow"):
        plan_attention(spec, Target(6, 64 << 10))


@pytest.mark.parametrize(
    "shape", [(1,), (7, 3), (2, 150, 1000), pytest.param((5, 4000), marks=small(100 << 10))]
)
async def test_softmax_matches_numpy(device, rng, shape):
    x = (rng.standard_normal(shape) * 30).astype(np.float32)
    np.testing.assert_allclose(await device.softmax(x), softmax(x.astype(float)), 1e-4, 1e-30)
