"""A system on a chip: five native devices, each with its own node and IOMMU domain, and one DDR."""

import functools
from collections.abc import Callable

import attrs

from accelemu.firmware import gpu, soc, systolic
from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.core import Core
from accelemu.firmware.engines.bandwidth import Pool, gbps
from accelemu.firmware.profile import Profile
from accelemu.firmware.systolic.config import DdrConfig
from accelemu.kmd.kernel import Kernel
from accelemu.tools.families._native import NATIVE_SECTIONS, NativeHardware, boot_native

SECTIONS = tuple(dict.fromkeys((*NATIVE_SECTIONS, *soc.BLOCKS, *gpu.SECTIONS, *systolic.SECTIONS)))


def boot(kernel: Kernel, profile: Profile, options: BootOptions) -> list[NativeHardware]:
    """The NPU comes first, since that is the device which a workload opens."""
    ddr = Pool(kernel.sim, gbps(profile.section(DdrConfig).gbps))

    def boot_one(name: str, family: str, core: Callable[..., Core]) -> NativeHardware:
        own = attrs.evolve(profile, name=f"{profile.name}-{name}", family=family)
        return boot_native(
            kernel, own, lambda dev: core(kernel.sim, dev, own, options, ddr), accel=name != "gpu"
        )

    return [
        boot_one("npu", "systolic", systolic.SystolicCore),
        boot_one("gpu", "gpu", gpu.GpuCore),
        *(boot_one(b.TABLE, "soc", functools.partial(soc.BlockCore, b)) for b in soc.BLOCKS),
    ]
