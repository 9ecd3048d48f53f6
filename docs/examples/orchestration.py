"""Inside one XDNA partition, does finer task and DMA orchestration beat separate contexts?

    accelemu run orchestration.py --device xdna-npu4-spatial

Each frame needs a matmul, which keeps cores busy, and an unrelated sum, which keeps DMA busy.
"""

import numpy as np

from accelemu.umd.xdna import Graph, compile_graph

M, K, N = 1024, 1024, 1536
ROWS, WIDTH = 96, 8192
US = 10**6  # The machine counts picoseconds.


def add_matmul(graph, columns, depth=2):
    a = graph.tensor("a", (M, K), "int8")
    b = graph.tensor("b", (K, N), "int8", column_major=True)
    c = graph.tensor("c", (M, N), "int32").layout(shard=(0, 1), depth=1)
    a = a.layout(shard=(0, None), tile=(128, 64), depth=depth, stage=8)
    b = b.layout(shard=(None, 1), tile=(64, 64), depth=depth, stage=8)

    @graph.task((M // 128, N // 64), cores=(4, columns))
    def matmul(core):
        with core.put(c) as total:
            core.fill(total, 0)
            with core.loop(K // 64), core.get(a) as left, core.get(b) as right:
                core.matmul(total, left, right, add=total)


def add_sum(graph, cores, depth=2):
    x, y, z = (
        graph.tensor(name, (ROWS, WIDTH), "int16").layout(shard=(0, None), tile=4096, depth=depth)
        for name in "xyz"
    )

    @graph.task(cores, cores=cores)
    def add(core):
        tiles = ROWS * WIDTH // 4096 // cores
        with core.loop(tiles), core.get(x) as left, core.get(y) as right, core.put(z) as total:
            core.apply("add", total, left, right)


async def main(machine, frames=1):
    device = await machine.open_device()
    rng = np.random.default_rng(0)
    a, b = rng.integers(-128, 128, (M, K), np.int8), rng.integers(-128, 128, (K, N), np.int8)
    x, y = rng.integers(-1000, 1000, (2, ROWS, WIDTH), np.int16)
    expected = {"c": a.astype(np.float32) @ b.astype(np.float32), "z": x + y}
    arrays = {"a": a, "b": b.T, "x": x, "y": y, "c": np.zeros((M, N), np.int32), "z": 0 * x}
    buffers = {name: await device.upload(array) for name, array in arrays.items()}
    checks = []

    def program(columns, matmul=0, add=0, depth=2):
        """A matmul on so many columns, and a sum on so many cores."""
        graph = Graph()
        if matmul:
            add_matmul(graph, matmul, depth)
        if add:
            add_sum(graph, add, depth)
        return compile_graph(graph, device.target(columns))

    async def frame_time(*programs):
        """With a context for each program, and leaving out a first frame that warms them up."""
        contexts = [await device.context(each) for each in programs]
        tensors = [[tensor.name for tensor in each.tensors] for each in programs]
        for name in expected:
            buffers[name].array[:] = 0
        for frame in range(frames + 1):
            if frame == 1:
                start = machine.now
            commands = [
                await context.launch(each, *(buffers[name] for name in names))
                for context, each, names in zip(contexts, programs, tensors, strict=True)
            ]
            for command in commands:
                await command.wait()
        time = (machine.now - start) / frames / US
        for context, names in zip(contexts, tensors, strict=True):
            checks.extend(
                np.array_equal(buffers[n].array, expected[n]) for n in expected.keys() & names
            )
            await context.close()
        return time

    matmul, add = program(8, matmul=8), program(8, add=8)
    empty = Graph()
    empty.task()(lambda core: None)
    launch = await frame_time(compile_graph(empty, device.target(8)))
    back_to_back = await frame_time(matmul) + await frame_time(add) - launch
    times = {
        "two contexts, taking turns": await frame_time(matmul, add),
        "the same, if the turn cost nothing": back_to_back,
        "two contexts, on 6 and 2 columns": await frame_time(
            program(6, matmul=6), program(2, add=2)
        ),
        "one graph, single buffers": await frame_time(program(8, matmul=6, add=3, depth=1)),
        "one graph, double buffers": await frame_time(program(8, matmul=6, add=3)),
    }
    for name, time in times.items():
        print(f"{name:36}{time:8,.0f} us a frame {time / min(times.values()):6.2f}x")
    return None if machine.timing_only else all(checks)
