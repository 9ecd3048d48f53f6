"""Runs ONNX models, through the tile compiler and the graph runtime. docs/onnx.md describes it.

model       reads and checks a file
importer    folds constants and shapes; `lowering` turns the other nodes into `values`
recognise   finds norms, GELU and attention among those
fusion      groups them into kernels, and `emitter` makes a graph of the groups
session     prepares and runs that for each shape of the inputs
"""

from accelemu.uapi.extras import require

require("onnx", "onnx")

from accelemu.umd.onnx.importer import UnsupportedError  # noqa: E402
from accelemu.umd.onnx.model import Model, load  # noqa: E402
from accelemu.umd.onnx.session import Session  # noqa: E402

__all__ = ["Model", "Session", "UnsupportedError", "load"]
