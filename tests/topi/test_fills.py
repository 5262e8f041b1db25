"""Filling with constants, infinities and NaN among them."""

import numpy as np
import pytest

import te
import topi
from tests.operators import FLOATS, INF, INTEGERS, NAN, assert_same, coins, numpy_dtype, ramp, run, table


@pytest.mark.parametrize("dtype", FLOATS)
def test_full_holds_inf_and_nan(dtype):
    for value in (INF, -INF, NAN):
        want = np.full((3, 19), value).astype(numpy_dtype(dtype))
        assert_same(run(lambda: topi.full((3, 19), dtype, value)), want)
        assert_same(run(lambda x: topi.full_like(x, value), ramp((3, 19), dtype)), want)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
def test_full_refuses_inf_and_nan(dtype):
    assert_same(run(lambda: topi.full((3, 19), dtype, 1)), np.ones((3, 19), dtype))
    for value in (INF, -INF, NAN):
        with pytest.raises(ValueError, match="Infinite and NaN require a floating-point dtype"):
            topi.full((3, 19), dtype, value)
        with pytest.raises(ValueError, match="Infinite and NaN require a floating-point dtype"):
            topi.full_like(te.placeholder((3, 19), dtype), value)


@table("dtype, value, result", {
    "bool-promoted": ("bool", -INF, "float32"),
    "uint8-promoted": ("uint8", INF, "float32"),
    "int64-promoted": ("int64", NAN, "float32"),
    "int32-kept": ("int32", -7, "int32"),
    "float16-kept": ("float16", -INF, "float16"),
    "float64-kept": ("float64", NAN, "float64"),
})  # fmt: skip
def test_masked_fill(dtype, value, result):
    x = ramp((2, 5, 19), dtype)
    for mask in (coins((2, 5, 19)), coins((5, 1)), coins((19,))):
        want = x.astype(result)
        want[np.broadcast_to(mask, x.shape)] = value
        assert_same(run(lambda x, m: topi.masked_fill(x, m, value), x, mask), want)
