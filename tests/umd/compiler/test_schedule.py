"""Manual schedules change the program as asked, and never its results."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_kernels import engine_ops, halves, matmul, product

from accelemu.umd.compiler import CompileError, Options, Schedule, tl

pytestmark = pytest.mark.accelemu(check=True)


@tl.kernel
def outer_sum(x, y, out):
    for i in range(0, x.shape[0], 8):
        for j in range(0, y.shape[0], 16):
            column, row = tl.load(x, i, (8, 1)), tl.load(y, j, 16)
            tl.store(out, (i, j), column + row)


async def scheduled(device, rng, schedule):
    x, y, out = halves(rng, 37), halves(rng, 50), np.zeros((37, 50), np.float16)
    program = outer_sum.compile(device, x, y, out, options=Options(schedule=schedule))
    await program.run(device, x, y, out)
    assert_array_equal(out, x[:, None] + y)
    return program


@pytest.mark.parametrize(
    ("schedule", "loops"),
    [
        (Schedule().split("i", 2), "i_outer:range i_inner:range j:range"),
        (Schedule().reorder("j", "i"), "j:range i:range"),
        (Schedule().fuse("i", "j").bind_task("i_j"), "i_j:parallel"),
        (
            Schedule()
            .split("i", 2)
            .split("j", 3)
            .reorder("j_outer", "i_inner")
            .bind_task("i_outer"),
            "i_outer:parallel j_outer:range i_inner:range j_inner:range",
        ),
    ],
)
async def test_loops(device, rng, schedule, loops):
    text = (await scheduled(device, rng, schedule)).ir("schedule")
    assert " ".join(map(":".join, re.findall(r"for (\w+) in (\w+)", text))) == loops


@pytest.mark.accelemu("ascend-a2", check=True)
async def test_a_bound_loop_runs_on_many_cores(device, rng, recorder):
    await scheduled(device, rng, Schedule().bind_task("i"))
    assert len({event.engine.partition(".")[0] for event in engine_ops(recorder)}) == 5


async def test_cache_read_loads_once_for_a_whole_loop(device, rng, recorder):
    await scheduled(device, rng, Schedule().cache_read("x", "vtcm", at="i"))
    assert sum(event.ddr_bytes for event in engine_ops(recorder)) == 2 * (37 + 5 * 50 + 37 * 50)


async def test_placement(device, rng):
    schedule = Schedule().cache_write("out", "hmx").set_scope("row", "hmx_weight")
    schedule = schedule.double_buffer("column", 3).set_address("column", 0x8000)
    text = (await scheduled(device, rng, schedule)).ir()
    assert "column: f16[8, 1] = buffer(scope='vtcm', copies=3, address=0x8000)" in text
    assert "out_cache: f16[8, 16] = buffer(scope='hmx'," in text
    assert "row: f16[1, 16] = buffer(scope='hmx_weight'," in text


@pytest.mark.parametrize(("unit", "on_hmx"), [("matrix", True), ("vector", False)])
async def test_tensorize(device, rng, recorder, unit, on_hmx):
    a, c = halves(rng, 40, 40), np.zeros((40, 40), np.float32)
    await matmul.run(device, a, a, c, options=Options(schedule=Schedule().tensorize("acc", unit)))
    assert_array_equal(c, product(a, a))
    assert any(event.engine == "hmx" for event in engine_ops(recorder)) == on_hmx


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (
            Schedule().split("att", 2),
            r"split\('att', 2\): there is no loop 'att'; did you mean 'at'",
        ),
        (Schedule().reorder("at", "j"), "loop j has more in it"),
        (Schedule().split("at", 2).reorder("at_inner", "at_outer"), "depend on one another"),
        (Schedule().bind_task("at"), "must be the whole body"),
        (Schedule().cache_read("a", "vtcm", at="j"), "they depend on at"),
        (Schedule().set_scope("x", "l1"), "has no scope 'l1'"),
        (Schedule().set_address("x", 100), "x cannot be at 0x64"),
        (Schedule().set_address("x", 0).set_address("y", 0), "overlap while both are live"),
        (Schedule().tensorize("acc"), "cannot multiply f32 in its matrix unit"),
        (Schedule().tensorize("x"), "not the result of a dot"),
    ],
)
async def test_a_step_that_cannot_be_taken_says_why(device, schedule, message):
    a = np.zeros((128, 128), np.float32)
    with pytest.raises(CompileError, match=message):
        matmul.compile(device, a, a, a, 32, 32, 32, options=Options(schedule=schedule))


@pytest.mark.accelemu(each=["ascend-a2", "ascend-950"], check=True)
@pytest.mark.parametrize(
    ("schedule", "declared"),
    [
        (Schedule().cache_read("a", "ub"), r"x: .*scope='ub'"),
        (Schedule().cache_read("b", "l0b"), r"y: .*scope='l0b'"),
        (Schedule().cache_write("c", "ub"), r"c_cache: .*scope='ub'"),
        (Schedule().set_scope("acc", "ub"), r"acc\w*: .*scope='ub'"),
        (Schedule().fuse("i", "j").split("i_j", 3).double_buffer("acc"), r"'l0c', copies=2"),
    ],
)
async def test_ascends_scopes(device, rng, schedule, declared):
    a, c = halves(rng, 70, 70), np.zeros((70, 70), np.float32)
    program = matmul.compile(device, a, a, c, 32, 32, 32, options=Options(schedule=schedule))
    await program.run(device, a, a, c)
    assert_array_equal(c, product(a, a))
    assert re.search(declared, program.ir())
