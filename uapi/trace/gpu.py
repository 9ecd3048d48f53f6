"""Events from a GPU's hardware, below its firmware. The kernel knows of neither."""

from typing import NamedTuple

from accelemu.uapi.trace.tracer import tracepoint


@tracepoint("gpu_dispatch")
class GpuDispatch(NamedTuple):
    """The dispatcher begins to deal out a kernel's workgroups."""

    dev: str
    job: int
    workgroups: int
    threads: int
    registers: int
    shared_bytes: int
    resident: int
    """How many of its waves fit on a compute unit at once, of `wave_slots`."""
    wave_slots: int
    limit: str
    """What runs out first: `waves`, `registers`, `shared memory` or `workgroups`."""


@tracepoint("gpu_wave")
class GpuWave(NamedTuple):
    """A wave leaves its compute unit."""

    dev: str
    job: int
    unit: str
    simd: int
    workgroup: int
    wave: int
    start: int
    instructions: int
    active: int
    """The lanes that were not masked off, summed over its instructions."""
    width: int
    """Its lanes."""
