"""Run control code that only a real NPU could, on nop.xclbin's overlay, and print the result."""

import struct
from pathlib import Path

import numpy as np
import pyxrt

NPU4, ROWS, COLUMNS, TXN = 4, 6, 2, 3
write = struct.pack("<B7xQII", 0, 0x1D204, 1, 24)
code = struct.pack("<6B2xII", 0, 1, NPU4, ROWS, COLUMNS, 1, 1, 16 + len(write)) + write

device = pyxrt.device(0)
xclbin = pyxrt.xclbin(str(Path(__file__).with_name("nop.xclbin")))
device.register_xclbin(xclbin)
kernel = pyxrt.kernel(pyxrt.hw_context(device, xclbin.get_uuid()), "MLIR_AIE")
control = pyxrt.bo(device, len(code), pyxrt.bo.cacheable, kernel.group_id(1))
control.write(code, 0)
source, result = (pyxrt.bo(device, 16, pyxrt.bo.host_only, kernel.group_id(n)) for n in (3, 4))
source.write(np.int32([1, 2, 3, 4]).tobytes(), 0)
state = kernel(TXN, control, len(code) // 4, source, result).wait()
print(state.name, np.frombuffer(result.map(), np.int32).tolist())
