"""Reductions over one axis, several or all."""

from collections.abc import Callable, Sequence
from typing import Any

import te
from topi._checks import Checks
from topi._indexing import count, ravel
from topi.reshaping import reshape

Axes = int | Sequence[int] | None


class _Reduction:
    """The stages of one operator, which all reduce the same axes of `data`."""

    def __init__(self, name: str, data: te.Tensor, axis: Axes, keepdims: bool) -> None:
        self.check = Checks(name, data=data)
        self.data = data
        self.axes = sorted(self.check.axes(axis, data.ndim))
        self.sizes = [data.shape[axis] for axis in self.axes]
        self.count = count(self.sizes)
        self._result_axes = [axis for axis in range(data.ndim) if keepdims or axis not in self.axes]

    def stage(self, reducer: Callable[..., Any], term: Callable[..., Any], name: str | None = None) -> te.Tensor:
        """The reduction of `term(element, result_index, reduced_index)`."""
        shape = [1 if axis in self.axes else self.data.shape[axis] for axis in self._result_axes]

        def element(*i: te.Expr) -> te.Expr:
            k = [te.reduce_axis((0, size), name=f"k{axis}") for axis, size in zip(self.axes, self.sizes)]
            index = dict(zip(self._result_axes, i)) | dict(zip(self.axes, k))
            value = term(self.data[[index[axis] for axis in range(self.data.ndim)]], i, k)
            return reducer(value, axis=k) if k else value

        return te.compute(shape, element, name=name or self.check.name)

    def of(self, reducer: Callable[..., Any], dtype: str, name: str | None = None) -> te.Tensor:
        """The reduction of the elements themselves, converted to `dtype`."""
        return self.check.done(self.stage(reducer, lambda x, i, k: x.astype(dtype), name))

    def extreme(self, reducer: Callable[..., Any], name: str | None = None) -> te.Tensor:
        for size in self.sizes:
            self.check.that(size > 0, "cannot reduce an empty axis")
        return self.of(reducer, self.data.dtype, name)

    def float_dtypes(self) -> tuple[str, str]:
        """The dtype of a floating-point result, and the dtype to compute it in."""
        dtype = te.result_type(self.data, 1.0)
        return dtype, te.accumulator_dtype(dtype)

    def mean(self) -> te.Tensor:
        _, wide = self.float_dtypes()
        return self.of(te.sum, wide, "total") / te.const(self.count, wide)

    def variance(self, correction: float) -> te.Tensor:
        mean = self.mean()
        squares = self.stage(te.sum, lambda x, i, k: (x.astype(mean.dtype) - mean[i]) ** 2, "squares")
        return squares / te.maximum(te.const(self.count, mean.dtype) - correction, 0)


def total_dtype(dtype: str) -> str:
    """The dtype of a sum or product: bool and narrow integers widen to 32 bits."""
    if te.is_float(dtype):
        return dtype
    return te.promote_types(dtype, "uint32" if dtype.startswith("u") else "int32")


def sum(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """The sum over `axis`: one axis, several, or all for None. bool and 8- or 16-bit integers widen to 32 bits."""
    return _Reduction("sum", data, axis, keepdims).of(te.sum, total_dtype(data.dtype))


def prod(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """The product over `axis`. bool and 8- or 16-bit integers widen to 32 bits."""
    return _Reduction("prod", data, axis, keepdims).of(te.prod, total_dtype(data.dtype))


def max(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """The largest element over `axis`. NaN propagates, and an empty axis raises ValueError."""
    return _Reduction("max", data, axis, keepdims).extreme(te.max)


def min(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """The smallest element over `axis`. NaN propagates, and an empty axis raises ValueError."""
    return _Reduction("min", data, axis, keepdims).extreme(te.min)


def all(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """Whether every element over `axis` is non-zero."""
    return _Reduction("all", data, axis, keepdims).of(te.min, "bool")


def any(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """Whether some element over `axis` is non-zero."""
    return _Reduction("any", data, axis, keepdims).of(te.max, "bool")


def _position(reduction: _Reduction, reducer: Callable[..., Any], select_last_index: bool) -> te.Tensor:
    """Finds the extreme, then where it is: two plain reductions vectorize better than one that carries pairs."""
    dtype = reduction.check.index_dtype("int32", reduction.count - 1)
    best = reduction.extreme(reducer, "extreme")
    pick, miss = (te.max, te.min_value(dtype)) if select_last_index else (te.min, te.max_value(dtype))

    def candidate(x: te.Expr, i: Sequence[te.Expr], k: Sequence[te.Expr]) -> te.Expr:
        return te.if_then_else((x == best[i]) | te.isnan(x), te.const(ravel(k, reduction.sizes), dtype), miss)

    return reduction.stage(pick, candidate)


def argmax(data: te.Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False) -> te.Tensor:
    """The int32 position of the first largest element, or of the last. NaN beats every number.

    Over several axes it is the row-major position among those axes. An empty axis raises ValueError.
    """
    return _position(_Reduction("argmax", data, axis, keepdims), te.max, select_last_index)


def argmin(data: te.Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False) -> te.Tensor:
    """As `argmax`, for the smallest element."""
    return _position(_Reduction("argmin", data, axis, keepdims), te.min, select_last_index)


def mean(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """The mean over `axis`. Integers give float32, and an empty axis gives NaN."""
    reduction = _Reduction("mean", data, axis, keepdims)
    return reduction.mean().astype(reduction.float_dtypes()[0])


def var(data: te.Tensor, axis: Axes = None, keepdims: bool = False, correction: float = 1) -> te.Tensor:
    """The sum of squared distances from the mean, over `count - correction`. The default is PyTorch's; NumPy's is 0."""
    reduction = _Reduction("var", data, axis, keepdims)
    return reduction.variance(correction).astype(reduction.float_dtypes()[0])


def std(data: te.Tensor, axis: Axes = None, keepdims: bool = False, correction: float = 1) -> te.Tensor:
    """The square root of `var`."""
    reduction = _Reduction("std", data, axis, keepdims)
    return te.sqrt(reduction.variance(correction)).astype(reduction.float_dtypes()[0])


def logsumexp(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    """`log(sum(exp(data)))` over `axis`, without overflow on the way. An empty axis gives -inf."""
    reduction = _Reduction("logsumexp", data, axis, keepdims)
    dtype, wide = reduction.float_dtypes()
    top = reduction.of(te.max, wide, "top")
    shift = te.elementwise(lambda x: te.if_then_else(te.isfinite(x), x, 0), top, name="shift")
    total = reduction.stage(te.sum, lambda x, i, k: te.exp(x.astype(wide) - shift[i]), "total")
    return te.elementwise(lambda t, s: (te.log(t) + s).astype(dtype), total, shift, name="logsumexp")


def collapse_sum(data: te.Tensor, target_shape: Sequence[te.Size]) -> te.Tensor:
    """The sum over the axes along which `target_shape` broadcasts to `data`: the gradient of `broadcast_to`."""
    check = Checks("collapse_sum", data=data)
    shape = check.sizes("target_shape", target_shape)
    problem = f"target_shape {shape} does not broadcast to data"
    check.that(len(shape) <= data.ndim, problem)
    padded = (1,) * (data.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if te.same_size(size, 1)]
    for axis, size in enumerate(padded):
        check.that(axis in axes or size == data.shape[axis], problem)
    total = check.done(_Reduction("collapse_sum", data, axes, keepdims=False).of(te.sum, data.dtype))
    return reshape(total, shape)
