"""The five questions that decide whether fusion is worth building, answered from the traces.

They keep three facts apart: that an interface is asynchronous, that tasks are submitted together,
and that engines really overlap.
"""

import bisect
import itertools
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from accelemu.tools.fuse.comparison import Comparison
from accelemu.tools.text import format_bytes
from accelemu.tools.trace import reasons
from accelemu.tools.trace.model import Span
from accelemu.tools.trace.spans import length, union
from accelemu.uapi.clock import US, format_time
from accelemu.umd.fusion.hexagon.fused import Interleaved
from accelemu.umd.fusion.profile import resource_of
from accelemu.umd.fusion.recording import Recording
from accelemu.umd.fusion.tuner import BASELINES

_BOUNDARIES = {
    "between_jobs": "between jobs",
    "job_edges": "while jobs start and drain",
    "inside_jobs": "inside the jobs",
}


class Answer(NamedTuple):
    question: str
    text: str
    evidence: dict[str, Any]


def answers(comparison: Comparison) -> list[Answer]:
    return [ask(comparison) for ask in (_idle, _control, _buffers, _original, _short_task)]


def waits(recording: Recording) -> Counter[str]:
    """How long Hexagon's control thread spun in pops, by queue."""
    totals = Counter[str]()
    for stall, end in recording.stalls:
        if (stall.thread, stall.cause) == ("hvx0", "pop"):
            totals[resource_of(stall.on)] += end - stall.start
    return totals


def _idle(comparison: Comparison) -> Answer:
    resource, _ = comparison.bound
    idle = {
        strategy: _idle_by_boundary(comparison, strategy, resource)
        for strategy in dict.fromkeys(("serial", comparison.baseline, "forced"))
    }
    serial = idle["serial"]
    places = ", ".join(f"{format_time(serial[key])} {words}" for key, words in _BOUNDARIES.items())
    rest = "; ".join(f"{s} leaves {format_time(sum(idle[s].values()))}" for s in list(idle)[1:])
    largest = _BOUNDARIES[max(serial, key=serial.__getitem__)]
    text = f"Most arises {largest}. In serial, {resource}, the busiest resource, idles {places}."
    text += f" In all, {rest}."
    evidence = {s: {f"{key}_us": time / US for key, time in own.items()} for s, own in idle.items()}
    return Answer(
        "At which boundary does the idle time arise?", text, {"resource": resource, **evidence}
    )


def _idle_by_boundary(comparison: Comparison, strategy: str, resource: str) -> dict[str, int]:
    """A memory is busy while any command uses it; engines count by their share."""
    recording = comparison.tuning.trials[strategy].recording
    units = max(profile.units.get(resource, 0) for profile in comparison.profiles(strategy))
    used = defaultdict[int, list[Span]](list)
    for op, end in recording.ops:
        kind = resource_of(op.engine)
        moves = op.ddr_bytes and (resource != "cache" or kind == "hvx")
        if kind == resource if units else moves:
            used[op.job].append((op.start, end))
    window = recording.start, recording.start + recording.time
    spans = list(itertools.chain(*used.values()))
    jobs = length(
        union(((recording.starts[j], recording.ends[j]) for j in recording.jobs), *window)
    )
    hulls = ((min(own)[0], max(end for _, end in own)) for own in used.values())
    inside = length(union(hulls, *window))
    busy = length(spans) // units if units else length(union(spans, *window))
    times = (recording.time - jobs, jobs - inside, inside - busy)
    return {key: max(time, 0) for key, time in zip(_BOUNDARIES, times, strict=True)}


def _control(comparison: Comparison) -> Answer:
    recording = comparison.tuning.trials["async"].recording
    issued = defaultdict[str, list[int]](list)
    for op, _ in recording.ops:
        issued[op.thread].append(op.queued)
    for times in issued.values():
        times.sort()
    launches = [(op, end) for op, end in recording.ops if op.engine != op.thread]
    went_on = sum(
        bisect.bisect_left(issued[op.thread], end)
        - bisect.bisect_left(issued[op.thread], op.queued)
        > 1
        for op, end in launches
    )
    first, last = recording.jobs[0], recording.jobs[-1]
    lead = recording.ends[first] - recording.queued.get(last, recording.starts[last])
    text = (
        f"{'Yes' if went_on else 'It did not'}: in async it issued more work while {went_on:,} of "
        f"{len(launches):,} launches were unfinished."
    )
    if popping := waits(recording):
        spent = " and ".join(f"{format_time(time)} for {queue}" for queue, time in popping.items())
        text += f" It then waited {spent}, and can push nothing during a fork-join."
    if lead > 0:
        text += f" The host queued the last job {format_time(lead)} before the first ended."
    evidence = {
        "launches": len(launches),
        "went_on": went_on,
        "pop_us": {queue: time / US for queue, time in popping.items()},
        "queued_ahead_us": max(lead, 0) / US,
    }
    return Answer("Can the control thread go on after a launch?", text, evidence)


