"""Measures a recording and its replays alike, over the jobs that were replayed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from accelemu.tools.trace.model import Job, Run
from accelemu.tools.trace.spans import length, union
from accelemu.tools.trace.whatif.plan import Plan, Settings
from accelemu.tools.trace.whatif.replay import replay
from accelemu.uapi.clock import US
from accelemu.uapi.trace.tracer import Sink


def what_if(
    plan: Plan, settings: Settings, seed: int = 0, sinks: Iterable[Sink] = ()
) -> dict[str, Any]:
    """The document of `run --json`. `sinks` get the events of the replay under `settings`.

    The baseline is a replay with nothing changed. Its distance from the recording is the error of
    the method, so the effect of `settings` is to be read against it.
    """
    recorded = {work.job: work.job for work in plan.works}
    unchanged = Settings(reactive=settings.reactive)
    changed = _measure(plan, _counterparts(plan, replay(plan, settings, seed, sinks)))
    if settings == unchanged:
        baseline = changed
    else:
        baseline = _measure(plan, _counterparts(plan, replay(plan, unchanged, seed)))
    return {
        "capture": plan.run.source.name,
        "format": plan.run.source.format,
        "seed": seed,
        "jobs": {"replayed": len(recorded), "left_out": len(plan.run.jobs) - len(recorded)},
        "rings": {
            plan.run.title(ring): {
                "recorded": {"policy": was.policy, "credits": was.credits, "assumed": was.assumed},
                "what_if": {
                    "policy": settings.policy or was.policy,
                    "credits": settings.credits or was.credits,
                },
            }
            for ring, was in plan.rings.items()
        },
        **{key: changed[key] for key in ("device_time_us", "total_time_us", "engines")},
        "verified": None,
        "findings": [],
        "recorded": _measure(plan, recorded),
        "baseline": baseline,
        "what_if": changed,
        "notes": [*plan.run.source.notes, *_caveats(plan, settings)],
    }


def _counterparts(plan: Plan, run: Run) -> dict[Job, Job]:
    by_id = {job.id: job for job in run.jobs}
    return {job: by_id[number] for job, number in plan.ids.items()}


@attrs.frozen
class _Times:
    queued: int
    start: int
    end: int
    done: int


def _times(job: Job) -> _Times:
    start, end = job.start or 0, job.end or 0
    queued = next(time for time in (job.queued, job.run, job.first) if time is not None)
    return _Times(queued, start, end, job.finish or end)


def _measure(plan: Plan, jobs: Mapping[Job, Job]) -> dict[str, Any]:
    """`jobs` leads from each recorded job to the one that is measured in its place."""
    times = {recorded: _times(job) for recorded, job in jobs.items()}
    first, last = min(t.start for t in times.values()), max(t.end for t in times.values())
    total = max(t.done for t in times.values()) - min(t.queued for t in times.values())
    busy, owners = defaultdict(list), defaultdict(list)
    for job, each in times.items():
        busy[job.ring].append((each.start, each.end))
        owners[str(job.client or job.context)].append(each)
    return {
        "device_time_us": (last - first) / US,
        "total_time_us": total / US,
        "engines": {
            plan.run.title(ring): length(union(spans, first, last)) / max(1, last - first)
            for ring, spans in busy.items()
        },
        "latency_us": _latency(list(times.values())),
        "clients": {
            name: {"jobs": len(each), "latency_us": _latency(each)} for name, each in owners.items()
        },
    }


def _latency(times: list[_Times]) -> dict[str, float]:
    """From queued to done. Percentiles are by nearest rank."""
    ordered = sorted(each.done - each.queued for each in times)
    ranks = {f"p{p}": ordered[-(-len(ordered) * p // 100) - 1] / US for p in (50, 90, 99)}
    return {"mean": sum(ordered) / len(ordered) / US, **ranks, "max": ordered[-1] / US}


def _caveats(plan: Plan, settings: Settings) -> list[str]:
    notes, jobs = [], list(plan.rank)
    if any(ring.assumed for ring in plan.rings.values()):
        notes.append(
            "where the trace does not say, the recorded policy is taken to be fifo, "
            "and the credit limit the most that was ever in flight"
        )
    if not plan.run.exact and not any(job.dependencies or job.blocked_on for job in jobs):
        notes.append("the trace has no dependency events, so the jobs are taken to have none")
    if not all(job.scheduled for job in jobs):
        notes.append("some jobs passed no kernel scheduler, and are put through one all the same")
    shared = len({(job.ring, job.context) for job in jobs}) > len(plan.rings)
    if (settings.policy or settings.priorities) and not shared:
        notes.append("no ring has more than one queue, so a policy has nothing to choose between")
    if settings.credits and any(job.credits > settings.credits for job in jobs):
        notes.append("some jobs cost more than the new limit, and are cut to it")
    if any(hold.reason == "slots" for ring in plan.rings for hold in ring.holds):
        notes.append("each job keeps the time that it waited for a firmware slot")
    return notes
