"""Kernels of the families with locks and flags, with each such packet removed in turn.

Those programs cannot be walked without running them. So here the reference hears what the checker
hears, and works the races out the slow way: with sets of commands, sets of bytes and every pair.
"""

import contextlib
import itertools

import numpy as np
import pytest
from ascend_rig import add_kernel, matmul_kernel
from reference_checker import bytes_of, share

from accelemu.firmware.control import decoder
from accelemu.firmware.xdna.array import image
from accelemu.tools import BlockingMachine
from accelemu.tools.check.host import Checker
from accelemu.tools.check.wording import Reporter
from accelemu.uapi.cmd.encoding import pack
from accelemu.uapi.cmd.packets import Nop
from accelemu.uapi.cmd.tiles import SPACE_SHIFT
from accelemu.umd import JobError

SYNCHRONISING = ("Acquire", "Release", "DmaWait", "SetFlag", "WaitFlag", "PipeBarrier", "Cross")
NOP = pack(Nop, ())


class Listener:
    """A `JobProbe` in front of the real one. Its stamps pair that one's with a set of commands."""

    def __init__(self, probe):
        self._probe = probe
        self._known, self._done, self._commands = {}, {}, []

    def __getattr__(self, name):
        return getattr(self._probe, name)

    def release(self, agent):
        return self._probe.release(agent), self._known.get(agent, 0) | self._done.get(agent, 0)

    def acquire(self, agent, stamp):
        if stamp is not None:
            self._probe.acquire(agent, stamp[0])
            self._known[agent] = self._known.get(agent, 0) | stamp[1]

    def run(self, thread, operation, **options):
        self._probe.run(thread, operation, **options)
        self._add(thread.name, thread.memory, operation.sources, [operation.output])

    def issue(self, thread):
        return self._probe.issue(thread), self.release(thread.name), thread.memory

    def start(self, engine, ticket, operation, *, in_order=True):
        self.acquire(engine, ticket[1])
        self._probe.start(engine, ticket[0], operation, in_order=in_order)
        self._add(engine, ticket[2], operation.sources, [operation.output], in_order)
        return self.release(engine)

    def access(self, agent, what, memory, regions, at, *, write):
        regions = list(regions)
        self._probe.access(agent, what, memory, regions, at, write=write)
        self._add(agent, memory, *(([], regions) if write else (regions, [])))

    def races(self):
        pairs = itertools.combinations(enumerate(self._commands), 2)
        return {
            frozenset((a, b))
            for (index, (a, _, reads, writes)), (_, (b, before, their_reads, their_writes)) in pairs
            if not before >> index & 1
            and (
                share(writes, their_writes)
                or share(writes, their_reads)
                or share(reads, their_writes)
            )
        }

    def _add(self, agent, memory, reads, writes, in_order=True):
        def owned(regions):
            return {
                (page >> SPACE_SHIFT and memory.scratchpad(page), page): bits
                for page, bits in bytes_of(regions).items()
            }

        before = self._known.get(agent, 0) | (self._done.get(agent, 0) if in_order else 0)
        self._done[agent] = self._done.get(agent, 0) | 1 << len(self._commands)
        self._commands.append((agent, before, owned(reads), owned(writes)))


def xdna_matmul(device):
    a = np.zeros((32, 384), np.int8)
    device.matmul(a, a.T, tile=(32, 64, 32))


def ascend_add(device):
    device.stream().run(add_kernel(1536, 256, 2), *(device.buffer(3072) for _ in range(3)))


def ascend_matmul(device):
    kernel = matmul_kernel(device, 128, 64, 64, 32)
    device.stream().run(kernel, *(device.buffer((128, 128), np.float16) for _ in range(3)))


@pytest.mark.parametrize(
    ("profile", "kernel"),
    [("xdna-npu1", xdna_matmul), ("ascend-a2", ascend_add), ("ascend-a2", ascend_matmul)],
)
def test_removing_any_lock_or_flag(profile, kernel, monkeypatch):
    listeners, reported, packets, removed = [], set(), {}, []
    begin, decode_one = Checker.begin, decoder._decode_one

    def listen(*args):
        listeners.append(Listener(begin(*args)))
        return listeners[-1]

    def mutate(code, offset):
        instruction, size = decode_one(code, offset)
        if type(instruction.packet).__name__.startswith(SYNCHRONISING):
            packets[code, offset] = None
        if (code, offset) in removed:
            return decode_one(NOP, 0)[0], size
        return instruction, size

    def note(_, memory, a, b):
        reported.add(frozenset((a.event.agent, b.event.agent)))

    def races():
        listeners.clear()
        reported.clear()
        machine = BlockingMachine(profile, check=True, timing_only=True)
        with machine, contextlib.suppress(JobError):  # Many mutants hang, or overflow a lock.
            kernel(machine.open_device())
        assert reported == set().union(*(listener.races() for listener in listeners))
        return bool(reported)

    monkeypatch.setattr(Checker, "begin", listen)
    monkeypatch.setattr(Reporter, "race", note)
    monkeypatch.setattr(decoder, "_decode_one", mutate)
    monkeypatch.setattr(image, "_decode_design", image._decode_design.__wrapped__)  # Uncached.
    assert not races()
    verdicts = []
    for removed[:] in ([packet] for packet in list(packets)):
        verdicts.append(races())
    assert any(verdicts)
