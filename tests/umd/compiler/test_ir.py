"""The IR's text form, its verifier, and its scalar expressions."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sample_kernels import FAMILIES, add, attention, halves, linear, numpy_softmax, product

from accelemu.umd.compiler import CompileError, Options, Program
from accelemu.umd.compiler.ir import scalars
from accelemu.umd.compiler.ir.parser import parse
from accelemu.umd.compiler.ir.printer import to_text

VERSION_1 = """\
ir(format=1, after='')

@launch(level='tile', blocks=1)
def double(x: f32[n], n: int):
    a: f32[1, 8]
    b: f32[1, 8]
    for i in parallel(0, n, 8):
        a = load(x.window[i, 1, min(n - i, 8), n])
        b = mul(a, 2)
        x.window[i, 1, min(n - i, 8), n] = store(b)
"""


def code(text):
    return [line.partition("  #")[0] for line in text.splitlines()]


@pytest.mark.slow
@pytest.mark.accelemu(each=FAMILIES, check=True)
async def test_a_dump_from_any_level_reads_back_and_runs(device, rng):
    q, k, v = halves(rng, 20, 16), halves(rng, 40, 16), halves(rng, 40, 16)
    out = np.zeros((20, 16), np.float32)
    program = attention.compile(device, q, k, v, out, BM=16, BN=32)
    for after in ["frontend", *program.passes]:
        text = program.ir(after)
        assert code(to_text(parse(text))) == code(text)
        again = Program.from_ir(device, text)
        assert code(again.ir()) == code(program.ir())
    await again.run(device, q, k, v, out)
    assert_allclose(out, numpy_softmax(product(q, k.T) / 4) @ v, atol=5e-3)


async def test_an_edited_dump_runs_as_edited(device, rng):
    x, y, out = halves(rng, 100), halves(rng, 100), np.zeros(100, np.float16)
    program = add.compile(device, x, y, out, B=32)
    for after in ("frontend", "auto_sync"):
        edited = Program.from_ir(device, program.ir(after).replace("= add(", "= sub("))
        await edited.run(device, x, y, out)
        assert_array_equal(out, x - y)


async def test_dumps_of_several_launches_with_dynamic_shapes_run(device, rng):
    a, b, bias, out = halves(rng, 9, 7), halves(rng, 7, 5), halves(rng, 5), np.zeros((9, 5), "f4")
    program = linear.compile(device, a, b, bias, out, options=Options(disable="fuse", dynamic=True))
    for after in ("fuse", "pad"):
        out[...] = 0
        await Program.from_ir(device, program.ir(after)).run(device, a, b, bias, out)
        assert_array_equal(out, np.maximum(product(a, b) + bias, 0))


async def test_the_dump_in_the_docs_runs(device):
    page = (Path(__file__).parents[3] / "docs" / "compiler-passes.md").read_text("utf-8")
    x, out = np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
    await Program.from_ir(device, page.split("```\n")[1]).run(device, x, out)
    assert_array_equal(out, 2 * x)


async def test_format_1_still_runs(device):
    x = np.arange(21, dtype=np.float32)
    await Program.from_ir(device, VERSION_1).run(device, x)
    assert_array_equal(x, np.arange(0, 42, 2))


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("format=1", "format=9", 1, "reads IR format 1, not 9"),
        ("mul(a, 2)", "mul(a, 2", 9, "never closed"),
        ("mul(a, 2)", "mull(a, 2)", 9, "did you mean 'mul'"),
        ("mul(a, 2)", "mul(2, a)", 9, "the form is"),
        ("mul(a, 2)", "mul(a, m)", 9, "m is not defined"),
        ("mul(a, 2)", "mul(a, 2, pipe='hxv')", 9, "did you mean 'hvx'"),
        ("mul(a, 2)", "__import__('os').getcwd()", 9, "expected an op"),
        ("b: f32[1, 8]", "b: f32[1, 9]", 9, "cannot give"),
        ("b: f32[1, 8]", "b: f64[1, 8]", 6, "expected a type"),
        ("b = mul(a, 2)", "a = mul(a, 2)", 10, "b is read but never written"),
        ("load(x.", "load(y.", 8, "y is not declared"),
    ],
)
async def test_a_bad_edit_is_named_by_line(device, old, new, line, message):
    with pytest.raises(CompileError, match=f"edited.ir:{line}: .*{message}"):
        Program.from_ir(device, VERSION_1.replace(old, new), path="edited.ir")


TREES = st.recursive(
    st.integers(-4, 9) | st.sampled_from([scalars.Var("a"), scalars.Var("b")]),
    lambda sides: st.builds(scalars.Binary, st.sampled_from(list(scalars.OPERATORS)), sides, sides),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(TREES)
def test_simplifying_an_expression_keeps_the_value_that_python_gives_its_text(tree):
    ranges = {"a": (0, 5), "b": (-2, 2)}
    simple, (low, high) = scalars.simplify(tree, ranges), scalars.bounds(tree, ranges)
    for a, b in itertools.product(range(6), range(-2, 3)):
        try:
            expected = eval(str(tree), {"a": a, "b": b})
        except ZeroDivisionError:
            continue
        assert low <= scalars.evaluate(simple, {"a": a, "b": b}) == expected <= high
