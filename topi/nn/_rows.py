"""Statistics of the rows of a tensor, where a row may run along any of its axes."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import te

Index = tuple[Any, ...]


class Rows:
    """A shape seen as rows that run along `axes`. A statistic has one element for each row."""

    def __init__(self, shape: Sequence[te.Size], axes: Collection[int]) -> None:
        self._full_shape, self._axes = shape, sorted(axes)
        self.shape = self.of(shape)
        self.length = math.prod(shape[axis] for axis in axes)

    def of(self, index: Sequence[Any]) -> Index:
        """The row that holds the element at `index`."""
        return tuple(i for axis, i in enumerate(index) if axis not in self._axes)

    def reduce(self, reducer: Callable[..., te.Expr], term: Callable[[Index], te.Expr], name: str) -> te.Tensor:
        """Combine `term(index)` over each row."""
        along = {axis: te.reduce_axis((0, self._full_shape[axis]), f"k{axis}") for axis in self._axes}

        def statistic(*row: te.Expr) -> te.Expr:
            kept = iter(row)
            index = tuple(along[axis] if axis in along else next(kept) for axis in range(len(self._full_shape)))
            return reduce_over(reducer, term(index), list(along.values()))

        return te.compute(self.shape, statistic, name)

    def mean(self, term: Callable[[Index], te.Expr], name: str) -> te.Tensor:
        total = self.reduce(te.sum, term, f"{name}.sum")
        return te.compute(self.shape, lambda *row: total[row] / self.length, name)


def reduce_over(reducer: Callable[..., te.Expr], term: te.Expr, indices: Sequence[Any]) -> te.Expr:
    """Reduce over those of `indices` that are reduction axes, if any is."""
    axes = [index for index in indices if isinstance(index, te.IterVar)]
    return reducer(term, axis=axes) if axes else term


def counter(size: te.Size, name: str) -> te.IterVar | int:
    """A reduction axis of `size`, or just 0 where a loop would run once."""
    return 0 if te.same_size(size, 1) else te.reduce_axis((0, size), name)
