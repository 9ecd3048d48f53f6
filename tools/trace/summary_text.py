"""The summary as text: a line for the run, and a table for each kind of part that it had."""

import itertools
from collections import Counter

from accelemu.tools.text import format_bytes
from accelemu.tools.trace import waves
from accelemu.tools.trace.causes import Cause
from accelemu.tools.trace.documents import (
    Document,
    count,
    duration,
    file_notes,
    lines,
    moment,
    percent,
    sections,
    short_table,
)

_ROWS = 12
_LOAD = ("jobs", "busy", "queued", "in ring", "latency p50", "p99", "max")


def render(summary: Document, everything: bool = False) -> str:
    limit, length = None if everything else _ROWS, summary["window"]["length_us"]
    engines = summary["engines"] if everything else _merge_kinds(summary["engines"])
    rings, partitions, clients = summary["rings"], summary["partitions"], summary["clients"]
    # A ring's idle time says more than an engine's only where no engine did anything.
    lanes = engines if any(each["commands"] for each in engines.values()) else rings
    fold = list if everything else _fold
    title = "ring" if lanes is rings else "engine"
    return sections(
        lines([*_headline(summary), *file_notes(summary["trace"])]),
        short_table(
            (title, "busy", "", "idle, by cause"),
            [
                (name, duration(e["busy_us"]), percent(e["busy_us"], length), _causes(e, length))
                for name, e in lanes.items()
            ],
            "<>>",
            limit,
        ),
        lines([_overlap(summary["overlap"], length, everything), _memory(summary["memory"])]),
        short_table(
            ("ring", *_LOAD),
            fold([(name or "(unknown)", *_load(each, length)) for name, each in rings.items()]),
            "<>>>>>>>",
            limit,
        ),
        short_table(
            ("partition", "jobs", "busy", "held", "switches", "loading", "tenants"),
            fold([(name, *_partition(each, length)) for name, each in partitions.items()]),
            "<>>>>>>",
            limit,
        ),
        waves.table(summary["kernels"], limit),
        short_table(
            ("client", *_LOAD),
            [(name, *_load(each, length)) for name, each in clients.items()],
            "<>>>>>>>",
            limit,
        ),
        short_table(
            ("at", "incident", ""),
            [(moment(n["at_us"]), n["kind"], n["text"]) for n in summary["incidents"]],
            ">",
            limit,
        ),
    )


def _headline(summary: Document) -> list[str]:
    jobs, window = summary["jobs"], summary["window"]
    counts = [f"{jobs[key]:,} {key}" for key in ("complete", "incomplete", "failed") if jobs[key]]
    odd = f" ({', '.join(counts)})" if jobs["incomplete"] or jobs["failed"] else ""
    span = f"from {moment(window['start_us'])} to {moment(window['end_us'])}"
    text = [f"{count(jobs['total'], 'job')}{odd} in {duration(window['length_us'])}, {span}"]
    if jobs["incomplete"] and not summary["trace"]["whole"]:
        text.append("note: an incomplete job began or ended outside the capture, or lost events")
    return text


def _fold(rows: list[tuple[object, ...]]) -> list[tuple[object, ...]]:
    """Three or more rows in a row that differ only in their names become one."""
    folded: list[tuple[object, ...]] = []
    for cells, group in itertools.groupby(rows, lambda row: row[1:]):
        like = list(group)
        folded += like if len(like) < 3 else [(f"{like[0][0]} and {len(like) - 1} alike", *cells)]
    return folded


def _merge_kinds(engines: Document) -> Document:
    """Too many engines to read become the mean of each kind."""
    if len(engines) <= _ROWS:
        return engines
    groups: dict[tuple[str, bool], Document] = {}
    for name, engine in engines.items():
        groups.setdefault((engine["kind"], not engine["commands"]), {})[name] = engine
    merged: Document = {}
    for (kind, unused), group in sorted(groups.items(), key=lambda item: item[0][1]):
        if len(group) == 1:
            merged |= group
            continue
        causes: Counter[str] = Counter()
        for engine in group.values():
            causes.update({c: time / len(group) for c, time in engine["idle_causes_us"].items()})
        merged[f"{kind}, {len(group)} unused" if unused else f"{kind}, mean of {len(group)}"] = {
            "commands": sum(engine["commands"] for engine in group.values()),
            "busy_us": sum(engine["busy_us"] for engine in group.values()) / len(group),
            "idle_causes_us": causes,
            "blocked_on_us": {},
        }
    return merged


def _causes(lane: Document, length: float) -> str:
    """The three greatest, and the rest as one."""
    causes = [(time, name) for name, time in lane["idle_causes_us"].items() if time > 0]
    causes.sort(reverse=True)
    shown = [each for each in causes[:3] if each[0] >= length / 200] or causes[:1]
    parts = []
    for time, name in shown:
        words = Cause(name).words
        if name == Cause.CONTROL_BLOCKED and lane["blocked_on_us"]:
            on, most = next(iter(lane["blocked_on_us"].items()))
            words += f" (on {on})" if on and most > time * 0.8 else ""
        parts.append(f"{percent(time, length)} {words}")
    if (rest := sum(time for time, _ in causes[len(shown) :])) >= length / 200:
        parts.append(f"{percent(rest, length)} other")
    return ", ".join(parts)


def _overlap(overlap: Document, length: float, everything: bool) -> str:
    engines, kinds = overlap["engines"], overlap["kinds"]
    few = engines is not None and (everything or len(engines) <= 4 or not kinds)
    found = (engines if few else kinds) or []
    if not everything and len(found) > 4:
        found = sorted(found, key=lambda each: -each["time_us"])[:4]
    parts = [f"{'+'.join(each['of'])} {percent(each['time_us'], length)}" for each in found]
    return f"overlap: {', '.join(parts)}" if parts else ""


def _memory(memory: Document) -> str:
    parts = []
    if memory["ddr_bytes"]:
        rates = f"{memory['mean_gbps']:.3g} GB/s, peak {memory['peak_gbps']:.3g} GB/s"
        parts.append(f"{format_bytes(memory['ddr_bytes'])} of DDR traffic at {rates}")
    if memory["scratchpad_peak_bytes"]:
        parts.append(f"scratchpad peak {format_bytes(memory['scratchpad_peak_bytes'])}")
    return f"memory:  {'; '.join(parts)}" if parts else ""


def _load(part: Document, length: float) -> tuple[str, ...]:
    latency = part["latency_us"] or {}
    depths = (
        f"{part[key]['mean']:.1f}/{part[key]['max']}" for key in ("queue_depth", "ring_depth")
    )
    times = (duration(latency.get(key)) for key in ("p50", "p99", "max"))
    return f"{part['jobs']:,}", percent(part["busy_us"], length), *depths, *times


def _partition(part: Document, length: float) -> tuple[object, ...]:
    shares = (percent(part[key], length) for key in ("busy_us", "held_us"))
    loading = duration(part["reconfiguration_us"])
    return f"{part['jobs']:,}", *shares, part["switches"], loading, len(part["tenants"])
