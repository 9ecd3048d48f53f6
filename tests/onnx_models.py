"""Models in the forms that PyTorch's exporter gives them, with seeded weights or real ones."""

import math

import numpy as np
from onnx import helper, numpy_helper

LOWEST = np.finfo(np.float32).min


class Builder:
    """`b.Add(x, 1.0)` adds a node and gives its output's name. Numbers and arrays are weights."""

    def __init__(self, opset=17, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights = [], [], []

    def input(self, name, shape, dtype=np.float32):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def normal(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def weight(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, op):
        def add(*inputs, name=None, outputs=1, **attributes):
            name = name or f"{op}_{len(self.nodes)}"
            names = [name, *(f"{name}_{at}" for at in range(1, outputs))]
            given = [self.weight(each) for each in inputs]
            self.nodes.append(helper.make_node(op, given, names, name, **attributes))
            return name if outputs == 1 else names

        return add

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "model", self.inputs, results, self.weights)
        domains = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        opsets = [helper.make_opsetid(*pair) for pair in domains.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def dense(self, x, before, after):
        product = self.MatMul(x, self.normal(before, after, scale=before**-0.5))
        return self.Add(self.normal(after, scale=0.1), product)

    def mean(self, x):
        return self.ReduceMean(x, axes=[-1])

    def layer_norm(self, x, width):
        centred = self.Sub(x, self.mean(x))
        deviation = self.Sqrt(self.Add(self.mean(self.Pow(centred, 2.0)), 1e-5))
        scaled = self.Mul(self.Div(centred, deviation), 1 + self.normal(width, scale=0.1))
        return self.Add(scaled, self.normal(width, scale=0.1))

    def gelu(self, x):
        return self.Mul(self.Mul(x, self.Add(self.Erf(self.Div(x, math.sqrt(2))), 1.0)), 0.5)

    def gelu_tanh(self, x):
        inner = self.Mul(self.Add(x, self.Mul(self.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi))
        return self.Mul(self.Mul(x, 0.5), self.Add(self.Tanh(inner), 1.0))

    def side(self, x, axis):
        return self.Unsqueeze(self.Gather(self.Shape(x), axis), [0])

    def regrouped(self, x, *sides):
        """With its first two axes, whose lengths only a run will tell, and then these."""
        return self.Reshape(x, self.Concat(self.side(x, 0), self.side(x, 1), sides, axis=0))

    def attention(self, q, k, v, heads, width, masked=lambda scores: scores):
        q, k, v = (self.regrouped(each, heads, width // heads) for each in (q, k, v))
        q, v = (self.Transpose(each, perm=[0, 2, 1, 3]) for each in (q, v))
        scores = self.MatMul(q, self.Transpose(k, perm=[0, 2, 3, 1]))
        weights = self.Softmax(masked(self.Div(scores, math.sqrt(width // heads))), axis=-1)
        return self.regrouped(self.Transpose(self.MatMul(weights, v), perm=[0, 2, 1, 3]), width)

    def embedded(self, words, width):
        ids = self.input("input_ids", ["batch", "tokens"], np.int64)
        positions = self.Range(0, self.Gather(self.Shape(ids), 1), 1)
        places = self.Gather(self.normal(512, width), positions)
        return ids, self.Add(self.Gather(self.normal(words, width), ids), places)


def bert(width=32, heads=2, layers=1, *, filled=False):
    """With `filled`, hidden scores are replaced, as in DistilBERT, and not added to."""
    b = Builder(14)
    x = b.layer_norm(b.embedded(100, width)[1], width)
    mask = b.Unsqueeze(b.input("attention_mask", ["batch", "tokens"], np.int64), [1, 2])

    def masked(scores):
        if filled:
            return b.Where(b.Expand(b.Equal(mask, 0), b.Shape(scores)), LOWEST, scores)
        return b.Add(scores, b.Mul(b.Sub(1.0, b.Cast(mask, to=1)), LOWEST))

    for _ in range(layers):
        seen = b.attention(*(b.dense(x, width, width) for _ in "qkv"), heads, width, masked)
        x = b.layer_norm(b.Add(b.dense(seen, width, width), x), width)
        hidden = b.gelu(b.dense(x, width, 4 * width))
        x = b.layer_norm(b.Add(b.dense(hidden, 4 * width, width), x), width)
    return b.model(b.Identity(x, name="hidden"))


def gpt2(width=32, heads=2, layers=1, words=100):
    b = Builder(14)
    ids, x = b.embedded(words, width)
    length = b.side(ids, 1)
    ends = b.Concat(length, length, axis=0)
    causal = b.Slice(np.tri(512, dtype=bool)[None, None], [0, 0], ends, [2, 3])

    def conv1d(x, before, after):
        weights = b.normal(before, after, scale=before**-0.5)
        flat = b.Gemm(b.Reshape(x, [-1, before]), weights, b.normal(after, scale=0.1))
        return b.Reshape(flat, b.Concat(b.side(x, 0), length, [after], axis=0))

    for _ in range(layers):
        qkv = b.Split(conv1d(b.layer_norm(x, width), width, 3 * width), axis=2, outputs=3)
        seen = b.attention(*qkv, heads, width, lambda scores: b.Where(causal, scores, LOWEST))
        x = b.Add(conv1d(seen, width, width), x)
        hidden = b.gelu_tanh(conv1d(b.layer_norm(x, width), width, 4 * width))
        x = b.Add(x, conv1d(hidden, 4 * width, width))
    head = b.normal(width, words, scale=width**-0.5)
    return b.model(b.MatMul(b.layer_norm(x, width), head, name="logits"))


def vit(side=16, patch=4, width=32, heads=2, layers=1):
    b = Builder(17)
    image = b.input("pixels", ["batch", 3, side, side])
    weights = b.normal(width, 3, patch, patch, scale=0.1)
    patches = b.Conv(image, weights, b.normal(width), strides=[patch] * 2)
    tokens = b.Transpose(b.Reshape(patches, [0, width, -1]), perm=[0, 2, 1])
    first = b.Expand(b.normal(1, 1, width), b.Concat(b.side(image, 0), [1, 1], axis=0))
    x = b.Add(b.Concat(first, tokens, axis=1), b.normal(1, (side // patch) ** 2 + 1, width))

    def norm(x):
        return b.LayerNormalization(x, 1 + b.normal(width, scale=0.1), b.normal(width, scale=0.1))

    for _ in range(layers):
        normed = norm(x)
        seen = b.attention(*(b.dense(normed, width, width) for _ in "qkv"), heads, width)
        x = b.Add(b.dense(seen, width, width), x)
        x = b.Add(b.dense(b.gelu(b.dense(norm(x), width, 4 * width)), 4 * width, width), x)
    token = b.Gather(norm(x), 0, axis=1)
    return b.model(b.Gemm(token, b.normal(10, width), b.normal(10), transB=1, name="logits"))


def mobilenet(side=12, blocks=((2, 8, 1), (2, 12, 2)), stem=8):
    """Inverted residuals, each an expansion, its channels and a stride; the last with a gate."""
    b = Builder(14)

    def conv(x, before, after, size=1, stride=1, group=1):
        weights = b.normal(
            after, before // group, size, size, scale=(before // group) ** -0.5 / size
        )
        walk = {"pads": [size // 2] * 4, "strides": [stride] * 2, "group": group}
        return b.Conv(x, weights, b.normal(after, scale=0.1), **walk)

    x, before = b.HardSwish(conv(b.input("image", ["batch", 3, side, side]), 3, stem, 3, 2)), stem
    for at, (expansion, after, stride) in enumerate(blocks, 1):
        wide = before * expansion
        y = b.Clip(conv(x, before, wide), 0.0, 6.0)
        y = b.Clip(conv(y, wide, wide, 3, stride, wide), 0.0, 6.0)
        if at == len(blocks):
            y = b.Mul(y, b.HardSigmoid(conv(b.GlobalAveragePool(y), wide, wide)))
        y = conv(y, wide, after)
        x, before = b.Add(x, y) if (stride, after) == (1, before) else y, after
    pooled = b.Flatten(b.GlobalAveragePool(x))
    return b.model(b.Gemm(pooled, b.normal(10, before), transB=1, name="logits"))


def quantised(dtype=np.uint8, side=9):
    """Two convolutions and a classifier in QDQ form, with a scale for each filter."""
    b = Builder(13)
    middle = 0 if dtype == np.int8 else 128

    def rounded(x, scale, zero):
        parameters = np.float32(scale), dtype(middle + zero)
        return b.DequantizeLinear(b.QuantizeLinear(x, *parameters), *parameters)

    def weights(*shape):
        scales = (b.random.uniform(1, 2, shape[0]) / 127 / math.prod(shape[1:]) ** 0.5).astype("f4")
        levels = b.random.integers(-127, 128, shape, np.int8)
        return b.DequantizeLinear(levels, scales, np.zeros(shape[0], np.int8), axis=0)

    x = rounded(b.input("image", [1, 4, side, side]), 1 / 32, 5)
    bias = b.DequantizeLinear(b.random.integers(-999, 999, 8, np.int32), np.float32(1e-3))
    x = rounded(b.Relu(b.Conv(x, weights(8, 4, 3, 3), bias, pads=[1] * 4)), 1 / 48, -128)
    x = rounded(b.Conv(x, weights(8, 1, 3, 3), group=8, pads=[1] * 4, strides=[2, 2]), 1 / 32, 0)
    features = 8 * ((side + 1) // 2) ** 2
    return b.model(b.Gemm(b.Flatten(x), weights(10, features), transB=1, name="logits"))


def resnet18(weights):
    """From the tensors of timm's checkpoint, by their names."""
    b = Builder(17)

    def conv(x, name, norm, stride=1):
        kernel = weights[f"{name}.weight"]
        x = b.Conv(x, kernel, pads=[kernel.shape[-1] // 2] * 4, strides=[stride] * 2, name=name)
        parts = ("weight", "bias", "running_mean", "running_var")
        return b.BatchNormalization(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = b.Relu(conv(b.input("image", ["batch", 3, 224, 224]), "conv1", "bn1", 2))
    x = b.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, name="maxpool")
    for name in (f"layer{layer}.{block}" for layer in range(1, 5) for block in range(2)):
        halves = f"{name}.downsample.0.weight" in weights
        y = b.Relu(conv(x, f"{name}.conv1", f"{name}.bn1", 1 + halves))
        y = conv(y, f"{name}.conv2", f"{name}.bn2")
        if halves:
            x = conv(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        x = b.Relu(b.Add(y, x))
    pooled = b.Flatten(b.GlobalAveragePool(x, name="pool"))
    return b.model(
        b.Gemm(pooled, weights["fc.weight"], weights["fc.bias"], transB=1, name="logits")
    )
