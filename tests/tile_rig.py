"""XDNA's tile array alone, driven through its seam as the firmware drives it."""

import contextlib

import numpy as np

from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.core import PageFault
from accelemu.firmware.profile import PROFILE_DIR, load_profile
from accelemu.firmware.sim import WaitQueue, open_simulator
from accelemu.firmware.xdna.array import TileArray
from accelemu.firmware.xdna.seam import Command, Overlay


class Memory:
    """Buffers at addresses far apart."""

    def __init__(self):
        self.buffers = []

    def add(self, data):
        self.buffers.append(np.frombuffer(bytearray(memoryview(data).tobytes()), np.uint8))
        return len(self.buffers) << 32

    def tail(self, address, access="read"):
        if not 1 <= address >> 32 <= len(self.buffers):
            raise PageFault(address, access, "not mapped")
        return self.buffers[(address >> 32) - 1][address % 2**32 :]

    def view(self, address, size, access):
        data = self.tail(address, access)[:size]
        if len(data) < size:
            raise PageFault(address + len(data), access, "not mapped")
        return data

    check = view

    def read(self, address, size, access="read"):
        return self.view(address, size, access).tobytes()

    def write(self, address, data):
        self.view(address, len(data), "write")[:] = np.frombuffer(data, np.uint8)


class Rig:
    def __init__(self, sim, array):
        self.sim, self.array, self.memory = sim, array, Memory()

    def load(self, tiles, overlay):
        tiles.clear()
        return tiles.load(Overlay("ctx", self.memory, self.memory.add(overlay)))

    def command(self, control, *buffers):
        return Command(1, self.memory.add(control), tuple(map(self.memory.add, buffers)))

    async def run(self, tiles, command, start=0, stop=lambda: False):
        """`tiles.run` in a model task."""
        outcome, done = [], WaitQueue(self.sim)

        async def body():
            try:
                outcome.append(await tiles.run(command, start, stop))
            except Exception as error:
                outcome.append(error)
            done.wake_all()

        self.sim.spawn("partition", body)
        await done.wait("the command")
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]


@contextlib.asynccontextmanager
async def open_rig(generation=4, *, timing_only=False, overrides=None, events=None):
    name, columns, first, mhz = {1: ("_aie2", 5, 1, 1000), 4: ("_aie2p", 8, 0, 1800)}[generation]
    geometry = {"npu.generation": generation, "npu.columns": columns, "npu.first_column": first}
    profile = load_profile(PROFILE_DIR / f"{name}.toml").override(geometry | (overrides or {}))
    async with open_simulator() as sim:
        if events is not None:
            sim.trace.attach(lambda now, event: events.append((now, event)))
        array = TileArray(sim, "accel0", profile, BootOptions(timing_only))
        array.set_clock(mhz)
        yield Rig(sim, array)
