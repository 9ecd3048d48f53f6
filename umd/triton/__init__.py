"""Runs `@triton.jit` kernels: the triton package makes TTIR, and that is lowered to the tile IR.

docs/triton.md is the manual. Only `package.py` and `block_pointers.py` touch the package.
"""

from accelemu.umd.triton.kernel import TritonKernel

__all__ = ["TritonKernel"]
