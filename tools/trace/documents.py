"""What the JSON documents of all subcommands, and the text made from them, have in common.

Each subcommand makes its document first and its text from that, so the two cannot disagree. Times
in a document are microseconds, and points in time count from `Run.origin`.
"""

import errno
import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from accelemu.tools.text import printable, table
from accelemu.tools.trace.model import Fence, Job, Run
from accelemu.uapi.clock import US, format_time

Document: TypeAlias = dict[str, Any]

CONTAINERS = {"dma_fence_chain": "timeline point", "dma_fence_array": "array"}


def us(ps: float) -> float:
    return ps / US


def at(run: Run, time: int | None) -> float | None:
    return None if time is None else (time - run.origin) / US


def error_name(number: int) -> str | None:
    return errno.errorcode.get(number, f"error {number}") if number else None


def about(run: Run) -> Document:
    """The file, and anything that limits what can be said of it."""
    notes = list(run.source.notes)
    if run.losses:
        notes.append(f"events were lost in {count(len(run.losses), 'place')}")
    return {
        "file": run.source.name,
        "format": run.source.format,
        "events": run.events,
        "whole": run.whole,
        "notes": notes,
    }


def job_name(job: Job) -> str:
    owner = [part for part in (job.name, job.context, job.client and str(job.client)) if part]
    return f"{job} ({', '.join(owner)})" if owner else str(job)


def fence_name(fence: Fence) -> str:
    if fence.job is not None:
        what = str(fence.job) if fence.role == "finished" else f"{fence.job} {fence.role}"
    elif fence.driver in CONTAINERS:
        what = CONTAINERS[fence.driver]
        what += f", behind {fence.decider.job}" if fence.decider.job else ""
    else:
        what = f"{fence.driver} {fence.timeline}".strip()
    return f"fence {fence} ({what})" if what else f"fence {fence}"


def process_name(run: Run, pid: int) -> str:
    if not pid:
        return "the kernel"
    return f"{run.processes[pid]} (pid {pid})" if pid in run.processes else f"pid {pid}"


# Text.


def duration(micros: float | None) -> str:
    return "-" if micros is None else format_time(micros * US) if micros else "0"


def moment(micros: float | None) -> str:
    """With more digits than a duration, so that neighbours differ and `--from` can take it."""
    if not micros:
        return duration(micros)
    unit, name = (1e6, "s") if micros >= 1e6 else (1e3, "ms") if micros >= 1e3 else (1, "us")
    return f"{micros / unit:.{6 if unit == 1e6 else 3}f}".rstrip("0").rstrip(".") + f" {name}"


def percent(part: float, whole: float) -> str:
    share = part / whole if whole else 0
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 - 1e-12 else f"{share:.0%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def short_table(
    headings: Sequence[str], rows: Sequence[Sequence[object]], align: str, limit: int | None
) -> str:
    """A table cut to `limit` rows. Nothing, if there are none."""
    if not rows:
        return ""
    if limit is None or len(rows) <= limit + 1:
        return table(headings, rows, align)
    more = f"... and {len(rows) - limit:,} more; --all shows them"
    return f"{table(headings, rows[:limit], align)}\n{more}"


def lines(texts: Iterable[str]) -> str:
    """One to a line, and none can add a line or steer the terminal."""
    return "\n".join(printable(text) for text in texts if text)


def sections(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def file_notes(trace: Document) -> list[str]:
    return [f"note: {os.path.basename(trace['file'])}: {note}" for note in trace["notes"]]
