"""One run of a workload or a script, as a value that can be sent to another process.

`run` performs one, and `explore`, `sweep` and `calibrate` perform many. They share this so that the
command that replays one of the many does the same thing.
"""

import contextlib
import ctypes
import io
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import trio

from accelemu.firmware.profile import Profile
from accelemu.tools.machine import Machine, open_machine
from accelemu.tools.run import report
from accelemu.tools.run.activity import Activity
from accelemu.tools.run.request import Outcome, Request
from accelemu.tools.run.script import line_in, load_policy
from accelemu.tools.run.seeded import run_seeded
from accelemu.tools.run.target import Body, describe_error, load_body
from accelemu.uapi.errors import InputError
from accelemu.umd.arrays import Array


class OutOfTime(KeyboardInterrupt):
    """Trio lets only this kind of exception through from anywhere."""


@attrs.frozen
class Failure:
    error: BaseException
    message: str


@attrs.frozen
class Experiment:
    target: str
    profiles: tuple[Profile, ...]
    parameters: Mapping[str, str] = attrs.Factory(dict)
    seed: int = 0
    timing_only: bool = False
    check: bool = False
    faults: tuple[str, ...] = ()
    policy: str | None = None
    """The scheduler's: a built-in one, or `FILE.py:CLASS`."""
    inputs: Mapping[str, Array] = attrs.Factory(dict)
    sources: Mapping[str, bytes] = attrs.Factory(dict)
    """Python files by path, for a computer that lacks them. Others are read from disk."""
    time_limit: float | None = None
    """Seconds of CPU time, for `attempt`."""

    def run(
        self,
        activity: Activity,
        *,
        outputs: Collection[str] = (),
        trace: Path | None = None,
        booted: Callable[[Machine], object] = lambda _: None,
    ) -> Outcome:
        """Boot a machine and run the target, loaded afresh so that its globals start anew."""

        async def boot(body: Body, policy: Any) -> Outcome:
            async with open_machine(
                *self.profiles,
                seed=self.seed,
                trace=trace,
                timing_only=self.timing_only,
                check=self.check,
                policy=policy,
                faults=self.faults,
                sinks=[activity],
            ) as machine:
                activity.checked = machine if self.check else None
                booted(machine)
                random = np.random.default_rng(self.seed)
                return await body(Request(machine, activity, self.inputs, random, outputs))

        source = self.sources.get(self.target)
        with (
            load_policy(self.policy, self.sources) as policy,
            load_body(self.target, self.parameters, self.inputs, outputs, source) as body,
        ):
            return run_seeded(lambda: boot(body, policy), self.seed)

    def attempt(self, activity: Activity, **options: Any) -> Outcome | Failure:
        """As `run`, but silent and within the time limit. Only Ctrl-C is raised."""
        try:
            with contextlib.redirect_stdout(io.StringIO()), _cpu_limit(self.time_limit):
                return self.run(activity, **options)
        except BaseException as error:
            leaf, script = _first_leaf(error), Path(self.target)
            if isinstance(leaf, OutOfTime):
                limit = f"{self.time_limit:g} s of CPU time (--time-limit)"
                return Failure(leaf, f"still running after {limit}")
            if isinstance(leaf, KeyboardInterrupt):
                raise leaf from None
            if isinstance(leaf, InputError):
                return Failure(leaf, f"{line_in(script, leaf)}{leaf}")
            return Failure(leaf, describe_error(error, script))

    def measure(self) -> dict[str, Any]:
        """The document of `run --json`. It has an `error` if the run failed."""
        activity = Activity()
        result = self.attempt(activity)
        if isinstance(result, Failure):
            return report.as_document(activity, Outcome()) | {"error": result.message}
        document = report.as_document(activity, result)
        if result.verified is False:
            document["error"] = f"the result is wrong: {result.note}"
        return document


def _first_leaf(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(KeyboardInterrupt) or error).exceptions[0]
    return error


@contextlib.contextmanager
def _cpu_limit(seconds: float | None) -> Iterator[None]:
    """A loop that never awaits the machine is beyond the livelock detector, and ends here.

    A timer signal would reach only the main thread, and a Dask worker runs tasks in others.
    """
    if seconds is None:
        yield
        return
    deadline, done = time.process_time() + seconds, threading.Event()
    runner = ctypes.c_ulong(threading.get_ident())

    def watch() -> None:
        wait = seconds
        while not done.wait(wait):
            if (wait := deadline - time.process_time()) <= 0:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(runner, ctypes.py_object(OutOfTime))
                wait = 1  # Again, if the script swallows it.

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except trio.TrioInternalError as error:  # It struck in Trio's own loop.
        raise error.__cause__ if isinstance(error.__cause__, OutOfTime) else error from None
    finally:
        done.set()
        watcher.join()
