"""The result of a run, for a person and as JSON."""

import sys
from typing import Any

import attrs

from accelemu.tools.run.activity import Activity
from accelemu.tools.run.request import Outcome
from accelemu.tools.text import printable, table
from accelemu.tools.trace.gantt import gantt, glyphs_for, legend
from accelemu.uapi.clock import US, format_time

_MAX_FINDINGS = 20
_MAX_LANES = 24
_MAX_NAMES = 4


def as_document(activity: Activity, outcome: Outcome) -> dict[str, Any]:
    return {
        "device_time_us": activity.device_time / US,
        "total_time_us": activity.total_time / US,
        "engines": {name: round(busy, 6) for name, busy in activity.busy_fractions().items()},
        "verified": outcome.verified,
        "findings": [attrs.asdict(finding) for finding in activity.findings],
        "jobs": activity.job_count,
        "failed_jobs": activity.failures,
        "faults": activity.faults,
        "coredumps": activity.coredumps,
        **outcome.details,
    }


def as_text(title: str, activity: Activity, outcome: Outcome, width: int) -> str:
    parts = [title]
    if outcome.show is not None:
        parts.append(outcome.show(width))
    elif activity.first_start is not None:
        parts += [
            times(activity),
            timeline(activity, activity.first_start, activity.device_time, width),
        ]
    rows = [
        ("failed", "; ".join(map(str.strip, failure.splitlines())))
        for failure in activity.failures[:_MAX_NAMES]
    ]
    rows += [("injected", fault) for fault in activity.faults[:_MAX_NAMES]]
    if findings := activity.findings:
        parts.append(findings_text(activity))
    if findings or activity.checked:
        rows.append(("findings", f"{len(findings):,}" if findings else "none"))
    if outcome.verified is not None:
        verdict = "yes" if outcome.verified else "NO"
        rows.append(("verified", f"{verdict}: {outcome.note}" if outcome.note else verdict))
    return "\n\n".join(part for part in (*parts, table((), rows)) if part)


def findings_text(activity: Activity) -> str:
    findings = activity.findings
    texts = [str(finding) for finding in findings[:_MAX_FINDINGS]]
    if len(findings) > _MAX_FINDINGS:
        texts.append(f"{len(findings) - _MAX_FINDINGS:,} more findings: see --json")
    return "\n\n".join(texts)


def timeline(
    activity: Activity, start: int, length: int, width: int, end: int | None = None
) -> str:
    """The engines for `length` from `start`, leaving out whatever begins after `end`."""
    cutoff = length if end is None else end - start
    lanes = [
        lane._replace(spans=[span for span in lane.spans if span[0] < cutoff])
        for lane in activity.lanes(start)
    ]
    if not lanes:
        return ""
    glyphs = glyphs_for(getattr(sys.stdout, "encoding", None))
    hidden = len(lanes) - _MAX_LANES
    more = f"; {hidden} more engines: see `accelemu trace timeline`" if hidden > 0 else ""
    return f"{gantt(lanes[:_MAX_LANES], 0, length, width, glyphs)}\n{legend(glyphs)}{more}"


def times(activity: Activity) -> str:
    names = list(dict.fromkeys(job.name for job in activity.jobs.values() if job.name))
    jobs = f"{activity.job_count:,}"
    if names:
        jobs += ": " + "; ".join(map(printable, names[:_MAX_NAMES]))
        jobs += "; ..." * (len(names) > _MAX_NAMES)
    rows = [
        ("jobs", jobs),
        ("device time", format_time(activity.device_time)),
        ("total time", f"{format_time(activity.total_time)}, with the host's"),
    ]
    return table((), rows)
