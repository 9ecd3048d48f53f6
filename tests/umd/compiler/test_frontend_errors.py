"""A kernel that cannot be compiled is told so at its own line, and a bad call by parameter."""

import inspect

import numpy as np
import pytest
from sample_kernels import add, softmax

from accelemu.uapi.errors import InputError
from accelemu.umd.compiler import CompileError, Options, tl


def leaves_a_loop(x, n):
    for _ in range(n):
        break  # here: a kernel cannot use `break`


def returns_from_a_loop(x, n):
    for _ in range(n):
        return  # here: cannot return from inside a loop


def sized_on_the_device(x, n):
    tl.store(x, (0, 0), tl.zeros((n, 4)))  # here: sides are positive constants, not n x 4


def mismatched(x, n):
    tl.zeros((2, 4)) + tl.zeros((3, 4))  # here: shapes 2 x 4 and 3 x 4 do not broadcast


def bad_product(x, n):
    tl.dot(tl.zeros((2, 4)), tl.zeros((3, 4)))  # here: cannot multiply


def changes_type(x, n):
    acc = tl.zeros((2, 4), tl.float16)
    for _ in range(n):  # here: acc is a tile of f16[2, 4] before the loop, but a tile of f32
        acc = acc + tl.zeros((2, 4))


def one_sided(x, n):
    if n > 1:
        y = tl.zeros(4)
    tl.store(x, (0, 0), y)  # here: y gets a value on only one side


def branches_on_a_tile(x, n):
    if tl.zeros(4) > 0:  # here: use tl.where
        pass


def fills_a_list(x, n):
    sums = [0]
    for i in range(n):
        sums[0] += i  # here: only plain names


def mixes_levels(x, n):
    tl.load(x)
    tl.load(x, (0, 0), (2, 2))  # here: either on whole tensors


def transposes_in_place(x, n):
    tl.store(x, tl.load(x).T)  # here: both loaded and stored


def stores_nothing(x, n):
    tl.store(x, (0, 0), None)  # here: expected a tile or a number, not a NoneType


def misspelt(x, n):
    tl.lod(x)  # here: has no attribute 'lod'


def asserts_a_shape(x, n):
    assert x.shape[0] == 5, "five rows"  # here: assertion failed: five rows


@pytest.mark.parametrize(
    "function",
    [f for f in list(globals().values()) if inspect.isfunction(f) and f.__module__ == __name__],
)
async def test_the_line_is_named(device, function):
    lines, first = inspect.getsourcelines(function)
    [(line, expected)] = [(n, t.split("here: ")[1]) for n, t in enumerate(lines, first) if "#" in t]
    with pytest.raises(CompileError) as caught:
        tl.kernel(function).compile(device, np.zeros((4, 4), np.float32), 3)
    assert caught.value.where == f"{__file__}:{line}"
    assert expected.strip() in caught.value.message


async def test_bad_calls(device):
    x = np.zeros(8, np.float32)
    fixed = np.broadcast_to(x, 8)
    for args, keywords, message in [
        ((x, x), {}, "missing a required argument: 'out'"),
        ((x, x, x), {"b": 4}, "no parameter 'b'"),
        ((x, x, [1.0]), {}, "out must be an array"),
        ((x, x, np.zeros(8)), {}, "out: devices have no float64"),
        ((x, x, fixed), {}, "out, which is read-only"),
        ((x, x, x), {"grid": 3}, "was given a grid"),
        ((x, x, x), {"options": Options(disable="multibufer")}, "did you mean 'multibuffer'"),
        ((x, x, x), {"options": Options(dynamic={"x": [1]})}, "x has 1 axes"),
    ]:
        with pytest.raises(InputError, match=message):
            await add.run(device, *args, **keywords)
    with pytest.raises(InputError, match="needs an open device first"):
        await add.run(x, x, x)
    with pytest.raises(InputError, match=r"kernel\.run\(device"):
        softmax(x, x)
    assert not device.buffers
