"""What the page draws, as JSON. Times are picoseconds from the run's origin.

It is kept small for long runs: a row of slices is stored by column, each start as the gap since the
slice before, and every repeated text as its place in `strings`. A *subject* is a job or a fence
that can be selected, and is named by its place in `subjects`.
"""

from typing import Any

from accelemu.tools.text import printable
from accelemu.tools.trace.causes import Cause, Step
from accelemu.tools.trace.chain import Chains, job_behind
from accelemu.tools.trace.documents import Document
from accelemu.tools.trace.model import Fence, Job
from accelemu.tools.trace.scene import Scene, Slice, Track
from accelemu.tools.trace.selection import Selection
from accelemu.tools.trace.summary import summarise
from accelemu.tools.trace.why import Explainer, Explanation, describe

_PARTS = 5
_SLOWEST = 6
_CHAIN_BUDGET = 100_000
"""How many other jobs may be visited in all, to say what waits went on. In a deep queue each job
waits for all before it, which would take quadratic time. The slowest jobs are served first."""


def page_data(selection: Selection) -> Document:
    return _Page(selection).document()


class _Page:
    def __init__(self, selection: Selection) -> None:
        self._selection, self._run = selection, selection.run
        self._origin = self._run.origin
        self._chains = Chains(self._run)
        self._explainer = Explainer(self._run, self._chains)
        self._scene = Scene(selection, self._chains.phases)
        self._subjects = {subject: at for at, subject in enumerate(self._scene.anchors)}
        self._anchors = {piece: subject for subject, piece in self._scene.anchors.items()}
        self._places: dict[Job | Fence, tuple[int, int]] = {}
        self._rows: list[Document] = []
        self._strings: dict[str, int] = {}
        self._budget = _CHAIN_BUDGET

    def document(self) -> Document:
        run, selection = self._run, self._selection
        tracks = list(map(self._track, self._scene.tracks))
        jobs = [job for job in self._subjects if isinstance(job, Job)]
        jobs.sort(key=lambda job: (not job.failed, job.first - run.last_seen(job)))
        fences = [fence for fence in self._subjects if isinstance(fence, Fence)]
        subjects: dict[Job | Fence, Document] = {job: self._job(job) for job in jobs}
        subjects |= {fence: self._fence(fence) for fence in fences}
        return {
            "window": [selection.start - self._origin, selection.end - self._origin],
            "tracks": tracks,
            "rows": self._rows,
            "slices": sum(len(row["gap"]) for row in self._rows),
            "subjects": [subjects[subject] for subject in self._subjects],
            "arrows": [
                [self._subjects[self._anchors[end]] for end in arrow]
                for arrow in self._scene.arrows()
            ],
            "slowest": [self._subjects[job] for job in jobs[:_SLOWEST]],
            "summary": summarise(selection, self._chains),
            "causes": {cause.value: cause.words for cause in Cause},
            "strings": list(map(printable, self._strings)),
        }

    def _text(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def _track(self, track: Track) -> Document:
        document: Document = {"name": printable(track.name)}
        if track.children:
            return document | {"children": list(map(self._track, track.children))}
        if track.samples:
            times = [time - self._origin for time, _ in track.samples]
            values = [value for _, value in track.samples]
            return document | {"unit": track.unit, "times": times, "values": values}
        return document | {"rows": list(map(self._row, track.rows))}

    def _row(self, row: list[Slice]) -> int:
        number, text = len(self._rows), self._text
        ends = [self._origin, *(piece.end for piece in row)]
        for at, piece in enumerate(row):
            if piece in self._anchors:
                self._places[self._anchors[piece]] = number, at
        self._rows.append(
            {
                "gap": [piece.start - end for piece, end in zip(row, ends, strict=False)],
                "length": [piece.end - piece.start for piece in row],
                "name": [text(piece.name) for piece in row],
                "category": [text(piece.category) for piece in row],
                "detail": [text(piece.detail) for piece in row],
                "subject": [self._subject(piece.fence, piece.job) for piece in row],
            }
        )
        return number

    def _subject(self, *choices: Job | Fence | None) -> int:
        """The first of `choices` that can be selected, or -1."""
        for choice in choices:
            if choice is not None and choice in self._subjects:
                return self._subjects[choice]
        return -1

    def _explain(self, subject: Job | Fence, pending: bool) -> Explanation:
        if pending and self._budget <= 0:
            job = subject if isinstance(subject, Job) else None
            steps = [s._replace(text=describe(s)) for s in self._chains.phases(job)] if job else []
            return Explanation(f"{subject} is pending at the end of the trace", steps, job, [])
        if pending and self._run.exact:
            self._budget -= sum(1 for _ in self._explainer.stuck_on(subject))
        return self._explainer.explain(subject)

    def _common(self, subject: Job | Fence, found: Explanation) -> Document:
        return {
            "at": self._places[subject],
            "headline": printable(found.headline),
            "remarks": list(map(printable, found.remarks)),
        }

    def _job(self, job: Job) -> Document:
        found = self._explain(job, job.finish is None)
        return self._common(job, found) | {
            "name": str(job),
            "owner": self._text(job.context),
            "fence": self._subject(job.fence),
            "steps": list(map(self._step, found.steps)),
        }

    def _fence(self, fence: Fence) -> Document:
        found = self._explain(fence, fence.signaled is None)
        job = self._subject(fence.decider.job)
        return self._common(fence, found) | {"name": f"fence {fence}", "job": job}

    def _step(self, step: Step) -> list[Any]:
        parts = self._explainer.parts(step) if step.blocker is None or self._budget > 0 else []
        if step.blocker is not None:
            self._budget -= sum(len(part.jobs) for part in parts)
        texts = [[p.duration, self._text(_whose(p.jobs, step) + p.text)] for p in parts[:_PARTS]]
        return [
            step.start - self._origin,
            step.duration,
            *map(self._text, (step.layer, step.cause, step.text)),
            self._subject(job_behind(step.blocker), step.blocker),
            texts,
        ]


def _whose(jobs: list[Job], step: Step) -> str:
    if jobs in ([], [step.job]):
        return ""
    return f"{jobs[0]}: " if len(jobs) == 1 else f"{len(jobs):,} jobs: "
