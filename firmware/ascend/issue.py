"""The packets that a scalar unit posts to its pipes: commands, flags and barriers (ASC-3)."""

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from accelemu.firmware.ascend import cube, transfers, vector
from accelemu.firmware.ascend.pipe import BARRIER, RUN, SIGNAL, WAIT, Action
from accelemu.firmware.ascend.pipe import Pipe as Queue
from accelemu.firmware.ascend.scalar import ScalarUnit, pause
from accelemu.firmware.ascend.sync import Event, Flag, Member, Token
from accelemu.firmware.ascend.work import Bench, Work
from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.memory import OFFSET_MASK
from accelemu.firmware.engines.region import Region
from accelemu.uapi.cmd import ascend, packets
from accelemu.uapi.cmd.ascend import EVENT_IDS, MUTEX_IDS, Pipe
from accelemu.uapi.cmd.packets import Engine

if TYPE_CHECKING:
    from accelemu.firmware.ascend.chip import Core
    from accelemu.firmware.ascend.launch import Launch

Waiting = Awaitable[None] | None

_PLANNERS: dict[type, Callable[[Bench, Any], list[Work]]] = {
    packets.Copy: transfers.plan_copy,
    packets.Matmul: cube.plan_matmul,
    ascend.CopyPad: transfers.plan_copy_pad,
    ascend.Move: transfers.plan_move,
    ascend.Fixpipe: transfers.plan_fixpipe,
}
_REMEMBERED_PLANS = 1 << 15
_S, _PIPE = int(Pipe.S), int(Engine.PIPE)


