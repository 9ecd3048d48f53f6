"""What an ONNX model costs to emulate, beside running it in onnxruntime."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import trio

from accelemu.firmware.sim import VirtualClock
from accelemu.tools.bench.harness import Result, Skipped, benchmark, cpu_seconds, peak_mib
from accelemu.tools.machine import open_machine
from accelemu.uapi.errors import InputError
from accelemu.uapi.extras import require
from accelemu.umd.hub import Repository

if TYPE_CHECKING:
    from accelemu.umd.onnx import Model

_MODEL, _FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
_RUNS = 5


async def _emulate(model: "Model") -> tuple[float, dict[str, Any]]:
    """The CPU time of the quickest run after the one that compiles, and its inputs."""
    from accelemu.umd.onnx import Session

    async with open_machine("hexagon-v79") as machine:
        session, times = Session(model, await machine.open_device()), []
        await session.run(sizes={"sequence_length": 128}, random=np.random.default_rng(0))
        for _ in range(_RUNS):
            start = time.process_time()
            await session.run(session.inputs)
            times.append(time.process_time() - start)
    return min(times), session.inputs


@benchmark
def onnx_minilm() -> Iterator[Result]:
    """MiniLM on 128 tokens on hexagon-v79. It fetches the model, 90 MB."""
    try:
        from accelemu.umd.onnx import load

        runtime = require("onnxruntime", "dev-slow")
        model = load(path := Repository(_MODEL, "onnx").get(_FILE))
    except InputError as error:
        raise Skipped(str(error)) from None
    ours, inputs = trio.run(_emulate, model, clock=VirtualClock())
    memory, size = peak_mib(), model.weight_bytes / 2**20
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    theirs = cpu_seconds(lambda: session.run(None, inputs), 2 * _RUNS)
    detail = f"{ours * 1e3:.0f} ms / {theirs * 1e3:.1f} ms"
    yield Result("MiniLM on 128 tokens, beside onnxruntime", ours / theirs, 15, "x", detail)
    detail = f"{size:.0f} MiB of weights"
    yield Result("its peak memory", memory, round(3 * size + 500), "MiB", detail)
