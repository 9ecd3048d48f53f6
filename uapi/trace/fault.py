"""Events of things going wrong on purpose, and of the explanations that hangs leave behind."""

from typing import NamedTuple

from accelemu.uapi.trace.tracer import tracepoint


@tracepoint("fault_injected")
class FaultInjected(NamedTuple):
    kind: str
    dev: str
    target: str
    """The context, engine or process that it struck, if it struck one."""
    fault: str
    """As `--fault` takes it."""


@tracepoint("devcoredump")
class CoreDump(NamedTuple):
    dev: str
    job: int
    text: str
