"""Random schedules of a dense layer. Each must give numpy's result, or be refused."""

import contextlib
import random

import tvm_functions

SCOPES = ["local", "shared", "local.L1", "local.L1", "local.UB"]


def random_dense(seed):
    """The schedule, the layer's sides, and whether B is transposed."""
    r = random.Random(seed)
    shape, transposed = [r.choice([16, 20, 32, 40, 64]) for _ in range(3)], r.random() < 0.3
    s = tvm_functions.dense(*shape, transposed=transposed)
    block, outer, inner = s.get_sblock("C"), [], []
    for loop in s.get_loops(block):
        factors = r.choice([[16], [32], [12], [2, 16], [2, 7], []])
        *first, last = s.split(loop, [None, *factors]) if factors else [loop]
        if r.random() < 0.15:
            middle, last = s.split(last, [None, 10])
            first.append(middle)
        outer += first
        inner.append(last)
    if r.random() < 0.5:
        r.shuffle(outer)
    r.shuffle(inner)
    s.reorder(*outer, *inner)
    steps = [
        lambda at: s.compute_at(s.cache_read(block, 0, r.choice(SCOPES)), at),
        lambda at: s.compute_at(s.cache_read(block, 1, r.choice(SCOPES)), at),
        lambda at: s.reverse_compute_at(s.cache_write(block, 0, "local"), at),
        lambda at: s.reverse_compute_at(s.get_sblock("D"), at),
        lambda at: s.bind(at, "blockIdx.x"),
        lambda at: s.decompose_reduction(block, at),
    ]
    for step in steps:
        if outer and r.random() < 0.6:
            with contextlib.suppress(Exception):  # TVM refuses what would change the result.
                step(r.choice(outer))
    return s, shape, transposed
