"""Turns what the checker has noticed into findings: who is blamed, and in what words."""

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.sim import Simulator
from accelemu.tools.check.findings import Access, Finding, Findings
from accelemu.tools.check.regions import shared_runs
from accelemu.tools.check.shadow import Event, Site, Touch
from accelemu.tools.text import printable
from accelemu.uapi.probe import Line

Party: TypeAlias = Touch | Site

_RACES = {
    (True, False): "read-after-write",
    (False, True): "write-after-read",
    (True, True): "write-after-write",
}


class Reporter:
    def __init__(self, sim: Simulator) -> None:
        self.findings = Findings()
        self.lines: dict[bytes, Mapping[int, tuple[Line, ...]]] = {}
        """For each command buffer that the runtime has loaded."""
        self._sim = sim

    def report(
        self,
        kind: str,
        message: str,
        parties: Sequence[Party] = (),
        *,
        memory: str = "",
        span: tuple[int, int] = (0, 0),
        missing: str = "",
    ) -> Hashable:
        """Returns the key under which its repeats fold."""
        key = self._key(kind, parties) if parties else (kind, message)
        self.findings.add(key, lambda: self._finding(kind, message, parties, memory, span, missing))
        return key

    def conflict(
        self, kind: str, verdict: str, memory: str, first: Touch, second: Touch, missing: str = ""
    ) -> None:
        """Report two accesses, and the bytes that they share. `missing` defaults to a wait."""

        def describe() -> Finding:
            runs = shared_runs(first.region, second.region)
            span, size = (int(runs[0, 0]), int(runs[-1, 1])), int((runs[:, 1] - runs[:, 0]).sum())
            message = f"{verdict} {where(memory, span, size)}"
            wait = missing or _missing_wait(first.event, second.event)
            return self._finding(kind, message, (first, second), memory, span, wait)

        self.findings.add(self._key(kind, (first, second)), describe)

    def race(self, memory: str, a: Touch, b: Touch) -> None:
        first, second = sorted((a, b), key=_as_issued)
        verdict = f"{_RACES[first.writes, second.writes]} on"
        self.conflict("race", verdict, memory, first, second)

    def lines_of(self, site: Site) -> tuple[Line, ...]:
        at = site.at
        if not isinstance(at, Instruction):
            return () if at is None else (at,)
        own = site.job.lines if site.job else None
        return (own or self.lines.get(at.code, {})).get(at.offset, ())

    def _key(self, kind: str, parties: Sequence[Party]) -> Hashable:
        """By source line, since an unrolled loop has many packets for one mistake."""
        sites = map(_site, parties)
        return kind, frozenset(self.lines_of(s) or getattr(s.at, "offset", s.at) for s in sites)

    def _finding(
        self,
        kind: str,
        message: str,
        parties: Sequence[Party],
        memory: str,
        span: tuple[int, int],
        missing: str,
    ) -> Finding:
        several = len({_site(party).job for party in parties}) > 1
        accesses = tuple(self._access(party, several) for party in parties)
        job = next((each.job for each in reversed(accesses) if each.job is not None), None)
        return Finding(kind, message, memory, *span, accesses, missing, job, self._sim.now)

    def _access(self, party: Party, launches: bool) -> Access:
        """`launches` says whether to name the line that launched its job."""
        if isinstance(party, Touch):
            site, action = party.event.site, "write" if party.writes else "read"
            agent, command = party.event.agent, party.event.what
        else:
            site, action, agent = party, "call", party.thread
            is_packet = isinstance(site.at, Instruction)
            command = type(site.at.packet).__name__.lower() if is_packet else "call"
        job, lines = site.job, self.lines_of(site)
        text = command + (f" '{printable(site.label)}'" if site.label else "")
        text += f" on {agent}" * bool(agent) + f" in {job}" if job else " on the host"
        if lines:
            text += ", from " + ", called from ".join(map(short, lines))
        elif site.at is not None:
            text += f", from the {site.at}"
        if launches and job and job.line and job.line not in lines:
            text += f", launched at {short(job.line)}"
        file, line = lines[-1] if lines else (None, None)
        number = job.id if job else None
        text = f"{'by' if action == 'call' else action:5} {text}"
        return Access(action, agent, command, site.label, number, file, line, text)


def _site(party: Party) -> Site:
    return party.event.site if isinstance(party, Touch) else party


def where(memory: str, span: tuple[int, int], size: int | None = None) -> str:
    start, end = span
    scattered = size is not None and size < end - start
    amount = f"{size:,} bytes, with gaps" if scattered else f"{end - start:,} bytes"
    return f"{memory} [{start:#x}, {end:#x}) ({amount})"


def short(line: Line) -> str:
    """The line, with its path from the working folder if it lies beneath that."""
    return f"{line.file.removeprefix(os.getcwd() + os.sep)}:{line.number}"


def _as_issued(touch: Touch) -> tuple[int, int]:
    """The program's order, which unlike that of the accesses themselves does not vary by timing."""
    site = touch.event.site
    return site.job.order if site.job else site.order, site.order


def _missing_wait(first: Event, second: Event) -> str:
    earlier, later = first.site.job, second.site.job
    if earlier is None or later is None:
        return f"the host must wait for {earlier or later}, or do this before it lets the job start"
    if earlier is not later:
        return f"{later} must wait for {earlier}: by its event or fence, or by sharing its queue"
    verb = "runs" if second.agent == second.site.thread else "issues"
    return (
        f"{earlier.wait_for(first.agent)}, between the {first.what} on {first.agent} and where "
        f"{second.site.thread} {verb} the {second.what}"
    )
