"""The dtypes in which operators work, so that a result is rounded only once."""

from collections.abc import Callable
from typing import Any

import te


def widen(value: te.Expr) -> te.Expr:
    """A half float as float32, and any other value as it is."""
    return value.astype(te.accumulator_dtype(value.dtype))


def map_widened(function: Callable[[te.Expr], te.Expr], x: te.Tensor, name: str) -> te.Tensor:
    """`function` of each widened element, rounded back to the dtype of `x`."""
    return te.elementwise(lambda value: function(widen(value)).astype(x.dtype), x, name=name)


def product_dtypes(data: te.Tensor, weight: te.Tensor, out_dtype: Any) -> tuple[str, str]:
    """The dtype in which to multiply and add, and that of the result. By default the result's is that of `data`."""
    common = te.promote_types(data.dtype, weight.dtype)
    default = data.dtype if te.is_float(data.dtype) == te.is_float(common) else common
    result = te.dtype_name(out_dtype or default)
    return te.accumulator_dtype(te.promote_types(common, result) if te.is_float(common) else result), result
