"""A real kernel's trace, as tracefs, `trace-cmd report` or `perf script` prints it.

    lines.py    splits each line into task, CPU, time, event and payload (TRACE-9 to 12)
    joiner.py   gathers the sightings of each job, whichever driver's events they are in
    records.py  tells the story again in native events

Unlike the native format this one is read whole before anything is yielded, since a later line often
says what an earlier one was about.
"""

from collections.abc import Iterator

from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.formats.ftrace.joiner import PAYLOADS, Joiner
from accelemu.tools.trace.formats.ftrace.lines import Scan, event_of
from accelemu.tools.trace.formats.ftrace.records import translate
from accelemu.tools.trace.model import Source
from accelemu.uapi.clock import SEC, US
from accelemu.uapi.errors import InputError

NAME = "ftrace text"


def recognise(line: str) -> bool:
    return event_of(line) is not None


def read(lines: Iterator[str], source: Source) -> Iterator[Record]:
    scan = Scan(lines, PAYLOADS)
    if not scan.lines:
        found = (
            f"{scan.damaged:,} of its events are in a form that is not known"
            if scan.damaged
            else "it has no gpu_scheduler, dma_fence, amdgpu or amdxdna events; enable them"
        )
        raise InputError(f"{source.name}: this is ftrace text, but {found}")
    origin = scan.lines[0].time
    source.header = {"origin": origin}
    if origin:
        source.notes.append(
            f"time 0 is {origin // SEC}.{origin % SEC // US:06} s on the kernel's clock"
        )
    source.notes += scan.notes()
    joiner = Joiner(scan)
    source.notes += joiner.notes
    return translate(joiner, scan.losses, origin)
