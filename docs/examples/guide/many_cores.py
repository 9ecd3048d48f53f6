"""A GPU is not many CPU cores: a lane is slow, and only a crowd of them is fast."""

from lab import recorded

from accelemu.umd import GpuBuilder

LOADS = 16
CASES = {
    "1 lane": (1, 1, 0),
    "1,536 lanes": (256, 6, 0),
    "1,536 lanes of 255 registers": (256, 6, 255),
}
with recorded("gpu", overrides={"gpu.compute_units": 1}) as (machine, events):
    device = machine.open_device()
    stream, links = device.stream(), device.buffer(4)
    for threads, workgroups, registers in CASES.values():
        cb = GpuBuilder(threads, registers=registers)
        with cb.lanes():
            at = cb.variable(0)
            with cb.loop(LOADS):  # Each load needs the one before it.
                cb.assign(at, cb.load(cb.arg(0) + at))
        stream.run(cb, links, blocks=workgroups)
for job, case in enumerate(CASES, 1):
    print(f"{case}: {events.microseconds(job):.1f} us")
