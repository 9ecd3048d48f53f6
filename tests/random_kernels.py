"""Generates tile kernels from a seed, and says what they should compute.

The answer comes from running the kernel's own source as plain Python, with `NumpyLanguage` for
`tl`. Every tile holds whole numbers from -4 to 4, which each type and each engine keeps exactly, so
results must be equal and no tolerance can hide an error.
"""

import contextlib
import itertools
import random
import types

import attrs
import numpy as np

SIDES = (1, 2, 3, 8, 16, 17, 32, 32, 40, 64)
TILES = ("t0", "t1", "t2")
PARAMETERS = "x, y, w, counts, table, out0, out1, marks, p, q"


@attrs.frozen
class Case:
    source: str
    """A module that defines `generated`."""
    arguments: tuple
    tile_bytes: int
    dynamic: object = True
    """The axes that may be left to the launch. One that broadcasts has to be known."""

    def fresh_arguments(self):
        return [each.copy() if isinstance(each, np.ndarray) else each for each in self.arguments]

    def expected(self):
        """The arguments after a run."""
        arguments, language = self.fresh_arguments(), NumpyLanguage()
        scope = {"tl": language}
        exec(self.source.partition("\n")[2], scope)
        language.run(scope["generated"], arguments)
        return arguments


def generate(seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    if seed % 5 == 4:
        return _on_whole_tensors(rng, values)
    writer = _Writer(rng)

    def extent(side):
        return rng.choice((0, 1, side - 1, side, *[side + 1, 2 * side, 3 * side - 1] * 3))

    def array(shape, dtype):
        return values.integers(-4, 5, shape).astype(dtype)

    def floats():
        return rng.choice((np.float16, np.float32))

    shape = extent(writer.rows), extent(writer.columns)
    arguments = (
        array(shape, floats()),
        array((extent(writer.rows), extent(writer.depth)), np.float16),
        array((extent(writer.depth), extent(writer.columns)), np.float16),
        values.integers(0, 4, 4).astype(np.int32),
        array((4, extent(writer.columns)), floats()),
        array(shape, floats()),
        array(shape, floats()),
        array((3, 3), np.int32),
        rng.randrange(4),
        rng.randrange(3),
    )
    sides = max(writer.rows, writer.depth, 32), max(writer.columns, writer.depth, 32)
    return Case(writer.module(), arguments, 4 * sides[0] * sides[1])


def _on_whole_tensors(rng, values):
    """A chain for the compiler to fuse and tile. Its sums, too, stay within 2,048."""
    m, n, k = (rng.choice((0, *SIDES, 70, 100, 128)) for _ in range(3))
    tensors, shapes = "a b row column x out0 out1", [(m, k), (k, n), (1, n), (m, 1), *[(m, n)] * 3]
    body, known = ["t0 = tl.load(x).to(tl.float32)"], ["t0"]
    for name in (f"t{number}" for number in range(1, rng.randint(2, 6))):
        first, second = rng.choice(known), rng.choice(known)
        terms = [second, "tl.load(row)", "tl.load(column)", *["tl.dot(tl.load(a), tl.load(b))"] * 2]
        terms += [f"tl.sum({second}, {axis})" for axis in (0, 1)] + [f"tl.max({second}, 1)"] * (
            n > 0
        )
        body.append(f"{name} = ({first} {rng.choice('+-*')} {rng.choice(terms)}) % 9 - 4")
        known.append(name)
    body += [f"tl.store(out0, {known[-1]})", f"tl.store(out1, {rng.choice(known)})"]
    arguments = tuple(values.integers(-4, 5, shape).astype(np.float16) for shape in shapes)
    dynamic = dict.fromkeys(tensors.split(), (0, 1)) | {"row": (1,), "column": (0,)}
    return Case(_module(", ".join(dynamic), body), arguments, 4 * 32 * 32, dynamic)


def _module(parameters, body):
    header = "from accelemu.umd.compiler import tl\n\n\n@tl.kernel\n"
    return f"{header}def generated({parameters}):\n" + "".join(f"    {line}\n" for line in body)


class _Writer:
    def __init__(self, rng):
        self.rng = rng
        self.rows, self.columns, self.depth = (rng.choice(SIDES) for _ in range(3))
        self.shape = f"({self.rows}, {self.columns})"
        self.multiplies = rng.random() < 0.6
        self.names = (f"n{number}" for number in itertools.count())

    def module(self):
        rows, columns, integers = self.rows, self.columns, ["i", "j", "p", "q"]
        body = [
            f"i, j = tl.grid(tl.cdiv(x.shape[0], {rows}), tl.cdiv(x.shape[1], {columns}))",
            f"here = (i * {rows}, j * {columns})",
            *(f"{name} = {self.source(integers)}" for name in TILES),
            *self.block(integers, 3),
            f"tl.store(out0, here, {' + '.join(TILES)})",
        ]
        return _module(PARAMETERS, body)

    def block(self, integers, depth):
        count = self.rng.randint(1, 1 + depth)
        return [line for _ in range(count) for line in self.statement(integers, depth)]

    def inner(self, integers, depth):
        return [f"    {line}" for line in self.block(integers, depth - 1)]

    def statement(self, integers, depth):
        rng, name = self.rng, next(self.names)
        kinds = ["assign"] * 4 + ["store", "swap", "mark"] + ["product"] * self.multiplies
        match rng.choice(kinds + ["for", "for", "if", "if", "while"] * (depth > 0)):
            case "assign":
                return [f"{rng.choice(TILES)} = {self.value(integers, 2)}"]
            case "store":
                return [
                    f"tl.store({rng.choice(('out0', 'out1'))}, here, {self.value(integers, 1)})"
                ]
            case "mark":
                return [f"marks[i, j] = marks[i, j] * 2 % 7 + {self.count(integers)}"]
            case "swap":
                first, second = rng.sample(TILES, 2)
                return [f"{first}, {second} = {second}, {first}"]
            case "product":
                return self.product(integers, name)
            case "for":
                trips = f"range({rng.choice(('', '1, '))}{self.count(integers)})"
                return [f"for {name} in {trips}:", *self.inner([*integers, name], depth)]
            case "while":
                start = [f"{name} = {self.count(integers)}", f"while {name} > 0:"]
                return [*start, *self.inner([*integers, name], depth), f"    {name} = {name} - 1"]
        lines = [f"if {self.condition(integers)}:", *self.inner(integers, depth)]
        return lines + (["else:", *self.inner(integers, depth)] if rng.random() < 0.5 else [])

    def product(self, integers, name):
        """At most 128 terms, so that sums stay within the 2,048 that fp16 holds exactly."""
        rows, columns, depth, step = self.rows, self.columns, self.depth, next(self.names)
        left = f"tl.load(y, (i * {rows}, {step} * {depth}), ({rows}, {depth}))"
        right = f"tl.load(w, ({step} * {depth}, j * {columns}), ({depth}, {columns}))"
        trips = self.count(integers)
        if depth > 40:
            trips = f"min({trips}, 2)"
        return [
            f"{name} = tl.zeros({self.shape}, tl.float32)",
            f"for {step} in range({trips}):",
            f"    {name} = tl.dot({left}, {right}, {name})",
            self.rng.choice(
                (f"{self.rng.choice(TILES)} = {name} % 9 - 4", f"tl.store(out1, here, {name})")
            ),
        ]

    def count(self, integers):
        some = self.rng.choice(integers)
        return self.rng.choice(("p", "q", "2", "0", f"{some} % 3", f"counts[{some} % 4]"))

    def condition(self, integers):
        comparison = self.rng.choice(("<", ">=", "==", "!="))
        return f"{self.count(integers)} {comparison} {self.rng.choice(integers)} % 2"

    def source(self, integers):
        rng, rows, columns = self.rng, self.rows, self.columns
        row, column = (f"{rng.choice(integers)} * {rng.randint(0, s)}" for s in (rows, columns))
        return rng.choice(
            (
                f"tl.load(x, here, {self.shape}).to(tl.float32)",
                f"tl.load(x, ({row}, {column}), {self.shape}, other=3).to(tl.float32)",
                f"tl.load(x, ({column}, {row}), ({columns}, {rows})).to(tl.float32).T",
                f"tl.load(x, ({row} - {rng.randint(1, rows)}, 0), {self.shape}).to(tl.float32)",
                f"tl.gather(table, counts, (0, {column}), {self.shape}).to(tl.float32)",
                f"tl.load(out0, here, {self.shape}).to(tl.float32)",
                f"tl.full({self.shape}, {rng.randint(-4, 4)}, tl.float32)",
            )
        )

    def value(self, integers, depth):
        rng = self.rng
        if depth == 0:
            return rng.choice(TILES) if rng.random() < 0.6 else self.source(integers)
        a, b = (self.value(integers, rng.randrange(depth)) for _ in range(2))
        reduction = f"tl.{rng.choice(('sum', 'max', 'min'))}({b}, {rng.randrange(2)})"
        bounded = [a, f"(-{a})", f"tl.maximum({a}, {b})", f"tl.where({a} < {b}, {a}, 1.0)"]
        unbounded = [
            f"{a} + {b}",
            f"{a} * {b}",
            f"{a} - {reduction}",
            f"{a} + {rng.choice(integers)}",
            f"{a} + tl.arange({self.columns}).to(tl.float32)",
        ]
        if self.multiplies:
            square = f"tl.load(w, (0, 0), ({self.columns}, {self.columns}))"
            unbounded += [f"tl.dot({a}.to(tl.float16), {square}{t})" for t in ("", ".T")]
        return rng.choice(bounded + [f"(({each}) % 9 - 4)" for each in unbounded])


class _Tile(np.ndarray):
    def to(self, dtype):
        return self.astype(dtype)


class NumpyLanguage(types.SimpleNamespace):
    """As much of `tl` as generated kernels use, one block after another."""

    float16, float32 = np.float16, np.float32
    maximum = staticmethod(np.maximum)

    def run(self, function, arguments):
        self.blocks = None
        with contextlib.suppress(StopIteration):
            function(*arguments)
            while self.blocks:
                function(*arguments)

    def grid(self, *counts):
        self.blocks = self.blocks or itertools.product(*map(range, counts))
        return next(self.blocks)

    def kernel(self, function):
        return function

    def cdiv(self, a, b):
        return -(-a // b)

    def full(self, shape, value, dtype):
        return np.full(shape, value, dtype).view(_Tile)

    def zeros(self, shape, dtype):
        return self.full(shape, 0, dtype)

    def arange(self, count):
        return np.arange(count, dtype=np.int32)[None].view(_Tile)

    def load(self, tensor, at=None, shape=None, other=0):
        if at is None:
            return tensor.copy().view(_Tile)
        tile, above = self.full(shape, other, tensor.dtype), max(-at[0], 0)
        part = tensor[at[0] + above : at[0] + shape[0], at[1] : at[1] + shape[1]]
        tile[above : above + part.shape[0], : part.shape[1]] = part
        return tile

    def gather(self, table, indices, at, shape):
        return self.load(table[indices], at, shape)

    def store(self, tensor, at, tile=None):
        if tile is None:
            at, tile = (0, 0), at
        part = tensor[at[0] : at[0] + tile.shape[0], at[1] : at[1] + tile.shape[1]]
        part[...] = tile[: part.shape[0], : part.shape[1]]

    def dot(self, a, b, addend=0):
        return a.astype(np.float32) @ b.astype(np.float32) + addend

    def where(self, condition, a, b):
        return np.where(condition, a, b).view(_Tile)

    def sum(self, tile, axis):
        return tile.sum(axis, keepdims=True)

    def max(self, tile, axis):
        return tile.max(axis, keepdims=True)

    def min(self, tile, axis):
        return tile.min(axis, keepdims=True)
