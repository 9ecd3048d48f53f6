"""What `run` and `explore` are pointed at: loading it, and putting its failure into words."""

import contextlib
import functools
import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from accelemu.firmware.sim import DeadlockError
from accelemu.tools.run.parameters import bind_parameters
from accelemu.tools.run.request import Outcome, Request
from accelemu.tools.run.script import line_in, load_script, outcome_of, script_traceback
from accelemu.tools.workloads import load_workload, workload_names
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.extras import how_to_install
from accelemu.umd import JobError

Body = Callable[[Request], Awaitable[Outcome]]

_FILE_SUFFIXES = (".py", ".csv", ".json", ".jsonl", ".gz", ".txt", ".dat", ".pftrace")
"""A name that ends so is a file that is missing, and is not looked for on the hub."""
_EXTRAS = ("onnx", "triton", "tvm")
"""Each installs the module of its name, which a script may import before any of ours."""


@contextlib.contextmanager
def load_body(
    target: str,
    parameters: Mapping[str, str],
    inputs: Collection[str] = (),
    outputs: Collection[str] = (),
    source: bytes | None = None,
) -> Iterator[Body]:
    """`inputs` and `outputs` are the names of the arrays that it will be given and asked for."""
    if target.lower().endswith(".py"):
        with load_script(Path(target), source) as main:
            arguments = bind_parameters(main, parameters, target, inputs)

            async def body(request: Request) -> Outcome:
                return outcome_of(await main(request.machine, **arguments, **request.inputs))

            yield body
        return
    if is_model(target):
        from accelemu.tools.run.model import ModelRun  # It needs the extra `onnx`.

        yield ModelRun(target, parameters, inputs, outputs)
        return
    if target.lower().endswith(".csv"):
        from accelemu.tools.topology.workload import Topology

        workload: Any = Topology(Path(target))
    elif target in workload_names():
        workload = load_workload(target)
    else:
        raise InputError(f"unknown workload '{target}'; {did_you_mean(target, workload_names())}")
    for flag, given, kind in (("--in", inputs, "INPUTS"), ("--out", outputs, "OUTPUTS")):
        known = getattr(workload, kind, ())
        for name in given:
            if name not in known:
                hint = did_you_mean(name, known)
                raise InputError(f"{flag} {name}: {target} has no such array; {hint}")
    yield functools.partial(workload.run, **bind_parameters(workload.run, parameters, target))


def is_model(target: str) -> bool:
    """Whether it is an ONNX file, a folder, or `OWNER/NAME` on the hub."""
    path = Path(target)
    if path.suffix.lower() == ".onnx" or target in workload_names():
        return target not in workload_names()
    if path.exists() or not (hub_name := re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", target)):
        return path.is_dir()
    return not (Path(hub_name[1]).exists() or path.suffix.lower() in _FILE_SUFFIXES)


def only_error(error: BaseException) -> BaseException:
    """The exception inside groups of one, which is how nurseries raise it."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def describe_error(error: BaseException, target: Path) -> str:
    leaf = only_error(error)
    if isinstance(leaf, JobError | DeadlockError):
        return "\n".join([f"{line_in(target, leaf)}{leaf}", *getattr(leaf, "__notes__", ())])
    if isinstance(leaf, OSError) and target.suffix.lower() != ".py":
        return f"a system call failed: {leaf}"
    text = f"{target} failed:\n{script_traceback(target, leaf).rstrip()}"
    if isinstance(leaf, ModuleNotFoundError) and leaf.name in _EXTRAS:
        text += f"\nTo get it, {how_to_install(leaf.name)}"
    return text