def _buffers(comparison: Comparison) -> Answer:
    plan, recording = comparison.tuning.trials["forced"]
    text = "No task writes an operand of another."
    evidence: dict[str, Any] = {"conflicts": 0}
    if isinstance(plan, Interleaved):
        alone = sum(each.scratch_bytes for each in comparison.tuning.trials["serial"].plan.tilings)
        regions = [(plan.tasks[task].name, offset, size) for task, offset, size in plan.regions]
        top = max(op.scratch_top for op, _ in recording.ops)
        pops = list(plan.pops())
        foreign = sum(pop.retires != pop.task for pop in pops)
        placed = ", ".join(
            f"{name} has {format_bytes(size)} at {at:#x}" for name, at, size in regions
        )
        text += (
            f" As tuned alone they need {format_bytes(alone)} of VTCM in all. Fused, {placed}, and "
            f"commands reached {format_bytes(top)}. Of {len(pops):,} pops, {foreign:,} retired "
            "another task's entry, and were credited to it."
        )
        if not comparison.figures["forced"].task_overlap:
            text += " The tasks never held their regions together."
        evidence |= {
            "vtcm_alone_bytes": alone,
            "regions": [dict(zip(("task", "offset", "bytes"), r, strict=True)) for r in regions],
            "vtcm_reached_bytes": top,
            "pops": len(pops),
            "pops_of_another_task": foreign,
        }
    else:
        text += " Each core has its own scratchpads, and runs one task at a time."
    if comparison.findings is None:
        text += " --check holds every access to that."
    else:
        text += f" The checker found {len(comparison.findings) or 'no'} faults."
    return Answer("Are the buffers valid together and free of conflict?", text, evidence)


def _original(comparison: Comparison) -> Answer:
    figures = comparison.figures
    across = {strategy: figures[strategy].task_overlap for strategy in (*BASELINES, "forced")}
    within = figures["async"].engine_overlap / figures["async"].time
    text = (
        f"In async, unlike engines overlap {within:.0%} of the time. Two tasks overlap for "
        + ", ".join(
            f"{format_time(time) if time else 'no time'} in {s}"
            for s, time in list(across.items())[1:]
        )
        + "."
    )
    kinds = Counter[str]()
    if comparison.graph:
        names = [task.name for task in comparison.tasks]
        found = [
            v
            for pair in itertools.combinations(names, 2)
            for v in reasons.verdicts(comparison.graph, *pair)
        ]
        for reason, count in found:
            # Tasks share no data. One is only ever held back for another's use of the DMA rings.
            kinds[reasons.CONTENDED if reason.kind == reasons.DATA else reason.kind] += count
        tally = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        text += f" Pairs of stages, one from each task, in launch_wait: {tally}."
        if apart := [
            reason for reason, _ in found if reason.kind not in (reasons.OVERLAPPED, reasons.DATA)
        ]:
            text += f" For example, {apart[0].text}."
    evidence = {
        "engine_overlap": within,
        "task_overlap_us": {strategy: time / US for strategy, time in across.items()},
        "reasons": dict(kinds),
    }
    return Answer("How much did the original path already overlap?", text, evidence)


def _short_task(comparison: Comparison) -> Answer:
    alone = [profile.time for profile in comparison.profiles("serial")]
    at = alone.index(min(alone))
    name, plan = comparison.tasks[at].name, comparison.tuning.trials["forced"].plan
    forced, baseline = comparison.figures["forced"], comparison.figures[comparison.baseline]
    latency = forced.latencies[name]
    if len(set(plan.fences)) == 1:
        text = f"With the others, at {format_time(latency)}: a command has one fence here."
    elif latency < forced.time:
        text = (
            f"{name} signals its own fence at {format_time(latency)}, "
            f"{format_time(forced.time - latency)} before the end, and gives up what it held."
        )
    else:
        text = f"Last, at {format_time(latency)}: it filled the gaps of the others."
    text += (
        f" Alone it takes {format_time(alone[at])}, and in {comparison.baseline} it ends at "
        f"{format_time(baseline.latencies[name])}."
    )
    evidence = {
        "task": name,
        "alone_us": alone[at] / US,
        "fused_us": latency / US,
        "baseline_us": baseline.latencies[name] / US,
        "own_fence": len(set(plan.fences)) > 1,
    }
    return Answer("How does the short task complete once fused?", text, evidence)
