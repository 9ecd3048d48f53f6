"""`fuse`: decide how some independent tasks run best together, and run them so."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.umd.ascend.device import AscendDevice
from accelemu.umd.compiler.frontend.signature import array_of
from accelemu.umd.device import Device
from accelemu.umd.fusion.ascend import AscendTuner
from accelemu.umd.fusion.hexagon.tuner import HexagonTuner
from accelemu.umd.fusion.plan import Buffers, Fence, Plan
from accelemu.umd.fusion.policies import POLICIES, FusionPolicy
from accelemu.umd.fusion.task import Task, check_independent, named_apart
from accelemu.umd.fusion.tuner import TRIALS, Tuner
from accelemu.umd.fusion.xdna import XdnaTuner
from accelemu.umd.hexagon.device import HexagonDevice
from accelemu.umd.xdna.device import XdnaDevice

_TUNERS: dict[type[Device], type[Tuner]] = {
    HexagonDevice: HexagonTuner,
    AscendDevice: AscendTuner,
    XdnaDevice: XdnaTuner,
}


@attrs.frozen
class Fusion:
    """What `fuse` has decided."""

    declined: bool
    """Whether fusing was no faster. The tasks then run in the fastest way that is not fused."""
    times: Mapping[str, int]
    """What each strategy took on the device, in picoseconds."""
    _device: Device
    _plan: Plan

    def launch(self) -> contextlib.AbstractAsyncContextManager[Sequence[Fence]]:
        """Submit the tasks, and give a fence for each. Arrays are filled in when the block ends."""
        return launched(self._device, self._plan)

    async def run(self) -> None:
        async with self.launch():
            pass


async def fuse(
    device: Device,
    *tasks: Task,
    policy: str | type[FusionPolicy] | None = None,
    force: bool = False,
) -> Fusion:
    """Time the tasks alone and together on copies of their operands, and keep the fastest plan."""
    named = named_apart(tasks)
    check_independent(named)
    tuner = tuner_for(device, policy)
    async with uploaded(device, named, copies=True) as buffers:
        tuning = await tuner.tune(named, buffers)
    times = {strategy: trial.recording.time for strategy, trial in tuning.trials.items()}
    plan = tuning.trials["forced" if force else "fused"].plan
    return Fusion(tuning.declined and not force, times, device, plan)


def tuner_for(
    device: Device, policy: str | type[FusionPolicy] | None = None, trials: int = TRIALS
) -> Tuner:
    kinds = [tuner for family, tuner in _TUNERS.items() if isinstance(device, family)]
    if not kinds:
        raise InputError(f"fusion needs a Hexagon, Ascend or XDNA device, not {device.name}")
    if policy is None:
        return kinds[0](device, POLICIES, trials)
    if kinds[0] is not HexagonTuner:
        raise InputError(f"a fusion policy shares out HVX threads, and {device.name} has none")
    if isinstance(policy, str):
        if policy not in POLICIES:
            raise InputError(f"unknown fusion policy '{policy}'; {did_you_mean(policy, POLICIES)}")
        return HexagonTuner(device, {policy: POLICIES[policy]}, trials)
    if not (isinstance(policy, type) and issubclass(policy, FusionPolicy)):
        raise InputError(f"a fusion policy is a subclass of FusionPolicy, not {policy!r}")
    return HexagonTuner(device, {policy.__name__: policy}, trials)


@contextlib.asynccontextmanager
async def uploaded(
    device: Any, tasks: Sequence[Task], *, copies: bool = False
) -> AsyncIterator[Buffers]:
    """A buffer for each operand. Those that are buffers already are used, unless `copies`."""
    async with contextlib.AsyncExitStack() as stack:

        async def buffer(operand: Any) -> Any:
            if copies or isinstance(operand, np.ndarray):
                return await stack.enter_async_context(await device.upload(array_of(operand)))
            return operand

        buffers = []
        for task in tasks:
            buffers.append([await buffer(operand) for operand in task.operands])
        yield buffers


@contextlib.asynccontextmanager
async def launched(device: Device, plan: Plan) -> AsyncIterator[Sequence[Fence]]:
    async with uploaded(device, plan.tasks) as buffers:
        async with plan.launched(device, buffers) as fences:
            yield fences
        for task, own in zip(plan.tasks, buffers, strict=True):
            for at in task.writes:
                if own[at] is not task.operands[at]:
                    task.operands[at][...] = own[at].array
