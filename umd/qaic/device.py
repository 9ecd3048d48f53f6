"""A Cloud AI 100, with workloads of your own programs and an operator built on them."""

from typing import Any, Self

import numpy.typing as npt

from accelemu.uapi import InputError, Syscalls, abi
from accelemu.uapi.clock import MS, SEC
from accelemu.umd.arrays import Array
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.device import Device
from accelemu.umd.hexagon.target import Target
from accelemu.umd.matmul import MatmulSpec
from accelemu.umd.qaic.card import Card, CardError
from accelemu.umd.qaic.image import Program
from accelemu.umd.qaic.matmul import SplitMatmul
from accelemu.umd.qaic.workload import CardLayout, Workload, as_bytes

_PATIENCE = 5 * SEC
"""How long an operator waits for a rival to give an NSP back."""


class QaicDevice(Device):
    MATMUL_TYPES = ("fp16", "int8")

    def __init__(self, card: Card, resources: Any) -> None:
        super().__init__(card.process, card.fd, "the Cloud AI 100")
        self.card = card
        self.nsps: int = resources.nsps
        self.target = Target(resources.hvx_threads, resources.vtcm_bytes, resources.dma_field_bits)

    @classmethod
    async def open(cls, process: Syscalls, fd: int) -> Self:
        card = Card(process, fd)
        return cls(card, await card.resources())

    async def close(self) -> None:
        while self.card.buffers:  # A mapping would keep the file open, and its NSPs taken.
            await self.process.munmap(self.card.buffers.pop().mapping)
        self.card.fd = -1
        await super().close()

    async def load(
        self,
        program: CommandBuilder | bytes,
        layout: CardLayout,
        *,
        nsps: int = 1,
        constants: npt.ArrayLike = b"",
    ) -> Workload:
        """Load a program for `nsps` NSPs. Its arguments 0 and 1 are an NSP's rank, and `nsps`."""
        if not 1 <= nsps <= self.nsps:
            raise InputError(f"nsps must be from 1 to {self.nsps}, not {nsps}")
        programs = [Program(bytes(program), (at, nsps)) for at in range(nsps)]
        return await Workload.load(self.card, programs, layout, as_bytes(constants))

    async def noop(self, jobs: int = 1) -> None:
        """Run an empty program on one NSP, with no input and no output."""
        async with await self.load(b"", CardLayout(0, 0)) as workload:
            for _ in range(jobs):
                await workload.run()

    async def _matmul(self, spec: MatmulSpec, a: Array, b: Array) -> Array:
        """It takes all the idle NSPs that it can use, and only for as long as it runs."""
        clock = self.process.clock
        deadline = clock.now + _PATIENCE
        while True:
            idle = (await self.card.resources()).free_nsps
            if idle or clock.now >= deadline:
                try:
                    return await self._multiply(SplitMatmul(spec, self.target, idle or 1), a, b)
                except CardError as refusal:
                    if refusal.status != abi.ACCELEMU_QAIC_NO_NSP or clock.now >= deadline:
                        raise
            await clock.sleep(MS)

    async def _multiply(self, split: SplitMatmul, a: Array, b: Array) -> Array:
        workload = await Workload.load(self.card, split.programs(), split.layout, split.pack_b(b))
        async with workload:
            return split.unpack(await workload.run(split.pack_a(a)))
