"""`accelemu trace why`: the chain of causes behind a fence's signal, or behind its lack of one."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from accelemu.tools.trace.causes import Cause, Layer, Step
from accelemu.tools.trace.chain import WAKE, Chains, job_behind
from accelemu.tools.trace.documents import (
    Document,
    about,
    at,
    duration,
    error_name,
    fence_name,
    file_notes,
    job_name,
    lines,
    moment,
    percent,
    process_name,
    sections,
    short_table,
    us,
)
from accelemu.tools.trace.model import Fence, Job, Run
from accelemu.tools.trace.selection import Selection
from accelemu.uapi.errors import InputError

_PARTS = 4
_LINKS = 8


class Part(NamedTuple):
    """Like steps, summed."""

    layer: Layer
    cause: Cause
    text: str
    duration: int
    jobs: list[Job]


class Explanation(NamedTuple):
    headline: str
    steps: list[Step]
    """They follow one another with no gap, and their texts name what was waited for."""
    job: Job | None
    remarks: list[str]
    """Faults and timeouts, and for what never signalled, each wait down to the root cause."""


class Explainer:
    def __init__(self, run: Run, chains: Chains | None = None) -> None:
        self.run = run
        self.chains = chains or Chains(run)

    def explain(self, target: Job | Fence) -> Explanation:
        run = self.run
        fence = target if isinstance(target, Fence) else None
        decider = fence and fence.decider
        job = decider.job if decider else target if isinstance(target, Job) else None
        time = target.signaled if isinstance(target, Fence) else target.finish
        remarks = []
        if fence and decider and decider is not fence:
            remarks.append(f"Of what it holds, it waited longest for {fence_name(decider)}.")
        steps = list(self._steps(job, time)) if job else []
        if time is None:
            remarks += self._pending(target)
        elif fence and decider and not job:
            remarks.append(f"No job stands behind {fence_name(decider)}: its owner signalled it.")
        if job and job.trigger:
            remarks.append(f"The device started it when {job_name(job.trigger)} ended.")
        for note in job.notes if job else ():
            remarks.append(f"{note.kind} at {moment(at(run, note.time))}: {note.text}")
        return Explanation(self._headline(target, job, time), steps, job, remarks)

    def parts(self, step: Step) -> list[Part]:
        """What the time of `step` went on: commands, or the steps of the jobs it waited for."""
        if step.job is None or not (step.blocker or step.cause is Cause.RUNNING):
            return []
        found = list(self.chains.back(step.job, step.end, step.start))
        reached = found[-1].start if found else step.end
        if reached > step.start:  # It was already waiting when that job was submitted.
            found.append(step._replace(end=reached, text="other waits", job=None))
        own = [each for each in found if each.job is step.job and each.cause is step.cause]
        if len(own) == len(found) and (step.blocker or step.job.inferred):
            return []
        return add_up(found)

    def wake_up(self, target: Job | Fence) -> Step | None:
        """From the signal until the first process that slept for it ran again."""
        wakes = (
            wake
            for wakes in self.chains.resumes.values()
            for wake in wakes
            if wake.start <= wake.signaled < wake.end
            and (target is wake.fence or (wake.job is not None and wake.job is job_behind(target)))
        )
        wake = min(wakes, key=lambda wake: wake.end, default=None)
        return wake and Step(wake.signaled, wake.end, Layer.RUNTIME, Cause.HOST, WAKE, None)

    def stuck_on(self, target: Job | Fence) -> Iterator[tuple[Job | Fence, Step | None]]:
        """Each thing that `target` was still waiting for at the end, with the step it was in."""
        seen: set[Job | Fence] = set()
        current: Job | Fence | None = target
        while current is not None and current not in seen:
            seen.add(current)
            if isinstance(current, Fence):
                fence = current.decider
                if fence.job is None or fence.job.finish is not None:
                    yield fence, None
                    return
                current = fence.job
                continue
            steps = self.chains.fine(current)
            yield current, steps[-1] if steps else None
            current = steps[-1].blocker if steps else None
            if isinstance(current, Job) and current.finish is not None:
                return

    def _steps(self, job: Job, time: int | None) -> Iterator[Step]:
        for step in self.chains.phases(job):
            if time is None or step.start < time:
                end = step.end if time is None else min(step.end, time)
                yield step._replace(end=end, text=describe(step))

    def _pending(self, target: Job | Fence) -> list[str]:
        if not self.run.exact:
            job = job_behind(target)
            stages = {"was submitted": job.queued, "entered its ring": job.run} if job else {}
            return [
                *(
                    f"It {s} at {moment(at(self.run, t))}."
                    for s, t in stages.items()
                    if t is not None
                ),
                "The capture ends too soon or lost events, so this is no sign of a hang.",
            ]
        links, chain = [], list(self.stuck_on(target))
        for thing, step in chain:
            if isinstance(thing, Fence):
                links.append(f"{fence_name(thing)} was not signalled by its owner")
            elif step is None:
                links.append(f"{thing} had just been submitted")
            else:
                links.append(f"{thing}, since {moment(at(self.run, step.start))}: {describe(step)}")
        if len(links) > _LINKS:
            links[3:-3] = [f"... {len(links) - 6:,} more waits ..."]
        root = chain[-1][1] if chain else None
        if root and job_behind(root.blocker) in [thing for thing, _ in chain]:
            links.append("and that closes a cycle: a deadlock")
        return ["At the end of the trace:", *(f"  {link}" for link in links)]

    def _headline(self, target: Job | Fence, job: Job | None, time: int | None) -> str:
        if isinstance(target, Job):
            name, verb, error = job_name(target), "finished", error_name(target.error)
            if target.killed:
                verb = "was cancelled"
            elif not error and target.failed:
                error = f"status {target.status}"
        else:
            name, verb, error = fence_name(target), "signalled", error_name(target.error)
        if time is None:
            return f"{name} {f'never {verb}' if self.run.whole else f'is not seen to have {verb}'}"
        text = f"{name} {verb}{f' with {error}' if error else ''} at {moment(at(self.run, time))}"
        if job is not None and time > job.first:
            since = "its submit" if job.queued is not None else "it is first seen"
            since = since if job is target else since.replace("its", f"{job}'s")
            text += f", {duration(us(time - job.first))} after {since}"
        return text


def describe(step: Step) -> str:
    """The text of a step, with the name of what it waited for."""
    blocker = step.blocker
    if blocker is None:
        return step.text
    name = fence_name(blocker) if isinstance(blocker, Fence) else str(blocker)
    direct = step.cause in (Cause.ORDER, Cause.DEPENDENCY)
    return f"{step.text} {name}" if direct else f"{step.text}, held by {name}"


def add_up(steps: Iterable[Step]) -> list[Part]:
    """Longest first."""
    times: dict[tuple[Layer, Cause, str], int] = {}
    jobs: dict[tuple[Layer, Cause, str], dict[Job, None]] = {}
    for step in steps:
        key = step.layer, step.cause, describe(step) if step.cause in _NAMING else step.text
        times[key] = times.get(key, 0) + step.duration
        if step.job is not None:
            jobs.setdefault(key, {})[step.job] = None
    parts = [Part(*key, time, list(jobs.get(key, ()))) for key, time in times.items()]
    return sorted(parts, key=lambda part: -part.duration)


_NAMING = (Cause.DEPENDENCY, Cause.ORDER)


def find(selection: Selection, text: str | None) -> Job | Fence:
    """`12` is a job and `4:12` a fence. With neither, the chosen job that is most worth a look."""
    run, name = selection.run, selection.run.source.name
    if text is None:
        if not run.jobs and (fences := [f for f in run.fences.values() if not f.stub]):
            return next((fence for fence in fences if fence.signaled is None), fences[-1])
        if not selection.jobs:
            raise InputError(f"{name}: there is no job to explain; name a fence, such as 4:12")
        return max(selection.jobs, key=lambda job: _worry(run, job))
    match = re.fullmatch(
        r"(?:job|fence)?[ :=#-]?(\d{1,20})(?:[:#](\d{1,20}))?", text.lower().strip()
    )
    if match is None:
        raise InputError(f"'{text}' is neither a job, such as 12, nor a fence, such as 4:12")
    if match[2] is not None:
        if fence := run.fences.get((int(match[1]), int(match[2]))):
            return fence
        raise InputError(f"{name}: has no fence {text}; `accelemu trace fences` lists them")
    number = int(match[1])
    found = [job for job in selection.jobs if job.id == number]
    if not found:
        ids = [job.id for job in selection.jobs]
        if any(job.id == number for job in run.jobs):
            raise InputError(f"{name}: the filters leave out job {number}")
        known = f"its jobs go from {min(ids)} to {max(ids)}" if ids else "it has none"
        raise InputError(f"{name}: has no job {number}; {known}")
    if len(found) > 1:
        raise InputError(
            f"{name}: {len(found)} jobs have the id {number}; choose with --context, --from or --to"
        )
    return found[0]


def _worry(run: Run, job: Job) -> tuple[bool, bool, bool, int]:
    stuck = job.finish is None and run.whole
    return stuck, job.failed and bool(job.notes), job.complete, run.last_seen(job) - job.first


def document(explainer: Explainer, target: Job | Fence) -> Document:
    run, found = explainer.run, explainer.explain(target)
    fence = target if isinstance(target, Fence) else target.fence
    time = target.signaled if isinstance(target, Fence) else target.finish
    wake, waits = explainer.wake_up(target), fence.waits if fence else ()
    causes: Counter[Cause] = Counter()
    for step in found.steps:
        for part in explainer.chains.execution(step) if step.cause is Cause.RUNNING else (step,):
            causes[part.cause] += part.duration
    return {
        "trace": about(run),
        "headline": found.headline,
        "job": found.job and found.job.id,
        "fence": fence and str(fence),
        "signaled_us": at(run, time),
        "error": error_name(target.error),
        "total_us": us(sum(step.duration for step in found.steps)),
        "causes_us": {cause.value: us(time) for cause, time in causes.most_common()},
        "steps": [
            step_document(run, step) | {"parts": list(map(part_document, explainer.parts(step)))}
            for step in found.steps
        ],
        "wake_up_us": wake and us(wake.duration),
        "waiters": list(dict.fromkeys(process_name(run, wait.pid) for wait in waits)),
        "remarks": found.remarks,
    }


def step_document(run: Run, step: Step) -> Document:
    return {
        "start_us": at(run, step.start),
        "duration_us": us(step.duration),
        "layer": step.layer.value,
        "cause": step.cause.value,
        "text": step.text,
        "job": step.job and step.job.id,
    }


def part_document(part: Part) -> Document:
    return {
        "duration_us": us(part.duration),
        "layer": part.layer.value,
        "cause": part.cause.value,
        "text": part.text,
        "jobs": sorted(job.id for job in part.jobs),
    }


def render(why: Document, everything: bool = False) -> str:
    total, rows = why["total_us"], []
    for step in why["steps"]:
        took = step["duration_us"]
        rows.append((moment(step["start_us"]), *_cells(step, total), step["text"]))
        parts, least = step["parts"], max(took / 50, total / 400)
        shown = [p for p in parts[:_PARTS] if p["duration_us"] >= least]
        shown = parts if everything else shown
        for part in shown:
            rows.append(("", *_cells(part, total), f"  - {_whose(part, why['job'])}"))
        rest = took - sum(part["duration_us"] for part in shown)
        if shown and len(shown) < len(parts) and rest >= least:
            rows.append(("", duration(rest), percent(rest, total), "", "  - the rest"))
    wake = why["wake_up_us"] and f"A waiting process ran again {duration(why['wake_up_us'])} later."
    return sections(
        lines([why["headline"], _verdict(why), *file_notes(why["trace"])]),
        short_table(("at", "took", "", "layer", ""), rows, ">>>", None if everything else 40),
        lines([*why["remarks"], wake]),
    )


def _cells(step: Document, total: float) -> tuple[str, str, str]:
    return duration(step["duration_us"]), percent(step["duration_us"], total), step["layer"]


def _whose(part: Document, own: int) -> str:
    jobs = part["jobs"]
    if jobs in ([], [own]):
        return str(part["text"])
    return f"{f'job {jobs[0]}' if len(jobs) == 1 else f'{len(jobs):,} jobs'}: {part['text']}"


def _verdict(why: Document) -> str:
    if not why["causes_us"]:
        return ""
    cause, time = next(iter(why["causes_us"].items()))
    return f"Main cause: {Cause(cause).words}, {duration(time)} ({percent(time, why['total_us'])})"
