"""`mask=` on loads and stores, against numpy's indexing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_kernels import FAMILIES, normal

from accelemu.umd.compiler import CompileError, tl

pytestmark = pytest.mark.accelemu(each=[*FAMILIES, "gpu"], check=True)

CORNERS = [
    lambda rows, columns, n: columns < n,
    lambda rows, columns, n: (n >= rows + 2) & (1 + columns - n < 3),
    lambda rows, columns, n: (n > rows.T).T & (n != 3),
    lambda rows, columns, n: n > 3,
]
OTHERS = [
    lambda rows, columns, n: columns <= rows + n,
    lambda rows, columns, n: (columns > n) | (rows < 2),
]


@tl.kernel
def masked(x, loaded, stored, n, masks):
    rows, columns = tl.arange(6)[:, None], tl.arange(16)
    for index, formula in enumerate(masks):
        mask = formula(rows, columns, n)
        tl.store(loaded[index], (0, 0), tl.load(x, (-1, 2), (6, 16), other=-7, mask=mask))
        tl.store(stored[index].T, (1, 0), rows * 16 + columns, mask=mask)


@pytest.mark.parametrize("masks", [CORNERS, OTHERS], ids=["corners", "others"])
async def test_masks_select_as_numpy_does(device, rng, masks):
    x, rows, columns = normal(rng, 4, 12), np.arange(6)[:, None], np.arange(16)
    tile = np.pad(x, 20, constant_values=-7)[19:25, 22:38]
    for n in (-1, 3, 40):
        loaded, before = normal(rng, len(masks), 6, 16), normal(rng, len(masks), 14, 6)
        stored = before.copy()
        await masked.run(device, x, loaded, stored, n, tuple(masks))
        for formula, got, after, expected in zip(masks, loaded, stored, before, strict=True):
            mask = np.broadcast_to(formula(rows, columns, n), (6, 16))
            assert_array_equal(got, np.where(mask, tile, -7))
            np.copyto(expected.T[1:], (rows * 16 + columns)[:5, :14], where=mask[:5, :14])
            assert_array_equal(after, expected)
    ir = masked.compile(device, x, loaded, stored, 0, tuple(masks)).ir("simplify")
    assert ("select(" in ir) == (masks is OTHERS)


@tl.kernel
def ragged(x, out, width):
    start = tl.grid(tl.cdiv(x.size, width)) * width
    mask = tl.arange(64) < width
    tile = tl.load(x, start, 64, mask=mask)
    tl.store(out, start, tile + tl.sum(tile), mask=mask)


async def test_blocks_whose_tiles_overlap_do_not_race_if_their_masks_do_not(device, rng):
    x, out = rng.integers(-9, 9, 120, np.int32), np.zeros(120, np.int32)
    await ragged.run(device, x, out, 24)
    assert_array_equal(out, x + x.reshape(5, 24).sum(1).repeat(24))


@tl.kernel
def clip(x, keep, out):
    values = tl.load(x, other=1.5, mask=tl.load(keep))
    tl.store(out, values, mask=values > 0)


async def test_whole_tensors_take_masks_too(device, rng):
    x, keep, out = normal(rng, 9, 40), rng.random(40) < 0.5, np.full((9, 40), 9, np.float16)
    await clip.run(device, x, keep, out)
    values = np.where(keep, x, 1.5)
    assert_array_equal(out, np.where(values > 0, values, 9).astype(np.float16))


@tl.kernel
def misfit(x, mask):
    tl.store(x, 0, tl.zeros(8), mask=mask())


@pytest.mark.accelemu(each=["gpu"])
@pytest.mark.parametrize(
    ("mask", "message"),
    [(lambda: tl.arange(4) < 2, r"mask is a tile of i8\[1, 4\]"), (lambda: "yes", "not a str")],
)
async def test_a_mask_that_does_not_fit_names_its_line(device, mask, message):
    with pytest.raises(CompileError, match=rf"test_masks.py:\d+: .*{message}"):
        misfit.compile(device, np.zeros(8, np.float32), mask)
