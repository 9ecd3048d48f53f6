"""The resource solver on its own, and placement policies through a machine."""

import errno
import runpy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelemu.firmware.platform.xdna import Geometry
from accelemu.kmd import linux_placement
from accelemu.kmd.drivers.amdxdna.chips import CHIPS
from accelemu.kmd.drivers.amdxdna.solver import Qos, Solver
from accelemu.tools.conform.cases._xdna import Npu
from accelemu.tools.conform.target import Target
from accelemu.tools.machine import open_machine
from accelemu.uapi import InputError

SOLVERS = {
    "npu1": Solver(CHIPS[1], Geometry(1, 5, 1), False, 7),
    "npu4": Solver(CHIPS[4], Geometry(4, 8, 0), True, 7),
    "npu4-spatial": Solver(CHIPS[4], Geometry(4, 8, 0), False, 7),
}


@pytest.mark.parametrize(
    ("kind", "widths", "places"),
    [
        ("npu1", [1, 1, 1, 1, 1], [(1, 1), (2, 1), (3, 1), (4, 1), (1, 1)]),
        ("npu1", [4, 1], [(1, 4), errno.ENODEV]),
        ("npu4-spatial", [3, 3, 3, 2], [(0, 3), (3, 3), (0, 3), (6, 2)]),
        ("npu4-spatial", [2, 2, 4, 8], [(0, 2), (2, 2), (4, 4), errno.ENODEV]),
        ("npu4", [1, 8], [(0, 8), (0, 8)]),
    ],
)
def test_placement_table(kind, widths, places):
    """SOLVER-2, SOLVER-3, SOLVER-5, SOLVER-6, SOLVER-7."""
    solver, got = SOLVERS[kind], []
    for name, width in zip("abcde", widths, strict=False):
        try:
            solver = solver.admit(name, 1, 4 * width, Qos())
        except OSError as error:
            got.append(error.errno)
        else:
            got.append((solver.partition_of(name).start, solver.partition_of(name).width))
    assert got == places


@pytest.mark.parametrize(
    ("gops", "fps", "level"), [(100, 60, 0), (6488, 1, 0), (6489, 1, 1), (14745, 1, 7), (5, 0, 7)]
)
def test_level_is_the_lowest_that_meets_the_demand(gops, fps, level):
    """SOLVER-4, SOLVER-9: four columns give 12,976 at level 0, and 29,491 at level 7."""
    assert SOLVERS["npu4"].admit("a", 1, 16, Qos(gops=gops, fps=fps)).default_level == level


@given(st.sampled_from(list(SOLVERS)), st.lists(st.integers(-8, 8), max_size=40))
def test_partitions_never_overlap_and_contexts_never_move(kind, steps):
    """SOLVER-7, SOLVER-8, SOLVER-11. A positive step asks for columns, and another releases."""
    solver, places = SOLVERS[kind], {}
    for number, step in enumerate(steps):
        before, snapshot = solver, repr(solver)
        if step > 0:
            try:
                solver = solver.admit(str(number), 1, 4 * step, Qos())
                places[str(number)] = solver.partition_of(str(number)).start
            except OSError:
                pass
        elif places:
            name = list(places)[step % len(places)]
            solver = solver.release(name)
            del places[name]
        columns = [c for p in solver.partitions for c in range(p.start, p.start + p.width)]
        assert len(set(columns)) == len(columns)
        assert set(columns) <= set(range(solver.geometry.columns))
        assert {c.name: p.start for p in solver.partitions for c in p.contexts} == places
        assert repr(before) == snapshot


@pytest.mark.parametrize("answer", [1, 2, -2, "0", True, ZeroDivisionError])
async def test_a_bad_policy_raises_and_loses_nothing(virtual_clock, answer):
    def policy(request, partitions):
        if answer is ZeroDivisionError:
            raise answer
        return answer

    async with open_machine("xdna-npu4-spatial") as machine:
        npu = await Npu.open(Target(machine.nodes[0], [], machine))
        await npu.context(4)
        machine.set_placement_policy(policy)
        with pytest.raises((InputError, ZeroDivisionError)):
            await npu.context(2)
        assert await npu.heap_usage() == "16 KiB"
        machine.set_placement_policy(linux_placement)
        assert await npu.place(await npu.context(2)) == (4, 2)


async def test_the_example_policy_leaves_room_where_linuxs_does_not(virtual_clock, capsys):
    example = runpy.run_path(str(Path(__file__).parents[3] / "docs/examples/placement.py"))
    async with open_machine("xdna-npu4-spatial") as machine:
        await example["main"](machine)
    assert [line.split() for line in capsys.readouterr().out.splitlines()] == [
        ["linux_placement", "0-1", "2-3", "4-5", "ENODEV"],
        ["pack_low_priority", "0-1", "0-1", "0-1", "4-7"],
    ]
