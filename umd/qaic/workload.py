"""A loaded workload with one input and one output: activate it, then run it as often as you like.

The input's last slice rings the workload's doorbell, and the output waits for a semaphore that the
workload gives. Both are queued in one call, and the channel's order does the rest.
"""

import contextlib
import errno
import math
from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
import numpy.typing as npt
import trio

from accelemu.uapi import InputError, abi
from accelemu.uapi.qaic import FROM_DEVICE, TO_DEVICE, SemaphoreOp
from accelemu.uapi.sizes import round_up
from accelemu.uapi.structs import Bytes
from accelemu.uapi.syscalls import PAGE_SIZE
from accelemu.umd.errors import JobError
from accelemu.umd.qaic.card import Card, CardError, HostBuffer, Slice
from accelemu.umd.qaic.image import CONSTANTS, DATA, Program, build_image

_DONE = SemaphoreOp(abi.QAIC_SEM_INC)
_WHEN_DONE = (SemaphoreOp(abi.QAIC_SEM_WAIT_GT_EQ, val=1, presync=1), SemaphoreOp(abi.QAIC_SEM_DEC))
"""Not WAIT_GT_0: a presync is done once for each host segment (QAIC-25), so it must not take."""
_DOORBELL = DATA
_LONGEST_WAIT_MS = 2**32 - 1


@attrs.frozen
class CardLayout:
    """The sizes of a workload's data, and the card addresses at which its programs find it."""

    input_bytes: int
    output_bytes: int
    scratch_bytes: int = 0

    def __attrs_post_init__(self) -> None:
        if min(self.input_bytes, self.output_bytes, self.scratch_bytes) < 0:
            raise InputError(f"a size is negative in {self}")

    @property
    def constants(self) -> int:
        return CONSTANTS

    @property
    def input(self) -> int:
        return _DOORBELL + PAGE_SIZE

    @property
    def output(self) -> int:
        return self.input + round_up(self.input_bytes, PAGE_SIZE)

    @property
    def scratch(self) -> int:
        return self.output + round_up(self.output_bytes, PAGE_SIZE)

    @property
    def end(self) -> int:
        return self.scratch + self.scratch_bytes


class Workload:
    """Make one with `QaicDevice.load`. It holds card memory until it or the device is closed."""

    def __init__(self, card: Card, layout: CardLayout, nsps: int) -> None:
        self.layout = layout
        self.nsps = nsps
        self._dbc: int | None = None
        self._card = card
        self._image = self._constants = 0
        self._buffers: list[HostBuffer] = []
        self._running = False
        self._abandoned = False
        """Whether a run was cut short, and so may still have its buffers queued."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with trio.CancelScope(shield=True):  # Or a cancelled run would keep its NSPs.
            await self.close()

    @property
    def dbc(self) -> int | None:
        """Its channel, while it is active as far as the runtime knows."""
        ours = self._dbc is not None and self._card.images[self._dbc] == self._image
        return self._dbc if ours else None

    @classmethod
    async def load(
        cls, card: Card, programs: Sequence[Program], layout: CardLayout, constants: Bytes
    ) -> Self:
        image = build_image(programs, layout.end - DATA, doorbell=_DOORBELL, after=[_DONE])
        if probe := card.process.trace.probe:
            for program in programs:
                probe.load(program.code)
        workload = cls(card, layout, len(programs))
        try:
            workload._image = await card.load_image(image)
            if constants.size:
                workload._constants = await card.load_constants(constants)
            for size in (layout.input_bytes, layout.output_bytes):
                workload._buffers.append(await card.create_buffer(max(size, 1)))
        except OSError:
            await workload.close()
            raise
        return workload

    async def activate(self) -> None:
        """Take its NSPs, or raise `OSError`: ENOSPC for too few, ENOMEM for too little memory."""
        if self.dbc is not None:
            return
        if not self._image:
            raise InputError("the workload has been unloaded")
        card, layout = self._card, self.layout
        # Room for both buffers, even if no two of their pages are contiguous.
        sizes = (layout.input_bytes, layout.output_bytes)
        queue_size = sum(round_up(size, PAGE_SIZE) for size in sizes) // PAGE_SIZE + 3
        with trio.CancelScope(shield=True):  # Or nobody would know of the NSPs that it took.
            self._dbc = dbc = await card.activate(self._image, self._constants, queue_size)
            self._abandoned = False
            source, result = self._buffers
            feed = Slice(layout.input, layout.input_bytes, doorbell=_DOORBELL)
            await card.attach(source.handle, dbc, TO_DEVICE, [feed])
            fetch = Slice(layout.output, layout.output_bytes, semaphores=_WHEN_DONE)
            await card.attach(result.handle, dbc, FROM_DEVICE, [fetch])

    async def run(self, data: npt.ArrayLike = b"", *, timeout: float = 60.0) -> Bytes:
        """Send the input, and return the output's bytes. It is activated first if need be.

        The driver detects no hangs, so after `timeout` seconds the runtime stops the workload.
        After that or a crash it raises `JobError`, and the next run activates it afresh.
        """
        source = as_bytes(data)
        if source.size != self.layout.input_bytes:
            raise InputError(
                f"the input must have {self.layout.input_bytes} bytes, not {source.size}"
            )
        if not timeout > 0:
            raise InputError(f"timeout must be above 0, not {timeout}")
        await self._card.process.clock.gate()
        if self._running:
            raise InputError("the workload is still running: it takes one input at a time")
        self._running = True
        try:
            if self._abandoned:
                await self.deactivate()
            await self.activate()
            self._buffers[0].mapping.data[: source.size] = source
            self._abandoned = True
            await self._transfer(timeout)
            self._abandoned = False
        finally:
            self._running = False
        return self._buffers[1].mapping.data[: self.layout.output_bytes].copy()

    async def deactivate(self) -> None:
        """Give its NSPs back. It stays loaded."""
        if (dbc := self.dbc) is not None:
            self._dbc = None
            with contextlib.suppress(PermissionError):  # A crash has done it already.
                await self._card.deactivate(dbc)

    async def close(self) -> None:
        """Unload it, which frees its card memory."""
        if self._card.fd < 0:
            return  # Closing the device has unloaded it.
        await self.deactivate()
        image, constants, self._image, self._constants = self._image, self._constants, 0, 0
        if image:
            await self._card.unload_image(image)
        if constants:
            await self._card.unload_constants(constants)
        while self._buffers:
            await self._card.destroy_buffer(self._buffers.pop())

    async def _transfer(self, timeout: float) -> None:
        card, dbc, (source, result) = self._card, self._dbc, self._buffers
        assert dbc is not None
        timeout_ms = math.ceil(min(timeout * 1000, _LONGEST_WAIT_MS))
        try:
            await card.execute(dbc, source.handle, result.handle)
            await card.wait(dbc, result.handle, timeout_ms)
        except TimeoutError:
            raise JobError(f"no output after {timeout:g} s: {await self._stop(dbc)}") from None
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EPERM):
                raise
            self._dbc = None
            reason = await card.last_crash() or error.strerror
            raise JobError(f"the workload crashed: {reason}") from None

    async def _stop(self, dbc: int) -> str:
        """Deactivate a workload that seems hung, and say what it was waiting for."""
        try:
            await self._card.deactivate(dbc, if_idle=True)
        except CardError as refusal:
            await self.deactivate()
            return refusal.reason
        self._dbc = None
        return "it finished too late"


def as_bytes(data: npt.ArrayLike) -> Bytes:
    array = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.ascontiguousarray(data)
    return array.reshape(-1).view(np.uint8)
