"""Dtype rules and the values of scalar operations."""

import operator

import numpy as np
import pytest
from scipy import special

import te
from tests.operators import assert_same, normal
from tests.te.evaluating import evaluate


def scalar(dtype):
    return te.var("x", dtype) if isinstance(dtype, str) else dtype


@pytest.mark.parametrize(
    ("a", "b", "want"),
    [
        ("int8", "int32", "int32"),
        ("int8", "uint8", "int16"),
        ("uint32", "int8", "int64"),
        ("uint64", "int64", "float64"),
        ("bool", "uint8", "uint8"),
        ("int64", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("float32", "float64", "float64"),
        ("int8", 3, "int8"),
        ("float16", 0.1, "float16"),
        ("int64", 0.5, "float32"),
        ("bool", 1, "int32"),
        ("float32", np.float64(1), "float64"),
    ],
)
def test_promotion(a, b, want):
    assert (scalar(a) + scalar(b)).dtype == (scalar(b) * scalar(a)).dtype == want


def test_dtypes_of_results():
    i = te.var("i", "int16")
    assert [x.dtype for x in (i / i, te.exp(i), te.const(1.5))] == ["float32"] * 3
    assert [x.dtype for x in (i // i, te.floor(i), te.div(i, 2), -i)] == ["int16"] * 4
    assert [x.dtype for x in (i < 1, te.isnan(i), te.var("n"), te.const(2**40))] == ["bool", "bool", "int64", "int64"]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "floordiv", "mod", "and_", "xor", "lt", "ge", "ne"])
def test_integers_wrap_and_never_trap(name, dtype):
    limits, function = np.iinfo(dtype), getattr(operator, name)
    values = np.array([limits.min, limits.max, 0, 1, 7, -1 if limits.min else 2], dtype)
    with np.errstate(all="ignore"):
        assert_same(evaluate(function, values[:, None], values), function(values[:, None], values))


def test_truncating_division():
    a, b = np.int32([7, -7, 7, -7, 5]), np.int32([2, 2, -2, -2, 0])
    assert_same(evaluate(te.truncdiv, a, b), np.int32([3, -3, -3, 3, 0]))
    assert_same(evaluate(te.truncmod, a, b), np.int32([1, -1, 1, -1, 0]))


def test_signed_and_unsigned_compare_exactly():
    a, b = np.int64([-1, 2**62, 2**62 + 1]), np.uint64([2**64 - 1, 2**62 + 1, 2**62 + 1])
    assert evaluate(operator.lt, a, b).tolist() == [True, True, False]
    assert evaluate(operator.eq, b, a).tolist() == [False, False, True]


def test_casts_to_integers_truncate_and_saturate():
    x = np.float32([-1.9, 1.9, 1e20, -np.inf, np.nan])
    assert_same(evaluate(lambda a: a.astype("int8"), x), np.int8([-1, 1, 127, -128, 0]))
    assert_same(evaluate(lambda a: a.astype("uint64"), x), np.uint64([0, 1, 2**64 - 1, 0, 0]))
    assert_same(evaluate(lambda a: a.astype("int8").astype("int32"), np.int32([300])), np.int32([44]))


def test_every_operation_rounds_to_its_dtype():
    assert_same(evaluate(lambda a: (a + 2048) - 2048, np.float16([1, 2])), np.float16([0, 2]))


def test_float_identities_are_not_assumed():
    x = np.float32([np.inf, np.nan, -0.0])
    assert_same(evaluate(lambda a: a * 0, x), np.float32([np.nan, np.nan, 0]))
    assert_same(evaluate(lambda a: a - a, x), np.float32([np.nan, np.nan, 0]))
    assert_same(evaluate(lambda a: te.maximum(a, 1), x), np.float32([np.inf, np.nan, 1]))
    assert evaluate(lambda a: ~(a < 1), x).tolist() == [True, True, False]
    assert not np.signbit(evaluate(lambda a: a + 0, x)[2])


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (te.sigmoid, special.expit),
        (te.erf, special.erf),
        (te.exp10, special.exp10),
        (te.round, np.rint),
        (lambda x: te.rsqrt(x * x), lambda x: 1 / abs(x)),
        (lambda x: x**3, lambda x: x**3),
        (lambda x: 2**x, np.exp2),
        (lambda x: x // 0.3, lambda x: x // 0.3),
        (lambda x: te.atan2(x, -1), lambda x: np.arctan2(x, -1)),
    ],
)
def test_functions(function, reference):
    x = normal(9, dtype="float64")
    assert_same(evaluate(function, x), reference(x), 1e-14)


@pytest.mark.parametrize(
    ("declare", "error", "message"),
    [
        (lambda: te.const(300, "int8"), ValueError, "int8 cannot hold the constant 300"),
        (lambda: scalar("uint8") + -1, ValueError, "uint8 cannot hold"),
        (lambda: te.const(1e6, "float16"), ValueError, "float16 cannot hold"),
        (lambda: te.const(np.nan, "int32"), ValueError, "Infinite and NaN require a floating-point dtype"),
        (lambda: bool(te.var("n") > 0), TypeError, "te.if_then_else"),
        (lambda: scalar("float32") & 1, TypeError, "needs integers or bools"),
        (lambda: -scalar("bool"), TypeError, "use ~"),
        (lambda: scalar("bool") - scalar("bool"), TypeError, "cannot subtract"),
        (lambda: scalar("complex64"), TypeError, "unsupported dtype 'complex64'"),
        (lambda: te.reinterpret("int8", scalar("float32")), TypeError, "sizes differ"),
        (lambda: te.hypot(1.0), TypeError, "te.hypot takes 2 arguments"),
    ],
)
def test_refusals(declare, error, message):
    with pytest.raises(error, match=message):
        declare()
