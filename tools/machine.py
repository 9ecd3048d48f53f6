"""A machine: a kernel and its devices in virtual time, ready to run processes."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import attrs

from accelemu.firmware.profile import Profile, Value, load_profile
from accelemu.firmware.sim import open_simulator
from accelemu.kmd.fence import sw_sync
from accelemu.kmd.kernel import Host, Kernel, Process
from accelemu.tools.families import family_of, sections_of

DEFAULT_DEVICE = "hexagon-v79"


class Machine:
    """Make one with `open_machine`."""

    def __init__(self, kernel: Kernel, profiles: Sequence[Profile]) -> None:
        self.kernel = kernel
        self.sim = kernel.sim
        self.profiles = list(profiles)
        self.hardware: list[object] = []
        """What each profile's family returned from `boot`."""

    @property
    def now(self) -> int:
        """Virtual time, in picoseconds."""
        return self.sim.now

    @property
    def nodes(self) -> list[str]:
        """The path to open for each device, in order."""
        return [device.node for device in self.kernel.devices]

    def process(self, name: str = "client", *, privileged: bool = False) -> Process:
        return Process(self.kernel, name, privileged=privileged)

    def dump(self) -> str:
        """Queues, fences, buffers and mappings as they stand, as text. It takes no virtual time."""
        return self.kernel.dump()

    def dmesg(self) -> list[str]:
        """What the drivers have logged."""
        return list(self.kernel.messages)


def load_profiles(
    devices: Sequence[str | Path | Profile], overrides: Mapping[str, Value] | None = None
) -> list[Profile]:
    """Checked profiles. An override goes to each that has its key, and one must."""
    profiles = [
        device if isinstance(device, Profile) else load_profile(device)
        for device in devices or (DEFAULT_DEVICE,)
    ]
    for key, value in (overrides or {}).items():
        takers = [at for at, profile in enumerate(profiles) if key in _keys(profile)]
        for at in takers or [0]:
            profiles[at] = profiles[at].override({key: value})
    for profile in profiles:
        profile.validate(sections_of(profile))
    return profiles


@contextlib.asynccontextmanager
async def open_machine(
    *devices: str | Path | Profile, seed: int = 0, overrides: Mapping[str, Value] | None = None
) -> AsyncIterator[Machine]:
    """Boot profiles given by name, file or object. The first one's `[host]` sets the host's costs."""
    profiles = load_profiles(devices, overrides)
    async with open_simulator(seed) as sim:
        kernel = Kernel(sim, profiles[0].section(Host))
        with contextlib.closing(kernel.ram):
            sw_sync.register(kernel)
            machine = Machine(kernel, profiles)
            for profile in profiles:
                booted = family_of(profile).boot(kernel, profile)
                machine.hardware.append(await booted if inspect.isawaitable(booted) else booted)
            yield machine


def _keys(profile: Profile) -> set[str]:
    return {
        f"{section.TABLE}.{field.name}"
        for section in sections_of(profile)
        for field in attrs.fields(section)  # type: ignore[arg-type]
    }
