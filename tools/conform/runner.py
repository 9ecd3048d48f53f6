"""Runs one case on one device.

An emulated case gets a fresh machine, with a vgem device beside the one under test. Afterwards its
processes exit, and it fails unless every fence then signals and everything is given back.
"""

import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Literal

import attrs
import trio

from accelemu.firmware.profile import Profile
from accelemu.firmware.sim import DeadlockError, VirtualClock
from accelemu.tools.conform.case import Case, Failure, Skip, errno_name
from accelemu.tools.conform.target import Target
from accelemu.tools.machine import load_profiles, open_machine
from accelemu.uapi.clock import MS, SEC
from accelemu.uapi.errors import InputError

_VIRTUAL_SECONDS = 600
_REAL_SECONDS = 30
_SETTLING_TIMES = (0, MS, 100 * MS, SEC, 10 * SEC, 60 * SEC)


@attrs.frozen
class Result:
    case: Case
    device: str
    outcome: Literal["pass", "fail", "skip"]
    message: str
    seconds: float


def run_emulated(case: Case, profile: Profile, seed: int = 0) -> Result:
    async def main() -> None:
        try:
            [changed] = load_profiles([profile], case.overrides)
        except InputError:
            raise Skip(f"the profile cannot take {', '.join(case.overrides)}") from None
        async with open_machine(changed, "vgem", seed=seed) as machine:
            at_boot = machine.kernel.allocated()
            target = Target(machine.nodes[0], machine.nodes[1:], machine)
            await _run_body(case, target, _VIRTUAL_SECONDS)
            for pause in _SETTLING_TIMES:
                await machine.sim.sleep(pause)
                now = machine.kernel.allocated()
                left = {kind: count - at_boot.get(kind, 0) for kind, count in now.items()}
                if not (left := {kind: count for kind, count in left.items() if count > 0}):
                    return
            raise Failure(f"left behind after every process had exited: {left}")

    return _judge(case, profile.name, main, VirtualClock())


def run_real(case: Case, node: str, peers: Sequence[str] = ()) -> Result:
    async def main() -> None:
        if case.overrides:
            raise Skip("needs the emulator")
        await _run_body(case, Target(node, peers), _REAL_SECONDS)

    return _judge(case, node, main, None)


async def _run_body(case: Case, target: Target, seconds: float) -> None:
    try:
        with trio.move_on_after(seconds) as scope:
            await case.body(target)
    finally:
        with trio.move_on_after(seconds):
            for process in target.processes:
                await process.exit()
    if scope.cancelled_caught:
        raise Failure(f"still blocked after {seconds:g} s")


def _judge(
    case: Case, device: str, main: Callable[[], Awaitable[None]], clock: VirtualClock | None
) -> Result:
    start = time.perf_counter()
    try:
        trio.run(main, clock=clock)
    except Exception as raised:
        error = raised
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Skip):
            return Result(case, device, "skip", str(error), time.perf_counter() - start)
        return Result(case, device, "fail", _describe(case, error), time.perf_counter() - start)
    return Result(case, device, "pass", "", time.perf_counter() - start)


def _describe(case: Case, error: Exception) -> str:
    """What went wrong, and at which line of the case."""
    if isinstance(error, OSError):
        what = f"unexpected {errno_name(error.errno)}: {error}"
    elif isinstance(error, Failure | DeadlockError):
        what = str(error)
    else:
        what = "".join(traceback.format_exception(error)).rstrip()
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.name == case.body.__name__:
            return f"{Path(frame.filename).name}:{frame.lineno}: {what}"
    return what
