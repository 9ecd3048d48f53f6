"""TOPS is not performance: a product of one row waits for memory, whatever the peak."""

import numpy as np
from lab import time_of

from accelemu.umd import ops

CHIPS = {
    "8 TFLOPS, 200 GB/s": {},
    "32 TFLOPS, 200 GB/s": {"gpu.matrix_macs": 2048},
    "8 TFLOPS, 400 GB/s": {"gpu.memory_gbps": 400},
}
weights, tiles = np.zeros((1024, 2048), np.float16), {"BN": 128, "BK": 128}
for chip, figures in CHIPS.items():
    many, one = (
        time_of(ops.matmul(weights[:rows, :1024], weights), "gpu", figures, BM=bm, **tiles)
        for rows, bm in ((512, 128), (1, 1))
    )
    print(f"{chip}: 512 rows in {many:.0f} us, 1 row in {one:.0f} us")
