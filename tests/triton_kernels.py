"""Triton kernels in the styles that Triton's users write. It needs the `triton` extra."""

import triton
import triton.language as tl


@triton.jit
def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(axis=0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    total = tl.load(x_ptr + offsets, mask=mask) + tl.load(y_ptr + offsets, mask=mask)
    tl.store(out_ptr + offsets, total, mask=mask)


@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["columns"])})
@triton.jit
def softmax(out_ptr, x_ptr, x_stride, out_stride, rows, columns, BLOCK: tl.constexpr):
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=2):
        at = tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * x_stride + at, mask=at < columns, other=-float("inf"))
        powers = tl.exp(x - tl.max(x, axis=0))
        tl.store(out_ptr + row * out_stride + at, powers / tl.sum(powers, 0), mask=at < columns)


@triton.jit
def layer_norm(X, Y, W, B, Mean, Rstd, stride, N, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    X += row * stride
    Y += row * stride
    sums = tl.zeros([BLOCK], dtype=tl.float32)
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        sums += tl.load(X + at, mask=at < N, other=0.0).to(tl.float32)
    mean = tl.sum(sums, axis=0) / N
    squares = tl.zeros([BLOCK], dtype=tl.float32)
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(X + at, mask=at < N, other=0.0).to(tl.float32)
        x = tl.where(at < N, x - mean, 0.0)
        squares += x * x
    rstd = 1 / tl.sqrt(tl.sum(squares, axis=0) / N + eps)
    tl.store(Mean + row, mean)
    tl.store(Rstd + row, rstd)
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        mask = at < N
        x = tl.load(X + at, mask=mask, other=0.0).to(tl.float32)
        y = (x - mean) * rstd * tl.load(W + at, mask=mask) + tl.load(B + at, mask=mask)
        tl.store(Y + at, y, mask=mask)


@triton.jit
def leaky_relu(x):
    return tl.where(x >= 0, x, 0.01 * x)


@triton.jit
def matmul(
    a_ptr, b_ptr, c_ptr, M, N, K, stride_am, stride_ak, stride_bk, stride_bn, stride_cm, stride_cn,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
    ACTIVATION: tl.constexpr = "",
):  # fmt: skip
    pid = tl.program_id(axis=0)
    in_group = GROUP * tl.cdiv(N, BN)
    first_m = pid // in_group * GROUP
    group_size = min(tl.cdiv(M, BM) - first_m, GROUP)
    pid_m = first_m + (pid % in_group) % group_size
    pid_n = (pid % in_group) // group_size
    tl.assume(pid_m >= 0)
    rows = (pid_m * BM + tl.arange(0, BM)) % M
    columns = (pid_n * BN + tl.arange(0, BN)) % N
    depth = tl.arange(0, BK)
    a_ptrs = a_ptr + (rows[:, None] * stride_am + depth[None, :] * stride_ak)
    b_ptrs = b_ptr + (depth[:, None] * stride_bk + columns[None, :] * stride_bn)
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for k in range(tl.cdiv(K, BK)):
        a = tl.load(a_ptrs, mask=depth[None, :] < K - k * BK, other=0.0)
        b = tl.load(b_ptrs, mask=depth[:, None] < K - k * BK, other=0.0)
        acc = tl.dot(a, b, acc)
        a_ptrs += BK * stride_ak
        b_ptrs += BK * stride_bk
    if ACTIVATION == "leaky_relu":
        acc = leaky_relu(acc)
    rows = pid_m * BM + tl.arange(0, BM)
    columns = pid_n * BN + tl.arange(0, BN)
    c_ptrs = c_ptr + stride_cm * rows[:, None] + stride_cn * columns[None, :]
    tl.store(c_ptrs, acc.to(tl.float16), mask=(rows[:, None] < M) & (columns[None, :] < N))


@triton.jit
def persistent_matmul(a_ptr, b_ptr, bias_ptr, c_ptr, M, N, K, B: tl.constexpr):
    down, across, at = tl.cdiv(M, B), tl.cdiv(N, B), tl.arange(0, B)
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=True):
        pid_m, pid_n = tl.swizzle2d(tile // across, tile % across, down, across, 2)
        rows, columns = pid_m * B + at, pid_n * B + at
        i, j = tl.where(rows < M, rows, 0), tl.minimum(columns, N - 1)
        acc = tl.zeros((B, B), tl.float32)
        for left in range(K, 0, -B):
            k = K - left + at
            a = tl.load(a_ptr + i[:, None] * K + k[None, :], at[None, :] < left, 0.0)
            acc += tl.dot(a, tl.load(b_ptr + k[:, None] * N + j[None, :], at[:, None] < left, 0.0))
        mask = (rows[:, None] < M) & (columns[None, :] < N)
        tl.store(c_ptr + rows[:, None] * N + columns, acc + tl.load(bias_ptr + j), mask)


@triton.jit
def block_matmul(
    a_ptr, b_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    a = tl.make_block_ptr(a_ptr, (M, K), (K, 1), (row, 0), (BM, BK), order=(1, 0))
    b = tl.make_block_ptr(b_ptr, (K, N), (N, 1), (0, column), (BK, BN), order=(1, 0))
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        acc += tl.dot(tl.load(a, boundary_check=(0, 1)), tl.load(b, boundary_check=(0, 1)))
        a = tl.advance(a, (0, BK))
        b = b.advance([BK, 0])
    c = tl.make_block_ptr(
        base=c_ptr, shape=(M, N), strides=(N, 1), offsets=(row, column), block_shape=(BM, BN),
        order=(1, 0),
    )  # fmt: skip
    tl.store(c, acc.to(c.dtype.element_ty), boundary_check=(0, 1))


@triton.jit
def descriptor_matmul(
    a_ptr, b_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    a = tl.make_tensor_descriptor(a_ptr, [M, K], [K, 1], [BM, BK])
    b = tl.make_tensor_descriptor(b_ptr, [K, N], [N, 1], [BK, BN])
    acc = tl.zeros((BM, BN), tl.float32)
    for at in range(0, K, BK):
        acc = tl.dot(a.load([row, at]), b.load([at, column]), acc)
    c = tl.make_tensor_descriptor(c_ptr, [M, N], [N, 1], [BM, BN])
    c.store([row, column], acc.to(tl.float16))


@triton.jit
def attention(
    Q, K, V, Out, Lse, scale, stride_h, N, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
    CAUSAL: tl.constexpr,
):  # fmt: skip
    """With masks, for any length."""
    block, head = tl.program_id(0), tl.program_id(1).to(tl.int64)
    rows, keys, depth = block * BM + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, D)
    tile = head * stride_h + rows[:, None] * D + depth[None, :]
    q = tl.load(Q + tile, mask=rows[:, None] < N, other=0.0)
    k_ptrs = K + head * stride_h + keys[None, :] * D + depth[:, None]
    v_ptrs = V + head * stride_h + keys[:, None] * D + depth[None, :]
    peak = tl.full([BM], float("-inf"), tl.float32)
    total = tl.zeros([BM], tl.float32)
    acc = tl.zeros([BM, D], tl.float32)
    for start in range(0, tl.minimum((block + 1) * BM, N) if CAUSAL else N, BN):
        start = tl.multiple_of(start, BN)
        seen = start + keys < N
        scores = tl.dot(q, tl.load(k_ptrs, mask=seen[None, :], other=0.0)) * scale
        scores += tl.where(seen[None, :], 0, float("-inf"))
        if CAUSAL:
            scores = tl.where(rows[:, None] >= start + keys[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        p = tl.exp(scores - new_peak[:, None])
        alpha = tl.exp(peak - new_peak)
        total = total * alpha + tl.sum(p, 1)
        v = tl.load(v_ptrs, mask=seen[:, None], other=0.0)
        acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
        peak = new_peak
        k_ptrs += BN * D
        v_ptrs += BN * D
    tl.store(Lse + head * N + rows, peak + tl.log(total), mask=rows < N)
    tl.store(Out + tile, acc / total[:, None], mask=rows[:, None] < N)


@triton.jit
def _attend(
    acc,
    total,
    peak,
    q,
    keys,
    values,
    scale,
    rows,
    low,
    high,
    BN: tl.constexpr,
    MASKED: tl.constexpr,
):
    keys, values = tl.advance(keys, (0, low)), tl.advance(values, (low, 0))
    for start in range(low, high, BN):
        scores = tl.dot(q, tl.load(keys)) * scale
        if MASKED:
            scores += tl.where(rows[:, None] >= start + tl.arange(0, BN)[None, :], 0, -1.0e6)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        p = tl.math.exp2(scores - new_peak[:, None])
        alpha = tl.math.exp2(peak - new_peak)
        total = total * alpha + tl.sum(p, 1)
        acc = tl.dot(p.to(tl.float16), tl.load(values), acc * alpha[:, None])
        peak = new_peak
        keys, values = tl.advance(keys, (0, BN)), tl.advance(values, (BN, 0))
    return acc, total, peak


@triton.jit
def block_attention(
    Q, K, V, Out, Lse, scale, stride_h, N, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
    CAUSAL: tl.constexpr,
):  # fmt: skip
    """With block pointers, in base 2, and with a loop of its own for the diagonal."""
    first, head = tl.program_id(0) * BM, tl.program_id(1)
    offset = head.to(tl.int64) * stride_h
    q = tl.load(tl.make_block_ptr(Q + offset, (N, D), (D, 1), (first, 0), (BM, D), (1, 0)))
    keys = tl.make_block_ptr(K + offset, (D, N), (1, D), (0, 0), (D, BN), (0, 1))
    values = tl.make_block_ptr(V + offset, (N, D), (D, 1), (0, 0), (BN, D), (1, 0))
    rows, scale = first + tl.arange(0, BM), scale * 1.44269504
    peak = tl.zeros([BM], tl.float32) - float("inf")
    total = tl.zeros([BM], tl.float32) + 1.0
    acc = tl.zeros([BM, D], tl.float32)
    stop = first if CAUSAL else N
    acc, total, peak = _attend(acc, total, peak, q, keys, values, scale, rows, 0, stop, BN, False)
    if CAUSAL:
        acc, total, peak = _attend(
            acc, total, peak, q, keys, values, scale, rows, first, first + BM, BN, True
        )
    tl.store(Lse + head * N + rows, (peak + tl.math.log2(total)) / 1.44269504)
    out = tl.make_block_ptr(Out + offset, (N, D), (D, 1), (first, 0), (BM, D), (1, 0))
    tl.store(out, (acc / total[:, None]).to(Out.type.element_ty))
