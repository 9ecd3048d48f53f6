"""The parser and the lowering, on TTIR that is written here, so that they need no triton."""

import random
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from accelemu.uapi.errors import InputError
from accelemu.umd import JobError
from accelemu.umd.compiler import CompileError, Program
from accelemu.umd.compiler.backends import backend_for
from accelemu.umd.compiler.ir.nodes import Module
from accelemu.umd.compiler.manager import Context
from accelemu.umd.triton import ttir
from accelemu.umd.triton.arguments import Arrays
from accelemu.umd.triton.lowering import Pointer, lower

EACH = pytest.mark.accelemu(each=["hexagon-v79", "ascend-a2"], check=True)

ROW_SUMS = r"""
#loc = loc("/home/me/a (1).py":3:1)
module {
  tt.func public @sums(%x: !tt.ptr<f32> loc("x"(#loc)), %out: !tt.ptr<f32>, %n: i32) {
    %c0 = arith.constant 0 : i32
    %c16 = arith.constant 16 : i32
    %step = arith.constant dense<16> : tensor<16xi32>
    %cst = arith.constant dense<0xBF800000> : tensor<16xf32>
    %row = tt.get_program_id x : i32
    %0 = arith.muli %row, %n : i32
    %1 = tt.addptr %x, %0 : !tt.ptr<f32>, i32
    %at = tt.make_range {end = 16 : i32, start = 0 : i32} : tensor<16xi32>
    %2 = tt.splat %1 : !tt.ptr<f32> -> tensor<16x!tt.ptr<f32>>
    %3 = tt.addptr %2, %at : tensor<16x!tt.ptr<f32>>, tensor<16xi32>
    %r:2 = scf.for %k = %c0 to %n step %c16 iter_args(%p = %3, %acc = %cst) : i32 {
      %4 = arith.subi %n, %k : i32
      %5 = tt.splat %4 : i32 -> tensor<16xi32>
      %6 = arith.cmpi slt, %at, %5 : tensor<16xi32>
      %v_1 = tt.load %p, %6 : tensor<16x!tt.ptr<f32>> loc(#loc3)
      %7 = arith.addf %acc, %v_1 : tensor<16xf32>
      %8 = tt.addptr %p, %step : tensor<16x!tt.ptr<f32>>, tensor<16xi32>
      scf.yield %8, %7 : tensor<16x!tt.ptr<f32>>, tensor<16xf32>
    } {tt.num_stages = 2 : i32} loc(#loc)
    %9 = "tt.reduce"(%r#1) <{axis = 0 : i32}> ({
    ^bb0(%a: f32 loc(callsite(#loc1 at #loc2)), %b: f32):
      %s = arith.addf %a, %b : f32
      tt.reduce.return %s : f32
    }) : (tensor<16xf32>) -> f32 loc(#loc4)
    %10 = tt.addptr %out, %row : !tt.ptr<f32>, i32
    tt.store %10, %9 : !tt.ptr<f32>
    %true = arith.constant true
    tt.assert %true, "100% \22sure\22 loc(1) {" : i1
    tt.return
  } loc(#loc)
}
#loc1 = loc("/lib/triton/standard.py":9:2)
#loc2 = loc("/home/me/a (1).py":8:5)
#loc3 = loc("v"(#loc2))
#loc4 = loc(callsite(#loc1 at #loc2))
"""


async def run(device, text, grid, *args):
    """Gives the IR that it was lowered to."""
    arrays, backend = Arrays.among({f"p{i}": a for i, a in enumerate(args)}), backend_for(device)
    values = [arrays.pointers.get(f"p{i}", value) for i, value in enumerate(args)]
    function = lower(ttir.parse(text), arrays.tensors, values, grid)
    program = Program(Module((function,)), backend, Context(backend.target, backend.passes()))
    await program.run(device, *arrays.held)
    return program.ir("frontend")


def test_the_parser_finds_results_regions_types_and_the_users_line():
    (function,) = ttir.parse(ROW_SUMS, library="/lib/triton/").values()
    ops = {op.name: op for op in function.walk()}
    assert function.operands == ["%x", "%out", "%n"]
    assert [each.pointee or each.kind for each in function.types] == ["f32", "f32", "i32"]
    assert ops["scf.for"].results == ["%r#0", "%r#1"]
    assert ops["tt.load"].types == [ttir.Type((16,), ttir.POINTER, "f32")]
    assert ops["tt.reduce"].regions[0][0].arguments == ["%a", "%b"]
    assert ops["tt.reduce"].types[-1] == ttir.Type((), "f32")
    assert ops["tt.reduce"].where == ops["tt.load"].where == "/home/me/a (1).py:8"
    assert (ops["tt.assert"].operands, ops["tt.assert"].string) == (
        ["%true"],
        '100% "sure" loc(1) {',
    )


@pytest.mark.parametrize("text", ["", ROW_SUMS[:900], "module {\n  ???\n}"])
def test_what_is_not_ttir_is_refused(text):
    with pytest.raises(CompileError, match="TTIR"):
        ttir.parse(text)


@EACH
async def test_pointers_that_go_round_a_loop_become_a_masked_transfer(device):
    x, out = np.arange(120, dtype=np.float32).reshape(3, 40), np.empty(3, np.float32)
    ir = await run(device, ROW_SUMS, (3,), x, out, 40)
    assert_array_equal(out, x.sum(1) - 16)
    assert re.search(r"= load\(p0.window\[.*, 1, min\(40 - k, 16\), 16\]\)", ir)
    assert "check" not in ir


