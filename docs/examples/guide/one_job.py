"""One job on a GPU and on an NPU: the first event of each kind that it leaves, in order."""

import numpy as np
from lab import US, recorded

STEPS = (
    "drm_sched_job_queue drm_sched_job_run ring_write doorbell slot_grant "
    "job_start gpu_dispatch engine_op gpu_wave job_end interrupt drm_sched_job_done"
)
x = np.ones((64, 64), np.float32)
for name in ("gpu", "xdna-npu4"):
    with recorded(name) as (machine, events):
        machine.open_device().matmul(x, x)
    queued = events.of("drm_sched_job_queue")[-1]
    ours = (each for each in events[events.index(queued) :] if each["ev"] in STEPS.split())
    first = {}
    for event in ours:
        first.setdefault(event["ev"], event)
    print(name)
    for step, event in first.items():
        print(f"{(event['t'] - queued['t']) / US:8.1f} us  {step}")
