"""Sorting, selecting and searching. The lengths reach each method: counting, digits, networks, insertion, blocks."""

import numpy as np
import pytest

import topi
from tests.operators import (
    INF,
    NAN,
    array,
    assert_same,
    check,
    integers,
    normal,
    numpy_dtype,
    ramp,
    run,
    table,
)


def awkward(shape, dtype):
    """Many ties, and the ends of the dtype."""
    rng = np.random.default_rng(0)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if "float" in dtype:
        pool = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, *rng.standard_normal(shape[-1] // 2) * 100])
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = np.array([low, high, 0, *rng.integers(low, high, shape[-1] // 2, dtype)], dtype)
    return rng.choice(pool, shape).astype(numpy_dtype(dtype))


def stable_order(x, axis=-1, is_ascend=True):
    ranks = np.unique(x if x.dtype.kind in "biu" else x.astype("float64"), return_inverse=True)[1].reshape(x.shape)
    return np.argsort(ranks if is_ascend else -ranks, axis, kind="stable")


@pytest.mark.parametrize(
    "dtype, shape, axis, is_ascend, symbolic",
    [
        ("float32", (3, 19), -1, True, []),
        ("float64", (19, 3), 0, False, [3]),
        ("uint8", (2, 11, 3), 1, False, []),
        ("float32", (3, 301), 1, False, []),
        ("float32", (9001,), 0, True, []),
        ("bfloat16", (2, 23), 1, True, [23]),
        ("bool", (170,), 0, False, []),
        ("int64", (2, 170), 1, True, []),
        ("uint64", (170, 2), 0, False, [170]),
        ("int32", (2, 0), 1, True, [0]),
        ("int32", (0, 1), 1, True, []),
        ("float32", (11, 1031), 1, False, []),
        ("float16", (5, 8, 2), 0, True, []),
        ("uint32", (3, 70), 1, True, [3]),
        ("float64", (9001,), 0, False, []),
    ],
)
def test_sort_and_argsort(dtype, shape, axis, is_ascend, symbolic):
    x = awkward(shape, dtype)
    order = stable_order(x, axis, is_ascend)
    want = [np.take_along_axis(x, order, axis), order.astype("float32")]
    check(
        lambda x: [topi.sort(x, axis, is_ascend), topi.argsort(x, None, axis, is_ascend)], [x], want, symbolic=symbolic
    )


@pytest.mark.parametrize("shape", [(1, 6), (9, 6), (1, 600)])
def test_sort_keeps_the_signs_of_zeros(shape):
    x = np.resize(np.float32([0.0, -0.0]), shape)
    assert_same(np.signbit(run(topi.sort, x)), np.broadcast_to(np.arange(shape[1]) < shape[1] // 2, shape))


def test_digits_that_all_keys_share_are_skipped():
    x = integers((2, 200), 0, 200, "int64") << np.int64([[8], [35]])
    check(topi.sort, [x], np.sort(x))


def test_argsort_of_the_valid_elements():
    x, counts = np.float32([[1, 3, 2, 9], [1, -np.inf, 2, 0]]), np.int32([3, 2])
    check(lambda x, n: topi.argsort(x, n, 1, False), [x, counts], np.int32([[1, 2, 0, 3], [0, 1, 2, 3]]))


@pytest.mark.parametrize(
    "dtype, shape, k, axis, is_ascend, symbolic",
    [
        ("float32", (3, 19), 7, -1, False, []),
        ("float32", (2, 1003), 10, 1, False, []),
        ("float32", (9, 1003), 8, 1, True, []),
        ("uint8", (2, 40), 12, 1, False, []),
        ("int8", (301, 2), 1, 0, True, []),
        ("float64", (2, 70), 5, 1, True, [70]),
        ("int32", (2, 9), 0, 1, False, []),
    ],
)
def test_topk(dtype, shape, k, axis, is_ascend, symbolic):
    x = awkward(shape, dtype)
    order = stable_order(x, axis, is_ascend).take(range(k or shape[axis]), axis)
    want = [np.take_along_axis(x, order, axis), order]
    check(lambda x: topi.topk(x, k, axis, "both", is_ascend), [x], want, symbolic=symbolic)


def test_topk_never_picks_its_own_padding():
    x = np.full(267, -128, "int8")
    check(lambda x: topi.topk(x, 3, ret_type="indices", dtype="int32"), [x], np.int32([0, 1, 2]))


def test_topk_with_k_in_a_tensor_pads():
    x = np.float32([1, 3, 2, 3])
    want = [np.float32([3, 3, 0, 0]), np.int64([1, 3, -1, -1]), np.float32([3])]
    check(lambda x, k: [*topi.topk(x, k), topi.topk(x, ret_type="values")], [x, np.int64([2])], want)


@pytest.mark.parametrize("length, symbolic", [(0, []), (0, [0]), (1, []), (16, []), (37, [37])])
def test_searchsorted(length, symbolic):
    sequences = np.sort(awkward((2, 37), "float32")[:, :length])
    values = np.concatenate([awkward((2, 37), "float32"), normal((2, 6))], 1)
    want = [
        np.searchsorted(sequences[0], values),
        np.int32([np.searchsorted(row, wanted, "right") for row, wanted in zip(sequences, values)]),
    ]
    check(
        lambda s, v: [topi.searchsorted(s[0], v), topi.searchsorted(s, v, True, "int32")],
        [sequences, values],
        want,
        symbolic=symbolic,
    )


@pytest.mark.parametrize("symbolic", [[], [300]])
def test_isin_with_many_values(symbolic):
    x, values = awkward((3, 700), "float32"), awkward((3, 700), "float32")[0, :300]
    check(topi.isin, [x, values], np.isin(x, values), symbolic=symbolic)


@table("x, values", {
    "float32": (ramp((10, 10)) % 23, array([0, 3, 3, 7, 22, 4.5, -1, 99])),
    "nan-matches-nothing": (array([NAN, INF, -0.0, 1]), array([NAN, INF, 0.0])),
    "int64-matrix-of-values": (2**60 + ramp((3, 7), "int64"), 2**60 + array([[1, 20], [5, 21]], "int64")),
    "no-values": (ramp((5,), "int32"), array([], "int32")),
})  # fmt: skip
def test_isin(x, values):
    assert_same(run(topi.isin, x, values), np.isin(x, values))
