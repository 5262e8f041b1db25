"""The race's workloads: one job each, written for tilewright, PyTorch and NumPy/JAX.

A family is a function of its sizes, so any other size is one more line in SUITE.
`weights` are known at build time, for every contestant; `inputs` arrive with each call.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Workload:
    inputs: list[np.ndarray]
    dsl: Callable  # (te, topi, *tensors) -> tensor
    torch: Callable  # (torch, *tensors) -> tensor; also the reference
    array: Callable | None = None  # (numpy or jax.numpy, *arrays) -> array
    weights: list[np.ndarray] = field(default_factory=list)
    flops: float = 0


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)


def integers(high, *shape):
    return np.random.default_rng(shape).integers(0, high, shape)


def add(n):
    return Workload(
        [normal(n), normal(n, seed=1)],
        lambda te, topi, a, b: topi.add(a, b),
        lambda t, a, b: a + b,
        lambda xp, a, b: a + b,
    )


def swiglu(rows, cols):
    return Workload(
        [normal(rows, cols), normal(rows, cols, seed=1)],
        lambda te, topi, a, b: a * topi.sigmoid(a) * b,
        lambda t, a, b: t.nn.functional.silu(a) * b,
        lambda xp, a, b: a / (1 + xp.exp(-a)) * b,
    )


def bias_gelu(rows, cols):
    def dsl(te, topi, x, b):
        y = x + b
        return y * 0.5 * (topi.erf(y * 0.7071067811865476) + 1.0)

    return Workload([normal(rows, cols), normal(cols)], dsl, lambda t, x, b: t.nn.functional.gelu(x + b))


def masked_fill(rows, cols):
    return Workload(
        [normal(rows, cols), normal(rows, cols, seed=1) > 0],
        lambda te, topi, x, m: topi.where(m, topi.full(x.shape, "float32", -np.inf), x),
        lambda t, x, m: x.masked_fill(m, -np.inf),
        lambda xp, x, m: xp.where(m, -np.inf, x),
    )


def total(rows, cols, axis):
    return Workload(
        [normal(rows, cols)],
        lambda te, topi, x: topi.sum(x, axis=axis),
        lambda t, x: x.sum(axis),
        lambda xp, x: x.sum(axis),
    )


def argmax(rows, cols):
    return Workload(
        [normal(rows, cols)],
        lambda te, topi, x: topi.argmax(x, axis=1),
        lambda t, x: x.argmax(1),
        lambda xp, x: x.argmax(1),
    )


def isin(n, values):
    def dsl(te, topi, x, v):
        return topi.any(te.compute((n, values), lambda i, j: x[i] == v[j]), axis=1)

    return Workload(
        [integers(100, n).astype("f"), integers(100, values).astype("f")],
        dsl,
        lambda t, x, v: (x[:, None] == v).any(1),
        lambda xp, x, v: xp.isin(x, v),
    )


def softmax(rows, cols):
    def array(xp, x):
        e = xp.exp(x - x.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    return Workload([normal(rows, cols)], lambda te, topi, x: topi.nn.softmax(x), lambda t, x: x.softmax(-1), array)


def layer_norm(rows, cols):
    return Workload(
        [normal(rows, cols), normal(cols), normal(cols, seed=1)],
        lambda te, topi, x, g, b: topi.nn.layer_norm(x, g, b, axis=[1]),
        lambda t, x, g, b: t.nn.functional.layer_norm(x, (cols,), g, b),
        lambda xp, x, g, b: (x - x.mean(-1, keepdims=True)) / xp.sqrt(x.var(-1, keepdims=True) + 1e-5) * g + b,
    )


def transpose(rows, cols):
    return Workload(
        [normal(rows, cols)],
        lambda te, topi, x: topi.transpose(x),
        lambda t, x: x.T.contiguous(),
        lambda xp, x: x.T.copy(),
    )


def take_rows(rows, cols, n):
    return Workload(
        [normal(rows, cols), integers(rows, n)],
        lambda te, topi, x, i: topi.take(x, i, axis=0),
        lambda t, x, i: x.index_select(0, i),
        lambda xp, x, i: xp.take(x, i, axis=0),
    )


def take_wrap(size, n):
    return Workload(
        [normal(size), integers(4 * size, n) - size],
        lambda te, topi, x, i: topi.take(x, i, mode="wrap"),
        lambda t, x, i: x[i % size],
        lambda xp, x, i: xp.take(x, i, mode="wrap"),
    )


def matmul(m, k, n):
    def dsl(te, topi, a, b):
        r = te.reduce_axis((0, k), name="r")
        return te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r))

    return Workload(
        [normal(m, k), normal(k, n, seed=1)], dsl, lambda t, a, b: a @ b, lambda xp, a, b: a @ b, flops=2 * m * k * n
    )


def broadcast_matmul(outer, inner, m, k, n):
    return Workload(
        [normal(outer, inner, m, k), normal(1, inner, k, n)],
        lambda te, topi, a, b: topi.matmul(a, b),
        lambda t, a, b: a @ b,
        lambda xp, a, b: a @ b,
        flops=2 * outer * inner * m * k * n,
    )


def dense_relu(m, k, n):
    return Workload(
        [normal(m, k)],
        lambda te, topi, x, w, b: topi.nn.relu(topi.nn.dense(x, w, b)),
        lambda t, x, w, b: t.nn.functional.linear(x, w, b).relu(),
        lambda xp, x, w, b: xp.maximum(x @ w.T + b, 0),
        [normal(n, k, seed=1), normal(n)],
        2 * m * k * n,
    )


def conv(c_in, c_out, size, window, stride):
    pad, out = window // 2, (size - 1) // stride + 1
    return Workload(
        [normal(1, c_in, size, size)],
        lambda te, topi, x, w: topi.nn.relu(topi.nn.conv2d_nchw(x, w, stride, pad, 1)),
        lambda t, x, w: t.nn.functional.conv2d(x, w, None, stride, pad).relu(),
        weights=[normal(c_out, c_in, window, window)],
        flops=2 * c_out * c_in * window**2 * out**2,
    )


def depthwise(channels, size):
    return Workload(
        [normal(1, channels, size, size)],
        lambda te, topi, x, w: topi.nn.depthwise_conv2d_nchw(x, w, 1, 1, 1),
        lambda t, x, w: t.nn.functional.conv2d(x, w, None, 1, 1, 1, channels),
        weights=[normal(channels, 1, 3, 3)],
    )


def attention(batch, heads, length, width, causal):
    def array(xp, q, k, v):
        s = q @ k.swapaxes(-1, -2) * width**-0.5
        if causal:
            s = xp.where(xp.tri(length, dtype=bool), s, -np.inf)
        e = xp.exp(s - s.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True) @ v

    return Workload(
        [normal(batch, heads, length, width, seed=s) for s in range(3)],
        lambda te, topi, q, k, v: topi.nn.attention(q, k, v, causal=causal),
        lambda t, q, k, v: t.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal),
        array,
        flops=(2 if causal else 4) * batch * heads * length**2 * width,
    )


def blur(rows, cols):
    def dsl(te, topi, x):
        h = te.compute((rows, cols - 2), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2])
        return te.compute((rows - 2, cols - 2), lambda i, j: (h[i, j] + h[i + 1, j] + h[i + 2, j]) * (1 / 9))

    def array(_, x):
        h = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
        return (h[:-2] + h[1:-1] + h[2:]) * (1 / 9)

    return Workload([normal(rows, cols)], dsl, array, array)


def nearest(points, centres, width):
    """The L1 distance from each point to its nearest centre: a contraction that no BLAS has."""

    def dsl(te, topi, x, c):
        r = te.reduce_axis((0, width), name="r")
        return topi.min(te.compute((points, centres), lambda i, j: te.sum(te.abs(x[i, r] - c[j, r]), axis=r)), axis=1)

    return Workload(
        [normal(points, width), normal(centres, width, seed=1)],
        dsl,
        lambda t, x, c: (x[:, None] - c).abs().sum(-1).amin(1),
        lambda xp, x, c: xp.abs(x[:, None] - c).sum(-1).min(1),
    )


def min_plus(n):
    def dsl(te, topi, a, b):
        r = te.reduce_axis((0, n), name="r")
        return te.compute((n, n), lambda i, j: te.min(a[i, r] + b[r, j], axis=r))

    return Workload(
        [normal(n, n), normal(n, n, seed=1)],
        dsl,
        lambda t, a, b: (a[:, :, None] + b).amin(1),
        lambda xp, a, b: (a[:, :, None] + b).min(1),
    )


SUITE = {
    "stream": [
        (add, 16),
        (add, 1 << 22),
        (swiglu, 128, 3072),
        (bias_gelu, 128, 3072),
        (masked_fill, 512, 512),
        (transpose, 1024, 1024),
        (take_rows, 30000, 256, 2048),
        (take_wrap, 10000, 200000),
    ],
    "reduce": [
        (total, 512, 1000, 1),
        (total, 512, 1000, 0),
        (argmax, 512, 1000),
        (isin, 100000, 8),
        (softmax, 512, 1000),
        (softmax, 20000, 10),
        (layer_norm, 512, 768),
    ],
    "dense": [
        (matmul, 64, 64, 64),
        (matmul, 127, 509, 251),
        (matmul, 1024, 1024, 1024),
        (broadcast_matmul, 4, 32, 16, 32, 16),
        (dense_relu, 128, 768, 3072),
        (dense_relu, 1, 1024, 1024),
        (conv, 64, 64, 56, 3, 1),
        (conv, 256, 256, 14, 3, 1),
        (conv, 3, 64, 224, 7, 2),
    ],
    "fused": [
        (attention, 32, 8, 128, 64, False),
        (attention, 1, 8, 1024, 64, True),
        (depthwise, 96, 56),
        (blur, 1080, 1920),
        (nearest, 4096, 64, 32),
        (min_plus, 256),
    ],
}
