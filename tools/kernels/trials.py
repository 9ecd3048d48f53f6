"""Runs variants of one launch, each on a fresh machine so that none finds another's caches warm."""

from collections.abc import Collection, Iterator
from typing import Any

import attrs
import numpy as np
import trio

from accelemu.firmware.profile import Profile
from accelemu.firmware.sim import VirtualClock
from accelemu.tools.kernels.launches import KernelLaunch
from accelemu.tools.machine import open_machine
from accelemu.tools.run.activity import Activity
from accelemu.tools.run.target import only_error
from accelemu.umd import JobError
from accelemu.umd.compiler import CompileError, Program


@attrs.frozen(eq=False)
class Trial:
    device_time: int | None = None
    arrays: list[Any] | None = None
    """The arguments afterwards, unless the run was timing-only."""
    findings: tuple[str, ...] = ()
    error: str = ""
    unchanged: bool = False
    """Whether switching its pass off left the program as it was."""

    def difference(self, other: "Trial") -> float | None:
        """The largest between their elements. NaN equals NaN, and is far from all else."""
        if self.arrays is None or other.arrays is None:
            return None
        largest = 0.0
        for pair in zip(self.arrays, other.arrays, strict=True):
            a, b = (np.asarray(each).astype(np.float64) for each in pair)
            differ = (a != b) & ~(np.isnan(a) & np.isnan(b))
            gaps = np.nan_to_num(np.abs(a[differ] - b[differ]), nan=np.inf)
            largest = max(largest, float(gaps.max(initial=0)))
        return largest


@attrs.frozen
class Rig:
    launch: KernelLaunch
    profile: Profile
    seed: int
    timing_only: bool

    def run(self, program: Program, *, check: bool = False) -> Trial:
        activity, arguments = Activity(), self.launch.program_arguments()

        async def boot() -> tuple[str, ...]:
            async with open_machine(
                self.profile,
                seed=self.seed,
                timing_only=self.timing_only,
                sinks=[activity],
                check=check,
            ) as machine:
                await program.run(await machine.open_device(), *arguments)
            return tuple(map(str, machine.findings)) if check else ()

        try:
            findings = trio.run(boot, clock=VirtualClock())
        except Exception as error:
            if not isinstance(leaf := only_error(error), JobError):
                raise leaf from None
            return Trial(error=str(leaf))
        return Trial(activity.device_time, None if self.timing_only else arguments, findings)

    def ablate(self, disabled: Collection[str]) -> Iterator[tuple[str | None, Trial]]:
        """The whole pipeline, and then each pass off. Equal programs are run only once."""
        whole = self.launch.compile(disabled)
        first = self.run(whole)
        trials = {whole.ir(): attrs.evolve(first, unchanged=True)}
        yield None, first
        for name in (name for name in whole.passes if name not in disabled):
            try:
                program = self.launch.compile([*disabled, name])
            except CompileError as error:
                yield name, Trial(error=error.message)
                continue
            if (text := program.ir()) not in trials:
                trials[text] = self.run(program)
            yield name, trials[text]
