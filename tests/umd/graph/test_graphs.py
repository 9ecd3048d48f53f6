"""Graphs against numpy, on every family, with the checker listening."""

import numpy as np
import pytest
import trio

from accelemu.tools import open_machine
from accelemu.uapi import InputError
from accelemu.uapi.trace.engine import EngineOp
from accelemu.uapi.trace.queue import JobStart
from accelemu.umd import JobError, ops
from accelemu.umd.compiler import Options, tl
from accelemu.umd.graph import Graph

DEVICES = ("hexagon-v79", "xdna-npu4", "ascend-a2", "aic100", "gpu", "systolic")
RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def fixed(graph, function, *operands, **names):
    """Given tile sizes spare the search."""
    return graph.add(ops.elementwise(function, *operands), BM=8, BN=512, **names)


@tl.kernel
def append(cache, total, row, position):
    values = tl.load(row, (0, 0), row.shape)
    tl.store(cache, (position, 0), values)
    tl.store(total, (0, 0), tl.sum(values, 1))


def events(seen, kind):
    return lambda _, event: seen.append(event) if isinstance(event, kind) else None


@pytest.mark.parametrize("name", DEVICES)
async def test_every_kind_of_node_and_tensor_runs_on_every_family(virtual_clock, name):
    table, bias = normal(10, 32), normal(32)
    graph = Graph()
    cache = graph.state("cache", (3, 32), np.float32)
    indices, position = graph.input("indices", 4, np.int32), graph.integer("position", most=2)
    rows = graph.add(ops.gather(table, indices), BM=4, BN=32)
    joined = graph.empty((2, 2, 32), np.float32)
    fixed(graph, "add", rows[:2], graph.constant(lambda: bias, 32, np.float32), out=joined[1])
    fixed(graph, "add", rows[2:], bias, out=joined[0])
    ordered, total = graph.empty((4, 32), np.float32), graph.empty((1, 1), np.float32)
    graph.host(np.sort, [joined.reshape(4, -1)], [ordered])
    graph.launch(append, cache, total, ordered[3:], position)
    graph.output("total", total)
    graph.output("tap", joined)

    kept = np.zeros((3, 32), np.float32)
    async with open_machine(name, check=True) as machine:
        async with await graph.prepare(await machine.open_device()) as prepared:
            for at, chosen in ((2, [9, 0, 3, 3]), (0, [1, 2, 4, 8])):
                out = await prepared.run(indices=chosen, position=at)
                expected = (table[chosen] + bias).reshape(2, 2, 32)[::-1]
                kept[at] = np.sort(expected[1, 1])
                np.testing.assert_array_equal(out["tap"], expected)
                np.testing.assert_allclose(out["total"], [[kept[at].sum()]], rtol=1e-4)
            np.testing.assert_array_equal(await prepared.read(cache), kept)
            with pytest.raises(JobError, match=r"assertion.* failed|outside a table"):
                await prepared.run(indices=[0, 0, 10, 0], position=1)
            out = await prepared.run(indices=[5] * 4, position=1)
            np.testing.assert_array_equal(out["tap"][0, 0], table[5] + bias)
        assert machine.findings == []


