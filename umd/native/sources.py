"""Which line of Python built the packet that a device's report names.

Firmware knows a packet only by its offset, and the builder knows each offset's line. A stream keeps
those tables for the jobs that may yet fail, and joins the two when one does.
"""

import re
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from accelemu.uapi.probe import Line

_PACKET = re.compile(r"\([A-Z0-9]+ at offset (0x[0-9a-f]+)\)")


class Sources:
    def __init__(self, most: int) -> None:
        self._runs: deque[tuple[int, Mapping[int, tuple[Line, ...]] | None]] = deque(maxlen=most)
        """The first job of each run of jobs that share a builder, and its lines."""

    def add(self, job: int, code: bytes) -> None:
        lines = getattr(code, "lines", None)
        if not self._runs or self._runs[-1][1] is not lines:
            self._runs.append((job, lines))

    def forget_before(self, job: int) -> None:
        while len(self._runs) > 1 and self._runs[1][0] <= job:
            self._runs.popleft()

    def annotate(self, job: int, report: str) -> str:
        """The report on `job`, with a line after each packet that it names."""
        lines = next((lines for first, lines in reversed(self._runs) if first <= job), None) or {}

        def with_line(packet: re.Match[str]) -> str:
            if not (callers := lines.get(int(packet[1], 16))):
                return packet[0]
            return f"{packet[0]}, from {Path(callers[-1].file).name}:{callers[-1].number}"

        return _PACKET.sub(with_line, report)
