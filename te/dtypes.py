"""The dtypes, how two of them combine, and which constants each can hold."""

import math
import os
import threading
from typing import Any

import numpy as np

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
ALL = ("bool", *SIGNED, *UNSIGNED, *FLOATS)

# A child that is forked halfway through an import would wait for it forever.
_importing = threading.Lock()
os.register_at_fork(before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release)


class _NumpyDtypes(dict[str, np.dtype]):
    """ml_dtypes can take a second to import, so that waits for the first use of bfloat16."""

    def __missing__(self, name: str) -> np.dtype:
        if name != "bfloat16":
            raise KeyError(name)
        with _importing:
            import ml_dtypes

        return self.setdefault(name, np.dtype(ml_dtypes.bfloat16))


NUMPY = _NumpyDtypes((name, np.dtype(name)) for name in ALL if name != "bfloat16")
BYTES = {name: dtype.itemsize for name, dtype in NUMPY.items()} | {"bfloat16": 2}
LIMITS = {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in SIGNED + UNSIGNED} | {"bool": (0, 1)}

Number = bool | int | float


def dtype_name(dtype: Any) -> str:
    """The canonical name of a dtype given as a string, a NumPy dtype or a scalar type."""
    if isinstance(dtype, str) and dtype in BYTES:
        return dtype
    try:
        name = None if dtype is None else np.dtype(dtype).name
    except TypeError:
        name = None
    if name is None or name not in BYTES:
        raise TypeError(f"unsupported dtype {dtype!r}; choose one of {', '.join(ALL)}")
    return name


def is_float(dtype: str) -> bool:
    """Whether `dtype` is floating-point."""
    return dtype not in LIMITS


def is_integer(dtype: str) -> bool:
    """Whether `dtype` is a signed or unsigned integer. bool is not."""
    return dtype in LIMITS and dtype != "bool"


def accumulator_dtype(dtype: str) -> str:
    """The dtype in which a reduction of `dtype` runs."""
    return "float32" if dtype in HALVES else dtype


def promote_types(a: str, b: str) -> str:
    """The dtype of an operation on `a` and `b`."""
    if a == b:
        return a
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if is_float(a):
        return "float64" if "float64" in (a, b) else "float32"
    return np.promote_types(a, b).name


def wrap(value: int, dtype: str) -> int:
    """`value` modulo the range of an integer dtype."""
    low, high = LIMITS[dtype]
    return value if low <= value <= high else (value - low) % (high - low + 1) + low


def round_float(value: Number, dtype: str) -> float:
    """The value of a float dtype that is nearest to `value`."""
    if dtype == "float64":
        return float(value)
    with np.errstate(over="ignore"):
        return float(NUMPY[dtype].type(float(value)))


def fit(value: Number, dtype: str) -> Number:
    """A user's constant as a value of `dtype`, or a ValueError when the dtype cannot hold it."""
    finite = isinstance(value, int) or math.isfinite(value)
    if is_float(dtype):
        rounded = round_float(value, dtype) if not finite or abs(value) < 2**1024 else math.inf
        if finite and math.isinf(rounded):
            raise ValueError(f"{dtype} cannot hold the constant {value!r}")
        return rounded
    if not finite:
        raise ValueError("Infinite and NaN require a floating-point dtype.")
    low, high = LIMITS[dtype]
    if not low <= int(value) <= high:
        raise ValueError(f"{dtype} cannot hold the constant {value!r}: its range is {low} to {high}")
    return bool(value) if dtype == "bool" else int(value)
