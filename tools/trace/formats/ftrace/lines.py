"""The lines of ftrace text, and what they tell of the capture's own flaws (TRACE-9 to TRACE-12)."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from accelemu.uapi.clock import NS, SEC, format_time

# A task's name may hold anything, so the line is found by its middle, and the task is what is left.
_MIDDLE = re.compile(
    r"[- /](?P<pid>\d+) +(?:\( *(?P<tgid>\d+|-+)\) +)?"
    r"(?:\[(?P<cpu>\d+)\] +(?:[\w.]{4,6} +)?|(?P<latency_cpu>\d+)[a-zA-Z.][\w.]{3,5} +)"
    r"(?P<whole>\d{1,20})(?:[.,](?P<fraction>\d{1,12}))?: +(?:\w+:(?=\w))?(?P<event>\w+): *"
)
_LOSS = re.compile(r"CPU: *(\d+) \[(?:LOST (?:(\d+) )?EVENTS|(?:(\d+) )?EVENTS DROPPED)\]")
_ENTRIES = re.compile(r"# entries-in-buffer/entries-written: (\d+)/(\d+)")


class Line(NamedTuple):
    time: int
    number: int
    """With `time`, its place in the capture: many lines share a microsecond."""
    cpu: int
    task: str
    pid: int
    """Of the thread."""
    tgid: int
    """Of the process, where that was recorded, and otherwise of the thread."""
    event: str
    fields: tuple[str, ...]


class Loss(NamedTuple):
    """One CPU's events are missing between these times."""

    start: int
    end: int


def event_of(text: str) -> str | None:
    middle = None if text.startswith("#") else _MIDDLE.search(text)
    return middle["event"] if middle else None


class Scan:
    """The events that `payloads` has a pattern for, in order of time."""

    def __init__(self, texts: Iterable[str], payloads: Mapping[str, re.Pattern[str]]) -> None:
        self.lines: list[Line] = []
        self.losses: list[Loss] = []
        self.damaged = 0
        self._payloads = payloads
        self._lost = self._overwritten = 0
        self._counter_clock = False
        self._first: dict[int, int] = {}
        self._last: dict[int, int] = {}
        self._losing: set[int] = set()
        for number, text in enumerate(texts):
            self._take(number, text.replace("\N{NO-BREAK SPACE}", " "))  # As pasted from a page.
        self.lines.sort()
        if self.lines:
            for cpu in sorted(self._losing):
                self._end_loss(cpu, self.lines[-1].time)
            if self._overwritten:
                self.losses.append(Loss(self.lines[0].time, max(self._first.values())))

    def notes(self) -> list[str]:
        notes = []
        if self._overwritten:
            ragged = format_time(max(self._first.values()) - min(self._first.values()))
            notes.append(
                f"{self._overwritten:,} events were overwritten, "
                f"so some CPUs' records begin up to {ragged} late"
            )
        if places := len(self.losses) - bool(self._overwritten):
            count = f"at least {self._lost:,} " if self._lost else ""
            notes.append(f"{count}events were lost, in {places} place{'s' * (places > 1)}")
        if self.damaged:
            notes.append(f"{self.damaged:,} damaged line{'s' * (self.damaged > 1)} skipped")
        if self._counter_clock:
            notes.append("the clock is a counter; each tick is taken for a nanosecond")
        return notes

    def _take(self, number: int, text: str) -> None:
        middle = None if text.startswith("#") else _MIDDLE.search(text)
        if middle is None:
            self._take_remark(text)
            return
        pid, tgid, cpu_text, latency_cpu, whole, fraction, event = middle.groups()
        cpu = int(cpu_text or latency_cpu)
        if fraction:
            time = int(whole) * SEC + int(fraction.ljust(12, "0"))
        else:
            time, self._counter_clock = int(whole) * NS, True
        if cpu in self._losing:
            self._end_loss(cpu, time)
        self._first.setdefault(cpu, time)
        self._last[cpu] = time
        if (pattern := self._payloads.get(event)) is None:
            return
        payload = pattern.match(text, middle.end())
        if not text.endswith("\n") and (payload is None or self._is_cut(event, payload.groups())):
            return
        if payload is None:
            self.damaged += 1
            return
        task = text[: middle.start()].strip()
        process = int(tgid if tgid and tgid.isdigit() else pid)
        self.lines.append(Line(time, number, cpu, task, int(pid), process, event, payload.groups()))

    def _take_remark(self, text: str) -> None:
        if loss := _LOSS.search(text):
            self._losing.add(int(loss[1]))
            self._lost += int(loss[2] or loss[3] or 0)
        elif entries := _ENTRIES.match(text):
            self._overwritten = max(0, int(entries[2]) - int(entries[1]))

    def _end_loss(self, cpu: int, time: int) -> None:
        self._losing.discard(cpu)
        self.losses.append(Loss(self._last.get(cpu, min(self._first.values(), default=time)), time))

    def _is_cut(self, event: str, fields: tuple[str, ...]) -> bool:
        """Whether a last line stops inside its seqno, and so would name some older fence."""
        if not event.startswith("dma_fence_"):
            return False
        for line in reversed(self.lines):
            if line.event.startswith("dma_fence_") and line.fields[-2] == fields[-2]:
                return len(fields[-1]) < len(line.fields[-1])
        return False
