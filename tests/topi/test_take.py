"""`take` in each of its modes."""

import numpy as np
import pytest

import schedule
import te
import topi
from tests.operators import INTEGERS, NAN, array, assert_same, ramp, run, table

MODES = ["clip", "wrap", "nan", "fast"]


def take(a, indices, axis, batch_dims, mode):
    if batch_dims:
        return np.stack([take(x, i, axis % a.ndim - 1, batch_dims - 1, mode) for x, i in zip(a, indices)])
    if axis is None:
        a, axis = a.ravel(), 0
    n, wanted = a.shape[axis], np.ravel(indices).tolist()  # Python integers: nothing overflows
    if mode == "nan":
        a = np.insert(a, n, NAN, axis)
    pick = {"clip": lambda i: min(max(i, 0), n - 1), "wrap": lambda i: i % n}.get(
        mode, lambda i: i if 0 <= i < n else n
    )
    return np.take(a, np.reshape([pick(i) for i in wanted], np.shape(indices)), axis)


def check_take(a, inside, outside, axis, batch_dims=0, modes=MODES):
    """`inside` holds valid indices only; each array of `outside` holds an invalid one."""
    for mode in modes:
        kernel = schedule.jit(lambda a, i: topi.take(a, i, axis, batch_dims, mode))
        for indices in outside:
            if mode == "fast":
                with pytest.raises(IndexError):
                    kernel(a, indices)
            else:
                assert_same(kernel(a, indices), take(a, indices, axis, batch_dims, mode))
        assert_same(kernel(a, inside), take(a, inside, axis, batch_dims, mode))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("mode", MODES)
def test_take_one_past_the_end(mode, axis):
    a = ramp((3, 3), "float16") + np.float16(1)
    check_take(a, array([2, 0, 1, 2], "int64"), [array([0, 1, 2, 3], "int64")], axis, modes=[mode])


@table("shape, inside, outside, axis, batch_dims", {
    "flattened": ((3, 5), [[14, 0], [7, 5]], [[[15, 0], [7, 44]], [[-1, 3], [-15, -16]]], None, 0),
    "negative-indices": ((5, 3), [4, 0, 2, 2], [[-1, 0, 1, 2], [-5, -6, -11, 4]], 0, 0),
    "negative-axis": ((2, 5, 19), [[4, 0, 1]], [[[5, -1, 1]]], -2, 0),
    "batch-dims": ((2, 3, 5), [[4, 0], [1, 3]], [[[4, 5], [-1, 3]]], 2, 1),
    "batch-dims-next-axis": ((2, 5, 3), [[4, 0, 2], [1, 3, 3]], [[[4, 7, 2], [-6, 3, 0]]], 1, 1),
    "scalar-index": ((5, 19), 3, [5, -2], 0, 0),
})  # fmt: skip
def test_take_in_every_mode(shape, inside, outside, axis, batch_dims):
    check_take(ramp(shape), array(inside, "int32"), [array(i, "int32") for i in outside], axis, batch_dims)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_take_with_each_index_dtype(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for n in (7, 301):  # 301 does not fit in 8 bits
        outside = [array([1, i, 0], dtype) for i in (low, high) if not 0 <= i < n]
        check_take(ramp((n, 3)), array([min(high, n - 1), 0, 5], dtype), outside, 0)


def test_take_with_a_python_integer():
    a = ramp((5, 19))
    for mode, index in [("fast", 3), ("clip", 5), ("wrap", -2), ("nan", 5)]:
        assert_same(run(lambda a: topi.take(a, index, 0, 0, mode), a), take(a, index, 0, 0, mode))


def test_take_defaults_to_fast_and_has_no_nan_for_integers():
    a, kernel = ramp((2, 3), "int32"), schedule.jit(lambda a, i: topi.take(a, i))
    assert_same(kernel(a, array([5, 1], "int64")), array([5, 1], "int32"))
    with pytest.raises(ValueError):
        topi.take(te.placeholder((2, 3), "int32"), te.placeholder((2,), "int64"), axis=0, mode="nan")
    with pytest.raises(IndexError):
        kernel(a, array([6, 1], "int64"))
