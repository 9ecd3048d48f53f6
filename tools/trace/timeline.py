"""`accelemu trace timeline`: the lanes of a run, from the processes down to the engines."""

from collections.abc import Iterator

from accelemu.tools.trace.chain import Chains
from accelemu.tools.trace.documents import Document, about, at, file_notes, lines, sections
from accelemu.tools.trace.execution import family
from accelemu.tools.trace.gantt import Lane, gantt, legend
from accelemu.tools.trace.model import Engine, Job, Ring, Span
from accelemu.tools.trace.selection import Selection
from accelemu.tools.trace.spans import union
from accelemu.tools.trace.waves import by_unit
from accelemu.uapi.clock import US

_MOST_LANES = 24


def document(selection: Selection, by_job: bool = False, by_level: bool = False) -> Document:
    found = (_job_lanes if by_job else _level_lanes if by_level else _lanes)(selection)
    run, window = selection.run, (selection.start, selection.end)
    return {
        "trace": about(run),
        "start_us": at(run, selection.start),
        "end_us": at(run, selection.end),
        "lanes": [
            {
                "name": name,
                "kind": kind,
                "spans_us": [[at(run, low), at(run, high)] for low, high in union(spans, *window)],
            }
            for kind, name, spans in found
        ],
    }


def _lanes(selection: Selection) -> Iterator[tuple[str, str, list[Span]]]:
    run, phases = selection.run, Chains(selection.run).phases
    if not selection.filters.engines:
        pids = {job.client.pid: None for job in selection.jobs if job.client}
        waits: dict[int, list[Span]] = {}
        for fence in run.fences.values():
            for wait in fence.waits:
                if wait.pid in pids and wait.start is not None and (wait.end or run.exact):
                    waits.setdefault(wait.pid, []).append((wait.start, wait.end or run.end))
        for pid, spans in waits.items():
            yield "process", f"{run.processes.get(pid, 'pid')} {pid} waits", spans
    queued: dict[Ring, list[Span]] = {}
    running: dict[Ring, list[Span]] = {}
    for job in selection.jobs:
        running.setdefault(job.ring, []).extend(phases.running(job))
        if job.complete or run.exact:
            began = run.last_seen(job) if job.start is None else job.start
            queued.setdefault(job.ring, []).append((job.first, began))
    for ring, spans in running.items():
        yield "queue", f"{run.title(ring)} queued", queued.get(ring, [])
        yield "ring", f"{run.title(ring)} runs", spans
    for engine in selection.engines:
        yield _kind(engine), run.title(engine), [(op.start, op.end) for op in selection.ops(engine)]


def _kind(engine: Engine) -> str:
    return f"engine:{engine.kind}"


def _job_lanes(selection: Selection) -> Iterator[tuple[str, str, list[Span]]]:
    phases = Chains(selection.run).phases
    for job in selection.jobs:
        yield "job", f"{job} {job.context}".strip(), phases.running(job)


def _level_lanes(selection: Selection) -> Iterator[tuple[str, str, list[Span]]]:
    """When each level of the stack has a job in hand, from the runtime down to the hardware."""
    run, jobs, phases = selection.run, selection.jobs, Chains(selection.run).phases

    def stage(start: int | None, end: int | None, job: Job) -> list[Span]:
        return [] if start is None else [(start, run.last_seen(job) if end is None else end)]

    yield "runtime", "runtime", [s for j in jobs for s in stage(j.requested, j.queued, j)]
    yield "scheduler", "kernel scheduler", [s for j in jobs for s in stage(j.queued, j.run, j)]
    yield "ring", "ring", [s for j in jobs for s in stage(j.run, j.start, j)]
    chosen, placed = set(jobs), set[Job]()
    for partition in run.partitions.values():
        if held := [job for job in partition.jobs if job in chosen]:
            spans = [span for job in held for span in phases.running(job)]
            yield "slot", f"firmware {run.title(partition)}", spans
            placed.update(held)
    if spans := [span for job in jobs if job not in placed for span in phases.running(job)]:
        yield "slot", "firmware", spans
    units: set[tuple[str, str]] = set()
    for unit, resident in by_unit(jobs).items():
        units.update((job.dev, unit) for job, _ in resident)
        yield "waves", f"hardware waves {unit}", [(each.start, each.end) for _, each in resident]
    for engine in selection.engines:
        ops = selection.ops(engine)
        if ops and (engine.dev, engine.name.partition(".")[0]) not in units:
            yield _kind(engine), f"hardware {run.title(engine)}", [(o.start, o.end) for o in ops]


def render(timeline: Document, width: int, glyphs: str, everything: bool = False) -> str:
    lanes, notes = timeline["lanes"], file_notes(timeline["trace"])
    if not everything and len(lanes) > _MOST_LANES:
        used = [lane for lane in lanes if lane["spans_us"]]
        lanes = _merge_alike(used) if len(used) > _MOST_LANES else used
        lanes = lanes[:_MOST_LANES]
        notes.append(f"{len(timeline['lanes']):,} lanes as {len(lanes)}; --all shows each")
    if not lanes:
        return lines(["Nothing ran in this time.", *notes])
    drawn = [
        Lane(lane["name"], [(round(a * US), round(b * US)) for a, b in lane["spans_us"]])
        for lane in lanes
    ]
    start, end = round(timeline["start_us"] * US), round(timeline["end_us"] * US)
    footer = lines(note[:width] for note in (legend(glyphs), *notes))
    return sections(gantt(drawn, start, end, width, glyphs), footer)


def _merge_alike(lanes: list[Document]) -> list[Document]:
    """One lane for each kind of engine or ring, busy when any of them is."""
    groups: dict[str, list[Document]] = {}
    for lane in lanes:
        kind, _, engine = lane["kind"].partition(":")
        key = lane["name"] if kind == "job" else engine or family(lane["name"])
        groups.setdefault(key, []).append(lane)
    return [
        {
            "name": f"any of {len(group)} {key}",
            "spans_us": [span for lane in group for span in lane["spans_us"]],
        }
        if len(group) > 1
        else group[0]
        for key, group in groups.items()
    ]
