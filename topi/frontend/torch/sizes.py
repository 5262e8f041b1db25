"""PyTorch's symbolic numbers, which are SymPy expressions, as te expressions."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch

import te

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _fold(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *terms: functools.reduce(function, terms)


def _real(x: te.Expr) -> te.Expr:
    return x.astype("float64")


def _whole(rounding: Callable[[te.Expr], te.Expr]) -> Callable[[te.Expr], te.Expr]:
    return lambda x: rounding(x).astype("int64")


_BY_NAMES: dict[str, Callable[..., Any]] = {
    "Add": _fold(operator.add),
    "Mul": _fold(operator.mul),
    "Max": _fold(te.maximum),
    "Min": _fold(te.minimum),
    "Abs": abs,
    "Identity": operator.pos,
    "FloorDiv CleanDiv": operator.floordiv,
    "CeilDiv": lambda a, b: -(-a // b),
    "Mod PythonMod": operator.mod,
    "PowByNatural": te.power,
    "Pow": lambda a, b: te.power(_real(a) if te.is_float(b.dtype) or te.same_size(b < 0, 1) else a, b),
    "FloatPow": lambda a, b: te.power(_real(a), b),
    "IntTrueDiv FloatTrueDiv": lambda a, b: _real(a) / b,
    "OpaqueUnaryFn_sqrt": lambda x: te.sqrt(_real(x)),
    "ToFloat": _real,
    "TruncToFloat": te.trunc,
    "floor FloorToInt": _whole(te.floor),
    "ceiling CeilToInt": _whole(te.ceil),
    "TruncToInt": _whole(te.trunc),
    "RoundToInt": _whole(te.round),
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "And": te.all,
    "Or": te.any,
    "Not": operator.invert,
    "ExprCondPair": lambda value, condition: (condition, value),
    "Piecewise": lambda *cases: functools.reduce(
        lambda rest, case: te.if_then_else(*case, rest), cases[-2::-1], cases[-1][1]
    ),
}
_FUNCTIONS = {name: function for names, function in _BY_NAMES.items() for name in names.split()}


class Sizes:
    """The expression that stands for each symbol of one graph."""

    def __init__(self) -> None:
        self.known: dict[sympy.Basic, te.Expr] = {}

    def declare(self, value: Any, name: str) -> te.Variable | None:
        """Gives the new symbols in the size or number `value` a variable. Returns it if `value` is that alone."""
        if not isinstance(value, SYMBOLIC):
            return None
        expression = value.node.expr
        for symbol in expression.free_symbols - self.known.keys():
            dtype = "int64" if symbol.is_integer else "float64"
            self.known[symbol] = te.var(name if expression.is_Symbol else symbol.name, dtype)
        return self.known[expression] if expression.is_Symbol else None  # type: ignore[return-value]

    def of(self, value: Any) -> Any:
        """An expression for a symbolic number. Other values stay as they are."""
        if not isinstance(value, SYMBOLIC):
            return value
        expression = self._convert(value.node.expr)
        return te.as_size(expression) if isinstance(value, torch.SymInt) else expression

    def _convert(self, expression: sympy.Basic) -> te.Expr:
        if expression not in self.known:
            self.known[expression] = self._build(expression)
        return self.known[expression]

    def _build(self, expression: sympy.Basic) -> te.Expr:
        if expression.is_Integer:
            return te.const(int(expression), "int64")
        if expression.is_Number:
            return te.const(float(expression), "float64")
        if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
            return te.const(bool(expression))
        if expression.is_Symbol:
            raise NotImplementedError("a size that depends on data")
        if type(expression).__name__ not in _FUNCTIONS:
            raise NotImplementedError(f"the expression {expression} over sizes")
        return _FUNCTIONS[type(expression).__name__](*map(self._convert, expression.args))
