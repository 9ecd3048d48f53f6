"""Two clients share a ring, one with long jobs and one with short. Who ends when, by policy?

accelemu run policy.py --device gpu --set queues.shared_rings=1 --set queues.ring_entries=1
"""

import trio

from accelemu.kmd import Policy
from accelemu.umd import CommandBuilder

JOBS = 20
MS = 10**9  # The machine counts picoseconds.


class ShortestFirst(Policy):
    """Expects each context's next job to take as long as its last."""

    def __init__(self):
        self.last_duration = {}

    def key(self, job):
        return self.last_duration.get(job.entity, 0), job.id

    def on_done(self, job, duration):
        self.last_duration[job.entity] = duration

    def forget(self, entity):
        self.last_duration.pop(entity, None)


async def client(machine, name, seconds, ended):
    """Submit all its jobs at once, and note when the last has ended."""
    commands = CommandBuilder()
    commands.delay(seconds)
    async with await machine.open_device(process=machine.process(name)) as device:
        stream = await device.stream()
        for _ in range(JOBS):
            await stream.launch(commands)
        await stream.synchronize()
        ended[name] = machine.now


async def main(machine):
    for policy in ("fifo", "rr", "fair", ShortestFirst):
        machine.set_policy(policy)
        start, ended = machine.now, {}
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client, machine, "long", 0.005, ended)
            await trio.sleep(0.001)
            nursery.start_soon(client, machine, "short", 0.0005, ended)
        times = (f"{name} {(ended[name] - start) / MS:3.0f} ms" for name in ("long", "short"))
        print(f"{getattr(policy, '__name__', policy):14}", *times, sep="  ")
