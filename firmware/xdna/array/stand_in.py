"""Stand-ins: a user's Python function in place of an overlay that accelemu cannot run."""

import inspect
import math
from collections.abc import Callable

import attrs

from accelemu.firmware.core import Fault
from accelemu.firmware.engines.engine import Origin
from accelemu.firmware.xdna.array.hardware import Hardware
from accelemu.firmware.xdna.seam import Command, HostMemory
from accelemu.uapi.clock import SEC
from accelemu.uapi.errors import InputError


@attrs.frozen
class StandIn:
    image: bytes
    function: Callable[..., object]
    duration: float
    """Seconds."""

    def __attrs_post_init__(self) -> None:
        if not self.image:
            raise InputError("a stand-in needs the bytes of the overlay that it stands in for")
        if not callable(self.function) or inspect.iscoroutinefunction(self.function):
            raise InputError(f"a stand-in must be a plain function, not {self.function!r}")
        if not 0 <= self.duration < math.inf:
            raise InputError(f"a stand-in's duration must be 0 s or more, not {self.duration}")

    def matches(self, memory: HostMemory, address: int) -> bool:
        """An overlay's length never reaches the firmware, so only its start can be compared."""
        return memory.tail(address)[: len(self.image)].tobytes() == self.image

    async def run(
        self, hardware: Hardware, column: int, memory: HostMemory, command: Command
    ) -> None:
        sim, name = hardware.sim, getattr(self.function, "__name__", "stand-in")
        engine, start = hardware.engine(f"stand-in{column}", "matrix"), sim.now
        await sim.sleep(round(self.duration * SEC))
        addresses = list(command.buffers)
        while addresses and not addresses[-1]:
            addresses.pop()
        buffers = [memory.tail(address) if address else None for address in addresses]
        if not hardware.unit.timing_only:
            try:
                self.function(*buffers)
            except Exception as error:
                raise Fault(f"the stand-in {name} raised {error!r}") from error
        if sim.trace.on:
            engine.record("stand-in", Origin(command.job, name, engine.name, start), start, 0, 0)
