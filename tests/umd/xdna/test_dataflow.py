"""Dataflow graphs, compiled and run through the whole stack."""

import itertools
import random

import ml_dtypes
import numpy as np
import pytest

from accelemu.tools.machine import open_machine
from accelemu.uapi import InputError
from accelemu.umd import JobError
from accelemu.umd.xdna import DoesNotFit, Graph, Target, compile_graph

RNG = np.random.default_rng(0)


def integers(*shape):
    return RNG.integers(-1000, 1000, shape, np.int32)


async def run(graph, *inputs, out, columns=2, dtype=np.int32):
    """The graph's last tensor, and where its tasks went."""
    async with open_machine("xdna-npu4-spatial") as machine:
        device = await machine.open_device()
        program = compile_graph(graph, device.target(columns))
        buffers = [*[await device.upload(x) for x in inputs], await device.buffer(out, dtype)]
        await (await device.context(program)).run(program, *buffers)
        return buffers[-1].array.copy(), program.mapping


def two_stages(grid, tiles, depth=2):
    """y = (x + 1) * 3, by two tasks and a stream for each row."""
    graph = Graph()
    x, y = (
        graph.tensor(name, (grid, 8 * tiles), "int32").layout(shard=(0, None), tile=8)
        for name in "xy"
    )
    middle = graph.stream("middle", 8, "int32", grid=grid, depth=depth)

    @graph.task(grid)
    def add(core):
        with core.loop(tiles), core.get(x) as source, core.put(middle) as target:
            core.apply("add", target, source, 1)

    @graph.task(grid)
    def scale(core):
        with core.loop(tiles), core.get(middle) as source, core.put(y) as target:
            core.apply("mul", target, source, 3)

    return graph, add, scale


@pytest.mark.parametrize(
    ("grid", "columns", "depth", "cores"),
    [(4, 2, 1, (4, 4)), (24, 2, 2, (4, 4)), (7, 1, 3, (1, 1)), (16, 3, 2, (4, 4))],
)
async def test_a_grid_larger_than_the_hardware_is_bundled(
    virtual_clock, grid, columns, depth, cores
):
    x = integers(grid, 40)
    y, mapping = await run(two_stages(grid, 5, depth)[0], x, out=x.shape, columns=columns)
    assert np.array_equal(y, (x + 1) * 3)
    for line, count in zip(mapping, cores, strict=True):
        assert f" {count} cores, {grid // count} instances each" in line


async def test_chained_tasks_share_cores_and_a_stream_that_holds_a_whole_turn(virtual_clock):
    graph, add, scale = two_stages(16, 9)
    graph.chain(add, scale)
    x = integers(16, 72)
    y, mapping = await run(graph, x, out=x.shape)
    assert np.array_equal(y, (x + 1) * 3)
    assert mapping[0].startswith("add and scale: 8 cores")


def test_a_chain_against_a_dependency_is_refused():
    graph, add, scale = two_stages(4, 1)
    graph.chain(scale, add)
    with pytest.raises(DoesNotFit, match=r"scale\[0\] would run before add\[0\].*middle\[0\]"):
        compile_graph(graph, Target(1))


async def test_more_tasks_than_cores_are_chained(virtual_clock):
    graph, stages = Graph(), 9
    x, y = (graph.tensor(name, (3, 16), "int32").layout(tile=16) for name in "xy")
    links = [x, *(graph.stream(f"s{at}", 16, "int32") for at in range(stages - 1)), y]
    for at in range(stages):

        @graph.task(name=f"stage{at}")
        def _(core, at=at):
            with core.loop(3), core.get(links[at]) as source, core.put(links[at + 1]) as target:
                core.apply("mul" if at % 2 else "add", target, source, at)

    values = expected = integers(3, 16)
    for at in range(stages):
        expected = expected * at if at % 2 else expected + at
    result, mapping = await run(graph, values, out=(3, 16), columns=1)
    assert np.array_equal(result, expected)
    assert len(mapping) == 4


