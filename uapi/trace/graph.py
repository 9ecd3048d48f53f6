"""Events of the graph runtime: what a run consists of, and which jobs are its own.

They carry the schedule and none of its times. Those come from the engines' events, whose labels end
in `#` and an op's number. Lists of ops are their numbers, with spaces between.
"""

from typing import NamedTuple

from accelemu.uapi.trace.tracer import tracepoint


@tracepoint("graph_begin")
class GraphBegin(NamedTuple):
    """A process starts a run of a graph. A `GraphOp` follows for each op, in the order of issue."""

    pid: int
    name: str
    vtcm_bytes: int
    """How far its addresses reach."""
    spill_bytes: int


@tracepoint("graph_op")
class GraphOp(NamedTuple):
    pid: int
    op: int
    name: str
    node: str
    kind: str
    batch: int
    """Batches run one after another."""
    resource: str
    background: int
    """1 if the main thread launches it and goes on."""
    needs: str
    """The ops that it depends on for data."""
    shares: str
    """Those that must end first because it takes over their addresses."""
    excludes: str
    """The resources whose queues must be empty before it starts."""
    waits: str
    """The ops that the main thread waits for just before it."""


@tracepoint("graph_job")
class GraphJob(NamedTuple):
    """A job belongs to the run. Job 0 is the last that the process queued."""

    pid: int
    job: int
    op: int
    """The op that is the whole job, or -1 if its labels tell."""


@tracepoint("graph_host")
class GraphHost(NamedTuple):
    """From `start` until now the host ran an op, or drove a device that has no jobs through it."""

    pid: int
    op: int
    start: int


@tracepoint("graph_end")
class GraphEnd(NamedTuple):
    pid: int
