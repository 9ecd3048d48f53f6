"""An Ascend device. Its operators are kernels of the op library, compiled for its profile."""

from accelemu.umd.native.device import NativeDevice


class AscendDevice(NativeDevice):
    MATMUL_TYPES = ("fp16", "bf16", "int8")
