"""One NPU: probing it, the lock over its contexts, and what it shows in sysfs and the dump."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

import attrs

from accelemu.firmware.platform.bus import BusDevice
from accelemu.firmware.platform.sva import PasidTable
from accelemu.firmware.platform.xdna import Feature, Geometry, features_of
from accelemu.firmware.profile import Profile
from accelemu.firmware.sim import Mutex
from accelemu.kmd.drivers.amdxdna import ioctls, queries
from accelemu.kmd.drivers.amdxdna.buffers import Buffer
from accelemu.kmd.drivers.amdxdna.chips import CHIPS, AmdxdnaConfig
from accelemu.kmd.drivers.amdxdna.context import HwContext
from accelemu.kmd.drivers.amdxdna.file import AmdxdnaFile
from accelemu.kmd.drivers.amdxdna.management import Management
from accelemu.kmd.drivers.amdxdna.power import Power
from accelemu.kmd.drivers.amdxdna.solver import Solver, describe_columns
from accelemu.kmd.drm import Device
from accelemu.kmd.kernel import Kernel, Process
from accelemu.kmd.mm.dma_buf import DmaBuf
from accelemu.kmd.placement import PlacementPolicy, linux_placement
from accelemu.uapi import abi
from accelemu.uapi.errors import InputError

TIME_QUOTA_US = 30_000
_PCI_VENDOR = 0x1022
_FIRST_PCI_BUS = 0xC5


@attrs.frozen(eq=False)
class _Holder:
    """Who has the lock. Two with one purpose are still two."""

    purpose: str

    def __str__(self) -> str:
        return self.purpose


class AmdxdnaDevice(Device):
    """Make one, and then `probe` it."""

    driver = "amdxdna_accel_driver"
    module = "amdxdna"
    description = "AMD XDNA DRM implementation"
    version = (0, 10, 0)
    ioctls = (*ioctls.IOCTLS, *queries.IOCTLS)

    # Set by `probe`.
    features: Feature
    solver: Solver
    fw_version: tuple[int, int, int, int]
    aie_version: tuple[int, int]
    tile_info: Any
    """A `struct aie2_tile_info_reply`."""

    def __init__(
        self, kernel: Kernel, profile: Profile, bus: BusDevice, pasids: PasidTable
    ) -> None:
        super().__init__(kernel, profile)
        self.sim = kernel.sim
        self.bus = bus
        self.pasids = pasids
        self.config = profile.section(AmdxdnaConfig)
        self.geometry = profile.section(Geometry)
        self.chip = CHIPS[self.geometry.generation]
        self.pci_address = f"0000:{kernel.next_id('amdxdna', _FIRST_PCI_BUS):02x}:00.1"
        self.management = Management(bus, self.log)
        self.power: Power = Power(self)
        self.placement_policy: PlacementPolicy = linux_placement
        self.clients: list[AmdxdnaFile] = []
        """In the order of opening. Unlike `files`, it keeps one whose contexts are still ending."""
        self.force_preempt: bool = False
        self.frame_preempt: bool | None = None
        """None leaves the firmware to its own default."""
        self.last_progress = 0
        """When any context last sent or ended a command."""
        self.last_reading = (0, [0] * self.geometry.columns)
        """The time and each column's busy time, in nanoseconds, when the sensors were last read."""
        self._lock = Mutex(self.sim, f"the lock of {self.name}")

    async def probe(self) -> None:
        management, geometry = self.management, self.geometry
        if geometry.first_column >= geometry.columns:
            raise InputError(f"{self.profile.origin}: 'npu.first_column' leaves no column to use")
        self.bus.enable(self.name, self.unplug)
        management.start()
        features = features_of(geometry.generation, management.protocol)
        if features is None:
            raise InputError(
                f"{self.profile.origin}: 'firmware.protocol_major' and 'protocol_minor' give "
                f"{'.'.join(map(str, management.protocol))}, which Linux does not drive on "
                f"npu{geometry.generation}"
            )
        self.features = features
        temporal_only = Feature.TEMPORAL_ONLY in features and not self.config.spatial
        self.solver = Solver(self.chip, geometry, temporal_only, self.power.top_level)
        self.power.set_level(self.power.top_level)
        self.power.get()
        await self.configure_firmware()
        reply = await management.call(abi.MSG_OP_GET_FIRMWARE_VERSION, reply="aie2_version_reply")
        self.fw_version = reply.major, reply.minor, reply.patch, reply.build
        reply = await management.call(abi.MSG_OP_QUERY_AIE_VERSION, reply="aie2_version_reply")
        self.aie_version = reply.major, reply.minor
        self.tile_info = await management.call(
            abi.MSG_OP_QUERY_AIE_TILE_INFO, reply="aie2_tile_info_reply"
        )
        self.power.put()
        self.publish_pci(
            _PCI_VENDOR,
            self.chip.device_id,
            self.chip.revision,
            device_type="0",
            vbnv=f"RyzenAI-npu{geometry.generation}",
            fw_version=".".join(map(str, self.fw_version)),
        )

    async def configure_firmware(self) -> None:
        """Give it the settings that it loses with the power."""
        if Feature.TIME_QUOTA in self.features:
            quota = abi.aie2_setting(key=abi.AIE2_PROPERTY_TIME_QUOTA_US, value=TIME_QUOTA_US)
            await self.management.call(abi.MSG_OP_UPDATE_PROPERTY, quota)
        if Feature.PREEMPT in self.features and self.frame_preempt is not None:
            await self.send_frame_preempt(enabled=self.frame_preempt)

    async def send_frame_preempt(self, *, enabled: bool) -> None:
        setting = abi.aie2_setting(key=abi.AIE2_CONFIG_NO_FRAME_PREEMPT, value=not enabled)
        await self.management.call(abi.MSG_OP_SET_RUNTIME_CONFIG, setting)

    def cut_power(self) -> None:
        self.management.stop()
        for context in self.contexts():
            context.link.drop()

    @contextlib.asynccontextmanager
    async def locked(self, purpose: str) -> AsyncIterator[None]:
        """Linux's `dev_lock`. Neither the wait for it nor work under it can be interrupted."""
        holder = _Holder(purpose)
        with self.sim.shielded():
            await self._lock.acquire(holder)
            try:
                yield
            finally:
                self._lock.release(holder)

    @contextlib.asynccontextmanager
    async def awake(self, purpose: str) -> AsyncIterator[None]:
        """`locked`, with the firmware running."""
        self.power.get()
        try:
            async with self.locked(purpose):
                await self.power.resume()
                yield
        finally:
            self.power.put()

    def contexts(self) -> list[HwContext]:
        """Every client's, in the order of opening and then of handles."""
        return [context for file in self.clients for _, context in sorted(file.contexts.items())]

    def describe_columns(self) -> Iterator[str]:
        """Which columns are held, and by whom."""
        owners = {context.name: str(context) for context in self.contexts()}
        for partition in sorted(self.solver.partitions, key=lambda each: each.start):
            holders = ", ".join(owners[each.name] for each in partition.contexts)
            yield f"{describe_columns(partition)} held by {holders}"

    def open(self, caller: Process, flags: int) -> AmdxdnaFile:
        return AmdxdnaFile(self, caller, flags)

    def import_buffer(self, dma_buf: DmaBuf) -> Buffer:
        return Buffer(self, dma_buf.gem.size, abi.AMDXDNA_BO_SHARE, dma_buf)

    def context_owners(self) -> dict[str, Process]:
        return {context.name: context.file.opener for context in self.contexts()}

    def abort(self, error: int) -> None:
        self.cut_power()

    def show_state(self) -> Iterator[str]:
        power = self.power
        mhz = self.chip.h_clocks[power.level]
        yield "suspended" if power.suspended else f"clock level {power.level}, {mhz} MHz"
        yield from self.describe_columns()
