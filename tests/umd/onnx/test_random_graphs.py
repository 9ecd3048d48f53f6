"""Graphs drawn from seeds, in which views, fusion and layouts meet in every order.

Their values are small whole numbers, so the device's results must equal the reference's.
`ONNX_SEEDS=N` tries more of them.
"""

import os

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import Builder

from accelemu.tools import open_machine
from accelemu.umd.onnx import Session, load

DEVICES = ("hexagon-v79", "ascend-a2", "xdna-npu4", "gpu", "ascend-950")
STEPS = 9


class RandomGraph:
    def __init__(self, seed):
        self.b, self.random = Builder(19), np.random.default_rng(seed)
        shape = [self.pick(1, 2), *(self.pick(2, 3, 4, 6) for _ in range(3))]
        self.inputs = {self.b.input("x", shape): self.whole(shape)}
        self.shapes = {"x": tuple(shape)}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def whole(self, shape):
        return self.random.integers(-2, 3, shape).astype(np.float32)

    def evaluate(self, *names):
        return ReferenceEvaluator(self.b.model(*names)).run(None, self.inputs)

    def grow(self):
        x = self.pick(*list(self.shapes)[-2:])
        kind = self.pick(
            *[self.view] * 3, *[self.pointwise] * 3, self.copy, self.window, self.product
        )
        y = kind(x, self.shapes[x], self.pick(0, 1, 2, 3))
        (values,) = self.evaluate(y)
        if values.size <= 4000:
            self.shapes[self.b.Clip(y, -9.0, 9.0) if abs(values).max() > 9 else y] = values.shape

    def view(self, x, shape, axis):
        match self.pick("transpose", "reshape", "slice", "expand"):
            case "transpose":
                return self.b.Transpose(x, perm=self.random.permutation(4).tolist())
            case "reshape":
                return self.b.Reshape(x, self.random.permutation(shape))
            case "slice":
                step = self.pick(1, 2, -1)
                return self.b.Slice(x, [shape[axis] // 2], [99 * step], [axis], [step])
        return self.b.Expand(x, [side if side > 1 else 3 for side in shape])

    def pointwise(self, x, shape, _):
        alike = [name for name, other in self.shapes.items() if other == shape]
        other = self.pick(self.pick(*alike), self.whole([self.pick(1, n) for n in shape]), 2.0)
        op = self.pick("Add", "Add", "Sub", "Mul", "Max", "Where")
        if op == "Where":
            return self.b.Where(self.b.Greater(x, other), self.pick(x, 1.0), other)
        return getattr(self.b, op)(*self.pick((x, other), (other, x)))

    def copy(self, x, shape, axis):
        match self.pick("concat", "pad", "gather", "reduce"):
            case "concat":
                return self.b.Concat(x, self.pick(self.b.Neg(x), self.whole(shape)), axis=axis)
            case "pad":
                return self.b.Pad(x, self.random.integers(0, 2, 8), 1.0)
            case "gather":
                return self.b.Gather(x, self.random.integers(0, shape[axis], 3), axis=axis)
        axes = sorted({axis, self.pick(0, 1, 2, 3)})
        return getattr(self.b, self.pick("ReduceSum", "ReduceMax"))(x, axes)

    def window(self, x, shape, _):
        sides = [self.pick(1, 2, 3) for _ in range(2)]
        walk = {"pads": [side // 2 for side in sides * 2], "strides": [self.pick(1, 2)] * 2}
        groups = self.pick(1, shape[1], 2 - shape[1] % 2)
        weights = self.whole([groups * self.pick(1, 2), shape[1] // groups, *sides])
        return self.b.Conv(x, weights, self.whole(len(weights)), group=groups, **walk)

    def product(self, x, shape, _):
        own = self.b.Transpose(x, perm=[0, 1, 3, 2])
        return self.b.MatMul(x, self.pick(own, self.whole([shape[3], self.pick(1, 5)])))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("ONNX_SEEDS", len(DEVICES)))))
async def test_a_random_graph_matches_the_reference(virtual_clock, seed):
    graph = RandomGraph(seed)
    for _ in range(STEPS):
        graph.grow()
    names = list(graph.shapes)[-2:]
    async with open_machine(DEVICES[seed % len(DEVICES)], check=True) as machine:
        session = Session(
            load(graph.b.model(*names)), await machine.open_device(), precision="fp32"
        )
        outputs = await session.run(graph.inputs)
    for actual, expected in zip(outputs.values(), graph.evaluate(*names), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert not machine.findings
