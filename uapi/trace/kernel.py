"""Events of the kernel's core: processes, open files, ioctls, and what drivers log and announce."""

from typing import NamedTuple

from accelemu.uapi.trace.tracer import tracepoint


@tracepoint("process_start")
class ProcessStart(NamedTuple):
    pid: int
    name: str


@tracepoint("process_exit")
class ProcessExit(NamedTuple):
    pid: int
    killed: int


@tracepoint("drm_open")
class DrmOpen(NamedTuple):
    client_id: int
    pid: int
    device: str


@tracepoint("drm_release")
class DrmRelease(NamedTuple):
    client_id: int


@tracepoint("ioctl")
class IoctlDone(NamedTuple):
    """Emitted on return. A call that its task cancelled ends with EINTR."""

    pid: int
    name: str
    start: int
    errno: int


@tracepoint("driver_log")
class DriverLog(NamedTuple):
    device: str
    message: str


@tracepoint("uevent")
class Uevent(NamedTuple):
    device: str
    action: str
    """`change` or `remove`."""
    variables: str
    """`KEY=VALUE` words, such as `WEDGED=rebind PID=100 TASK=client`."""
