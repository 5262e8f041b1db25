"""Shapes, layouts, joins and slices."""

import numpy as np
import pytest

import te
import topi
from tests.operators import (
    assert_same,
    check,
    integers,
    kernels,
)

X = integers((3, 5, 19))
static_and_symbolic = pytest.mark.parametrize("symbolic", [[], [3, 5]], ids=["static", "symbolic"])


def check_pairs(pairs, symbolic, arrays=(X,)):
    """Each pair is an operator and its expected result."""
    check(lambda *x: [fn(*x) for fn, _ in pairs], arrays, [want for _, want in pairs], symbolic=symbolic)


@static_and_symbolic
def test_shapes(symbolic):
    pairs = [
        (lambda x: topi.reshape(x, (19, -1)), X.reshape(19, -1)),
        (lambda x: topi.reshape(x, (x.shape[1], -1, x.shape[0])), X.reshape(5, 19, 3)),
        (lambda x: topi.reshape(topi.transpose(x), -1), X.T.ravel()),
        (lambda x: topi.reshape(topi.reshape(x[:1, :1, :1], ()), (1, 1)), X[0, :1, :1]),
        (lambda x: topi.unflatten(topi.flatten(x, 1), -1, (19, -1)), X.reshape(3, 19, 5)),
        (lambda x: topi.transpose(x, (-1, 0, 1)), X.transpose(2, 0, 1)),
        (lambda x: topi.expand_dims(x, -2, 2), X[:, :, None, None]),
        (lambda x: topi.squeeze(x[None, ..., None]), X),
        (lambda x: topi.squeeze(x[:1, None], [0, -1]), X[:1]),
        (lambda x: topi.expand_like(x[0, :, 0], x, [0, -1]), np.broadcast_to(X[:1, :, :1], X.shape)),
        (lambda x: topi.flip(x, (0, -1)), X[::-1, :, ::-1]),
    ]
    check_pairs(pairs, symbolic)


def test_a_symbolic_size_cancels_from_an_inferred_one():
    n = te.var("n")
    assert topi.reshape(te.placeholder((n, 2, 3)), (n, -1)).shape[1] == 6


@static_and_symbolic
def test_layouts_and_windows(symbolic):
    blocked = np.pad(X, ((0, 0), (0, 3), (0, 0))).reshape(3, 2, 4, 19).transpose(0, 1, 3, 2)
    windows = np.lib.stride_tricks.sliding_window_view(X, (2, 4), (1, 2))[:, ::2, ::3]
    pairs = [
        (lambda x: topi.layout_transform(x, "NCW", "WNC"), X.transpose(2, 0, 1)),
        (lambda x: topi.layout_transform(x, "NCW", "NCW4c"), blocked),
        (lambda x: topi.layout_transform(x, "CN19c", "NC"), X.transpose(1, 0, 2).reshape(5, 57)),
        (lambda x: topi.sliding_window(x, 1, (2, 4), (2, 3)), windows),
    ]
    check_pairs(pairs, symbolic)


@static_and_symbolic
def test_joining_and_repeating(symbolic):
    pairs = [
        (lambda x: topi.concatenate([x, x[:, 1:3], x[:, :0], -x], 1), np.concatenate([X, X[:, 1:3], -X], 1)),
        (lambda x: topi.concatenate([x, x * 0.5], -1), np.concatenate([X, X * 0.5], -1).astype("float32")),
        (lambda x: topi.stack([x, -x, x + 1], -1), np.stack([X, -X, X + 1], -1)),
        (lambda x: topi.repeat(x, 3, -2), X.repeat(3, -2)),
        (lambda x: topi.repeat(x, 2, None), X.repeat(2)),
        (lambda x: topi.repeat(x, 0, 0), X[:0]),
        (lambda x: topi.tile(x, (2, 3)), np.tile(X, (2, 3))),
        (lambda x: topi.tile(x, (2, 1, 0, 1)), np.tile(X, (2, 1, 0, 1))),
        (lambda x: topi.dyn_tile(x, (2, 3, 10, 19), 4), np.tile(X, (2, 1, 2, 1))),
    ]
    check_pairs(pairs, symbolic)


@static_and_symbolic
def test_split(symbolic):
    want = [*np.split(X, [2, 2, 30], -1), X[:, :2], X[:, 2:4], X[:, 4:]]
    check(lambda x: topi.split(x, [2, 2, 30], -1) + topi.split(x, 3, 1), [X], want, symbolic=symbolic)


@static_and_symbolic
def test_slices(symbolic):
    replaced = X.copy()
    replaced[:, 1::2] = -X[:, :2]
    pairs = [
        (lambda x: topi.strided_slice(x, [1, -4], [2**63 - 1, -1]), X[1:, -4:-1]),
        (lambda x: topi.strided_slice(x, [-1, 9], [-99, 0], [-4, -2], [-1, 1]), X[:, 9:0:-2, ::-4]),
        (lambda x: topi.strided_slice(x, [1, -3, 4], [-1, 2, 0], [2, 2, 2], slice_mode="size"), X[1:, 2:4, :0]),
        (lambda x: topi.slice_scatter(x, -x[:, :2], 1, 99, 2, 1), replaced),
    ]
    check_pairs(pairs, symbolic)


@pytest.mark.parametrize("begin, end, strides", [([1, 0], [9, -1], [1, 3]), ([-1, 99], [-9, 0], [-2, -3])])
def test_slices_with_bounds_in_tensors(begin, end, strides):
    where = tuple(map(slice, begin, end, strides))
    replaced = X.copy()
    replaced[where] = -X[where]
    pairs = [
        (lambda x, v, *bounds: topi.dynamic_strided_slice(x, *bounds, v.shape), X[where]),
        (topi.strided_set, replaced),
    ]
    check_pairs(pairs, [5], [X, -X[where], np.int32(begin), np.int64(end), np.int8(strides)])


@static_and_symbolic
def test_triangles(symbolic):
    pairs = [
        (lambda x, k: topi.trilu(x, 1, True), np.triu(X, 1)),
        (lambda x, k: topi.trilu(x, k, False), np.tril(X, -2)),
    ]
    check_pairs(pairs, symbolic, [X, np.int32(-2)])


@pytest.mark.parametrize("align", ["RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"])
def test_matrix_set_diag(align):
    x, band = integers((2, 3, 4)), integers((2, 4, 3), seed=1)
    one, several = x.copy(), x.copy()
    one[:, [1, 2], [0, 1]] = band[:, 0, :2]
    for row, offset in enumerate([2, 1, 0, -1]):
        i, j = np.nonzero(np.eye(3, 4, offset))
        several[:, i, j] = (
            band[:, row, -len(i) :] if align.split("_")[offset < 0] == "RIGHT" else band[:, row, : len(i)]
        )
    pairs = [
        (lambda x, d: topi.matrix_set_diag(x, d[:, 0, :2], -1, align), one),
        (lambda x, d: topi.matrix_set_diag(x, d, (-1, 2), align), several),
    ]
    check_pairs(pairs, [3], [x, band])


def test_slice_bounds_are_clipped_on_a_symbolic_axis():
    """The fault: a slice clips its length but not its first index."""
    for begin, end, step in ((-20, 30, 2), (25, -40, -3)):
        A = te.placeholder((te.var("n"),), "int32", name="A")
        C = topi.strided_slice(A, [begin], [end], [step], axes=[0], assume_inbound=False)
        for kernel in kernels([A], [C]):
            for length in (1, 8, 22, 50):
                a = np.arange(100, 100 + length, dtype="int32")
                assert_same(kernel(a), a[begin:end:step])
