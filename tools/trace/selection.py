"""The part of a run that the user asks about.

A filter chooses what is reported, never what counts as a cause: a job of the chosen client can
still be late because of another's.
"""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import TypeVar

import attrs

from accelemu.tools.text import printable
from accelemu.tools.trace.model import Engine, Job, Op, Run
from accelemu.uapi.clock import MS, NS, SEC, US, format_time
from accelemu.uapi.errors import InputError, did_you_mean

T = TypeVar("T")

_UNITS = {"ps": 1, "ns": NS, "us": US, "\N{MICRO SIGN}s": US, "ms": MS, "s": SEC}


@attrs.frozen
class Filters:
    """Times count from `Run.origin`. Names are whole, in any case, and may have `*` and `?`."""

    start: int | None = None
    end: int | None = None
    clients: tuple[str, ...] = ()
    contexts: tuple[str, ...] = ()
    engines: tuple[str, ...] = ()

    @property
    def chooses_jobs(self) -> bool:
        return bool(self.clients or self.contexts or self.engines)


@attrs.frozen(eq=False)
class Selection:
    run: Run
    filters: Filters
    start: int
    end: int
    """With `start`, the window. An end that is not given is that of the chosen jobs' work."""
    jobs: list[Job]
    """The chosen ones that are alive at some time in the window."""
    engines: list[Engine]
    owned: set[Job] | None
    """The jobs of the chosen clients and contexts at any time, or None for everyone's."""
    contexts: frozenset[int] = frozenset()
    """The fence contexts that were asked for, which need not have jobs."""

    def ops(self, engine: Engine) -> list[Op]:
        """The chosen jobs' commands that touch the window."""
        start, end, owned = self.start, self.end, self.owned
        ops = [op for op in engine.ops if op.end >= start and op.start <= end]
        return ops if owned is None else [op for op in ops if op.job in owned]

    def in_time(self, first: int, last: int) -> bool:
        """Whether a span passes the time filters, which may be wider than the window."""
        start, end, origin = self.filters.start, self.filters.end, self.run.origin
        return (start is None or last - origin >= start) and (end is None or first - origin <= end)


def select(run: Run, filters: Filters | None = None) -> Selection:
    filters = filters or Filters()
    jobs, engines, owned = run.jobs, list(run.engines.values()), None
    contexts: set[tuple[str, int]] = set()
    if filters.clients:
        names = {c: (c.name, str(c.id), f"#{c.id}", str(c)) for c in run.clients.values()}
        clients = _match("--client", filters.clients, names)
        jobs = [job for job in jobs if job.client in clients]
    if filters.contexts:
        labels: dict[tuple[str, int], tuple[str, ...]] = {}
        for name, number in map(_context, run.jobs):
            labels[name, number] = (name, str(number)) if number >= 0 else (name,)
        labels |= {("", number): (str(number),) for number, _ in run.fences}
        contexts = _match("--context", filters.contexts, labels)
        jobs = [job for job in jobs if _context(job) in contexts]
    if filters.clients or filters.contexts:
        owned = set(jobs)
    if filters.engines:
        parts: dict[object, tuple[str, ...]] = {
            **{e: (e.name, f"{e.dev}/{e.name}", e.kind) for e in engines},
            **{r: (r.name, f"{r.dev}/{r.name}") for r in run.rings.values()},
        }
        chosen = _match("--engine", filters.engines, parts)
        on_rings = {job for job in jobs if job.ring in chosen}
        users = {op.job for engine in engines if engine in chosen for op in engine.ops}
        chosen |= {op.engine for job in on_rings for op in job.ops}
        engines = [engine for engine in engines if engine in chosen]
        jobs = [job for job in jobs if job in users or job in on_rings]
    start, end = _window(run, filters, jobs)
    if filters.start is not None or filters.end is not None:
        jobs = [job for job in jobs if job.first <= end and run.last_seen(job) >= start]
    return Selection(
        run, filters, start, end, jobs, engines, owned, frozenset(n for _, n in contexts)
    )


def parse_time(option: str, text: str) -> int:
    match = re.fullmatch(r"(\d{1,20}\.?\d*|\.\d+) *(\S*)", text.strip().lower())
    if match is None or not (match[2] in _UNITS or (not match[2] and not Decimal(match[1]))):
        raise InputError(f"{option} {text}: expected a time with its unit, such as 250us or 1.5ms")
    return round(Decimal(match[1]) * _UNITS.get(match[2], 0))


def _context(job: Job) -> tuple[str, int]:
    return job.context, job.fence.context if job.fence else -1


def _match(option: str, patterns: Iterable[str], names: Mapping[T, tuple[str, ...]]) -> set[T]:
    chosen: set[T] = set()
    for pattern in patterns:
        wanted = pattern.lower()
        found = {
            thing
            for thing, aliases in names.items()
            if any(wanted == a.lower() or fnmatch.fnmatchcase(a.lower(), wanted) for a in aliases)
        }
        if not found:
            known = dict.fromkeys(printable(each[0] or each[-1]) for each in names.values())
            advice = did_you_mean(pattern, list(known)[:40])
            raise InputError(f"{option} {pattern}: not in this trace; {advice}")
        chosen |= found
    return chosen


def _window(run: Run, filters: Filters, jobs: list[Job]) -> tuple[int, int]:
    first = min((job.first for job in jobs), default=run.start)
    last = max((run.last_seen(job) for job in jobs), default=run.end)
    for engine in run.engines.values():  # A log may have commands and no jobs.
        for op in engine.ops[:1] + engine.ops[-1:]:
            if op.job is None:
                first, last = min(first, op.start), max(last, op.end)
    start = first if filters.start is None else run.origin + filters.start
    end = last if filters.end is None else min(run.origin + filters.end, run.end)
    if filters.start is not None and start > run.end:
        raise InputError(f"--from: the trace ends at {format_time(run.end - run.origin)}")
    if filters.start is not None and filters.end is not None and filters.end <= filters.start:
        raise InputError("--to must be later than --from")
    if end < start:
        return (run.origin, end) if filters.start is None else (start, run.end)
    return start, end
