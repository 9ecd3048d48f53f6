"""The Cloud AI 100's back end: Hexagon's code, with the blocks dealt out among the card's NSPs.

The card has no buffers that outlive a run. So a program's arrays lie in one area of a workload's
data, which crosses PCIe in both directions at each launch.
"""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import numpy.typing as npt

from accelemu.uapi.errors import InputError
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.compiler.backends import hexagon
from accelemu.umd.compiler.runtime import launch_native
from accelemu.umd.device import Device
from accelemu.umd.qaic import image
from accelemu.umd.qaic.device import QaicDevice
from accelemu.umd.qaic.workload import CardLayout, Workload, as_bytes

if TYPE_CHECKING:
    from accelemu.umd.compiler.program import Program

_ASSUMED = {
    "dma.ring_capacity": 16,
    "dma.row_cycles": 20,
    "hmx.queue_capacity": 4,
    "hvx.fork_ns": 400,
    "hvx.join_ns": 400,
    "hvx.alu_cycles": 2,
    "dsp.clock_mhz": 1400,
    "ddr.gbps": 16,
}
"""What the card does not tell. The depths are cautious, and the rest only guide choices."""
_ALIGNMENT = 128
_DMA_REACH = 1 << 32


class QaicBackend(hexagon.HexagonBackend):
    def __init__(self, device: QaicDevice) -> None:
        nsp = device.target
        figures = _ASSUMED | {
            "hvx.threads": nsp.threads,
            "vtcm.bytes": nsp.vtcm_bytes,
            "dma.field_bits": nsp.dma_field_bits,
        }
        core: Any = SimpleNamespace(name=device.name, figures=figures)
        super().__init__(core)
        self.target = attrs.evolve(self.target, blocks=device.nsps)

    @classmethod
    def accepts(cls, device: Device) -> bool:
        return isinstance(device, QaicDevice)

    async def launch(
        self, device: Device, program: "Program", arguments: Mapping[str, Any]
    ) -> None:
        assert isinstance(device, QaicDevice)
        area: Any = _Area(device)
        await (await launch_native(area, program, arguments)).wait()


class _InPlace(CardLayout):
    """The output is the input, as the programs leave it."""

    @property
    def output(self) -> int:
        return self.input


@attrs.frozen(eq=False)
class _Buffer:
    array: npt.NDArray[Any]
    address: int

    async def free(self) -> None:
        pass


class _Area:
    """As much of a native device, a stream and an event as the compiler's runtime uses."""

    coherent = True

    def __init__(self, card: QaicDevice) -> None:
        self.device, self._card = self, card
        self._buffers: list[_Buffer] = []
        self._start = self._end = CardLayout(0, 0).input

    async def buffer(self, shape: Any, dtype: npt.DTypeLike = np.uint8) -> _Buffer:
        return await self.upload(np.zeros(shape, dtype))

    async def upload(self, values: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> _Buffer:
        array = np.asarray(values, dtype)
        buffer = _Buffer(array.astype(array.dtype.newbyteorder("="), order="C"), self._end)
        self._end += array.nbytes + -array.nbytes % _ALIGNMENT
        if self._end > _DMA_REACH:
            raise InputError(f"a workload can address {_DMA_REACH - self._start:,} bytes of arrays")
        self._buffers.append(buffer)
        return buffer

    async def launch(self, code: bytes, *args: Any, blocks: int, **_: Any) -> "_Area":
        card, data = self._card.card, np.zeros(self._end - self._start, np.uint8)
        for buffer in self._buffers:
            data[buffer.address - self._start :][: buffer.array.nbytes] = as_bytes(buffer.array)
        words = [each if isinstance(each, int) else each.address for each in args]
        nsps = min((await card.resources()).free_nsps or 1, blocks)
        programs = [
            image.Program(_number(rank, nsps, blocks) + code, words, len(range(rank, blocks, nsps)))
            for rank in range(nsps)
        ]
        workload = await Workload.load(card, programs, _InPlace(data.size, data.size), data[:0])
        async with workload:
            data = await workload.run(data)
        for buffer in self._buffers:
            stored = data[buffer.address - self._start :][: buffer.array.nbytes]
            buffer.array[...] = stored.view(buffer.array.dtype).reshape(buffer.array.shape)
        return self

    async def wait(self) -> None:
        pass


def _number(rank: int, nsps: int, blocks: int) -> bytes:
    """Code that turns the index of a block on one NSP into its index in the launch."""
    cb = CommandBuilder()
    cb.assign(cb.block, cb.block * nsps + rank)
    cb.assign(cb.blocks, blocks)
    return bytes(cb)
