"""Sizes and shapes: reading them from users, comparing them, and broadcasting them."""

from collections.abc import Iterable, Sequence
from typing import Any

from te.dtypes import LIMITS
from te.expr import Expr, Size, to_index, wrap_size
from te.ir.intervals import SIZE_LIMIT
from te.ir.nodes import Axis, Buffer, Const, Node, Var
from te.ir.walk import postorder

MAX_RANK = 32
Shape = tuple[Size, ...]


def as_size(value: Any) -> Size:
    """A Python integer if `value` is a known whole number, otherwise an int64 expression."""
    return wrap_size(to_index(value, "a size"))


def same_size(a: Any, b: Any) -> bool:
    """Whether two sizes are known to be equal in every call."""
    return to_index(a, "a size") is to_index(b, "a size")


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Whether two shapes are known to be equal in every call."""
    return len(a) == len(b) and all(map(same_size, a, b))


def shape_nodes(shape: Any, owner: str, binds_sizes: bool = False) -> tuple[Node, ...]:
    """A user's shape as nodes. With `binds_sizes`, each variable in it is a size, not only a bare one."""
    extents = list(shape) if isinstance(shape, Iterable) else [shape]
    if len(extents) > MAX_RANK:
        raise ValueError(f"{owner} has {len(extents)} axes; the limit is {MAX_RANK}")
    nodes = tuple(to_index(extent, f"each size of {owner}") for extent in extents)
    for node in nodes:
        if isinstance(node, Const):
            if not 0 <= node.value <= SIZE_LIMIT:
                raise ValueError(f"{owner} has the shape {tuple(extents)}; a size must be between 0 and 2**40")
        elif any(isinstance(item, Axis | Buffer) for item in node.free):
            raise ValueError(f"the size {node} of {owner} depends on an axis or on data; use only te.var and integers")
        else:
            _declare_sizes(node, binds_sizes or isinstance(node, Var))
    return nodes


def _declare_sizes(extent: Node, narrow: bool) -> None:
    """A variable is non-negative from the time a shape uses it. Calls enforce that."""
    for node in postorder([extent]):
        if node.dtype not in LIMITS:
            continue
        if not isinstance(node, Var):
            node.lo, node.hi = node.interval()
        elif narrow:
            node.lo, node.hi = 0, min(node.hi, SIZE_LIMIT)


def broadcast_shapes(*shapes: Sequence[Size]) -> tuple[Shape, list[Expr]]:
    """The shape that `shapes` broadcast to, and the conditions on symbolic sizes that this needs.

    Only a static 1 stretches: a symbolic size must equal the sizes that it meets.
    """
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    conditions = []
    for shape in shapes:
        for axis, size in enumerate(map(as_size, shape), len(result) - len(shape)):
            known = result[axis]
            if same_size(known, 1):
                result[axis] = size
            elif not same_size(size, 1) and not same_size(size, known):
                if isinstance(size, int) and isinstance(known, int):
                    raise ValueError(f"the shapes {' and '.join(str(tuple(s)) for s in shapes)} do not broadcast")
                conditions.append(size == known)
                result[axis] = size if isinstance(size, int) else known
    return tuple(result), conditions  # type: ignore[return-value]


def broadcast_index(shape: Sequence[Size], index: Sequence[Any]) -> tuple[Any, ...]:
    """The element of a tensor of `shape` that broadcasting puts at `index`."""
    return tuple(0 if same_size(size, 1) else i for size, i in zip(shape, index[len(index) - len(shape) :]))
