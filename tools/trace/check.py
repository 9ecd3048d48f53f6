"""`accelemu trace check`: the invariants of fences and the scheduler, held against a trace.

A finding needs evidence that is there. What is merely absent counts only in a trace that is whole,
so a capture that starts late, ends early or loses events is incomplete and not at fault.
"""

import bisect
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from accelemu.tools.trace.causes import Cause, Step
from accelemu.tools.trace.chain import job_behind
from accelemu.tools.trace.documents import (
    Document,
    about,
    at,
    count,
    duration,
    fence_name,
    file_notes,
    job_name,
    lines,
    moment,
    process_name,
    sections,
    short_table,
    us,
)
from accelemu.tools.trace.model import Fence, Job, Run
from accelemu.tools.trace.selection import Selection
from accelemu.tools.trace.why import Explainer, describe
from accelemu.uapi.clock import US

_SKEW = 2 * US
"""How far a capture may misorder two events: it rounds times, and each CPU has its own clock."""
_PRIORITIES = {0: "kernel", 1: "high", 2: "normal", 3: "low"}
_STRICT_POLICIES = ("", "Fifo", "RoundRobin")
"""Those under which a higher priority always goes first."""
_LAZY = ("dma_fence_array", "sw_sync", "stub")
"""Linux may signal the fences of these drivers only when someone looks at them."""


class Finding(NamedTuple):
    kind: str
    time: int
    message: str
    jobs: tuple[Job, ...] = ()
    fence: Fence | None = None


def find_faults(run: Run) -> list[Finding]:
    explainer = Explainer(run)
    found = [
        *_early_jobs(run),
        *_disorder(run),
        *_never_signaled(explainer),
        *_passed_over(explainer),
        *_inherited_inversions(explainer),
    ]
    return sorted(found, key=lambda finding: finding.time)


def _early_jobs(run: Run) -> Iterator[Finding]:
    skew = 0 if run.exact else _SKEW
    for job in run.jobs:
        for fence in (
            dict.fromkeys((*job.dependencies, *job.blocked_on)) if job.run is not None else ()
        ):
            other = fence.job
            # On one ring it is enough to follow the other job in (SCHED-8, SCHED-9).
            if other is not None and other.ring is job.ring and fence not in job.blocked_on:
                pairs = [] if other.killed else [(job.run, other.run)]
                if not job.inferred and other.start is not None:
                    pairs.append((job.start, other.end))
            elif run.exact or fence in job.blocked_on or (other and other.ring.name):
                pairs = [(job.run, fence.signaled)]
            else:
                continue  # Its job is not in the capture, and may have been on this ring.
            for began, due in pairs:
                if began is None or fence.stub:
                    continue
                if due is not None and began + skew < due:
                    how = f"{duration(us(due - began))} before its dependency {fence_name(fence)}"
                elif due is None and run.exact and fence.created is not None:
                    how = f"while its dependency {fence_name(fence)} was pending"
                else:
                    continue
                yield Finding("early_job", began, f"{job_name(job)} ran {how}", (job,), fence)
                break


def _disorder(run: Run) -> Iterator[Finding]:
    latest: dict[int, Fence] = {}
    followers = {m: f for f in run.fences.values() for m in f.members if m.context == f.context}
    for fence in run.signals:
        time, top = fence.signaled or 0, latest.setdefault(fence.context, fence)
        if fence.driver == "dma_fence_chain":
            # Two sync objects can extend one point, so only a point's own forerunner must be first.
            top = followers.get(fence, fence)
            if top.signaled is None or top.signaled >= time:
                continue
        elif not 0 < (top.seqno - fence.seqno) % 2**32 < 2**31:
            latest[fence.context] = fence
            continue
        since = top.signaled or 0
        if fence.stub or (fence.created is not None and fence.created >= since):
            continue  # It was made for a point that its timeline had passed.
        if run.exact or (time > since + _SKEW and fence.driver not in _LAZY):
            text = f"{fence_name(fence)} signalled {duration(us(time - since))} after fence {top}"
            jobs = tuple(each.job for each in (fence, top) if each.job)
            yield Finding(
                "out_of_order", time, f"{text}, which is later in its context", jobs, fence
            )


def _never_signaled(explainer: Explainer) -> Iterator[Finding]:
    """One finding for each root cause, however much is stuck behind it."""
    run = explainer.run
    if not run.whole:
        return
    roots: dict[Job | Fence, Job | Fence] = {}
    stuck: dict[Job | Fence, list[Fence]] = {}
    hardware = {job.ring.name for job in run.jobs if job.run is not None and job.done is None}
    for fence in run.fences.values():
        if fence.signaled is not None or fence.created is None or fence.role == "scheduled":
            continue
        if fence.job is None and fence.timeline in hardware:
            continue  # The hardware fence of a job that is reported itself.
        trail: list[Job | Fence] = [fence]
        for thing, _ in explainer.stuck_on(fence):
            trail.append(thing)
            if thing in roots:
                break
        root = roots.get(trail[-1], trail[-1])
        roots.update(dict.fromkeys(trail, root))
        stuck.setdefault(root, []).append(fence)
    for root, fences in stuck.items():
        own = root if isinstance(root, Fence) else root.fence or fences[0]
        text = f"{fence_name(own)} never signalled"
        if isinstance(root, Job) and (steps := explainer.chains.fine(root)):
            text += f" (at the end: {describe(steps[-1])})"
        if behind := sum(fence is not own for fence in fences):
            text += f", and holds up {count(behind, 'other fence')}"
        jobs = tuple(fence.job for fence in fences if fence.job)
        yield Finding("never_signaled", own.created or run.end, text, jobs, own)


