"""A lane is not a thread: the lanes of a wave cannot go their own ways."""

from lab import recorded

from accelemu.umd import GpuBuilder

CASES = {"odd and even waves": 32, "odd and even lanes": 1}
with recorded("gpu", overrides={"queues.dispatch_ns": 0, "gpu.start_cycles": 0}) as (gpu, events):
    stream = gpu.open_device().stream()
    for run in CASES.values():
        cb = GpuBuilder(128)
        with cb.lanes() as lane:
            value = cb.variable(lane)
            with cb.when(lane // run % 2), cb.loop(500):
                cb.assign(value, value * 3)
            with cb.otherwise(), cb.loop(500):
                cb.assign(value, value + 7)
        stream.run(cb)
for job, case in enumerate(CASES, 1):
    [wave] = events.of("gpu_wave", job=job, wave=0)
    on = wave["active"] / wave["instructions"]
    print(f"{case}: {events.microseconds(job):.1f} us, with {on:.0f} of 32 lanes on")
