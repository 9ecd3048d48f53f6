"""`accelemu trace critical-path`: what set the length of the run, and each job's slack."""

import bisect
from collections import Counter

from accelemu.tools.trace.causes import Cause, Step
from accelemu.tools.trace.chain import Chains
from accelemu.tools.trace.documents import (
    Document,
    about,
    at,
    count,
    duration,
    file_notes,
    lines,
    moment,
    percent,
    sections,
    short_table,
    us,
)
from accelemu.tools.trace.model import Fence, Job
from accelemu.tools.trace.selection import Selection
from accelemu.tools.trace.why import add_up, describe, part_document, step_document

_ROWS = 10
_ASSUMED = "note: no waits were recorded, so a process is taken to wait for each job of its own"


def critical_path(selection: Selection, chains: Chains) -> list[Step]:
    """Back from the chosen job that finished last to the start of the window."""
    run = selection.run
    jobs = [job for job in selection.jobs if job.complete or run.exact] or selection.jobs
    if not jobs:
        return []
    ended = [job for job in jobs if run.last_seen(job) <= selection.end]
    if len(ended) < len(jobs):  # The window cuts the run short: start from what was running.
        late = [job for job in jobs if run.last_seen(job) > selection.end]
        return chains.critical(min(late, key=run.last_seen), selection.end, selection.start)
    last = max(reversed(jobs), key=lambda job: (run.last_seen(job), job.end or 0))
    return chains.critical(last, run.last_seen(last), selection.start)


def slacks(chains: Chains, end: int) -> dict[Job, int]:
    """How much later each job could have finished, and the last of them still by `end`.

    It takes the order on each ring and partition as given. A job that is late first uses up the
    time for which its successor was going to wait anyway, and then its successor's own slack.
    """
    run = chains.run
    jobs = [job for job in run.jobs if job.finish is not None]
    slack: dict[Job | Fence, int] = {job: max(end - run.last_seen(job), 0) for job in jobs}

    def bound(thing: Job | Fence | None, most: int) -> None:
        if isinstance(thing, Fence) and not thing.members:
            thing = thing.job
        if thing is not None and (thing in slack or isinstance(thing, Fence)):
            slack[thing] = min(slack.get(thing, most), most)

    # Latest first, and an array or a point before the members that signalled with it.
    holders = [fence for fence in run.signals if fence.members]
    order: list[tuple[tuple[int, ...], Job | Fence]] = [
        *(((run.last_seen(job), 0, job.end or 0, n), job) for n, job in enumerate(jobs)),
        *(((fence.signaled or 0, 1, 0, n), fence) for n, fence in enumerate(holders)),
    ]
    order.sort(key=lambda pair: pair[0], reverse=True)
    ends = {pid: [wake.end for wake in wakes] for pid, wakes in chains.resumes.items()}
    ending: dict[tuple[str, int | None], list[Job]] = {}
    for job in jobs:
        ending.setdefault((job.dev, job.end), []).append(job)
    settled: dict[tuple[int, int], int] = {}
    for (time, *_), thing in order:
        if isinstance(thing, Fence):
            for member in thing.members if thing in slack else ():
                bound(member, slack[thing] + max(time - (member.signaled or 0), 0))
            continue
        waits = [s for s in chains.fine(thing) if s.blocker is not None or s.cause in _WAITS]

        def spare(released: int, needed: int, job: Job = thing, waits: list[Step] = waits) -> int:
            waited = sum(s.end - max(s.start, released) for s in waits if s.end > released)
            return slack[job] + max(needed - released, 0) + waited

        for released, fence in chains.phases.releases(thing):
            if released is not None and released == fence.signaled and fence.role != "scheduled":
                bound(fence, spare(released, thing.queued or thing.first))
        if (ahead := thing.ahead) is not None and ahead.end is not None:
            bound(ahead, spare(ahead.end, thing.doorbell or thing.run or thing.first))
        bound(thing.trigger, slack[thing])
        for step in waits:
            if step.cause not in (Cause.ORDER, Cause.DEPENDENCY):
                together = ending.get((thing.dev, step.end), ()) if step.cause is Cause.DATA else ()
                for holder in (step.blocker, *together):
                    bound(holder, spare(step.end, 0))
        pid = thing.client.pid if thing.client else 0
        if index := bisect.bisect_right(ends.get(pid, []), thing.first):
            if (pid, index) in settled and settled[pid, index] <= spare(thing.first, 0):
                continue
            settled[pid, index] = most = spare(thing.first, 0)
            first = bisect.bisect_left(ends[pid], ends[pid][index - 1])
            for wake in chains.resumes[pid][first:index]:  # One call may have waited for several.
                bound(wake.fence, most + max(wake.start - wake.signaled, 0))
    return {job: slack[job] for job in jobs}


_WAITS = (Cause.SLOT, Cause.CREDITS, Cause.LOCK)


def document(selection: Selection, chains: Chains | None = None) -> Document:
    run = selection.run
    chains = chains or Chains(run)
    steps = critical_path(selection, chains)
    end = steps[-1].end if steps else selection.end
    slack, on_path, by_cause = slacks(chains, end), Counter[Job | None](), Counter[Cause]()
    for step in steps:
        on_path[step.job] += step.duration
        by_cause[step.cause] += step.duration
    chosen = set(selection.jobs)
    jobs = [job for job in run.jobs if job in chosen or job in on_path]
    return {
        "trace": about(run),
        "assumes_waits": chains.assumes_waits,
        "length_us": us(sum(by_cause.values())),
        "causes_us": {cause.value: us(time) for cause, time in by_cause.most_common()},
        "parts": [part_document(part) for part in add_up(steps)],
        "steps": [step_document(run, step._replace(text=describe(step))) for step in steps],
        "jobs": [
            {
                "job": job.id,
                "context": job.context,
                "client": job.client and str(job.client),
                "finish_us": at(run, job.finish),
                "on_path_us": us(on_path[job]),
                "slack_us": us(slack[job]) if job in slack else None,
            }
            for job in jobs
        ],
    }


def render(path: Document, everything: bool = False) -> str:
    total, jobs, limit = path["length_us"], path["jobs"], None if everything else _ROWS
    if not path["steps"]:
        return lines(["No job took any time, so there is no path.", *file_notes(path["trace"])])
    on_path = sum(job["on_path_us"] > 0 for job in jobs)
    causes = [(Cause(cause).words, time) for cause, time in path["causes_us"].items()]
    ranked = sorted(jobs, key=lambda job: (-job["on_path_us"], job["slack_us"] or 0))
    return sections(
        lines(
            [
                f"The critical path is {duration(total)} long, through {on_path:,} of "
                + count(len(jobs), "job"),
                ", ".join(f"{percent(time, total)} {words}" for words, time in causes[:4]),
                *file_notes(path["trace"]),
                _ASSUMED if path["assumes_waits"] else "",
            ]
        ),
        short_table(
            ("took", "", "layer", "", "jobs"),
            [
                (
                    duration(part["duration_us"]),
                    percent(part["duration_us"], total),
                    part["layer"],
                    part["text"],
                    len(part["jobs"]) or "",
                )
                for part in path["parts"]
            ],
            ">><<>",
            limit,
        ),
        short_table(
            ("job", "context", "client", "finished", "on the path", "slack"),
            [
                (
                    job["job"],
                    job["context"],
                    job["client"] or "",
                    moment(job["finish_us"]),
                    duration(job["on_path_us"]),
                    duration(job["slack_us"]),
                )
                for job in ranked
            ],
            "><<>>>",
            limit,
        ),
    )
