"""Native devices with no kernels of their own: their operators are the op library's."""

from accelemu.umd.native.device import NativeDevice


class GenericDevice(NativeDevice):
    MATMUL_TYPES = ("fp16", "bf16", "int8")


class GpuDevice(NativeDevice):
    MATMUL_TYPES = ("fp16", "bf16", "int8")
