"""Runs functions that were scheduled with TVM, by lowering their loop nests to the tile IR.

docs/tvm.md is the manual. Only `reader.py` touches the package.
"""

from accelemu.umd.tvm.kernel import TvmKernel

__all__ = ["TvmKernel"]
