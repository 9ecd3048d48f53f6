"""Stopping at a command or a time, to see what the scratchpads hold."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from accelemu.firmware.core import Fault
from accelemu.firmware.engines import layouts
from accelemu.firmware.engines.memory import OFFSET_MASK, Memory, Port, Scratchpad
from accelemu.firmware.engines.operations import Operation, tile_region
from accelemu.firmware.sim import Simulator
from accelemu.tools.check.shadow import Event
from accelemu.tools.check.wording import Reporter
from accelemu.uapi.clock import SEC
from accelemu.uapi.cmd.packets import Matmul
from accelemu.uapi.cmd.tiles import SPACE_SHIFT, Tile
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.structs import Bytes


class Stop:
    """Every scratchpad as it was at one moment. Make one with `Machine.stop_at`."""

    def __init__(self) -> None:
        self.time: int | None = None
        """In picoseconds, once it has been reached."""
        self.command: Any = None
        """The command that had just ended, with its operands' addresses filled in."""
        self._copies: dict[str, tuple[int, Bytes]] = {}
        self._own: dict[int, str] = {}
        """By address space, the scratchpads of the core that ran the command."""

    @property
    def memories(self) -> list[str]:
        """The names of the scratchpads that jobs had used."""
        return list(self._copies)

    def read(
        self, tile: Tile, rows: int, columns: int, memory: str | None = None
    ) -> npt.NDArray[Any]:
        """A matrix, with its layout undone. `memory` picks among cores with like addresses."""
        if self.time is None:
            raise InputError("the stop has not been reached")
        data = self._copies[self._choose(tile.address >> SPACE_SHIFT, memory)][1]
        try:
            region = tile_region(tile, rows, columns)
        except Fault as fault:
            raise InputError(str(fault)) from None
        start = region.address & OFFSET_MASK
        if region.stride < 0 or not region.size or start + region.span > data.size:
            raise InputError(f"{rows} x {columns} at {start:#x} is not within {data.size:,} bytes")
        lines = np.ascontiguousarray(region.rows_of(data[start : start + region.span]))
        return np.broadcast_to(layouts.decode(tile, lines, rows, columns), (rows, columns)).copy()

    def _choose(self, space: int, memory: str | None) -> str:
        if memory is not None:
            if memory not in self._copies:
                raise InputError(f"no scratchpad '{memory}'; {did_you_mean(memory, self._copies)}")
            return memory
        names = [name for name, (own, _) in self._copies.items() if own == space]
        if len(names) == 1 or space in self._own:
            return self._own.get(space, names[0])
        if not names:
            raise InputError("the tile is in no scratchpad that a job had used")
        raise InputError(f"the tile could be in any of {', '.join(names)}: give `memory`")


class _Request:
    def __init__(self, line: int | str | None, label: str | None, op: str | None, hit: int) -> None:
        file, _, number = str(line or 0).rpartition(":")
        if not number.isdecimal() or hit < 1:
            raise InputError("line is a number or 'FILE:NUMBER', and hit counts from 1")
        self.file, self.number = Path(file).name, int(number)
        self.label, self.op, self.hits_left = label, op, hit
        self.stop = Stop()
        self.then: Callable[[Stop], object] | None = None
        self.own: dict[int, Scratchpad] = {}
        """By address space, the scratchpads of the core that has started its command."""


class Stops:
    def __init__(self, sim: Simulator, reporter: Reporter) -> None:
        self.waiting: list[_Request] = []
        self._scratchpads: dict[str, tuple[Scratchpad, int]] = {}
        self._sim = sim
        self._reporter = reporter

    def add(
        self,
        time: float | None,
        line: int | str | None,
        label: str | None,
        op: str | None,
        hit: int,
        then: Callable[[Stop], object] | None,
    ) -> Stop:
        if (time is None) == (line is None and label is None and op is None):
            raise InputError("stop either at a time, or at a command: by its line, label or op")
        request = _Request(line, label, op, hit)
        request.then = then
        if time is None:
            self.waiting.append(request)
        elif self._sim.now <= time * SEC < math.inf:
            self._sim.call_later(round(time * SEC) - self._sim.now, lambda: self._reach(request))
        else:
            raise InputError(f"a stop's time must lie ahead, and {time} s does not")
        return request.stop

    def used(self, scratchpad: Scratchpad, space: int, agent: str) -> None:
        """A job has touched it. One that has another's name is told apart by its first user."""
        name = scratchpad.name
        if self._scratchpads.setdefault(name, (scratchpad, space))[0] is scratchpad:
            return
        if name not in agent:
            name = f"{name} of {agent}"
        if all(known is not scratchpad for known, _ in self._scratchpads.values()):
            self._scratchpads[name] = scratchpad, space

    def started(self, operation: Operation, event: Event, own: dict[int, Scratchpad]) -> None:
        lines, what = self._reporter.lines_of(event.site), event.what
        if isinstance(operation.command, Matmul) and not operation.command.k:
            what = "fill"  # This is how a matrix unit clears its sums, and it has no operands.
        for request in self.waiting:
            on_line = not request.number or any(
                number == request.number and request.file in ("", Path(file).name)
                for file, number in lines
            )
            if on_line and request.label in (None, event.site.label) and request.op in (None, what):
                request.hits_left -= 1
                if not request.hits_left:
                    request.own, request.stop.command = own, operation.command
                    request.stop._own = {
                        space: name
                        for name, (scratchpad, space) in self._scratchpads.items()
                        if own.get(space) is scratchpad
                    }

    def completed(self, operation: Operation, port: Port) -> None:
        for request in [each for each in self.waiting if each.stop.command is operation.command]:
            # Cores that run one program may share its commands.
            if not isinstance(port, Memory) or all(
                space in port.sizes and port.scratchpad(space << SPACE_SHIFT) is scratchpad
                for space, scratchpad in request.own.items()
            ):
                self.waiting.remove(request)
                self._reach(request)

    def _reach(self, request: _Request) -> None:
        stop = request.stop
        stop.time = self._sim.now
        for name, (scratchpad, space) in self._scratchpads.items():
            stop._copies[name] = space, scratchpad.view(0, scratchpad.size).copy()
        if request.then is not None:
            request.then(stop)