def ladder(rungs, size=4096):
    """Each rung is live until the way back down."""
    graph = Graph()
    kept = [graph.input("x", (8, size // 8), np.float32)]
    for _ in range(rungs):
        kept.append(fixed(graph, "add", kept[-1], kept[0]))
    y = kept.pop()
    while kept:
        y = fixed(graph, "add", y, kept.pop())
    graph.output("y", y)
    return graph


@pytest.mark.parametrize(("vtcm", "spills"), [(8 << 20, False), (160 << 10, True)])
async def test_intermediates_stay_in_vtcm_and_only_spills_reach_ddr(virtual_clock, vtcm, spills):
    """QNN-3."""
    x, seen, jobs = RNG.integers(-9, 9, (8, 512)).astype(np.float32), [], []
    sinks = [events(seen, EngineOp), events(jobs, JobStart)]
    async with open_machine(check=True, overrides={"vtcm.bytes": vtcm}, sinks=sinks) as machine:
        prepared = await ladder(12).prepare(await machine.open_device())
        np.testing.assert_array_equal((await prepared.run(x=x))["y"], x * sum(range(14)))
        assert machine.findings == []
    assert (prepared.spill_bytes > 0) == spills
    assert max(event.scratch_top for event in seen) <= prepared.vtcm_bytes <= vtcm
    reads_of_x_and_the_result = (12 + 2 + 1) * x.nbytes
    assert sum(e.ddr_bytes for e in seen) == reads_of_x_and_the_result + prepared.spill_bytes
    assert len(jobs) == 1


async def test_ddr_intermediates_take_turns(virtual_clock):
    graph = Graph()
    y = graph.input("x", (8, 512), np.float32)
    for _ in range(21):
        y = fixed(graph, "neg", y)
    graph.output("y", y)
    x = normal(8, 512)
    async with open_machine("ascend-a2") as machine:
        prepared = await graph.prepare(await machine.open_device())
        np.testing.assert_array_equal((await prepared.run(x=x))["y"], -x)
    assert prepared.ddr_bytes == 4 * x.nbytes


@pytest.mark.parametrize(
    ("name", "limit"),
    [("hexagon-v79", "hexagon.runner._BATCH_OPS"), ("xdna-npu4", "runners._LINKED_BYTES")],
)
async def test_a_long_graph_takes_several_jobs_or_overlays(virtual_clock, monkeypatch, name, limit):
    monkeypatch.setattr(f"accelemu.umd.graph.{limit}", 1)
    graph, x = Graph(), normal(8, 512)
    negated = fixed(graph, "neg", x)
    graph.output("y", fixed(graph, "neg", fixed(graph, "add", negated, negated)))
    async with open_machine(name) as machine:
        prepared = await graph.prepare(await machine.open_device())
        for _ in range(2):
            np.testing.assert_array_equal((await prepared.run())["y"], 2 * x)


async def test_a_run_that_was_cancelled_ends_before_the_next_begins(device):
    graph, ones = Graph(), np.ones((8, 512), np.float32)
    total = graph.state("total", ones.shape, ones.dtype)
    fixed(graph, "add", total, graph.input("x", ones.shape, ones.dtype), out=total)
    prepared = await graph.prepare(device)
    await prepared.run(x=ones)
    with trio.move_on_after(10e-6) as scope:
        await prepared.run(x=10 * ones)
    await prepared.run(x=100 * ones)
    assert scope.cancelled_caught
    np.testing.assert_array_equal(await prepared.read(total), 111 * ones)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
async def test_a_random_graph_in_a_small_vtcm_matches_numpy(virtual_clock, seed):
    rng, graph, shape = np.random.default_rng(seed), Graph(), (40, 96)
    x = rng.integers(-9, 9, shape).astype(np.float16)
    pairs = [(graph.input("x", shape, x.dtype), x)]
    for kind in rng.integers(4, size=60):
        (a, a_values), (b, b_values) = (pairs[at] for at in rng.integers(len(pairs), size=2))
        if kind == 0:
            shuffle = -rng.permutation(np.eye(96, dtype=np.float16))
            pairs.append((graph.add(ops.matmul(a, shuffle, dtype="f2")), a_values @ shuffle))
        elif kind == 1:
            pairs.append((fixed(graph, "max", a, b), np.maximum(a_values, b_values)))
        elif kind == 2:
            joined = graph.empty(shape, x.dtype)
            fixed(graph, "neg", a[:20], out=joined[20:])
            fixed(graph, "neg", b[20:], out=joined[:20])
            pairs.append((joined, -np.concatenate([b_values[20:], a_values[:20]])))
        elif a is not pairs[0][0]:
            fixed(graph, "min", a, b, out=a)
            np.minimum(a_values, b_values, out=a_values)
    total, expected = pairs[0]
    for tensor, values in pairs[1:]:
        total, expected = fixed(graph, "add", total, tensor), expected + values
    graph.output("y", total)
    async with open_machine(seed=seed, check=True, overrides={"vtcm.bytes": 160 << 10}) as machine:
        prepared = await graph.prepare(await machine.open_device(), window=seed * 6)
        np.testing.assert_array_equal((await prepared.run(x=x))["y"], expected)
        assert machine.findings == []
    assert prepared.spill_bytes > 0


async def test_graphs_share_constants_and_state_while_one_is_open(device):
    loads = []
    first, second = Graph(), Graph()
    step = first.constant(lambda: loads.append(1) or np.ones((8, 8)), (8, 8), np.float32)
    count = first.state("count", (8, 8), np.float32)
    for graph in (first, second):
        fixed(graph, "add", count, step, out=count)
    a, b = await first.prepare(device), await second.prepare(device)
    await a.write(count[1], 10)
    await a.run()
    await a.close()
    await b.run()
    assert (await b.read(count[:2]))[:, 0].tolist() == [2, 12]
    assert len(loads) == 1
    await b.close()
    assert device.addresses.used == 0


@pytest.mark.parametrize("name", ["hexagon-v79", "ascend-a2"])
async def test_one_dynamic_program_with_several_launches_serves_two_shapes(virtual_clock, name):
    @tl.kernel
    def centre(y, x):
        values = tl.load(x)
        tl.store(y, tl.exp(values - tl.max(values, 1)))

    graph, given = Graph(), {"a": normal(3, 40), "b": normal(70, 9)}
    options = Options(dynamic=True, disable="fuse", tiles={"m": 16, "n": 64})
    for key, x in given.items():
        y = graph.empty(x.shape, x.dtype)
        graph.launch(centre, y, graph.input(key, x.shape, x.dtype), options=options)
        graph.output(key, y)
    async with open_machine(name) as machine:
        out = await (await graph.prepare(await machine.open_device())).run(given)
    for key, x in given.items():
        np.testing.assert_allclose(out[key], np.exp(x - x.max(1, keepdims=True)), rtol=1e-5)


async def test_weights_that_are_only_shapes_are_timed_and_too_many_are_refused(
    virtual_clock, monkeypatch
):
    def model(gibibytes):
        graph = Graph("model")
        weights = graph.constant(None, (gibibytes << 16, 8, 512), np.float32, name="weights")
        graph.output("y", fixed(graph, "neg", weights[-1]))
        return graph

    monkeypatch.setattr("accelemu.umd.graph.memory.available_memory", lambda: 1 << 20)
    async with open_machine(timing_only=True) as machine:
        device = await machine.open_device()
        with pytest.raises(InputError, match=r"needs 4,096 MiB, .* hexagon-v79 can map"):
            await model(4).prepare(device, timing_only=True)
        with pytest.raises(InputError, match="'weights' has no values"):
            await model(1).prepare(device)
        with pytest.raises(InputError, match="1 MiB that this computer has free"):
            await ladder(1, 1 << 20).prepare(device)
        assert device.addresses.used == 0
        assert (await (await model(2).prepare(device, timing_only=True)).run())["y"].size == 4096


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"position": 0}, "input 'row' is missing"),
        ({"rows": 0}, "no input 'rows'; did you mean 'row'"),
        ({"row": np.ones((1, 8)), "position": 3}, "integer from 0 to 2, not 3"),
        ({"row": np.ones(8), "position": 0}, r"must be float32\[1, 8\], not float64\[8\]"),
    ],
)
async def test_a_bad_input_is_named_and_changes_nothing(device, given, message):
    graph = Graph()
    cache, row = graph.state("cache", (3, 8), np.float32), graph.input("row", (1, 8), np.float32)
    graph.launch(append, cache, graph.empty((1, 1), "f4"), row, graph.integer("position", 2))
    prepared = await graph.prepare(device)
    with pytest.raises(InputError, match=message):
        await prepared.run(given)
    assert not (await prepared.read(cache)).any()


