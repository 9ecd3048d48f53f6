"""Traces for other people's viewers: Perfetto's protobuf, and ftrace text."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelemu.uapi.files import replace_file
from accelemu.uapi.trace.jsonl import write_trace
from accelemu.uapi.trace.tracer import Sink

PERFETTO_SUFFIXES = (".pftrace", ".perfetto-trace")


@contextlib.contextmanager
def record(path: Path, header: dict[str, Any]) -> Iterator[Sink]:
    """A sink that records to `path`: for Perfetto if its name asks for that, or else natively.

    Perfetto's tracks can only be laid out once the run is known, so the events are spooled to disk
    and converted at the end, even of a run that failed.
    """
    if path.suffix.lower() not in PERFETTO_SUFFIXES:
        with write_trace(path, header) as sink:
            yield sink
        return

    from accelemu.tools.trace.export.perfetto import write_perfetto
    from accelemu.tools.trace.reader import load_run
    from accelemu.tools.trace.selection import select

    with contextlib.ExitStack() as stack:
        spool = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="accelemu-"))) / "trace"
        file = stack.enter_context(replace_file(path))
        recording = stack.enter_context(contextlib.ExitStack())
        sink = recording.enter_context(write_trace(spool, header))
        try:
            yield sink
        finally:
            recording.close()
            write_perfetto(select(load_run(spool)), file)
            stack.close()
