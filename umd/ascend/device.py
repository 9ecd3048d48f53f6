"""An Ascend device. Its operators are kernels of the op library, compiled for its profile."""

from accelemu.umd.native.device import NativeDevice

_KEY_BLOCK = 256


class AscendDevice(NativeDevice):
    MATMUL_TYPES = ("fp16", "bf16", "int8")

    def attention_tiles(self, keys: int, head_size: int) -> dict[str, int]:
        """Where each block's product goes through GM, long blocks of keys halve that traffic.

        The search counts the tensors' traffic alone, and so takes too few.
        """
        fits = 16 * _KEY_BLOCK * head_size <= self.figures["buffers.l1_bytes"]  # K and V take half.
        suits = fits and keys >= _KEY_BLOCK and not self.figures["paths.direct"]
        return {"BN": _KEY_BLOCK} if suits else {}
