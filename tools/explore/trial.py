"""One run of the program under exploration, and the verdict on it."""

import shlex
from collections.abc import Mapping
from pathlib import Path

import attrs

from accelemu.tools.faults import kinds_on
from accelemu.tools.machine import Machine
from accelemu.tools.run.activity import Activity
from accelemu.tools.run.experiment import Experiment, Failure, OutOfTime
from accelemu.tools.run.script import line_in
from accelemu.uapi.errors import InputError

OUT_OF_TIME = "time limit"
DIED = "died"


@attrs.frozen
class Trial:
    seed: int
    """Decides the order of simultaneous events."""
    perturbations: tuple[str, ...] = ()

    def command(self, subject: Experiment, options: list[str], trace: str) -> str:
        """`options` are the words that give `accelemu run` the subject's devices and parameters."""
        words = ["accelemu", "run", subject.target, *options, "--seed", str(self.seed)]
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


def run_trial(subject: Experiment, trial: Trial, *, first: bool = False) -> Verdict:
    """Bad input is the user's error in the `first` trial, and a failure in any other."""
    activity = Activity()
    machines: list[Machine] = []

    def booted(machine: Machine) -> None:
        machines.append(machine)
        machine.sim.faults.armed = True  # To count the occasions.

    faults = (*subject.faults, *trial.perturbations)
    result = attrs.evolve(subject, seed=trial.seed, faults=faults).attempt(activity, booted=booted)
    message = signature = ""
    if isinstance(result, Failure):
        error, message = result.error, result.message
        if first and isinstance(error, InputError):
            raise InputError(message)
        where = f"{line_in(Path(subject.target), error)}{type(error).__name__}"
        signature = OUT_OF_TIME if isinstance(error, OutOfTime) else where
    elif result.verified is False:
        message, signature = f"the result is wrong: {result.note}", "wrong result"
    elif findings := activity.findings:
        message, signature = str(findings[0]), findings[0].kind
    if not machines:
        return Verdict(trial, message, signature)
    machine = machines[0]
    struck = {fault.text for fault in machine.faults if fault.struck}
    return Verdict(
        trial,
        message,
        signature,
        tuple(each for each in trial.perturbations if each in struck),
        {kind: machine.sim.faults.occasions[kind] for kind in kinds_on(machine.kernel)},
        machine.now,
    )
