"""The card as the driver holds it: probing, its DBCs, and the restart of a crashed workload."""

import errno
import functools
from collections.abc import Iterator

from accelemu.firmware.platform.bus import BusDevice
from accelemu.firmware.profile import Profile
from accelemu.kmd.drivers.qaic.buffer import QaicBuffer
from accelemu.kmd.drivers.qaic.channel import ControlChannel
from accelemu.kmd.drivers.qaic.config import QaicConfig
from accelemu.kmd.drivers.qaic.dbc import Dbc
from accelemu.kmd.drivers.qaic.file import QaicFile
from accelemu.kmd.drivers.qaic.manage import manage
from accelemu.kmd.drm import Device, DrmFile
from accelemu.kmd.kernel import Ioctl, Kernel, Process
from accelemu.kmd.mm.dma_buf import DmaBuf
from accelemu.kmd.mm.gem import GemObject
from accelemu.uapi import abi, qaic
from accelemu.uapi.clock import SEC

_PCI_VENDOR, _PCI_DEVICE = 0x17CB, 0xA100


class QaicDevice(Device):
    """It cannot be opened until `probe` has brought the card online."""

    driver = module = "qaic"
    description = "Qualcomm Cloud AI Accelerators"
    version = (0, 0, 0)
    has_syncobjs = False
    ioctls = (
        Ioctl(abi.DRM_IOCTL_QAIC_MANAGE, manage),
        Ioctl(abi.DRM_IOCTL_QAIC_CREATE_BO, QaicFile.create_bo),
        Ioctl(abi.DRM_IOCTL_QAIC_MMAP_BO, QaicFile.mmap_bo),
        Ioctl(abi.DRM_IOCTL_QAIC_ATTACH_SLICE_BO, QaicFile.attach_slice_bo),
        Ioctl(abi.DRM_IOCTL_QAIC_EXECUTE_BO, QaicFile.execute_bo),
        Ioctl(abi.DRM_IOCTL_QAIC_PARTIAL_EXECUTE_BO, QaicFile.partial_execute_bo),
        Ioctl(abi.DRM_IOCTL_QAIC_WAIT_BO, QaicFile.wait_bo),
        Ioctl(abi.DRM_IOCTL_QAIC_PERF_STATS_BO, QaicFile.perf_stats_bo),
        Ioctl(abi.DRM_IOCTL_QAIC_DETACH_SLICE_BO, QaicFile.detach_slice_bo),
    )

    def __init__(self, kernel: Kernel, profile: Profile, bus: BusDevice) -> None:
        super().__init__(kernel, profile)
        self.config = profile.section(QaicConfig)
        self.bus = bus
        self.pci_address = f"0000:{kernel.next_id('qaic bus', 0x41):02x}:00.0"
        self.publish_pci(_PCI_VENDOR, _PCI_DEVICE, revision=0)
        self.channel = ControlChannel(bus, self.config.control_timeout_s * SEC, self._restart_step)
        self.dbcs = [Dbc(self, index) for index in range(abi.QAIC_DBC_COUNT)]
        self._offline = "it has not been probed"
        for dbc in self.dbcs:
            path = f"/sys/class/accel/{self.name}/{dbc.name}_state"
            kernel.add_text_file(path, functools.partial(_show_state, dbc), privileged=False)
        bus.enable(self.name, self.unplug)

    async def probe(self) -> None:
        """Ask for the card's protocol, and whether it wants CRCs (QAIC-12)."""
        query = qaic.transaction("qaic_manage_trans_status_to_dev", abi.QAIC_TRANS_STATUS_TO_DEV)
        exchange = self.channel.send(0, [query])
        while exchange.pending:
            await exchange.ended.wait(exchange)
        answer = exchange.reply[0][1] if exchange.reply else b""
        status = qaic.parse("qaic_manage_trans_status_from_dev", answer)
        if exchange.error is not None:
            self._offline = str(exchange.error.strerror)
        elif (status.major, status.minor) != (abi.QAIC_WIRE_MAJOR, abi.QAIC_WIRE_MINOR):
            self._offline = f"control protocol {status.major}.{status.minor} is not supported"
        else:
            wants_crc = bool(status.status_flags & abi.QAIC_WIRE_FLAG_CRC)
            self.channel.sends_crc = self.channel.checks_crc = wants_crc
            self._offline = ""
        if self._offline:
            self.log(f"the card stays offline: {self._offline}")

    def dbc(self, index: int, error: int = errno.EINVAL) -> Dbc:
        if index >= len(self.dbcs):
            raise OSError(error, f"there is no DBC {index}")
        return self.dbcs[index]

    def open(self, caller: Process, flags: int) -> DrmFile:
        if self._offline:
            raise OSError(errno.ENODEV, f"{self} is offline: {self._offline}")
        return QaicFile(self, caller, flags)

    def import_buffer(self, dma_buf: DmaBuf) -> GemObject:
        return QaicBuffer(self, dma_buf.gem.size, imported=dma_buf)

    def context_owners(self) -> dict[str, Process]:
        return {dbc.context: dbc.owner.opener for dbc in self.dbcs if dbc.owner}

    def abort(self, error: int) -> None:
        self.bus.disable()
        self.channel.abort()
        for dbc in self.dbcs:
            dbc.release()

    def show_state(self) -> Iterator[str]:
        for dbc in self.dbcs:
            yield from dbc.show_state()
        for exchange in self.channel.exchanges.values():
            yield f"waiting for {exchange}"

    def _restart_step(self, index: int, state: int) -> None:
        """Subsystem restart: one workload has crashed, and the card is clearing up (QAIC-27)."""
        dbc = self.dbcs[index]
        dbc.set_state(state)
        if state == abi.QAIC_DBC_STATE_BEFORE_SHUTDOWN:
            self.log(f"the workload on {dbc} crashed; it belonged to {dbc.owner or 'nobody'}")
            dbc.release(errno.EPIPE)
        elif state == abi.QAIC_DBC_STATE_AFTER_POWER_UP:
            dbc.set_state(abi.QAIC_DBC_STATE_IDLE)


def _show_state(dbc: Dbc) -> str:
    return f"{dbc.state}\n"