@pytest.mark.parametrize(("columns", "cores"), [(6, 12), (1, 1)])
async def test_a_pipeline_gets_a_mapping_that_cannot_deadlock(virtual_clock, columns, cores):
    """Each instance adds its row to the sum from the one before. Bundles cannot keep in step."""
    graph, rows = Graph(), 12
    x = graph.tensor("x", (rows, 32), "int32").layout(shard=(0, None), tile=8)
    y = graph.tensor("y", (rows, 32), "int32").layout(shard=(0, None), tile=8)
    carry = graph.stream("carry", 8, "int32", grid=rows - 1)

    @graph.task(rows)
    def prefix(core):
        (row,) = core.index
        with core.loop(4), core.get(x) as own, core.put(y) as total:
            core.apply("move", total, own)
            if row > 0:
                with core.get(carry[row - 1]) as before:
                    core.apply("add", total, total, before)
            if row < rows - 1:
                with core.put(carry[row]) as after:
                    core.apply("move", after, total)

    values = integers(rows, 32)
    result, mapping = await run(graph, values, out=values.shape, columns=columns)
    assert np.array_equal(result, values.cumsum(axis=0))
    assert f" {cores} cores" in mapping[0]


async def test_replicated_and_sharded_layouts_with_reductions(virtual_clock):
    graph = Graph()
    x = graph.tensor("x", (64, 24), "bf16").layout(shard=(0, None), tile=(2, 24), stage=2)
    bias = graph.tensor("bias", 24, "fp32").layout()
    y = graph.tensor("y", (64, 24), "fp32").layout(shard=(0, None), tile=(2, 24), stage=4)

    @graph.task(8)
    def softmax(core):
        row = core.local((2, 1), "fp32")
        with core.get(bias) as shift, core.loop(4), core.get(x) as scores, core.put(y) as out:
            core.apply("add", out, scores, shift)
            core.apply("row_max", row, out)
            core.apply("exp", out, out, row)
            core.apply("row_sum", row, out)
            core.apply("div", out, out, row)

    scores = RNG.standard_normal((64, 24)).astype(ml_dtypes.bfloat16)
    shift = RNG.standard_normal(24, np.float32)
    result, _ = await run(graph, scores, shift, out=(64, 24), dtype=np.float32)
    powers = np.exp(scores.astype(float) + shift)
    assert np.allclose(result, powers / powers.sum(axis=1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("shard", [(0, 1), (1, 0)])
@pytest.mark.parametrize(("tile", "stage"), [((2, 4), 1), ((2, 4), 3), ((1, 12), 2), (None, 1)])
async def test_every_cut_of_a_column_major_tensor_transposes_it(virtual_clock, shard, tile, stage):
    graph = Graph()
    options = {"shard": shard, "tile": tile, "stage": stage}
    x = graph.tensor("x", (24, 72), "int32", column_major=True).layout(**options)
    y = graph.tensor("y", (24, 72), "int32").layout(**options)

    @graph.task((6, 6))
    def copy(core):
        tiles = 48 // int(np.prod(tile)) if tile else 1
        with core.loop(tiles), core.get(x) as source, core.put(y) as target:
            core.apply("move", target, source)

    values = integers(72, 24)
    result, _ = await run(graph, values, out=(24, 72), columns=3)
    assert np.array_equal(result, values.T)


@pytest.mark.parametrize("seed", range(16))
async def test_random_pipelines_equal_numpy_or_are_refused_and_never_hang(virtual_clock, seed):
    """Stages pass rows on in a shuffled order, so that streams cross between bundles."""
    rng, graph = random.Random(seed), Graph()
    grid, tiles, stages = rng.choice([1, 2, 6, 8, 12, 20]), rng.randint(1, 6), rng.randint(2, 5)
    x, y = (
        graph.tensor(name, (grid, 4 * tiles), "int32").layout(shard=(0, None), tile=4)
        for name in "xy"
    )
    streams = [
        graph.stream(f"s{at}", 4, "int32", grid=grid, depth=rng.randint(1, 3))
        for at in range(stages - 1)
    ]
    values = expected = integers(grid, 4 * tiles)
    crossed = False
    for at, (source, target) in enumerate(itertools.pairwise([x, *streams, y])):
        shift = rng.randrange(grid) if at and rng.random() < 0.3 else 0
        crossed |= shift > 0
        expected = np.roll(expected, -shift, axis=0) + at + np.arange(grid)[:, None]

        @graph.task(grid, name=f"stage{at}")
        def _(core, at=at, source=source, target=target, shift=shift):
            (row,) = core.index
            source = source[(row + shift) % grid] if at else source
            with core.loop(tiles), core.get(source) as left, core.put(target) as right:
                core.apply("add", right, left, at + row)

    try:
        result, _ = await run(graph, values, out=values.shape, columns=rng.randint(2, 8))
    except DoesNotFit as refusal:
        refused = str(refusal)
    else:
        assert np.array_equal(result, expected)
        return
    assert crossed
    assert "would deadlock" in refused


def exchange(*, left, right, depth=1):
    """Two tasks that put and get by a script such as "put ab, get ba"."""
    graph = Graph()
    streams = {
        name: graph.stream(name, 4, "int8", depth=depth) for name in ("ab", "ba", "ac", "ad")
    }
    for name, script in (("left", left), ("right", right)):

        @graph.task(name=name)
        def _(core, script=script):
            for verb, stream in (step.split() for step in script.split(",")):
                with getattr(core, verb)(streams[stream]):
                    pass

    return graph


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        ("put ab, put ab", "get ab", "stream ab is unbalanced: left puts 2, and right gets 1"),
        ("put ab", "get ab, get ba", "stream ba is unbalanced: no task puts, and right gets 1"),
        ("put ab", "put ab", "stream ab has two producers, left and right"),
        ("put ab, put ac, put ad", "get ab, get ac, get ad", "3 output ports .*stream ad.*has 2"),
    ],
)
def test_bad_streams_are_refused_before_running(left, right, message):
    with pytest.raises(InputError, match=message):
        compile_graph(exchange(left=left, right=right), Target(1))


