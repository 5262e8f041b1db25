"""`Expr`: a scalar expression as users write it, and the dtype rules of its operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from te import dtypes
from te.dtypes import LIMITS, NUMPY, dtype_name, is_float
from te.ir import arith
from te.ir import index as ix
from te.ir.nodes import INDEX, SIZE, ZERO, Axis, Binary, Const, Node, Var

_ARITHMETIC = ("add", "sub", "mul", "floordiv", "floormod", "truncdiv", "truncmod", "pow", "shl", "shr")
_BITWISE = ("and", "or", "xor", "shl", "shr")


class Operators:
    """Python's operators, for any class that says what applying a scalar function to it means."""

    __slots__ = ()
    __array_ufunc__ = None  # so that `numpy_scalar * expr` comes here
    __hash__ = object.__hash__

    def _apply(self, function: Callable[..., Expr], *operands: Any) -> Any:
        raise NotImplementedError

    def __neg__(self) -> Any:
        return self._apply(negative, self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self._apply(absolute, self)

    def __invert__(self) -> Any:
        return self._apply(invert, self)

    def astype(self, dtype: Any) -> Any:
        """Convert to `dtype`. A float becomes an integer by truncating and saturating, and NaN becomes 0."""
        name = dtype_name(dtype)
        return self._apply(lambda value: wrap(arith.cast(value.node, name)), self)

    @staticmethod
    def _operator(op: str, swap: bool = False) -> Callable[[Any, Any], Any]:
        def function(a: Any, b: Any) -> Expr:
            return operate(op, b, a) if swap else operate(op, a, b)

        function.__name__ = op
        return lambda self, other: self._apply(function, self, other)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swap=True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", swap=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swap=True)
    __and__, __rand__ = _operator("and"), _operator("and", swap=True)
    __or__, __ror__ = _operator("or"), _operator("or", swap=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", swap=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swap=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no truth value until the kernel runs. Use te.if_then_else in place of `if`, "
            "te.all and te.any in place of `and` and `or`, and te.same_size to compare sizes."
        )


class Expr(Operators):
    """A scalar that the kernel computes."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def dtype(self) -> str:
        return self.node.dtype

    def _apply(self, function: Callable[..., Expr], *operands: Any) -> Any:
        if any(isinstance(operand, Operators) and not isinstance(operand, Expr) for operand in operands):
            return NotImplemented  # the tensor on the other side broadcasts
        if operands[-1] is None or isinstance(operands[-1], str):
            return NotImplemented
        return function(*operands)

    def equal(self, other: Any) -> Expr:
        return self == other

    def __repr__(self) -> str:
        return repr(self.node)


class Variable(Expr):
    """A symbolic size or a run-time scalar."""

    __slots__ = ()
    node: Var

    @property
    def name(self) -> str:
        return self.node.name


class Range(NamedTuple):
    min: Size
    extent: Size


class IterVar(Variable):
    """An axis of a compute or of a reduction, or a loop that a schedule made from axes."""

    __slots__ = ()
    node: Axis

    @property
    def var(self) -> IterVar:
        return self

    @property
    def dom(self) -> Range:
        return Range(wrap_size(self.node.start), wrap_size(ix.sub(self.node.stop, self.node.start)))


Size = int | Expr
Scalar = Expr | bool | int | float | np.generic


def wrap(node: Node) -> Expr:
    """The user's view of a node. A variable always has the same one."""
    if not isinstance(node, Var):
        return Expr(node)
    if node.handle is None:
        node.handle = IterVar(node) if isinstance(node, Axis) else Variable(node)
    return node.handle


def wrap_axis(axis: Axis) -> IterVar:
    wrap(axis)
    return axis.handle


def wrap_size(node: Node) -> Size:
    return node.value if isinstance(node, Const) else wrap(node)


def is_weak(value: Any) -> bool:
    """Whether `value` is a Python scalar, which takes its dtype from the other operand."""
    return isinstance(value, bool | int | float) and not isinstance(value, np.generic)


def result_type(*values: Any) -> str:
    """The dtype of an operation on tensors, expressions and scalars, where Python scalars are weak."""
    dtype = None
    for value in values:
        if not is_weak(value):
            if not hasattr(value, "dtype"):
                raise TypeError(f"expected an expression or a number, got {type(value).__name__}: {value!r}")
            name = dtype_name(value.dtype)
            dtype = name if dtype is None else dtypes.promote_types(dtype, name)
    weak = [value for value in values if is_weak(value)]
    if any(isinstance(value, float) for value in weak):
        return dtype if dtype and is_float(dtype) else "float32"
    if dtype is None and all(isinstance(value, bool) for value in weak):
        return "bool"
    if dtype is None or (dtype == "bool" and any(value not in (0, 1) for value in weak)):
        return "int32" if all(LIMITS["int32"][0] <= value <= LIMITS["int32"][1] for value in weak) else INDEX
    return dtype


def to_node(value: Any, dtype: str | None = None) -> Node:
    """An expression or a number as a node, in `dtype` if given."""
    if isinstance(value, Expr):
        node = value.node
    elif is_weak(value):
        dtype = dtype or result_type(value)
        return Const(dtypes.fit(value, dtype), dtype)
    elif isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        node = Const(value.item(), dtype_name(value.dtype))
    elif isinstance(value, Operators) and getattr(value, "ndim", None) == 0:
        node = value[()].node  # type: ignore[index]
    elif isinstance(value, Operators):
        raise TypeError(f"expected a scalar expression, got {value!r}; index it to get one element")
    else:
        hint = "; wrap an array in te.constant" if isinstance(value, np.ndarray) else ""
        raise TypeError(f"expected an expression or a number, got {type(value).__name__}{hint}")
    return arith.cast(node, dtype) if dtype else node


def to_index(value: Any, subject: str) -> Node:
    """An integer expression or a whole number as an int64 node."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    if isinstance(value, int | np.integer):
        return to_node(int(value), INDEX)
    if not isinstance(value, Operators | np.ndarray) or is_float((node := to_node(value)).dtype):
        raise TypeError(f"{subject} must be an integer, got {value!r}")
    return _widened(node)


def _widened(node: Node) -> Node:
    """`node` as int64. Arithmetic on int32 sizes moves to 64 bits too, so that `n - 1` is still related to `n`."""
    is_of_sizes = node.flags == SIZE and node.dtype == "int32" and node.depth < 16
    if is_of_sizes and isinstance(node, Binary) and node.op in ("add", "sub", "mul", "floordiv", "min", "max"):
        return arith.binary(node.op, *map(_widened, node.args))
    return arith.cast(node, INDEX)


def to_condition(value: Any) -> Node:
    return arith.cast(to_node(value), "bool")


def operate(op: str, a: Any, b: Any) -> Expr:
    """`a op b` under the dtype rules."""
    dtype = result_type(a, b)
    if op in ("lt", "le", "eq", "ne"):
        return wrap(_compare(op, a, b, dtype))
    if op in _BITWISE and is_float(dtype):
        raise TypeError(f"the bitwise operation '{op}' needs integers or bools, got {a!r} and {b!r} ({dtype})")
    if op == "div" and not is_float(dtype):
        dtype = "float32"
    if dtype == "bool" and op in _ARITHMETIC:
        if type(a) is int or type(b) is int:
            dtype = "int32"
        elif op == "sub":
            raise TypeError(f"cannot subtract the bools {a!r} and {b!r}; use ^, or convert with astype")
        elif op not in ("add", "mul"):
            dtype = "int8"
    left, right = to_node(a, dtype), to_node(b, dtype)
    return wrap(_power(left, right) if op == "pow" else arith.binary(op, left, right))


def _compare(op: str, a: Any, b: Any, dtype: str) -> Node:
    if dtype == "float64" and not any(is_weak(side) or is_float(dtype_name(side.dtype)) for side in (a, b)):
        # A signed integer and a uint64: float64 would round both.
        is_left_signed = dtype_name(b.dtype) == "uint64"
        is_negative = arith.compare("lt", to_node(a if is_left_signed else b, INDEX), ZERO)
        when_negative = op == "ne" or (op != "eq" and is_left_signed)
        unsigned = arith.compare(op, to_node(a, "uint64"), to_node(b, "uint64"))
        return arith.select(is_negative, Const(when_negative, "bool"), unsigned)
    return arith.compare(op, to_node(a, dtype), to_node(b, dtype))


def _power(base: Node, exponent: Node) -> Node:
    if isinstance(exponent, Const):
        if exponent.value in (0, 1):
            return base if exponent.value else Const(1, base.dtype)
        if exponent.value == 2 or (exponent.value == 3 and base.dtype not in dtypes.HALVES):
            square = arith.binary("mul", base, base)
            return square if exponent.value == 2 else arith.binary("mul", square, base)
    return arith.call("pow", base, exponent)


def negative(value: Any) -> Expr:
    node = to_node(value)
    if node.dtype == "bool":
        raise TypeError(f"cannot negate the bool {value!r}; use ~")
    if not is_float(node.dtype):
        return wrap(arith.binary("sub", Const(0, node.dtype), node))
    return wrap(Const(-node.value, node.dtype) if isinstance(node, Const) else arith.call("neg", node))


def absolute(value: Any) -> Expr:
    """The magnitude of `value`. The lowest signed integer wraps to itself."""
    node = to_node(value)
    if is_float(node.dtype):
        return wrap(arith.call("abs", node))
    return wrap(node if node.lo >= 0 else arith.binary("max", node, negative(value).node))


def invert(value: Any) -> Expr:
    node = to_node(value)
    if is_float(node.dtype):
        raise TypeError(f"~ needs an integer or a bool, got {value!r} ({node.dtype})")
    return wrap(arith.binary("xor", node, Const((~NUMPY[node.dtype].type(0)).item(), node.dtype)))


def var(name: str = "n", dtype: Any = INDEX) -> Variable:
    """A symbolic size, or a run-time scalar when it is listed among a kernel's arguments."""
    node = Var(str(name), dtype_name(dtype))
    wrap(node)
    return node.handle


def const(value: Any, dtype: Any = None) -> Expr:
    """A constant. Raises ValueError if `dtype` cannot hold it."""
    if dtype is not None and isinstance(value, np.generic):
        value = value.item()
    return wrap(to_node(value, None if dtype is None else dtype_name(dtype)))