@pytest.mark.parametrize("name", ["hexagon-v79", "xdna-npu4", "aic100"])
async def test_a_graph_may_have_no_nodes_and_outlive_its_device(virtual_clock, name):
    graph = Graph()
    graph.output("scalar", graph.input("x", (), np.int32))
    graph.output("constant", graph.constant([True, False])[1:])
    graph.output("nothing", fixed(graph, "neg", graph.input("none", (0, 3), np.float32)))
    async with open_machine(name) as machine:
        device = await machine.open_device()
        async with await graph.prepare(device) as prepared:
            out = await prepared.run(x=7, none=np.zeros((0, 3)))
            await device.close()
    assert [each.tolist() for each in out.values()] == [7, [False], []]


async def test_mistakes_in_building_are_refused(device):
    graph = Graph()
    x = graph.input("x", (8, 8), np.float32)
    with pytest.raises(InputError, match="belongs to another graph"):
        Graph().add(ops.softmax(x))
    with pytest.raises(InputError, match=r"use `graph\.add`"):
        await ops.softmax(x).run(device)
    fixed(graph, "add", x, graph.empty((8, 8), np.float32, name="blank"), name="sum")
    with pytest.raises(InputError, match="node 'sum' reads 'blank' before any node has written"):
        await graph.prepare(device)


@pytest.mark.parametrize(
    "index", [np.s_[1], np.s_[-1, 1:], np.s_[1:2, 2, 1:3], np.s_[:, 1], np.s_[::-1], np.s_[0, ::2]]
)
def test_a_part_of_a_tensor_is_numpys_if_that_is_contiguous(index):
    values = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    tensor = Graph().constant(values)
    if values[index].flags.c_contiguous:
        np.testing.assert_array_equal(
            tensor[index].within(values.ravel().view("u1")), values[index]
        )
    else:
        with pytest.raises(InputError, match="not contiguous"):
            tensor[index]
