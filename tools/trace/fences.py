"""`accelemu trace fences`: timelines and their points, and the graph of what waits for what."""

from collections.abc import Iterator

from accelemu.tools.text import printable
from accelemu.tools.trace.documents import (
    CONTAINERS,
    Document,
    about,
    at,
    count,
    error_name,
    file_notes,
    lines,
    moment,
    process_name,
    sections,
    short_table,
)
from accelemu.tools.trace.model import Fence, Run
from accelemu.tools.trace.selection import Selection

_ROWS = 16


def chosen_fences(selection: Selection) -> list[Fence]:
    """Those alive in the chosen time. With a choice of jobs: theirs, and those next to them."""
    run, fences = selection.run, list(selection.run.fences.values())
    if selection.filters.chooses_jobs:
        jobs = set(selection.jobs)
        wanted = {
            fence for fence in fences if fence.job in jobs or fence.context in selection.contexts
        }
        wanted |= {fence for fence in fences if not wanted.isdisjoint(fence.members)}
        wanted |= {fence for job in jobs for fence in (*job.dependencies, *job.blocked_on)}
        fences = [fence for fence in fences if fence in wanted]
    return [
        fence
        for fence in fences
        if not fence.stub
        if selection.in_time(
            _born(run, fence), run.end if fence.signaled is None else fence.signaled
        )
    ]


def document(selection: Selection) -> Document:
    run, timelines = selection.run, dict[int, list[Fence]]()
    waiting: dict[Fence, list[int]] = {}
    for job in run.jobs:
        for fence in dict.fromkeys((*job.dependencies, *job.blocked_on)):
            waiting.setdefault(fence, []).append(job.id)
    for fence in chosen_fences(selection):
        timelines.setdefault(fence.context, []).append(fence)
    return {
        "trace": about(run),
        "timelines": [
            {
                "context": context,
                "name": _timeline_name(fences),
                "reached": max((f.seqno for f in fences if f.signaled is not None), default=None),
                "fences": [_fence(run, fence, waiting.get(fence, [])) for fence in fences],
            }
            for context, fences in sorted(timelines.items())
        ],
        "unsubmitted": [
            {"syncobj": syncobj, "point": point, "waiter": process_name(run, wait.pid)}
            for (syncobj, point), wait in run.unsubmitted.items()
        ],
    }


def _born(run: Run, fence: Fence) -> int:
    times = (fence.created, fence.job.first if fence.job else None, fence.signaled)
    return next((time for time in times if time is not None), run.start)


def _state(run: Run, fence: Fence) -> str:
    if fence.signaled is None:
        return "pending" if run.exact else "unknown"
    return "error" if fence.error else "signaled"


def _timeline_name(fences: list[Fence]) -> str:
    owned = next((fence for fence in fences if fence.job), None)
    if owned is not None and owned.job is not None:
        owner = owned.job.ring.name if owned.role == "hardware" else owned.job.context
        return f"{owner}, {owned.role}"
    first = fences[0]
    if first.driver == "dma_fence_chain" and first.syncobjs:
        return f"sync object {first.syncobjs[0][0]}"
    return CONTAINERS.get(first.driver) or f"{first.driver} {first.timeline}".strip()


def _fence(run: Run, fence: Fence, waiting_jobs: list[int]) -> Document:
    return {
        "fence": str(fence),
        "seqno": fence.seqno,
        "driver": fence.driver,
        "timeline": fence.timeline,
        "state": _state(run, fence),
        "error": error_name(fence.error),
        "created_us": at(run, fence.created),
        "signaled_us": at(run, fence.signaled),
        "job": fence.job and fence.job.id,
        "role": fence.role or None,
        "waits_for": [str(each) for each in _inputs(fence)],
        "syncobjs": [{"syncobj": number, "point": point} for number, point in fence.syncobjs],
        "waiting_jobs": waiting_jobs,
        "waiters": [
            {
                "pid": wait.pid,
                "name": process_name(run, wait.pid),
                "start_us": at(run, wait.start),
                "end_us": at(run, wait.end),
            }
            for wait in fence.waits
        ],
    }


def _inputs(fence: Fence) -> list[Fence]:
    if fence.job is None or fence.role != "finished":
        return list(fence.members)
    asked = {each.job for each in fence.job.dependencies}
    extra = [each for each in fence.job.blocked_on if each.job is None or each.job not in asked]
    return list(dict.fromkeys((*fence.job.dependencies, *extra)))


