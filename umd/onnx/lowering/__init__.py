"""How each ONNX op becomes primitives. Importing this fills `node.LOWERINGS`."""

from accelemu.umd.onnx.lowering import (  # noqa: F401
    indexing,
    pointwise,
    products,
    quantisation,
    reductions,
    resize,
    shapes,
    windows,
)

EXPANDED = frozenset({
    "Attention", "Celu", "DynamicQuantizeLinear", "GeGLU",
    "MeanVarianceNormalization", "Mish", "RotaryEmbedding", "SwiGLU", "Swish",
    "ThresholdedRelu",
})  # fmt: skip
"""Ops that run as the function by which ONNX defines them."""

SHAPE_ONLY = frozenset({"Constant", "ConstantOfShape", "EyeLike", "Shape", "Size"})
"""Ops whose results follow from shapes and attributes, whatever their inputs hold."""
