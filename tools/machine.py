"""A machine: a kernel and its devices in virtual time, ready to run processes."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from accelemu.firmware.control.unit import BootOptions, Op
from accelemu.firmware.profile import DEFAULT_DEVICE, Profile, Value, keys_of, load_profile
from accelemu.firmware.sim import open_simulator
from accelemu.kmd import PlacementPolicy, Policy
from accelemu.kmd.drivers.amdxdna import AmdxdnaDevice
from accelemu.kmd.fence import sw_sync
from accelemu.kmd.kernel import Host, Kernel, Process
from accelemu.tools.families import family_of, sections_of
from accelemu.tools.trace.export import record
from accelemu.uapi.errors import InputError
from accelemu.uapi.trace.tracer import Sink
from accelemu.umd import open_device


class Machine:
    """Make one with `open_machine`."""

    def __init__(self, kernel: Kernel, profiles: Sequence[Profile], timing_only: bool) -> None:
        self.kernel = kernel
        self.sim = kernel.sim
        self.profiles = list(profiles)
        self.hardware: list[object] = []
        """What each profile's family returned from `boot`."""
        self.timing_only = timing_only
        self._ops: dict[int, Op] = {}

    async def boot(self) -> None:
        sw_sync.register(self.kernel)
        options = BootOptions(self.timing_only, self._ops)
        for profile in self.profiles:
            booted = family_of(profile).boot(self.kernel, profile, options)
            self.hardware.append(await booted if inspect.isawaitable(booted) else booted)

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

    async def open_device(self, index: int = 0, *, process: Process | None = None) -> Any:
        """The runtime's `Device` for one of `nodes`, opened by `process` or else by a new one."""
        if not 0 <= index < len(self.nodes):
            raise InputError(f"there is no device {index}: the machine has {len(self.nodes)}")
        if process is None:
            await self.sim.sleep(0)  # Tasks that start together must get their pids in one order.
            process = self.process()
        return await open_device(process, self.nodes[index])

    def bind_stand_in(
        self, overlay: bytes, function: Callable[..., object], duration: float
    ) -> None:
        """Have XDNA devices run `function` on a command's buffers in place of this overlay."""
        arrays = [each.array for each in self.hardware if hasattr(each, "array")]
        if not arrays:
            raise InputError("stand-ins replace XDNA overlays, and this machine has no XDNA device")
        for array in arrays:
            array.bind_stand_in(overlay, function, duration)

    def register_op(self, op: Op) -> int:
        """Load a Python op into the firmware. Returns the number for `CommandBuilder.call`."""
        if not inspect.iscoroutinefunction(op):
            raise InputError(f"an op must be an `async def` function, and {op!r} is not")
        number = len(self._ops) + 1
        self._ops[number] = op
        return number

    def set_policy(self, policy: str | type[Policy]) -> None:
        """Make every scheduler use this policy: a built-in one by name, or a class of your own."""
        self.kernel.sched.set_policy(policy)

    def set_placement_policy(self, policy: PlacementPolicy) -> None:
        """Have XDNA devices choose each new context's columns with `policy`, not as Linux does."""
        devices = [each for each in self.kernel.devices if isinstance(each, AmdxdnaDevice)]
        if not devices:
            raise InputError("placement is of XDNA columns, and this machine has no XDNA device")
        for device in devices:
            device.placement_policy = policy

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
        takers = [at for at, profile in enumerate(profiles) if key in keys_of(sections_of(profile))]
        for at in takers or [0]:
            profiles[at] = profiles[at].override({key: value})
    return [profile.checked(sections_of(profile)) for profile in profiles]


@contextlib.asynccontextmanager
async def open_machine(
    *devices: str | Path | Profile,
    seed: int = 0,
    overrides: Mapping[str, Value] | None = None,
    trace: str | Path | None = None,
    timing_only: bool = False,
    policy: str | type[Policy] | None = None,
    sinks: Iterable[Sink] = (),
) -> AsyncIterator[Machine]:
    """Boot devices, given by profile name or file, for the length of the block.

    `overrides` replaces figures of the profiles, and the first one's `[host]` sets the host's
    costs. `trace` names a file to record to, for Perfetto if it ends in `.pftrace`, and each of
    `sinks` is called with every event's time and the event. With `timing_only` the engines take
    their time but skip their arithmetic.
    """
    profiles = load_profiles(devices, overrides)
    with contextlib.ExitStack() as stack:
        if trace is not None:
            header = {
                "seed": seed,
                "timing_only": timing_only,
                "profiles": [profile.as_dict() for profile in profiles],
            }
            sinks = [*sinks, stack.enter_context(record(Path(trace), header))]
        async with open_simulator(seed) as sim:
            for sink in sinks:
                sim.trace.attach(sink)
            kernel = Kernel(sim, profiles[0].section(Host))
            stack.callback(kernel.ram.close)
            machine = Machine(kernel, profiles, timing_only)
            if policy is not None:
                machine.set_policy(policy)
            await machine.boot()
            yield machine