async def test_errors_name_the_line(device):
    x, out = np.zeros(100, np.float32), np.empty(3, np.float32)
    with pytest.raises(JobError, match=r"a \(1\).py:8: .*an index is outside p0"):
        await run(device, ROW_SUMS, (3,), x, out, 40)
    with pytest.raises(CompileError, match=r"a \(1\).py:8: Triton's tt.novel is not supported"):
        await run(device, ROW_SUMS.replace("tt.load", "tt.novel"), (1,), x, out, 40)


class Formula:
    """An integer tensor of 8 x 8, as lines of TTIR and as numpy has it in each of two blocks."""

    def __init__(self, lines, text, values):
        self.lines, self.name, self.values = lines, f"%{len(lines)}", values
        lines.append(f"{self.name} = {text}")

    def __call__(self, op, other):
        if isinstance(other, int):
            other = Formula(self.lines, f"arith.constant dense<{other}> : tensor<8x8xi32>", other)
        values = OPERATIONS[op](self.values, other.values)
        return Formula(
            self.lines, f"arith.{op} {self.name}, {other.name} : tensor<8x8xi32>", values
        )


OPERATIONS = {
    "addi": np.add,
    "muli": np.multiply,
    "remsi": np.fmod,
    "minsi": np.minimum,
    "divsi": lambda a, b: np.trunc(a / b).astype(int),
    "andi": np.bitwise_and,
    "cmpi slt,": np.less,
    "cmpi sge,": np.greater_equal,
    "cmpi ne,": np.not_equal,
}
COPY = """
tt.func public @copy(%x: !tt.ptr<f32>, %out: !tt.ptr<f32>) {{
  %pid = tt.get_program_id x : i32
  %range = tt.make_range {{end = 8 : i32, start = 0 : i32}} : tensor<8xi32>
  %column = tt.expand_dims %range {{axis = 1 : i32}} : tensor<8xi32> -> tensor<8x1xi32>
  %row = tt.expand_dims %range {{axis = 0 : i32}} : tensor<8xi32> -> tensor<1x8xi32>
  {lines}
  %other = arith.constant dense<-7.000000e+00> : tensor<8x8xf32>
  %xs = tt.splat %x : !tt.ptr<f32> -> tensor<8x8x!tt.ptr<f32>>
  %outs = tt.splat %out : !tt.ptr<f32> -> tensor<8x8x!tt.ptr<f32>>
  %from = tt.addptr %xs, {0} : tensor<8x8x!tt.ptr<f32>>, tensor<8x8xi32>
  %to = tt.addptr %outs, {2} : tensor<8x8x!tt.ptr<f32>>, tensor<8x8xi32>
  %tile = tt.load %from, {1}, %other : tensor<8x8x!tt.ptr<f32>>
  tt.store %to, %tile, {3} : tensor<8x8x!tt.ptr<f32>>
  tt.return
}}
"""


def random_copy(seed):
    """Its lines, and the address and the mask of its load and of its store."""
    r, lines, (block, row, column) = random.Random(seed), [], np.indices((2, 8, 8))
    i = Formula(lines, "tt.broadcast %column : tensor<8x1xi32> -> tensor<8x8xi32>", row)
    j = Formula(lines, "tt.broadcast %row : tensor<1x8xi32> -> tensor<8x8xi32>", column)
    i = i("addi", Formula(lines, "tt.splat %pid : i32 -> tensor<8x8xi32>", block)("muli", 8))

    def index(each):
        each = each("addi", r.choice([0, 0, 0, 3, -2]))
        bend = r.choice([None, None, None, "remsi", "remsi", "minsi", "divsi"])
        return each(bend, r.choice([4, 6, 13, 16])) if bend else each

    def mask():
        result = i("cmpi slt,", r.choice([5, 13, 16]))("andi", j("cmpi slt,", r.choice([6, 8])))
        odd = [i("cmpi sge,", 3), j("cmpi sge,", 2), i("cmpi sge,", j), j("cmpi ne,", 4)]
        return result("andi", r.choice(odd)) if r.random() < 0.3 else result

    def address(down, across, steps):
        return down("muli", steps[0])("addi", across("muli", steps[1]))("addi", 500)

    apart = [(8, 1), (19, 1), (1, 16), (20, 2), (-8, 1), (8, -1)]
    source = address(index(i), index(j), r.choice([*apart, *apart[:3], (0, 1), (1, 1), (3, 0)]))
    return lines, source, mask(), address(i, j, r.choice(apart[:3] + apart)), mask()


@EACH
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
async def test_any_address_and_mask_moves_what_numpy_does(device, seed):
    lines, *parts = random_copy(seed)
    source, loaded, target, stored = (part.values for part in parts)
    x, out, expected = np.arange(1000, dtype=np.float32), *np.zeros((2, 1000), np.float32)
    expected[target[stored]] = np.where(loaded, x[source], -7)[stored]
    await run(device, COPY.format(*(p.name for p in parts), lines="\n".join(lines)), (2,), x, out)
    assert_array_equal(out, expected)


def test_views_of_one_array_share_a_tensor():
    whole, other = np.arange(24, dtype=np.float32).reshape(4, 6), np.zeros(3, np.uint16)
    arrays = Arrays.among({"a": whole[1:, 2:4], "n": 5, "b": other, "c": whole[2::-1, 1]})
    assert arrays.pointers == {"a": Pointer("a", 7), "b": Pointer("b", 0), "c": Pointer("a", 12)}
    assert_array_equal(arrays.held[0], np.arange(1, 22))
    with pytest.raises(InputError, match="a and b share memory"):
        Arrays.among({"a": whole, "b": whole.view(np.int32)})


def test_int64_is_narrowed_and_what_was_not_written_is_kept():
    wide = np.array([1, 2**40, 2**41])
    with (arrays := Arrays.among({"out": wide})).narrowed(read=[], written=["out"]):
        arrays.held[0][:2] = -5, 0
    assert_array_equal(wide, [-5, 0, 2**41])
