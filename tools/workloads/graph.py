"""A graph of parallel branches, at several widths of window: the time saved, and what it costs.

Each layer's branches multiply its input by weights of their own and normalise the product, and
their results are added to that input. With `-p window=N` it runs once, and shows each node.
"""

import attrs
import numpy as np

from accelemu.tools.run.parameters import require_positive
from accelemu.tools.run.reference import compare
from accelemu.tools.run.report import timeline
from accelemu.tools.run.request import Outcome, Request, check_size
from accelemu.tools.text import format_bytes, table
from accelemu.tools.trace.documents import percent, sections, us
from accelemu.tools.trace.graphs import GraphRun, GraphRuns
from accelemu.tools.trace.layers import LayerProfile, layer_documents, layer_rows, layer_table
from accelemu.tools.trace.lint.profile import overlapped_time
from accelemu.uapi.clock import format_time
from accelemu.umd import ops
from accelemu.umd.arrays import Array
from accelemu.umd.graph import Graph
from accelemu.umd.hexagon.device import HexagonDevice

INPUTS, OUTPUTS = ("x",), ("y",)

_WINDOWS = (0, 2, 4, 8, 16, 32)
_EPSILON = 1e-6
_TOLERANCE = 0.01
"""Of the largest value, for sums that are rounded to fp16 at every node."""


@attrs.frozen
class _Network:
    weights: list[list[Array]]
    """By layer and branch."""

    def graph(self, shape: tuple[int, ...]) -> Graph:
        graph = Graph("branches")
        x = graph.input("x", shape, np.float16)
        for layer, matrices in enumerate(self.weights):
            results = []
            for branch, matrix in enumerate(matrices):
                name = f"{layer}{chr(ord('a') + branch % 26)}{branch // 26 or ''}"
                product = graph.add(ops.matmul(x, matrix, dtype=np.float16), name=f"matmul{name}")
                norm = ops.rms_norm(product, epsilon=_EPSILON)
                results.append((name, graph.add(norm, name=f"norm{name}")))
            for name, result in results:
                x = graph.add(ops.elementwise("add", x, result), name=f"add{name}")
        graph.output("y", x)
        return graph

    def expected(self, x: Array) -> Array:
        y = x.astype(np.float32)
        for matrices in self.weights:
            products = [y @ matrix.astype(np.float32) for matrix in matrices]
            y = y + sum(p / np.sqrt((p * p).mean(1, keepdims=True) + _EPSILON) for p in products)
        return np.asarray(y)


async def run(
    request: Request,
    *,
    m: int | None = None,
    n: int | None = None,
    layers: int = 2,
    branches: int = 4,
    window: int | None = None,
) -> Outcome:
    require_positive(m=m, n=n, layers=layers, branches=branches)
    x = request.input("x", {"m": m, "n": n}, {"m": 256, "n": 1024}).astype(np.float16)
    n = x.shape[1]
    check_size((layers, branches, n, n), np.float16)

    def matrix() -> Array:
        return np.asarray(request.generate((n, n)) / n**0.5, np.float16)

    network = _Network([[matrix() for _ in range(branches)] for _ in range(layers)])
    graph, device = network.graph(x.shape), await request.machine.open_device()
    several = _WINDOWS if isinstance(device, HexagonDevice) else (0,)  # Only it has a window.
    windows, results = several if window is None else (window,), []
    with GraphRuns().attached(request.machine.sim.trace) as sink:
        for width in windows:
            prepared = await graph.prepare(device, window=width, timing_only=request.timing_only)
            async with prepared:
                results.append((await prepared.run(x=x))["y"])

    verified, note = None, ""
    if not request.timing_only:
        expected = network.expected(x)
        checks = (compare(y, expected, _TOLERANCE * abs(expected).max()) for y in results)
        verified, note = min(checks)
    outcome = Outcome(verified, {"y": results[-1]}, note=note)
    runs = dict(zip(windows, sink.runs, strict=True))
    return _by_window(outcome, runs) if len(runs) > 1 else _by_node(outcome, sink.runs[0], request)


def _figures(run: GraphRun) -> dict[str, float]:
    return {
        "time_us": us(run.end - run.start),
        "overlap_us": us(overlapped_time(run)),
        "vtcm_bytes": run.vtcm_bytes,
        "spill_bytes": run.spill_bytes,
    }


def _by_window(outcome: Outcome, runs: dict[int, GraphRun]) -> Outcome:
    found = [{"window": window, **_figures(run)} for window, run in runs.items()]
    rows = [
        [
            window,
            format_time(run.end - run.start),
            f"{found[0]['time_us'] / each['time_us']:.2f}x",
            percent(each["overlap_us"], each["time_us"]),
            format_bytes(run.vtcm_bytes),
            format_bytes(run.spill_bytes),
        ]
        for (window, run), each in zip(runs.items(), found, strict=True)
    ]
    headings = ("window", "time", "speed-up", "ops overlap", "peak VTCM", "spills and fills")
    return attrs.evolve(
        outcome,
        details={"windows": found},
        show=lambda _: table(headings, rows, ">" * len(headings)),
        table=(list(found[0]), [list(each.values()) for each in found]),
    )


def _by_node(outcome: Outcome, run: GraphRun, request: Request) -> Outcome:
    layers = LayerProfile([run]).layers()
    peak, spilled = format_bytes(run.vtcm_bytes), format_bytes(run.spill_bytes)
    price = f"peak VTCM {peak}, spills and fills {spilled}"

    def show(width: int) -> str:
        chart = timeline(request.activity, run.start, run.end - run.start, width)
        return sections(layer_table(layers), price if run.vtcm_bytes else "", chart)

    details = {"graph": _figures(run), "layers": layer_documents(layers)}
    return attrs.evolve(outcome, details=details, show=show, table=layer_rows(layers))
