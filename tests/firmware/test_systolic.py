"""The array's cycles against SCALE-Sim's, its traffic against a walk of the folds, its values."""

import itertools

import numpy as np
import pytest
from recorder import Recorder

from accelemu.tools import open_machine
from accelemu.tools.bench.harness import Skipped
from accelemu.tools.bench.systolic import VARIABLE, run_scalesim
from accelemu.umd import JobError, ops

NS = 1000  # One cycle of the profile's clock.

# What SCALE-Sim 3.0.0 gave: (M, N, K, rows, columns), and its cycles as ws, os and is.
RECORDED = {
    (70, 45, 100, 32, 16): (1775, 1313, 2459),
    (1, 96, 64, 32, 16): (947, 659, 347),
    (33, 9, 20, 5, 7): (383, 419, 479),
}
DATAFLOWS = ("ws", "os", "is")


def closed_form(m, n, k, r, c, dataflow):
    def folds(x, side):
        return -(-x // side)

    return {
        "ws": folds(k, r) * folds(n, c) * (2 * r + c + m - 2) - 1,
        "os": folds(m, r) * folds(n, c) * (r + c + k - 2) - 1,
        "is": folds(k, r) * folds(m, c) * (2 * r + c + n - 2) - 1,
    }[dataflow]


async def multiply(m, n, k, rows, columns, dataflow, **figures):
    """Checks the values, and gives the events."""
    array = {"array.rows": rows, "array.columns": columns, "array.dataflow": dataflow}
    rng = np.random.default_rng(m)
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((m, k), (k, n)))
    async with open_machine("systolic", overrides=array | figures) as machine:
        recorder = Recorder(machine)
        c = await (await machine.open_device()).matmul(a, b)
    assert (c == a.astype(np.int32) @ b).all()
    return recorder


def cycles(recorder):
    return sum(end - start for start, end, _ in recorder.ops("array")) / NS


def traffic(recorder):
    engines = ("ifmap", "filter", "ofmap")
    return [sum(op.ddr_bytes for _, _, op in recorder.ops(name)) for name in engines]


@pytest.mark.parametrize("case", RECORDED)
async def test_cycles_equal_those_that_scalesim_gave(virtual_clock, case):
    assert tuple([cycles(await multiply(*case, each)) for each in DATAFLOWS]) == RECORDED[case]


@pytest.mark.parametrize("dataflow", DATAFLOWS)
async def test_cycles_equal_the_closed_form_for_any_array_and_memory(virtual_clock, rng, dataflow):
    for _ in range(8):
        case = [*rng.integers(1, 90, 3).tolist(), *rng.integers(1, 40, 2).tolist(), dataflow]
        sram = {f"sram.{x}_bytes": int(rng.integers(2, 4096)) for x in ("ifmap", "filter", "ofmap")}
        assert cycles(await multiply(*case, **sram, **{"ddr.gbps": 1})) == closed_form(*case)


def walk(m, n, k, side, dataflow, half):
    """Bytes moved by scratchpads that keep whatever they can until it is next needed."""
    along, across, time = {"ws": "knm", "os": "mnk", "is": "kmn"}[dataflow]
    size = {"m": m, "n": n, "k": k}
    folds = list(itertools.product(range(size[across] // side), range(size[along] // side)))
    moved = []
    for axes, item in (("mk", 1), ("kn", 1), ("mn", 4)):
        parts = [(column * (across in axes), row * (along in axes)) for column, row in folds]
        part_bytes = item * side * (size[time] if time in axes else side)
        total = 0
        for at, part in enumerate(parts):
            if part not in parts[:at]:
                total += part_bytes
                continue
            last = max(i for i in range(at) if parts[i] == part)
            if len(set(parts[last:at])) * part_bytes > half:
                total += part_bytes * (2 if axes == "mn" else 1)  # Sums go out and come back.
        moved.append(total)
    return moved


@pytest.mark.parametrize("half", [128, 1024, 1 << 16])
@pytest.mark.parametrize("dataflow", DATAFLOWS)
async def test_traffic_is_that_of_a_walk_through_the_folds(virtual_clock, dataflow, half):
    sram = {f"sram.{name}_bytes": 2 * half for name in ("ifmap", "filter", "ofmap")}
    recorder = await multiply(48, 24, 32, 8, 8, dataflow, **sram)
    assert traffic(recorder) == walk(48, 24, 32, 8, dataflow, half)


@pytest.mark.parametrize("gbps", [0.5, 10, 100])
async def test_transfers_hide_behind_the_array_or_it_behind_them(virtual_clock, gbps):
    figures = {f"sram.{name}_bytes": 4096 for name in ("ifmap", "filter", "ofmap")}
    recorder = await multiply(128, 128, 128, 8, 8, "os", **figures, **{"ddr.gbps": gbps})
    slower = max(cycles(recorder), sum(traffic(recorder)) / gbps)
    assert slower <= recorder.span() / NS <= 1.03 * slower


@pytest.mark.accelemu("systolic", check=True)
async def test_the_op_library_multiplies_on_the_array(machine, device, recorder, rng):
    a, b, bias = (rng.integers(-3, 4, s).astype(np.float16) for s in ((70, 50), (50, 33), 33))
    c = await ops.matmul(a, b, bias, activation="relu").run(device, BM=32, BN=32, BK=32)
    assert (c == np.maximum(a @ b + bias, 0)).all()
    assert cycles(recorder) >= closed_form(70, 33, 50, 32, 32, "ws")
    assert not machine.findings


@pytest.mark.accelemu("systolic", faults=["hung-engine:engine=array"], overrides={"ddr.gbps": 1e-3})
async def test_a_reset_in_the_middle_of_a_product_frees_the_array(device):
    a = np.eye(64, dtype=np.int8)
    with pytest.raises(JobError, match="hung"):
        await device.matmul(a, a)
    assert (await device.matmul(a, a) == a).all()


def test_without_scalesim_its_benchmark_says_what_it_needs(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(Skipped, match=VARIABLE):
        run_scalesim(1, 1, 1, 1, 1, "ws")