@pytest.mark.parametrize(
    ("left", "right", "waits"),
    [
        ("get ba, put ab", "get ab, put ba", ["data in stream ba", "data in stream ab"]),
        (
            "put ab," * 3 + "put ac",
            "get ac" + ",get ab" * 3,
            ["room in stream ab", "data in stream ac"],
        ),
    ],
)
async def test_a_deadlock_names_the_tasks_and_streams_in_its_cycle(
    virtual_clock, left, right, waits
):
    graph = exchange(left=left, right=right)
    idle = graph.stream("late", 4, "int8")

    @graph.task()
    def bystander(core):
        with core.put(idle), core.get(idle):
            pass

    async with open_machine("xdna-npu4") as machine:
        device = await machine.open_device()
        program = compile_graph(graph, device.target(1))
        fine = compile_graph(exchange(left="put ab", right="get ab"), device.target(1))
        context = await device.context(program, fine)
        with pytest.raises(JobError, match="TIMEOUT: deadlock") as caught:
            await context.run(program)
        assert str(caught.value).splitlines()[1:] == [
            f"  task left on core0.2 waits for {waits[0]}",
            f"  task right on core0.3 waits for {waits[1]}",
        ]
        assert waits[0] in "\n".join(machine.dmesg())
        await context.run(fine)


async def test_deeper_streams_cure_a_deadlock_of_capacity(virtual_clock):
    graph = exchange(left="put ab," * 3 + "put ac", right="get ac" + ",get ab" * 3, depth=2)
    async with open_machine("xdna-npu1") as machine:
        device = await machine.open_device()
        program = compile_graph(graph, device.target(1))
        command = await (await device.context(program)).launch(program)
        await command.wait()
    assert command.state == "COMPLETED"


def misuse(body, *, shape=(8, 8), **layout):
    graph = Graph()
    x = graph.tensor("x", shape, "int32").layout(**layout)
    graph.task(2, name="t")(lambda core: body(core, x))
    compile_graph(graph, Target(1))


def get_once(core, x):
    with core.get(x) as tile:
        return tile


def put_once(core, x):
    with core.put(x):
        pass


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        (get_once, {"tile": (4, 8)}, r"tensor x is unbalanced: t\[0\] gets 1 of the 2 tiles"),
        (get_once, {"tile": (3, 8)}, "8 x 8 does not divide into tiles of 3 x 8"),
        (get_once, {"shape": (7, 8), "shard": (0, None)}, "does not divide into 2 x 1 shards"),
        (get_once, {"shard": (1, None)}, "axis 1, which grid"),
        (
            get_once,
            {"shape": (128, 128)},
            "needs 131,072 bytes .tensor x: 131,072., and has 65,536",
        ),
        (get_once, {"depth": 17}, "needs 17 descriptors, and has 16"),
        (put_once, {}, "2 instances would write the same elements"),
        (lambda core, x: (get_once(core, x), put_once(core, x)), {}, "nothing to order them"),
        (lambda core, x: core.fill(get_once(core, x), 0), {}, r"t\[0\]: a buffer is used outside"),
        (
            lambda core, x: core.apply("add", core.local(4, "int8"), core.local(5, "int8")),
            {},
            "shape",
        ),
        (lambda core, x: core.local(4, "in8"), {}, "did you mean 'int8'"),
    ],
)
def test_mistakes_are_refused_by_name(body, options, message):
    with pytest.raises(InputError, match=message):
        misuse(body, **options)
