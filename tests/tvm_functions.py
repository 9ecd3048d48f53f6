"""Functions and schedules as TVM's users write them. It needs the `tvm` extra."""

from tvm import s_tir, te


def schedule(*tensors):
    return s_tir.Schedule(te.create_prim_func(list(tensors)))


def dense(m, n, k, *, transposed=False, dtype="float16", wide="float32"):
    """`relu(A @ B + bias)`, with the product in a block of its own, C."""
    a = te.placeholder((m, k), dtype, "A")
    b = te.placeholder((n, k) if transposed else (k, n), dtype, "B")
    bias, r = te.placeholder((n,), wide, "bias"), te.reduce_axis((0, k), "k")

    def product(i, j):
        weight = b[j, r] if transposed else b[r, j]
        return te.sum(a[i, r].astype(wide) * weight.astype(wide), axis=r)

    c = te.compute((m, n), product, name="C")
    d = te.compute((m, n), lambda i, j: te.max(c[i, j] + bias[j], 0), name="D")
    return schedule(a, b, bias, d)


def tile(s, m=32, n=32, k=32):
    """Gives C's block, and its three outer loops."""
    block = s.get_sblock("C")
    halves = [
        s.split(loop, [None, size])
        for loop, size in zip(s.get_loops(block), (m, n, k), strict=True)
    ]
    outer, inner = zip(*halves, strict=True)
    s.reorder(*outer, *inner)
    return block, *outer


def chain(n):
    """`tanh(x * y + 1) * 2`, in three blocks."""
    x, y = (te.placeholder((n,), "float32", name) for name in "xy")
    product = te.compute((n,), lambda i: x[i] * y[i], name="product")
    shifted = te.compute((n,), lambda i: product[i] + 1, name="shifted")
    return schedule(x, y, te.compute((n,), lambda i: te.tanh(shifted[i]) * 2, name="out"))


def softmax(m, n):
    x, r, q = te.placeholder((m, n), "float32", "x"), *(te.reduce_axis((0, n), k) for k in "rq")
    peak = te.compute((m,), lambda i: te.max(x[i, r], axis=r), name="peak")
    powers = te.compute((m, n), lambda i, j: te.exp(x[i, j] - peak[i]), name="powers")
    total = te.compute((m,), lambda i: te.sum(powers[i, q], axis=q), name="total")
    return schedule(x, te.compute((m, n), lambda i, j: powers[i, j] / total[i], name="out"))


def smooth(n):
    x = te.placeholder((n,), "float32", "x")
    padded = te.compute(
        (n + 2,), lambda i: te.if_then_else(te.all(i > 0, i <= n), x[i - 1], 0.0), name="padded"
    )
    r = te.reduce_axis((0, 3), "r")
    return schedule(x, te.compute((n,), lambda i: te.sum(padded[i + r], axis=r), name="out"))


def lookup(rows, width, n):
    table, ids = (
        te.placeholder((rows, width), "float32", "table"),
        te.placeholder((n,), "int32", "ids"),
    )
    return schedule(table, ids, te.compute((width, n), lambda j, i: table[ids[i], j], name="out"))


def unary(function, dtype="float32", shape=(64,)):
    x = te.placeholder(shape, dtype, "x")
    return schedule(x, te.compute(shape, lambda *i: function(x[i]), name="out"))
