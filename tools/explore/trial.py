"""One run of the program under exploration, and the verdict on it."""

import contextlib
import io
import shlex
import signal
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs
import numpy as np

from accelemu.firmware.profile import Profile
from accelemu.tools.faults import kinds_on
from accelemu.tools.machine import Machine, open_machine
from accelemu.tools.run.activity import Activity
from accelemu.tools.run.request import Outcome, Request
from accelemu.tools.run.script import line_in
from accelemu.tools.run.seeded import run_seeded
from accelemu.tools.run.target import Body, describe_error, load_body
from accelemu.uapi.errors import InputError


@attrs.frozen
class Subject:
    """What stays the same in every trial."""

    target: str
    profiles: tuple[Profile, ...]
    parameters: Mapping[str, str] = attrs.Factory(dict)
    faults: tuple[str, ...] = ()
    check: bool = False
    timing_only: bool = False
    time_limit: float = 60
    """Seconds of CPU time for one trial."""
    options: tuple[str, ...] = ()
    """The words that make `accelemu run` do the same."""


@attrs.frozen
class Trial:
    seed: int
    """Decides the order of simultaneous events."""
    perturbations: tuple[str, ...] = ()

    def command(self, subject: Subject, trace: str) -> str:
        words = ["accelemu", "run", subject.target, *subject.options, "--seed", str(self.seed)]
        for fault in (*subject.faults, *self.perturbations):
            words += ["--fault", fault]
        return shlex.join([*words, "--trace", trace])


@attrs.frozen
class Verdict:
    trial: Trial
    message: str = ""
    signature: str = ""
    """Equal for failures that look like one bug, and empty for a pass."""
    struck: tuple[str, ...] = ()
    """Those of its perturbations that happened."""
    occasions: Mapping[str, int] = attrs.Factory(dict)
    """How many there were for each kind of fault that the machine can have."""
    duration: int = 0


class _OutOfTime(KeyboardInterrupt):
    """Trio lets only this kind of exception through from anywhere."""


def run_trial(subject: Subject, trial: Trial, *, first: bool = False) -> Verdict:
    """Bad input is the user's error in the `first` trial, and a failure in any other."""
    activity, script = Activity(), Path(subject.target)
    booted: list[Machine] = []

    async def boot(body: Body) -> Outcome:
        async with open_machine(
            *subject.profiles,
            seed=trial.seed,
            timing_only=subject.timing_only,
            check=subject.check,
            sinks=[activity],
            faults=(*subject.faults, *trial.perturbations),
        ) as machine:
            booted.append(machine)
            machine.sim.faults.armed = True  # To count the occasions.
            activity.checked = machine if subject.check else None
            return await body(Request(machine, activity, {}, np.random.default_rng(trial.seed)))

    message = signature = ""
    try:
        # The script is loaded afresh, so that its globals are as a replay will find them.
        with (
            contextlib.redirect_stdout(io.StringIO()),
            _cpu_limit(subject.time_limit),
            load_body(subject.target, subject.parameters) as body,
        ):
            outcome = run_seeded(lambda: boot(body), trial.seed)
    except BaseException as error:
        leaf = _first_leaf(error)
        if isinstance(leaf, _OutOfTime):
            signature = "time limit"
            message = f"still running after {subject.time_limit:g} s of CPU time (--time-limit)"
        elif isinstance(leaf, KeyboardInterrupt):
            raise leaf from None
        elif first and isinstance(leaf, InputError):
            raise InputError(f"{line_in(script, leaf)}{leaf}") from None
        else:
            message = describe_error(error, script)
            signature = f"{line_in(script, leaf)}{type(leaf).__name__}"
    else:
        if outcome.verified is False:
            message, signature = f"the result is wrong: {outcome.note}", "wrong result"
        elif findings := activity.findings:
            message, signature = str(findings[0]), findings[0].kind
    if not booted:
        return Verdict(trial, message, signature)
    machine = booted[0]
    struck = {fault.text for fault in machine.faults if fault.struck}
    return Verdict(
        trial,
        message,
        signature,
        tuple(each for each in trial.perturbations if each in struck),
        {kind: machine.sim.faults.occasions[kind] for kind in kinds_on(machine.kernel)},
        machine.now,
    )


def _first_leaf(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(KeyboardInterrupt) or error).exceptions[0]
    return error


@contextlib.contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    """A loop that never awaits the machine is beyond the livelock detector, and ends here."""
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return

    def expire(*_: object) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
