"""There is more than one scheduler: a job waits for three, each for reasons of its own."""

from lab import US, recorded

from accelemu.umd import CommandBuilder, GpuBuilder

ONE_SLOT = {"queues.shared_rings": 0, "queues.slots": 1, "queues.quantum_us": 300}
upload, kernel = CommandBuilder(), GpuBuilder(1024)
upload.delay(100e-6)
kernel.delay(20e-6)
with recorded("gpu", overrides=ONE_SLOT) as (machine, events):
    device = machine.open_device()
    rival, copies, ours = device.stream(), device.stream(ring="copy"), device.stream()
    rival.launch(kernel, blocks=200)
    event = ours.launch(kernel, wait=[copies.launch(upload)], blocks=32)
    event.wait()
    job = event.job
queued, run, start = (
    events.of(name, job=job)[0]["t"] for name in ("drm_sched_job_queue", "ring_write", "job_start")
)
last = max(wave["start"] for wave in events.of("gpu_wave", job=job))
print(f"the kernel held it for a fence: {(run - queued) / US:.0f} us")
print(f"the firmware held it for a slot: {(start - run) / US:.0f} us")
print(f"the hardware held its last workgroup for room: {(last - start) / US:.0f} us")
