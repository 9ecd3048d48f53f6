"""Events of the userspace runtime."""

from typing import NamedTuple

from accelemu.uapi.trace.tracer import tracepoint


@tracepoint("launch")
class Launch(NamedTuple):
    """The runtime submitted a job that it was asked for at `requested`, and gives it its name.

    More than an ioctl lies between the two if the job was held back until its waits had fences.
    """

    pid: int
    job: int
    name: str
    requested: int