class IssuingUnit(ScalarUnit):
    def __init__(self, launch: "Launch", core: "Core", member: Member) -> None:
        super().__init__(launch, core, member)
        self._depth = launch.config.aicore.queue_depth
        self._plans = launch.plans[core.is_cube]
        self._function: vector.Function | None = None
        self._released: dict[int, Flag | None] = {}
        """For each mutex that has been used, the flag of its latest unlock; None while locked."""
        self.handlers |= dict.fromkeys(packets.COMMANDS, self._shared_command)
        self.handlers |= {
            ascend.CopyPad: self._command,
            ascend.Move: self._command,
            ascend.Fixpipe: self._command,
            ascend.SetFlag: self._set_flag,
            ascend.WaitFlag: self._wait_flag,
            ascend.PipeBarrier: self._barrier,
            ascend.CrossSet: self._cross_set,
            ascend.CrossWait: self._cross_wait,
            ascend.Lock: self._lock,
            ascend.Unlock: self._unlock,
            ascend.AtomicAdd: self._atomic_add,
            ascend.BeginFunction: self._begin_function,
            ascend.EndFunction: self._end_function,
        }

    # Queues.

    def _post(self, number: int, entry: tuple[int, Any, Instruction, Any]) -> Waiting:
        pipe = self.pipes.get(number)
        if pipe is None:
            raise self._no_pipe(number)
        queue = pipe.queue
        if len(queue) >= self._depth:
            return self._post_later(pipe, entry)
        if not queue:
            self.launch.wake(pipe)
        queue.append(entry)
        return None

    async def _post_later(self, pipe: Queue, entry: tuple[int, Any, Instruction, Any]) -> None:
        start = self.sim.now
        while len(pipe.queue) >= self._depth:
            pipe.watched, self.why = True, pipe.room
            await pause()
        self.why = None
        self.context.note_stall(self.name, "queue", pipe.name, start)
        self.launch.wake(pipe)
        pipe.queue.append(entry)

    def _signal(self, number: int, action: Action, at: Instruction) -> Waiting:
        """Do `action` once the pipe's earlier work has ended (ASC-21)."""
        probe = self.launch.probe
        stamp = probe.release(self.name) if probe else None
        if number != _S:
            return self._post(number, (SIGNAL, action, at, stamp))
        action(self.launch, Token(at, (stamp,) if probe else ()))
        return None

    def _wait(self, number: int, flag: Flag, at: Instruction) -> Waiting:
        return self.take(flag) if number == _S else self._post(number, (WAIT, flag, at, None))

    def _no_pipe(self, number: int) -> Fault:
        name = Pipe(number).name if number in range(len(Pipe)) else number
        return Fault(f"an {'AIC' if self.core.is_cube else 'AIV'} has no pipe {name} (ASC-2)")

    def _check_pipe(self, number: int) -> None:
        if number != _S and number not in self.pipes:
            raise self._no_pipe(number)

    # Commands.

    def _shared_command(self, at: Instruction, command: Any, registers: list[int]) -> Waiting:
        registers[at.result] = 1
        if at.engine == _PIPE:
            return self._command(at, command, registers)
        if at.engine != Engine.SELF:
            raise Fault(f"this device has no engine {at.engine}")
        return self._run_alone(at, command, registers)

    async def _run_alone(self, at: Instruction, command: Any, registers: list[int]) -> None:
        await self.drain()
        await self._post_all(self._plan(at, command), at)
        await self.drain()

    def _command(self, at: Instruction, command: Any, _: list[int]) -> Waiting:
        """Most commands repeat, in each trip and on each core, so they are checked only once."""
        key = (command.__class__, command, self._function)
        works = self._plans.get(key)
        if works is None:
            if len(self._plans) >= _REMEMBERED_PLANS:
                self._plans.clear()
            works = self._plans[key] = self._plan(at, command)
        return self._post_work(works[0], at) if len(works) == 1 else self._post_all(works, at)

    def _plan(self, at: Instruction, command: Any) -> list[Work]:
        def report(kind: str, message: str) -> None:
            self.context.report(kind, message, at)

        bench = Bench(self.launch.config, self.memory, self.core.is_cube, report)
        if command.__class__ not in _PLANNERS:
            return vector.plan_vector(bench, command, self._function)
        if self._function is not None:
            raise Fault("a vector function holds only vector commands")
        return _PLANNERS[command.__class__](bench, command)

    def _post_work(self, work: Work, at: Instruction) -> Waiting:
        self.at = at
        probe = self.launch.probe
        ticket = probe.issue(self) if probe else None
        return self._post(work.pipe, (RUN, work, at, (self.origin(), ticket)))

    async def _post_all(self, works: list[Work], at: Instruction) -> None:
        for work in works:
            if waiting := self._post_work(work, at):
                await waiting

    def _begin_function(self, _: Instruction, packet: ascend.BeginFunction, __: object) -> None:
        if self._function is not None:
            raise Fault("vector functions do not nest")
        self._function = vector.begin_function(
            self.launch.config, packet.threads, self.launch.kernel.simt_ub_bytes
        )

    def _end_function(self, *_: object) -> None:
        self._function = None

    # Order within the core.

    def _set_flag(self, at: Instruction, packet: ascend.SetFlag, _: object) -> Waiting:
        event = self.core.events.get(packet) or self._new_event(*packet)
        return self._signal(packet[0], event.give, at)

    def _wait_flag(self, at: Instruction, packet: ascend.WaitFlag, _: object) -> Waiting:
        return self._wait(packet[1], self.core.events.get(packet) or self._new_event(*packet), at)

    def _new_event(self, source: int, target: int, number: int) -> Event:
        self._check_pipe(source)
        self._check_pipe(target)
        pair, ends = f"{Pipe(source).name}->{Pipe(target).name}", {source, target}
        limited = self.core.is_cube and not self.launch.config.sync.all_events
        if source == target or (limited and (_S in ends or ends == {Pipe.M, Pipe.MTE3})):
            raise Fault(f"this core has no {pair} events (ASC-25)")
        if not 0 <= number < EVENT_IDS:
            raise Fault(f"event ids are 0 to {EVENT_IDS - 1}, not {number} (ASC-20)")
        event = Event(f"event {pair} {number} of {self.name}")
        self.core.events[source, target, number] = event
        return event

    def _barrier(self, at: Instruction, packet: ascend.PipeBarrier, _: object) -> Waiting:
        if packet.pipe == _S:
            raise Fault("a barrier on S alone does not exist (ASC-19)")
        if packet.pipe == Pipe.ALL:
            return self.drain()
        return self._post(packet.pipe, (BARRIER, None, at, None))

    def _lock(self, at: Instruction, packet: ascend.Lock, _: object) -> Waiting:
        self._check_mutex(*packet)
        used, released = packet.id in self._released, self._released.get(packet.id)
        if used and released is None:
            raise Fault(f"mutex {packet.id} is locked again before it is unlocked (ASC-39)")
        self._released[packet.id] = None
        return self._wait(packet.pipe, released, at) if released else None

    def _unlock(self, at: Instruction, packet: ascend.Unlock, _: object) -> Waiting:
        self._check_mutex(*packet)
        if self._released.get(packet.id, True) is not None:
            raise Fault(f"mutex {packet.id} is not locked (ASC-39)")
        released = self._released[packet.id] = Flag(f"mutex {packet.id} of {self.name}")
        return self._signal(packet.pipe, released.give, at)

    def _check_mutex(self, pipe: int, number: int) -> None:
        self._check_pipe(pipe)
        if not (self.launch.config.sync.mutexes and 0 <= number < MUTEX_IDS):
            raise Fault(f"this device has no mutex {number} (ASC-39)")

    # Order between cores.

    def _cross_set(self, at: Instruction, packet: ascend.CrossSet, _: object) -> Waiting:
        rendezvous = self.launch.cross.rendezvous(self.member, packet.mode, packet.id)
        return self._signal(packet.pipe, functools.partial(rendezvous.arrive, self.member), at)

    def _cross_wait(self, at: Instruction, packet: ascend.CrossWait, _: object) -> Waiting:
        """ASC-33."""
        self._check_pipe(packet.pipe)
        counter = self.launch.cross.counter(self.member, packet.mode, packet.id)
        return self._wait(packet.pipe if self.launch.config.sync.pipe_waits else _S, counter, at)

    def _atomic_add(self, at: Instruction, packet: ascend.AtomicAdd, _: object) -> Waiting:
        pipe, address, value = packet
        if not 0 <= address <= OFFSET_MASK or address % 4:
            raise Fault("an atomic add needs an aligned word of GM")
        self.memory.check(word := Region(address, 4), "write")

        def add(launch: "Launch", token: Token) -> None:
            launch.context.refuse_if_skipped(word)
            total = (int.from_bytes(self.memory.read(word).tobytes(), "little") + value) % 2**32
            self.memory.write(word, np.array([[total]], "<u4").view(np.uint8))
            if launch.probe:  # Not in the pipe's name, since that has started later work by now.
                adder = f"{self.name}.{Pipe(pipe).name.lower()}.atomic"
                for stamp in token.stamps:
                    launch.probe.acquire(adder, stamp)
                launch.probe.added(adder, self.memory, address, total)

        return self._signal(pipe, add, at)