def render(found: Document, everything: bool = False) -> str:
    limit, timelines = None if everything else _ROWS, found["timelines"]
    fences = [fence for timeline in timelines for fence in timeline["fences"]]
    states = [fence["state"] for fence in fences]
    odd = [f"{states.count(s):,} {s}" for s in ("pending", "error", "unknown") if s in states]
    # A job's other two fences only repeat the finished one, unless something waits for them.
    shown = [f for f in fences if everything or f["role"] in (None, "finished") or f["waiters"]]
    if not everything and len(shown) > _ROWS:
        shown.sort(key=lambda fence: fence["state"] not in ("pending", "error"))
    return sections(
        lines(
            [
                f"{count(len(fences), 'fence')} on {count(len(timelines), 'timeline')}: "
                + (", ".join(odd) or "all signalled"),
                *file_notes(found["trace"]),
                *(
                    f"{each['waiter']} waited for point {each['point']} of sync object "
                    f"{each['syncobj']}, which never got a fence"
                    for each in found["unsubmitted"][:limit]
                ),
            ]
        ),
        short_table(
            ("context", "timeline", "points", "reached", "pending", "errors", "waits"),
            [_timeline_row(timeline) for timeline in timelines],
            "><>>>>>",
            limit,
        ),
        short_table(
            ("fence", "of", "state", "at", "waits for", "waiters"),
            [_fence_row(fence) for fence in shown],
            "<<<>",
            limit,
        ),
    )


def _timeline_row(timeline: Document) -> tuple[object, ...]:
    fences = timeline["fences"]
    low, high = min(f["seqno"] for f in fences), max(f["seqno"] for f in fences)
    return (
        timeline["context"],
        timeline["name"],
        low if low == high else f"{low}-{high}",
        "-" if timeline["reached"] is None else timeline["reached"],
        sum(fence["state"] == "pending" for fence in fences) or "",
        sum(fence["state"] == "error" for fence in fences) or "",
        sum(len(fence["waiters"]) + len(fence["waiting_jobs"]) for fence in fences) or "",
    )


def _fence_row(fence: Document) -> tuple[str, ...]:
    of: str = CONTAINERS.get(fence["driver"]) or fence["driver"]
    if fence["job"] is not None:
        of = f"job {fence['job']} {fence['role']}".removesuffix(" finished")
    waiters = [f"job {job}" for job in fence["waiting_jobs"]]
    waiters += dict.fromkeys(wait["name"] for wait in fence["waiters"])
    state, time = fence["error"] or fence["state"], moment(fence["signaled_us"])
    return fence["fence"], of, state, time, _few(fence["waits_for"]), _few(waiters)


def _few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def dot(selection: Selection) -> str:
    """A job is one node, for its finished fence. An arrow goes to what had to wait."""
    return "\n".join(["digraph fences {", *(f"  {line}" for line in _dot_lines(selection)), "}"])


def _dot_lines(selection: Selection) -> Iterator[str]:
    run = selection.run

    def node(fence: Fence) -> Fence:
        return fence.job.fence or fence if fence.job else fence

    chosen = dict.fromkeys(map(node, chosen_fences(selection)))
    edges = {(node(source), fence): None for fence in chosen for source in _inputs(fence)}
    yield "rankdir=LR;"
    yield 'node [shape=box, style="rounded,filled", fillcolor=white, fontname=Helvetica];'
    for fence in chosen | dict.fromkeys(source for source, _ in edges):
        state = _state(run, fence)
        what = f"{fence.job}, {fence.job.context}" if fence.job else _timeline_name([fence])
        when = state
        if fence.signaled is not None:
            when = f"{error_name(fence.error) or state} at {moment(at(run, fence.signaled))}"
        fill = {"error": ', fillcolor="#f8c8c8"', "pending": ', fillcolor="#fde9a9"'}.get(state, "")
        shape = "" if fence.job else ", shape=ellipse"
        yield f'"{fence}" [label={_label(what, f"fence {fence}", when)}{shape}{fill}];'
        previous = fence.job and fence.job.previous and fence.job.previous.fence
        if previous in chosen and (previous, fence) not in edges:
            yield f'"{previous}" -> "{fence}" [style=dashed, color=gray];'
    for source, fence in edges:
        yield f'"{source}" -> "{fence}";'
    waits = {(wait.pid, node(f)): None for f in run.fences.values() for wait in f.waits}
    for pid in dict.fromkeys(pid for pid, fence in waits if fence in chosen):
        yield f'"pid {pid}" [label={_label(process_name(run, pid))}, shape=plaintext];'
    for pid, fence in waits:
        if fence in chosen:
            yield f'"{fence}" -> "pid {pid}" [style=dotted];'


def _label(*texts: str) -> str:
    """A quoted string in which Graphviz finds no escape, entity or markup but the line breaks."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(text).translate(escapes) for text in texts if text) + '"'
