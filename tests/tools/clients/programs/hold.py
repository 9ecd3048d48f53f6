"""Hold the columns that an xclbin asks for, until stdin ends."""

import sys

import pyxrt

device = pyxrt.device(0)
xclbin = pyxrt.xclbin(sys.argv[1])
device.register_xclbin(xclbin)
context = pyxrt.hw_context(device, xclbin.get_uuid())
print("held", flush=True)
sys.stdin.read()
