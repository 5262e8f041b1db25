"""Element-wise and broadcasting operators."""

import numpy as np
import pytest
import scipy.special

import te
import topi
from tests.operators import check, integers, normal

INF, NAN = np.inf, np.nan
UNARY = {
    "abs": np.abs, "negative": np.negative, "sign": np.sign, "identity": np.copy, "square": np.square,
    "reciprocal": np.reciprocal, "ceil": np.ceil, "floor": np.floor, "round": np.rint, "trunc": np.trunc,
    "exp": np.exp, "exp2": np.exp2, "exp10": scipy.special.exp10, "expm1": np.expm1, "log": np.log, "log2": np.log2,
    "log10": np.log10, "log1p": np.log1p, "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": scipy.special.expit, "erf": scipy.special.erf, "erfc": scipy.special.erfc, "sin": np.sin, "cos": np.cos,
    "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "sinh": np.sinh, "cosh": np.cosh,
    "tanh": np.tanh, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh, "isnan": np.isnan,
    "isinf": np.isinf, "isfinite": np.isfinite, "fast_exp": np.exp, "fast_erf": scipy.special.erf,
    "fast_tanh": np.tanh, "logical_not": np.logical_not,
}  # fmt: skip
BINARY = {
    "add": np.add, "subtract": np.subtract, "multiply": np.multiply, "floor_divide": np.floor_divide, "mod": np.fmod,
    "floor_mod": np.mod, "maximum": np.maximum, "minimum": np.minimum, "logical_and": np.logical_and,
    "logical_or": np.logical_or, "logical_xor": np.logical_xor, "equal": np.equal, "not_equal": np.not_equal,
    "less": np.less, "less_equal": np.less_equal, "greater": np.greater, "greater_equal": np.greater_equal,
}  # fmt: skip
FLOAT_BINARY = {
    "divide": np.divide, "true_divide": np.divide, "power": np.power, "atan2": np.arctan2, "hypot": np.hypot,
    "copysign": np.copysign, "log_add_exp": np.logaddexp,
}  # fmt: skip
INTEGER_BINARY = {
    "divide": lambda a, b: (a - np.fmod(a, b)) // b, "bitwise_and": np.bitwise_and, "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor, "true_divide": lambda a, b: a.astype("float32") / b.astype("float32"),
}  # fmt: skip


def check_all(references, arrays, tolerance=0.0, symbolic=()):
    with np.errstate(all="ignore"):
        want = [reference(*arrays) for reference in references.values()]
    check(lambda *x: [getattr(topi, name)(*x) for name in references], arrays, want, tolerance, symbolic)


def test_functions_of_floats():
    check_all(UNARY, [np.float32([0, -0.0, INF, -INF, NAN, 0.5, 1.5, 2.5, -2.5, 1, -1, 0.3, -0.7])], 1e-6)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_functions_of_integers(dtype):
    references = {name: UNARY[name] for name in ("abs", "negative", "sign", "isnan", "isfinite", "logical_not")}
    references |= {"floor": np.copy, "bitwise_not": np.invert, "sqrt": lambda x: np.sqrt(x.astype("float32"))}
    check_all(references, [np.array([0, 1, -1, 7, -128, 127]).astype(dtype)], symbolic=[6])


def test_float_pairs():
    values = np.float32([0, INF, -INF, NAN, 1.5, -2.25, 3, -1])
    check_all(BINARY | FLOAT_BINARY, [values[:, None], values], 1e-6)


def test_integer_pairs():
    check_all(BINARY | INTEGER_BINARY, [integers((5, 1, 19), -9, 9, "int8"), integers((3, 1), -4, 4)], symbolic=[5])
    shifts = {"left_shift": np.left_shift, "right_shift": np.right_shift, "power": np.power}
    check_all(shifts, [integers((19,)), integers((19,), 0, 5, seed=1)])


def test_log_add_exp_does_not_overflow():
    a, b = np.float16([60000, -60000, 11, 0]), np.float16([60000, -60000, 12, -20])
    check(topi.log_add_exp, [a, b], np.logaddexp(a.astype("float64"), b).astype("float16"))


def test_scalars_on_either_side():
    x = integers((19,), dtype="int8")
    want = [x + 3, 3 - x, np.maximum(x, 0.5).astype("float32"), np.where(x > 0, x, 0), x != 0]
    check(
        lambda x: [
            topi.add(x, 3),
            topi.subtract(3, x),
            topi.maximum(x, 0.5),
            topi.where(x > 0, x, 0),
            topi.logical_and(x, True),
        ],
        [x],
        want,
    )
    check(lambda x: te.compute(x.shape, lambda i: topi.multiply(topi.abs(x[i]), 2)), [x], np.abs(x) * 2)


def test_clip():
    x, n, low = np.float16([NAN, -INF, -3, 0.25, 9]), np.int8([-128, -3, 0, 2, 127]), np.float16([[0], [1]])
    check(
        lambda x, n, low: [
            topi.clip(x, -1, 1),
            topi.clip(x, -1e38, 1e38),
            topi.clip(x, low, None),
            topi.clip(n, -1000, 1),
            topi.clip(n, 0.5, INF),
        ],
        [x, n, low],
        [x.clip(-1, 1), x, np.maximum(x, low), np.minimum(n, 1), np.maximum(n, 0)],
    )


def test_casts_and_lists():
    x, y = normal((3, 19)) * 9, normal((19,), 1)
    check(
        lambda x, y: [
            topi.cast(x, "int16"),
            topi.reinterpret(x, "uint32"),
            topi.elemwise_sum([x, y, x]),
            topi.broadcast_to(y, (2, x.shape[0], 19)),
            topi.masked_fill(x, y > 0, y[0]),
        ],
        [x, y],
        [x.astype("int16"), x.view("uint32"), x + y + x, np.broadcast_to(y, (2, 3, 19)), np.where(y > 0, y[0], x)],
        symbolic=[3],
    )
