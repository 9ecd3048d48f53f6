"""The kernel does not schedule waves: it does the same for 8 of them as for 4,000."""

from lab import recorded

from accelemu.umd import GpuBuilder

for workgroups in (1, 500):
    with recorded("gpu") as (machine, events):
        machine.open_device().stream().run(GpuBuilder(256), blocks=workgroups)
    waves, picks, interrupts = (
        len(events.of(name)) for name in ("gpu_wave", "drm_sched_job_run", "interrupt")
    )
    print(f"waves: {waves}; jobs that the kernel picked: {picks}; interrupts: {interrupts}")
