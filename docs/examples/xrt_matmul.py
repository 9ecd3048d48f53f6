"""A host program for AMD's XRT, which knows nothing of accelemu. See docs/real-clients.md.

It runs matmul.xclbin on int8 matrices of 256 x 256, as many times as its argument says.
"""

import sys

import numpy as np
import pyxrt

SIZE, RUN_CONTROL_CODE = 256, 3

device = pyxrt.device(0)
xclbin = pyxrt.xclbin("matmul.xclbin")
device.register_xclbin(xclbin)
context = pyxrt.hw_context(device, xclbin.get_uuid())
kernel = pyxrt.kernel(context, "MLIR_AIE")


def upload(argument, array, flags=pyxrt.bo.host_only):
    buffer = pyxrt.bo(device, array.nbytes, flags, kernel.group_id(argument))
    buffer.write(array.tobytes(), 0)
    buffer.sync(pyxrt.xclBOSyncDirection.XCL_BO_SYNC_BO_TO_DEVICE)
    return buffer


code = np.fromfile("matmul.bin", np.uint32)
control = upload(1, code, pyxrt.bo.cacheable)
for seed in range(int(sys.argv[1]) if sys.argv[1:] else 1):
    a, b = np.random.default_rng(seed).integers(-128, 128, (2, SIZE, SIZE), np.int8)
    c = upload(5, np.zeros((SIZE, SIZE), np.int32))
    inputs = upload(3, a), upload(4, b.T)  # b is column-major.
    state = kernel(RUN_CONTROL_CODE, control, len(code), *inputs, c).wait()
    c.sync(pyxrt.xclBOSyncDirection.XCL_BO_SYNC_BO_FROM_DEVICE)
    right = np.array_equal(np.frombuffer(c.map(), np.int32), (a.astype(np.int32) @ b).ravel())
    print(state.name, "with numpy's answer" if right else "without numpy's answer", flush=True)
