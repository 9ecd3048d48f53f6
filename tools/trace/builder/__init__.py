"""Folds a stream of records into a `Run`. Each module here adds the events of one layer.

Method `on_NAME` takes the event called NAME. It assumes little, since a capture starts and ends
anywhere: whatever an event mentions is made on first sight. A field read with `[]` is required, and
an event without it is skipped and counted.
"""

from collections.abc import Iterable

from accelemu.tools.trace.builder.gpu import GpuEvents
from accelemu.tools.trace.builder.qaic import QaicEvents
from accelemu.tools.trace.builder.repair import fill_gaps
from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.model import Call as Call
from accelemu.tools.trace.model import Client as Client
from accelemu.tools.trace.model import Engine as Engine
from accelemu.tools.trace.model import Fence as Fence
from accelemu.tools.trace.model import Hold as Hold
from accelemu.tools.trace.model import Job as Job
from accelemu.tools.trace.model import Note as Note
from accelemu.tools.trace.model import Op as Op
from accelemu.tools.trace.model import Partition as Partition
from accelemu.tools.trace.model import Ring as Ring
from accelemu.tools.trace.model import Run, Source
from accelemu.tools.trace.model import Stall as Stall
from accelemu.tools.trace.model import Tenure as Tenure
from accelemu.tools.trace.model import Wait as Wait


class _Builder(GpuEvents, QaicEvents):
    """Every family's events."""


def build(records: Iterable[Record], source: Source) -> Run:
    builder = _Builder(source)
    run = builder.run
    handlers = {name[3:]: getattr(builder, name) for name in dir(builder) if name[:3] == "on_"}
    count = skipped = end = 0
    for count, record in enumerate(records, 1):
        time = record["t"]
        if count == 1:
            run.start = end = time
        elif time > end:
            end = time
        if handler := handlers.get(record["ev"]):
            try:
                handler(time, record)
            except KeyError:
                skipped += 1
    run.events, run.end = count, end
    if skipped:
        source.notes.append(f"{skipped:,} event{'s' * (skipped > 1)} skipped for a missing field")
        source.whole = source.gapless = False
    builder.close_spans()
    fill_gaps(run, builder.recorded)
    return run
