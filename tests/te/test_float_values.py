"""Rounding, accumulation, NaN and infinities, as compiled kernels compute them."""

import math

import ml_dtypes
import numpy as np
import pytest

import schedule
import te
import topi
from tests.operators import (
    INF,
    NAN,
    array,
    assert_same,
    check_declared,
    kernels,
    like,
    numpy_dtype,
    run,
)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_accumulates_in_float32(dtype):
    a = np.random.default_rng(0).integers(0, 16, (19, 701)).astype("float32")  # every float32 sum below is exact
    half = a.astype(numpy_dtype(dtype))
    assert_same(run(lambda x: topi.sum(x, axis=1), half), a.sum(1).astype(numpy_dtype(dtype)))
    assert_same(run(lambda x, y: topi.matmul(x, y), half, half.T.copy()), (a @ a.T).astype(numpy_dtype(dtype)))


def test_no_unsafe_float_rewrites():
    x = array([INF, -INF, NAN, 1.0, 1e-40, -1.2e-38] * 7)
    with np.errstate(all="ignore"):
        for fn in (
            lambda v: v * 0.5,
            lambda v: v - v,
            lambda v: v * 0.0,
            lambda v: v != v,
            lambda v: (v + 1e10) - 1e10,
        ):
            assert_same(run(lambda x: te.compute(x.shape, lambda i: fn(x[i])), x), fn(x))


def test_long_sums_stay_accurate():
    x = np.full(5_000_011, 0.1, "float32")  # NumPy is off by about 1e-7 here, one running total by 4e-2
    assert_same(run(lambda x: topi.sum(x), x), np.float32(x.sum(dtype="float64")), 1e-5)


@pytest.mark.parametrize("name", ["exp", "log", "sin", "tanh", "erf", "sigmoid"])
def test_math_is_within_4_ulp(name):
    reference = {"erf": np.vectorize(math.erf), "sigmoid": lambda x: 1 / (1 + np.exp(-x))}.get(name) or getattr(
        np, name
    )
    special = array([0.0, -0.0, INF, -INF, NAN])
    anywhere = np.random.default_rng(0).integers(0, 2**32, 50_000, "uint32").view("float32")
    x = np.concatenate([special, anywhere[np.isfinite(anywhere)], np.linspace(-105, 105, 50_001, dtype="float32")])
    got = run(lambda x: getattr(topi, name)(x), x)
    with np.errstate(all="ignore"):
        exact = reference(x.astype("float64"))
        want = exact.astype("float32")
    finite = np.isfinite(want)
    assert_same(got[:5], want[:5])
    assert_same(np.signbit(got[:2]), np.signbit(want[:2]))
    assert_same(got[~finite], want[~finite])
    ulps = np.abs(got[finite] - exact[finite]) / np.spacing(np.abs(want[finite]))
    assert ulps.max() <= 4, f"{name}({x[finite][ulps.argmax()]!r})"


def test_algebraic_identities_keep_nan_and_infinity():
    """The fault: x * 0 and x - x are folded to zero."""
    a = np.tile(np.array([2.5, np.inf, -np.inf, np.nan, -3.0], "float32"), 7)
    A = like(a, "A")
    outputs = [
        te.compute(a.shape, lambda i: A[i] * 0, name="by_int_zero"),
        te.compute(a.shape, lambda i: 0.0 * A[i] + 1.0, name="by_float_zero"),
        te.compute(a.shape, lambda i: A[i] - A[i], name="cancelled"),
    ]
    with np.errstate(invalid="ignore"):
        wanted = [a * 0, 0.0 * a + 1.0, a - a]
    check_declared([A], outputs, [a], wanted)


def test_a_cast_down_and_back_up_still_rounds():
    """The fault: a pair of casts is removed together with its rounding."""
    a = np.random.default_rng(0).uniform(-9, 9, 45).astype("float32")
    for name, narrow in (("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)):
        A = like(a, "A")
        back = topi.cast(topi.cast(A, name), "float32")
        C = te.compute((45,), lambda i: A[i] - back[i], name="C")
        check_declared([A], [C], [a], [a - a.astype(narrow).astype("float32")])


def test_python_floats_keep_double_precision_next_to_float64():
    """The fault: a Python float passes through float32 on its way to float64."""
    a = np.random.default_rng(0).uniform(1, 2, 19)
    A = like(a, "A")
    outputs = [
        te.compute((19,), lambda i: A[i] * 0.7, name="scaled"),
        te.compute((19,), lambda i: 1 / 3 - A[i], name="shifted"),
        A * 1e-60,
    ]
    check_declared([A], outputs, [a], [a * 0.7, 1 / 3 - a, a * 1e-60])


def test_long_float32_sum_does_not_drift():
    """The fault: a few running accumulators lose digits over millions of terms."""
    a = np.full((1, 6_000_011), 0.3, "float32")
    A = like(a, "A")
    C = topi.sum(A, axis=1)
    got = schedule.build(schedule.auto_schedule(C), [A, C])(a)
    assert_same(got, a.sum(1, dtype="float64").astype("float32"), 1e-5)  # NumPy is within 1e-6


def test_math_functions_at_the_ends_of_their_domains():
    """The fault: a textbook identity overflows or cancels where the result is ordinary."""
    cases = [
        (te.asinh, np.arcsinh, [7e20, -2e31, 3e38, -6e3, 4e-9]),
        (te.acosh, np.arccosh, [1.0002, 5e19, 3e38]),
        (te.sinh, np.sinh, [89.3, -88.8, 2e-6]),
        (te.cosh, np.cosh, [89.3, -88.8]),
        (te.atan, np.arctan, [6e19, -1e35, 3e-20]),
        (te.tanh, np.tanh, [95.0, -300.0, 5e-7]),
    ]
    for function, reference, points in cases:
        a = np.resize(np.array(points, "float32"), 35)
        A = like(a, "A")
        C = te.compute((35,), lambda i: function(A[i]), name="C")
        want = reference(a.astype("float64")).astype("float32")
        for kernel in kernels([A], [C]):
            np.testing.assert_array_max_ulp(kernel(a), want, maxulp=4)
