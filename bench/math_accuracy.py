"""Measure the vector math: `python -m bench.math_accuracy [--points N] [--target T] [function ...]` prints worst ULP.

The references are NumPy's and the C library's functions in a wider type: float64, or long double for float64.
"""

import argparse
import ctypes
import ctypes.util
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

import schedule
import te


class _LongDouble(ctypes.c_longdouble):
    """ctypes would round a plain c_longdouble result to a Python float."""


def _special(name: str) -> Callable[[np.ndarray], np.ndarray]:
    def function(x: np.ndarray) -> np.ndarray:
        if x.dtype == np.float64:
            return getattr(scipy.special, name)(x)
        precise = ctypes.CFUNCTYPE(_LongDouble, ctypes.c_longdouble)((name + "l", libm))
        return np.frombuffer(b"".join(bytes(precise(value)) for value in x.astype(float).tolist()), np.longdouble)

    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    return function


_AS_IN_NUMPY = "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
REFERENCES: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    "exp10": lambda x: np.power(10, x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "hypot": np.hypot,
    "pow": np.power,
}


def elementwise(function: Callable[..., Any], *dtypes: str, target: str | None = None) -> Callable[..., Any]:
    """A vectorized kernel that applies `function` to arrays of any one length."""
    n = te.var("n")
    inputs = [te.placeholder((n,), dtype, name=f"x{k}") for k, dtype in enumerate(dtypes)]
    result = te.compute((n,), lambda i: function(*[x[i] for x in inputs]), name="y")
    s = schedule.create_schedule(result)
    s[result].vectorize(result.op.axis[0])
    return schedule.build(s, [*inputs, result], target=target)


def arity(name: str) -> int:
    return 2 if name in ("atan2", "hypot", "pow") else 1


def special_values(dtype: str) -> np.ndarray:
    info = np.finfo(dtype)
    positive = np.array([0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 3, info.max, np.inf, np.nan])
    return np.concatenate([positive, -positive]).astype(dtype)


def samples(dtype: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random bit patterns, everyday numbers, and crowds around the places where some function is delicate."""
    info, size = np.finfo(dtype), count // 8
    ends = np.log([float(info.max), float(info.smallest_normal), float(info.smallest_subnormal)])
    centres = np.concatenate([[0.35, 0.5, 0.7, 1, 1.4], ends, ends / np.log(2), ends / np.log(10), np.abs(ends) ** 0.5])
    with np.errstate(all="ignore"):
        parts = [
            np.frombuffer(rng.bytes(size * info.bits // 8), dtype),
            rng.uniform(0, 1, size),
            rng.uniform(0, 6, size),
            rng.uniform(0, 1.1 * ends[0], size),
            2 ** rng.uniform(-30, 45, size),
            2 ** rng.uniform(info.minexp - info.nmant, info.minexp + 2, size),
            rng.choice(centres, size) * (1 + rng.normal(size=size) * 2 ** rng.uniform(-info.nmant, 0, size)),
            np.round(2 ** rng.uniform(0, 42, size)) * (np.pi / 2),
        ]
        return rng.permutation(np.concatenate(parts, dtype=dtype)) * rng.choice([-1, 1], 8 * size).astype(dtype)


def arguments(name: str, dtype: str, count: int, seed: int = 0) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    operands = [samples(dtype, count, rng) for _ in range(arity(name))]
    if name == "pow":  # few random pairs have a finite result, so aim half of them at one
        x, y = (operand[::2] for operand in operands)
        with np.errstate(all="ignore"):
            y[:] = rng.uniform(-1.2, 1.05, len(x)) * np.finfo(dtype).maxexp / np.log2(np.abs(x))
        y[:] = np.where(x < 0, np.round(y), y)
    specials = np.array(list(itertools.product(special_values(dtype), repeat=len(operands)))).T
    return [np.concatenate(pair) for pair in zip(specials, operands)]


def exact_values(reference: Callable[..., np.ndarray], *operands: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return reference(*[x.astype(np.float64 if x.dtype == np.float32 else np.longdouble) for x in operands])


def ulp_errors(actual: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """The error of each result in units of the last place. A wrong NaN or a wrong sign counts as infinite."""
    info, wide = np.finfo(actual.dtype), exact.dtype.type
    with np.errstate(all="ignore"):
        overflow = wide(2) ** info.maxexp
        exponent = np.frexp(np.clip(np.abs(exact), info.smallest_normal, info.max))[1]
        gap = np.abs(np.clip(actual.astype(wide), -overflow, overflow) - np.clip(exact, -overflow, overflow))
        errors = np.ldexp(gap, info.nmant + 1 - exponent).astype(float)
    is_wrong = np.isnan(actual) | (np.signbit(actual) != np.signbit(exact)) | (np.isinf(exact) & (gap != 0))
    return np.where(np.isnan(exact), np.where(np.isnan(actual), 0, np.inf), np.where(is_wrong, np.inf, errors))


def worst_of_every_float32(name: str, target: str | None) -> float:
    """The largest error over all 2**32 inputs. Only the float64 kernel is fast enough to be the reference here."""
    function, low_bits = getattr(te, name), te.reduce_axis((0, 2**20), name="low_bits")

    def error(high_bits: te.Expr) -> te.Expr:
        x = te.reinterpret("float32", high_bits.astype("uint32") << 20 | low_bits.astype("uint32"))
        actual, exact = function(x), function(x.astype("float64"))
        binade = te.reinterpret("float64", te.reinterpret("uint64", exact) & 0x7FF << 52)
        is_right = (actual == exact.astype("float32")) | (te.isnan(actual) & te.isnan(exact))
        return te.if_then_else(is_right, 0, abs(actual - exact) * 2**23 / te.maximum(binade, 2.0**-126))

    worst = te.compute((2**12,), lambda high_bits: te.max(error(high_bits), axis=low_bits), name="worst")
    s = schedule.create_schedule(worst)
    s[worst].vectorize(low_bits)
    s[worst].parallel(worst.op.axis[0])
    return schedule.build(s, [worst], target=target)().max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=list(REFERENCES))
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--target")
    parser.add_argument("--every-float32", action="store_true", help="try all inputs, for functions of one argument")
    options = parser.parse_args()
    for name in options.functions:
        if options.every_float32:
            if arity(name) == 1:
                print(f"{name:8} {worst_of_every_float32(name, options.target):5.2f}")
            continue
        cells = []
        for dtype in ("float32", "float64"):
            operands = arguments(name, dtype, options.points)
            kernel = elementwise(getattr(te, name), *[dtype] * len(operands), target=options.target)
            errors = ulp_errors(kernel(*operands), exact_values(REFERENCES[name], *operands))
            where = ", ".join(str(operand[errors.argmax()]) for operand in operands)
            cells.append(f"{dtype} {errors.max():5.2f} at {where:48}")
        print(f"{name:8}", *cells)


if __name__ == "__main__":
    main()
