"""A machine: a kernel and its devices in virtual time, ready to run processes."""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from accelemu.firmware.control.unit import BootOptions, Op
from accelemu.firmware.profile import DEFAULT_DEVICE, Profile, Value, keys_of, load_profile
from accelemu.firmware.sim import open_simulator
from accelemu.firmware.sim.faults import Injection
from accelemu.kmd import PlacementPolicy, Policy
from accelemu.kmd.drivers.amdxdna import AmdxdnaDevice
from accelemu.kmd.fence import sw_sync
from accelemu.kmd.kernel import Host, Kernel, Process
from accelemu.kmd.wait_for import explain_waits
from accelemu.tools.check.findings import Finding
from accelemu.tools.check.host import Checker
from accelemu.tools.check.stops import Stop
from accelemu.tools.families import family_of, sections_of
from accelemu.tools.faults import Faults, arm, parse_faults
from accelemu.tools.trace.export import record
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.trace.tracer import Sink
from accelemu.umd.loader import open_device


class Machine:
    """Make one with `open_machine`."""

    def __init__(self, kernel: Kernel, profiles: Sequence[Profile], timing_only: bool) -> None:
        self.kernel = kernel
        self.sim = kernel.sim
        self.profiles = list(profiles)
        self.hardware: list[object] = []
        """For each device, what its family returned from `boot`."""
        self.timing_only = timing_only
        self._ops: dict[int, Op] = {}
        probe = kernel.trace.probe
        self._checker = probe if isinstance(probe, Checker) else None

    async def boot(self) -> None:
        sw_sync.register(self.kernel)
        self.sim.hangs.explain = functools.partial(explain_waits, self.kernel)
        options = BootOptions(self.timing_only, self._ops, self._checker)
        for profile in self.profiles:
            booted = family_of(profile).boot(self.kernel, profile, options)
            booted = await booted if inspect.isawaitable(booted) else booted
            self.hardware += booted if isinstance(booted, list) else [booted]

    @property
    def now(self) -> int:
        """Virtual time, in picoseconds."""
        return self.sim.now

    @property
    def nodes(self) -> list[str]:
        """The path to open for each device, in order."""
        return [device.node for device in self.kernel.devices]

    @property
    def check(self) -> bool:
        """Whether it was opened with `check=True`."""
        return self._checker is not None

    @property
    def findings(self) -> list[Finding]:
        """The bugs that the checker has found so far, oldest first."""
        return self._checking("findings").reporter.findings.all()

    def stop_at(
        self,
        *,
        line: int | str | None = None,
        label: str | None = None,
        op: str | None = None,
        hit: int = 1,
        time: float | None = None,
        then: Callable[[Stop], object] | None = None,
    ) -> Stop:
        """Keep every scratchpad as it is after a command, or at `time` seconds from boot.

        The command is the `hit`-th to match all that is given of its `line` (12 or "kernel.py:12"),
        `label` and `op`. The machine stands still while `then(stop)` runs.
        """
        if self.timing_only:
            raise InputError("a stop shows values, which a timing-only run does not compute")
        return self._checking("stops").stops.add(time, line, label, op, hit, then)

    def _checking(self, what: str) -> Checker:
        if self._checker is None:
            raise InputError(f"{what} need the checker: open_machine(check=True), or --check")
        return self._checker

    def process(self, name: str = "client", *, privileged: bool = False) -> Process:
        return Process(self.kernel, name, privileged=privileged)

    def index_of(self, device: int | str) -> int:
        """The place in `nodes` of the first device with this name, such as `gpu` or `soc-isp`."""
        names = [each.profile.name for each in self.kernel.devices]
        if not isinstance(device, str):
            if not 0 <= device < len(names):
                raise InputError(f"there is no device {device}: the machine has {len(names)}")
            return device
        if device not in names:
            raise InputError(f"there is no device '{device}'; {did_you_mean(device, names)}")
        return names.index(device)

    async def open_device(self, device: int | str = 0, *, process: Process | None = None) -> Any:
        """The runtime's `Device`, by index or name, opened by `process` or else by a new one."""
        index = self.index_of(device)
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

    def inject(self, *faults: str | Path) -> None:
        """Arm faults, such as `"hang:nth=3"` or a TOML file of them. They count from now."""
        arm(self.kernel, parse_faults(faults))

    @property
    def faults(self) -> list[Injection]:
        """Each fault that has been armed. Its `struck` says how often it has happened."""
        return list(self.sim.faults.injections)

    @property
    def coredumps(self) -> list[str]:
        """For each of the latest job timeouts, who was waiting for what."""
        return list(self.kernel.coredumps)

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


def trace_header(profiles: Sequence[Profile], seed: int, timing_only: bool) -> dict[str, Any]:
    described = [profile.as_dict() for profile in profiles]
    return {"seed": seed, "timing_only": timing_only, "profiles": described}


@contextlib.asynccontextmanager
async def open_machine(
    *devices: str | Path | Profile,
    seed: int = 0,
    overrides: Mapping[str, Value] | None = None,
    trace: str | Path | None = None,
    timing_only: bool = False,
    check: bool = False,
    policy: str | type[Policy] | None = None,
    sinks: Iterable[Sink] = (),
    faults: Faults = (),
) -> AsyncIterator[Machine]:
    """Boot devices, given by profile name or file, for the length of the block.

    `overrides` replaces figures of the profiles, and the first one's `[host]` sets the host's
    costs. `trace` names a file to record to, for Perfetto if it ends in `.pftrace`, and each of
    `sinks` is called with every event's time and the event. With `timing_only` the engines take
    their time but skip their arithmetic. With `check`, races and other misuse are gathered in
    `machine.findings`. `faults` are armed once it has booted.
    """
    profiles, injections = load_profiles(devices, overrides), parse_faults(faults)
    with contextlib.ExitStack() as stack:
        if trace is not None:
            header = trace_header(profiles, seed, timing_only)
            sinks = [*sinks, stack.enter_context(record(Path(trace), header))]
        async with open_simulator(seed) as sim:
            if check:
                sim.trace.probe = Checker(sim)
            for sink in sinks:
                sim.trace.attach(sink)
            kernel = Kernel(sim, profiles[0].section(Host))
            stack.callback(kernel.ram.close)
            machine = Machine(kernel, profiles, timing_only)
            if policy is not None:
                machine.set_policy(policy)
            await machine.boot()
            arm(kernel, injections)
            yield machine
