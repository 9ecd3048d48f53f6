"""Whole models against an independent runner: what they compute, and in which layers."""

import os

import numpy as np
import onnx_models as models
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_models import Builder
from optional import module_needing

from accelemu.tools import open_machine
from accelemu.tools.trace.layers import LayerProfile
from accelemu.uapi import InputError
from accelemu.umd import JobError
from accelemu.umd.hub import Repository
from accelemu.umd.onnx import Session, load

RNG = np.random.default_rng(0)
TEXT = {
    "input_ids": RNG.integers(0, 100, (2, 7)),
    "attention_mask": (np.arange(7) < [[7], [4]]).astype(np.int64),
}
SLOW = pytest.mark.slow


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


async def emulate(model, inputs, device="hexagon-v79", check=True, **options):
    """The outputs, and each layer's op."""
    async with open_machine(device, check=check) as machine:
        with LayerProfile.attached(machine) as profile:
            async with Session(load(model), await machine.open_device(), **options) as session:
                outputs = await session.run(inputs)
    assert not (check and machine.findings)
    return list(outputs.values()), [layer.op for layer in profile.layers()]


def onnxruntime(model, inputs):
    runtime = module_needing("onnxruntime", "onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model if isinstance(model, os.PathLike) else model.SerializeToString()
    return runtime.InferenceSession(source, options).run(None, inputs)


def assert_close(actual, expected, tolerance):
    """The tolerance is a share of the largest expected value."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, 0, tolerance * np.abs(theirs).max())


async def agrees(model, inputs, tolerance=5e-3, **options):
    outputs, ops = await emulate(model, inputs, **options)
    assert_close(outputs, ReferenceEvaluator(model).run(None, inputs), tolerance)
    return ops


def fetched(name, file):
    try:
        return Repository(name, "onnx").get(file)
    except InputError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


async def test_decomposed_layers_of_a_transformer_are_recognised(virtual_clock):
    ops = await agrees(models.bert(), TEXT)
    assert (ops.count("LayerNormalization"), ops.count("Attention")) == (3, 1)
    assert "MatMul+Add+Gelu" in ops
    assert not {"Shape", "Softmax", "Transpose", "Reshape", "ReduceMean"} & set(ops)


@SLOW
@pytest.mark.parametrize(
    ("model", "inputs", "device", "layer"),
    [
        (lambda: models.bert(filled=True), TEXT, "xdna-npu4", "Attention"),
        (models.gpt2, {"input_ids": TEXT["input_ids"]}, "ascend-950", "Gelu"),
        (models.vit, {"pixels": normal(2, 3, 16, 16)}, "gpu", "Attention"),
        (models.mobilenet, {"image": normal(2, 3, 12, 12)}, "ascend-a2", "Conv+Clip"),
    ],
    ids=["distilbert", "gpt2", "vit", "mobilenet"],
)
async def test_other_architectures(virtual_clock, model, inputs, device, layer):
    assert layer in await agrees(model(), inputs, device=device)


@SLOW
@pytest.mark.parametrize(("dtype", "device"), [(np.uint8, "hexagon-v79"), (np.int8, "ascend-a2")])
async def test_a_qdq_model_is_multiplied_in_integers(virtual_clock, dtype, device):
    """Operands in bf16 would be off by a thousand times as much."""
    model, inputs = models.quantised(dtype), {"image": normal(1, 4, 9, 9)}
    outputs, _ = await emulate(model, inputs, device, precision="bf16")
    assert_close(outputs, onnxruntime(model, inputs), 1e-5)


def older_forms(b, x):
    scales = np.float32([1, 1, 2, 1.5])
    return [
        b.Softmax(x),
        b.Clip(x, min=-0.5),
        b.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0),
        b.BatchNormalization(x, *abs(b.normal(4, 2))),
        *(
            (b.Resize if b.opset == 10 else b.Upsample)(x, scales, mode=m)
            for m in ("nearest", "linear")
        ),
        b.ConvTranspose(x, b.normal(2, 3, 4, 4), strides=[2, 2], pads=[1] * 4),
    ]


def microsofts(b, x):
    return [
        *(getattr(b, op)(x, domain="com.microsoft") for op in ("Gelu", "FastGelu", "QuickGelu")),
        b.BiasGelu(x, b.normal(4), domain="com.microsoft"),
        b.SimplifiedLayerNormalization(x, b.normal(4), axis=-1, epsilon=1e-3),
    ]


@SLOW
@pytest.mark.parametrize(
    ("opset", "build"), [(9, older_forms), (10, older_forms), (17, microsofts)]
)
async def test_ops_that_onnxs_own_cases_leave_out(virtual_clock, opset, build):
    b, inputs = Builder(opset), {"x": normal(1, 2, 3, 4)}
    model = b.model(*build(b, b.input("x", [1, 2, 3, 4])))
    outputs, _ = await emulate(model, inputs, precision="fp32")
    assert_close(outputs, onnxruntime(model, inputs), 1e-5)


async def test_a_curve_that_is_only_like_gelu_is_left_as_it_is(virtual_clock):
    b = Builder()
    x = b.input("x", [40])
    y = b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, 1.4)), 1.0)), 0.5)
    assert await agrees(b.model(y), {"x": normal(40)}, 1e-6) == ["Div+Erf+Add+Mul"]


async def test_weights_beyond_fp16_stay_in_float32(virtual_clock):
    b = Builder()
    y = b.MatMul(b.input("x", [3, 8]), b.normal(8, 4, scale=1e6))
    await agrees(b.model(y), {"x": normal(3, 8)}, 1e-6)


async def test_a_session_follows_shapes_and_the_values_that_decide_them(virtual_clock):
    b = Builder()
    x, count = b.input("x", ["n"]), b.input("count", [1], np.int64)
    by_input = b.Slice(x, [0], count)
    by_device = b.Slice(x, [0], b.ReduceSum(b.Cast(b.Greater(x, 0.0), to=7)))
    picked = b.Gather(x, b.input("at", [2], np.int64))
    model = b.model(by_input, by_device, picked)
    async with open_machine() as machine:
        session = Session(load(model), await machine.open_device())
        for x, count, at in [([1, -2, 3], 1, [0, 2]), ([1, 2, 3], 2, [-1, 0]), ([4, 5], 2, [1, 1])]:
            inputs = {"x": np.float32(x), "count": np.int64([count]), "at": np.int64(at)}
            outputs = await session.run(inputs)
            assert_close(outputs.values(), ReferenceEvaluator(model).run(None, inputs), 0)


@pytest.mark.parametrize("sign", [1, -1])
async def test_a_branch_is_taken_by_what_the_device_computed(virtual_clock, sign):
    def branch(op):
        result = [helper.make_empty_tensor_value_info(op)]
        return helper.make_graph([helper.make_node(op, ["x"], [op])], op, [], result)

    b = Builder()
    positive = b.Greater(b.ReduceSum(b.input("x", [3]), keepdims=0), 0.0)
    y = b.If(positive, then_branch=branch("Relu"), else_branch=branch("Neg"))
    await agrees(b.model(y), {"x": np.float32([3, -1, 2]) * sign}, 0)


async def test_a_models_own_function_is_inlined(virtual_clock):
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", 1))
    leaky.attribute[0].ref_attr_name = "slope"
    opsets = [helper.make_opsetid("", 17)]
    function = helper.make_function("own", "Leak", ["a"], ["b"], [leaky], opsets, ["slope"])
    b = Builder()
    model = b.model(
        b.Leak(b.Leak(b.input("x", [2]), domain="own", slope=0.5), domain="own", slope=0.25)
    )
    model.functions.append(function)
    (y,), _ = await emulate(model, {"x": np.float32([-8, 8])})
    assert y.tolist() == [-1, 8]


async def test_the_host_runs_ops_whose_shapes_depend_on_values(virtual_clock):
    b = Builder()
    found = b.NonZero(b.Relu(b.input("x", [6])))
    ops = await agrees(b.model(b.Add(found, 1)), {"x": normal(6)}, 0, host_fallback=True)
    assert ops == ["Relu", "NonZero", "Add"]


async def test_int64_beyond_32_bits_is_never_wrapped_in_silence(virtual_clock):
    b = Builder()
    x = b.input("x", [2], np.int64)
    async with open_machine() as machine:
        session = Session(load(b.model(b.Mul(x, x))), await machine.open_device())
        with pytest.raises(InputError, match="'x' holds 4294967296"):
            await session.run({"x": np.int64([1, 2**32])})
        with pytest.raises(JobError, match="does not fit in the device's 32 bits"):
            await session.run({"x": np.int64([1, 2**20])})


@SLOW
@pytest.mark.parametrize("device", ["hexagon-v79", "xdna-npu4", "ascend-a2"])
async def test_minilm_matches_onnxruntime_on_every_token(virtual_clock, device):
    path = fetched("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.array([[101, 1996, 4937, 2938, 2006, 1996, 13523, 102], [101, 7592, 102, *[0] * 5]])
    inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    (ours,), ops = await emulate(path, inputs, device, check=False)
    (theirs,) = onnxruntime(path, inputs)
    lengths = np.linalg.norm(ours, axis=-1) * np.linalg.norm(theirs, axis=-1)
    assert ((ours * theirs).sum(-1) / lengths).min() >= 0.999
    recognised = [ops.count(op) for op in ("LayerNormalization", "Attention", "MatMul+Add+Gelu")]
    assert recognised == [13, 6, 6]


@SLOW
async def test_resnet18_gives_the_references_top_five(virtual_clock):
    path = fetched("timm/resnet18.a1_in1k", "model.safetensors")
    model = models.resnet18(module_needing("safetensors", "safetensors.numpy").load_file(path))
    waves = np.linspace(0, 9, 224, dtype=np.float32)
    inputs = {"image": np.sin(np.outer(waves, waves) * normal(1, 3, 1, 1)) + normal(224, 224) / 4}
    (ours,), _ = await emulate(model, inputs, check=False)
    (theirs,) = onnxruntime(model, inputs)
    assert np.argsort(-ours[0])[:5].tolist() == np.argsort(-theirs[0])[:5].tolist()
    assert_close([ours], [theirs], 5e-3)
