"""What the guide's experiments share: a machine that records, and each job's time on the device."""

import contextlib
import json
import tempfile
from pathlib import Path

from accelemu.tools import BlockingMachine

US = 10**6  # A trace counts picoseconds.


class Events(list):
    def of(self, name, **fields):
        return [each for each in self if each["ev"] == name and fields.items() <= each.items()]

    def microseconds(self, job):
        [start], [end] = self.of("job_start", job=job), self.of("job_end", job=job)
        return (end["t"] - start["t"]) / US


@contextlib.contextmanager
def recorded(*devices, **options):
    """A machine, and a list that has the events of its trace once the block has ended."""
    events = Events()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.jsonl")
        with BlockingMachine(*devices, trace=path, **options) as machine:
            yield machine, events
        events += map(json.loads, path.read_text("utf-8").splitlines()[1:])


def time_of(call, device, overrides=None, **options):
    """The microseconds that one op of the library takes."""
    with recorded(device, overrides=overrides, timing_only=True) as (machine, events):
        machine.run(lambda machine: _run(machine, call, options))
    return events.microseconds(job=1)


async def _run(machine, call, options):
    await call.run(await machine.open_device(), **options)