def _passed_over(explainer: Explainer) -> Iterator[Finding]:
    """The scheduler ran a job while one of higher priority was ready for the same ring."""
    run = explainer.run
    by_priority: dict[tuple[object, int], list[Job]] = {}
    for ring in run.rings.values():
        for job in ring.jobs:
            if job.priority is not None and job.run is not None:
                by_priority.setdefault((ring, job.priority), []).append(job)
    for job in run.jobs:
        if job.priority is None or job.run is None:
            continue
        for priority in _PRIORITIES:
            rivals = by_priority.get((job.ring, priority)) if priority > job.priority else None
            ready = explainer.chains.phases.ready(job) if rivals else None
            if not rivals or ready is None:
                continue
            index = bisect.bisect_right(rivals, ready, key=lambda rival: rival.run or 0)
            rival = rivals[min(index, len(rivals) - 1)]
            time = rival.run or 0
            policy = [name for since, name in job.ring.policies if since <= time][-1:] or [""]
            if ready < time < job.run and policy[0] in _STRICT_POLICIES:
                text = f"{_ranked(rival)} was run while {_ranked(job)} was ready"
                yield Finding("priority_inversion", time, text, (job, rival), job.fence)
                break


def _inherited_inversions(explainer: Explainer) -> Iterator[Finding]:
    """A job waited for one of lower priority, which a third, between the two, kept from running."""
    chains = explainer.chains
    if len({job.priority for job in explainer.run.jobs}) < 3:
        return
    for job in explainer.run.jobs:
        if job.priority is None or not job.dependencies:
            continue
        for wait in chains.phases(job):
            low = job_behind(wait.blocker) if wait.cause is Cause.DEPENDENCY else None
            if low is None or low.priority is None or low.priority <= job.priority + 1:
                continue
            lost: Counter[Job] = Counter()
            for step in chains.back(low, wait.end, wait.start, chains.phases, _is_contention):
                middle = step.job
                if middle and middle.priority and job.priority < middle.priority < low.priority:
                    lost[middle] += step.duration
            if lost:
                middle = lost.most_common(1)[0][0]
                text = (
                    f"{_ranked(job)} waited for {_ranked(low)}, which lost "
                    f"{duration(us(lost.total()))} to others such as {_ranked(middle)}"
                )
                yield Finding("priority_inversion", wait.start, text, (job, low, middle), job.fence)


def _is_contention(step: Step) -> bool:
    return step.cause is not Cause.DEPENDENCY


def _ranked(job: Job) -> str:
    return f"{job} ({_PRIORITIES.get(job.priority or 0, job.priority)} priority)"


def document(selection: Selection) -> Document:
    run, chosen = selection.run, set(selection.jobs)
    findings = [
        finding
        for finding in find_faults(run)
        if selection.in_time(
            finding.time, run.end if finding.kind == "never_signaled" else finding.time
        )
        and not (selection.filters.chooses_jobs and chosen.isdisjoint(finding.jobs))
    ]
    complete = sum(job.complete for job in chosen)
    remarks = [
        f"{process_name(run, wait.pid)} waited for point {point} of sync object {syncobj}, "
        "which never got a fence"
        for (syncobj, point), wait in run.unsubmitted.items()
    ]
    if failed := sum(job.failed for job in chosen):
        remarks.append(f"{count(failed, 'job')} failed, which breaks no invariant; see `why`")
    if not run.whole:
        remarks.append("the trace is not of a whole run, so a fence with no signal is no fault")
    return {
        "trace": about(run),
        "ok": not findings,
        "jobs": {"complete": complete, "incomplete": len(chosen) - complete},
        "fences": len(run.fences),
        "findings": [
            {
                "kind": finding.kind,
                "at_us": at(run, finding.time),
                "message": finding.message,
                "jobs": [job.id for job in finding.jobs],
                "fence": finding.fence and str(finding.fence),
            }
            for finding in findings
        ],
        "remarks": remarks,
    }


def render(check: Document, everything: bool = False) -> str:
    findings, jobs = check["findings"], check["jobs"]
    verdict = count(len(findings), "fault") if findings else "No faults"
    scope = f"{count(sum(jobs.values()), 'job')} and {count(check['fences'], 'fence')}"
    incomplete = f"; {jobs['incomplete']:,} of the jobs incomplete" if jobs["incomplete"] else ""
    rows = [(moment(f["at_us"]), f["kind"].replace("_", " "), f["message"]) for f in findings]
    return sections(
        lines(
            [
                f"{verdict} in {scope}{incomplete}",
                *file_notes(check["trace"]),
                *(f"note: {remark}" for remark in check["remarks"][: None if everything else 8]),
            ]
        ),
        short_table(("at", "fault", ""), rows, ">", None if everything else 20),
    )
