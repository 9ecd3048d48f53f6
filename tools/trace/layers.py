"""The profile of a graph by node, and the one table in which every front end shows its layers."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from accelemu.tools.text import format_bytes, table
from accelemu.tools.trace.documents import Document, percent, us
from accelemu.tools.trace.graphs import HOST, GraphRun, GraphRuns, Work, merged
from accelemu.tools.trace.spans import length
from accelemu.uapi.clock import format_time

if TYPE_CHECKING:
    from accelemu.tools.machine import Machine

KINDS = ("matrix", "vector", "dma", HOST)
_LATENCY_BOUND = 0.5
"""If its engines work for no more than this share of a layer's time, none of them bounds it."""


@attrs.frozen
class Layer:
    name: str
    op: str
    time: int
    """Picoseconds. The layers of a run add up to its length."""
    engines: Mapping[str, int] = attrs.Factory(dict)
    """How long any engine of each kind worked for it, which may be while another layer ran."""
    ddr_bytes: int = 0
    bound: str = ""
    """`compute`, `memory`, `host`, or `latency` if its engines mostly wait."""
    extra: Mapping[str, Any] = attrs.Factory(dict)
    """Further columns, by heading."""


@attrs.define
class _Totals:
    time: int = 0
    engines: Counter[str] = attrs.Factory(Counter)
    ddr_bytes: int = 0
    computing: int = 0
    moving: int = 0
    working: int = 0

    def add(self, other: "_Totals") -> None:
        self.engines.update(other.engines)
        for field in ("time", "ddr_bytes", "computing", "moving", "working"):
            setattr(self, field, getattr(self, field) + getattr(other, field))

    @property
    def bound(self) -> str:
        if HOST in self.engines:
            return HOST
        if self.working <= _LATENCY_BOUND * self.time:
            return "latency"
        return "memory" if self.moving > self.computing else "compute"


class LayerProfile:
    """Sums the runs that it is given, node by node."""

    def __init__(self, runs: Iterable[GraphRun] = ()) -> None:
        self._totals: dict[tuple[str, str, str], _Totals] = {}
        for run in runs:
            self.add(run)

    @classmethod
    @contextlib.contextmanager
    def attached(cls, machine: "Machine") -> Iterator["LayerProfile"]:
        """Of the runs that begin and end inside the block."""
        profile = cls()
        with GraphRuns(profile.add).attached(machine.sim.trace):
            yield profile

    def add(self, run: GraphRun) -> None:
        works: dict[tuple[str, str], Work] = {}
        for op in run.ops.values():
            works.setdefault((op.node, op.kind), Work()).add(op.work)
        times = _times(run)
        for key, work in works.items():
            engines = Counter({kind: length(merged(spans)) for kind, spans in work.busy.items()})
            vector = engines["vector"] - length(merged(work.copying))
            moving = length(merged([*work.busy.get("dma", ()), *work.copying]))
            working = length(merged(span for spans in work.busy.values() for span in spans))
            computing = max(engines["matrix"], vector)
            own = _Totals(times[key], engines, work.ddr_bytes, computing, moving, working)
            self._totals.setdefault((run.name, *key), _Totals()).add(own)

    def layers(self, graph: str | None = None, by: str = "node") -> list[Layer]:
        """In the order in which they began; or with `by="op"`, one for each kind of node."""
        grouped: dict[tuple[str, str], _Totals] = {}
        for (name, node, op), totals in self._totals.items():
            if graph in (None, name):
                grouped.setdefault((op if by == "op" else node, op), _Totals()).add(totals)
        return [
            Layer(name, op, each.time, dict(each.engines), each.ddr_bytes, each.bound)
            for (name, op), each in grouped.items()
        ]


def _times(run: GraphRun) -> Counter[tuple[str, str]]:
    """The main thread's time. While it waits, that goes to the op that it waits for longest."""
    times: Counter[tuple[str, str]] = Counter()
    now = run.start
    for op in run.ops.values():
        for waited in (run.ops[number] for number in op.waits):
            times[waited.node, waited.kind] += max(waited.work.end - now, 0)
            now = max(now, waited.work.end)
        if not op.background:
            times[op.node, op.kind] += max(op.work.end - now, 0)
            now = max(now, op.work.end)
    if run.ops:
        last = max(run.ops.values(), key=lambda op: op.work.end)
        times[last.node, last.kind] += run.end - now
    return times


def layer_table(layers: Sequence[Layer], most: int | None = 40) -> str:
    """For a terminal. Of more than `most` layers it has the slowest, still in their order."""
    whole = sum(layer.time for layer in layers)
    slowest = set(sorted(range(len(layers)), key=lambda at: -layers[at].time)[:most])
    shown = [layer for at, layer in enumerate(layers) if at in slowest]
    rest = [layer for at, layer in enumerate(layers) if at not in slowest]
    shown += [_summed(f"{len(rest):,} others", rest)] if len(rest) > 1 else rest
    extras = _extras(layers)
    named = any(layer.op != layer.name for layer in layers)
    rows = [
        [
            layer.name,
            *[layer.op] * named,
            format_time(layer.time),
            percent(layer.time, whole),
            _engines(layer),
            format_bytes(layer.ddr_bytes),
            layer.bound,
            *(_cell(layer.extra.get(heading, "")) for heading in extras),
        ]
        for layer in (*shown, _summed("total", layers))
    ]
    headings = [*["layer"] * named, "op", "time", "share", "engines busy", "DDR", "bound", *extras]
    return table(headings, rows, "<" * (1 + named) + ">><><" + ">" * len(extras))


def layer_documents(layers: Sequence[Layer]) -> list[Document]:
    """For `--json`."""
    return [
        {
            "name": layer.name,
            "op": layer.op,
            "time_us": us(layer.time),
            **{f"{kind}_us": us(layer.engines.get(kind, 0)) for kind in KINDS},
            "ddr_bytes": layer.ddr_bytes,
            "bound": layer.bound,
            **layer.extra,
        }
        for layer in layers
    ]


def layer_rows(layers: Sequence[Layer]) -> tuple[list[str], list[list[object]]]:
    """Headings and rows for a spreadsheet."""
    headings = [*layer_documents([Layer("", "", 0)])[0], *_extras(layers)]
    return headings, [[row.get(key, "") for key in headings] for row in layer_documents(layers)]


def _extras(layers: Sequence[Layer]) -> list[str]:
    return list(dict.fromkeys(heading for layer in layers for heading in layer.extra))


def _summed(name: str, layers: Sequence[Layer]) -> Layer:
    engines = {kind: sum(layer.engines.get(kind, 0) for layer in layers) for kind in KINDS}
    time, moved = sum(each.time for each in layers), sum(each.ddr_bytes for each in layers)
    return Layer(name, "", time, engines, moved)


def _engines(layer: Layer) -> str:
    """As shares of its time, or of theirs if they worked for longer behind other layers."""
    whole = max([layer.time, *layer.engines.values()])
    busy = ((kind, layer.engines.get(kind)) for kind in KINDS)
    return ", ".join(f"{kind} {percent(time, whole)}" for kind, time in busy if time)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.4g}" if abs(value) < 1e4 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
