"""ONNX's own node tests, through its backend interface.

Every case is either refused or has only ops and types that are claimed. Running them all takes
minutes, so by default one in eleven runs, on each device in turn. `ONNX_CASES=DEVICE` runs all.
"""

import collections
import os
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import Builder

from accelemu.tools.onnx_backend import Backend
from accelemu.uapi import InputError
from accelemu.umd.onnx import UnsupportedError
from accelemu.umd.onnx.importer import CLAIMED

DEVICES = ("hexagon-v79", "xdna-npu4", "ascend-a2", "gpu")
EVERY = 11
TYPES = {"float32", "float16", "bfloat16", "int8", "uint8", "int16", "int32", "int64", "bool"}
TOLERANCES = {"float32": (0, 1e-6), "float16": (2**-8, 2**-10), "bfloat16": (2**-5, 2**-7)}
"""Relative and absolute, where the case's own are less."""
LIMITS = re.compile(
    r"(\w+ with )?\w+ of (float64|float[468]\w+|u?int[24]|uint(16|32|64)|strings)"
    r"|(Dropout|BatchNormalization) in training mode"
    r"|MaxPool with indices"
    r"|AveragePool with dilations, count_include_pad and ceil_mode at once"
    r"|Resize with coordinate_transformation_mode=tf_crop_and_resize"
    r"|ScatterND with (reduction=\w+|indices that are not constant)"
    r"|Einsum with a diagonal"
    r"|If with shapes that depend on its own results"
)
"""What the docs say that claimed ops cannot do."""
DOCS = (Path(__file__).parents[3] / "docs/onnx.md").read_text("utf-8")


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def is_claimed(model):
    ends = [each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.output)]
    return (
        all(code and onnx.helper.tensor_dtype_to_np_dtype(code).name in TYPES for code in ends)
        and all(node.op_type in CLAIMED for node in nodes_of(model.graph))
        and all(each.version >= 7 for each in model.opset_import if not each.domain)
    )


def check(case, results, expected):
    for actual, wanted in zip(results, map(np.asarray, map(as_array, expected)), strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), case.name
        if wanted.dtype.name in TOLERANCES:
            limits = np.maximum(TOLERANCES[wanted.dtype.name], (case.rtol, case.atol))
            pair = actual.astype(float), wanted.astype(float)
            np.testing.assert_allclose(*pair, *limits, err_msg=case.name)
        else:
            np.testing.assert_array_equal(actual, wanted, case.name)


def outcome(case, device):
    try:
        with Backend.prepare(case.model, device, check=True) as prepared:
            for inputs, expected in case.data_sets:
                check(case, prepared.run(list(map(as_array, inputs))), expected)
            assert not prepared.machine.findings, case.name
    except UnsupportedError as error:
        if is_claimed(case.model) and not all(map(LIMITS.fullmatch, error.ops)):
            raise
        return "refused"
    except InputError:
        if is_claimed(case.model):
            raise
        return "refused"
    return "passed"


@pytest.mark.slow
def test_a_case_passes_or_is_refused():
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    only = os.environ.get("ONNX_CASES")
    counts, failures = collections.Counter(), {}
    for at, case in enumerate(cases if only else cases[::EVERY]):
        try:
            counts[outcome(case, only or DEVICES[at % len(DEVICES)])] += 1
        except Exception as error:
            failures[case.name] = " ".join(str(error).split())[:300]
    print(f"\n{counts['passed']:,} pass and {counts['refused']:,} are refused")
    assert not failures, "\n".join(map(str, failures.items()))
    assert counts["passed"] > counts["refused"]


def test_the_docs_list_the_claimed_ops():
    table = DOCS.partition("\n## Ops\n")[2].partition("\n### ")[0]
    rows = [line.split("|")[2] for line in table.splitlines() if line.startswith("| ")][1:]
    assert set(" ".join(rows).split()) == {op.removeprefix("com.microsoft.") for op in CLAIMED}


def test_the_interface_runs_a_node_and_judges_a_model():
    x = np.arange(-3, 3, dtype=np.float32)
    (y,) = Backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [x], "ascend-a2")
    np.testing.assert_array_equal(y, x.clip(0))
    with pytest.raises(UnsupportedError, match="Atan"):
        Backend.run_node(onnx.helper.make_node("Atan", ["x"], ["y"]), [x])
    assert [Backend.supports_device(each) for each in ("CPU", "gpu", "CUDA")] == [True, True, False]


def test_an_output_that_is_listed_twice_does_not_shift_the_others():
    b = Builder()
    y = b.Neg(x := b.input("x", [1]))
    results = Backend.run_model(b.model(y, y, x), [np.float32([2])])
    assert [each.item() for each in results] == [-2, -2, 2]
