"""An NPU is not a GPU without graphics: its compiler does what a GPU's hardware does."""

import numpy as np
from lab import time_of

from accelemu.umd import ops
from accelemu.umd.compiler import Options

call = ops.elementwise("tanh", np.zeros((256, 1024), np.float32))
NPU, GPU = {"aicore.count": 1}, {"gpu.compute_units": 1}
CASES = {
    "NPU": ("ascend-a2", NPU, []),
    "NPU, with no overlap compiled in": ("ascend-a2", NPU, ["auto_sync"]),
    "GPU": ("gpu", GPU, []),
    "GPU, with no overlap compiled in": ("gpu", GPU, ["auto_sync"]),
    "GPU, one workgroup at a time": ("gpu", GPU | {"gpu.max_workgroups": 1}, []),
}
for case, (device, figures, off) in CASES.items():
    time = time_of(call, device, figures, options=Options(disable=off), BM=4, BN=1024)
    print(f"{case}: {time:.0f} us")
