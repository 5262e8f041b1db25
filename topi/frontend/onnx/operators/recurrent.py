"""RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence
from typing import Any

import te
import topi
from topi.frontend.errors import UnsupportedError
from topi.frontend.onnx.operators.table import choose, converts

_SETTINGS = ("direction", "layout", "activations", "hidden_size")
_ACTIVATIONS = {"Sigmoid": te.sigmoid, "Tanh": te.tanh, "Relu": lambda x: te.maximum(x, 0)}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _recurrent(
    run: Callable[..., Sequence[te.Tensor]], inputs: Sequence[Any], usual: list[str], settings: dict[str, Any]
) -> list[te.Tensor]:
    """`run(activations, x, w, r, bias, *initial)` gives each state at each step, for one direction."""
    x, w, r, bias, lengths, *initial = [*inputs, *list[Any]([None]) * (8 - len(inputs))]
    if lengths is not None:
        raise UnsupportedError("the input sequence_lens")
    backwards, is_batch_first = choose("direction", settings["direction"], _BACKWARDS), settings.get("layout")
    functions = [choose("activations", name, _ACTIVATIONS) for name in settings.get("activations", usual * 2)]

    def swapped(tensor: Any) -> Any:
        return topi.transpose(tensor, (1, 0, 2)) if is_batch_first and tensor is not None else tensor

    x, initial[:2] = swapped(x), map(swapped, initial[:2])
    sequences, finals = [], []
    for n, is_backward in enumerate(backwards):
        own = [None if each is None else each[n, ...] for each in (w, r, bias, *initial)]
        states = run(functions[n * len(usual) :], topi.flip(x) if is_backward else x, *own)
        sequences.append(topi.flip(states[0]) if is_backward else states[0])
        finals.append([state[-1, ...] for state in states])
    y = topi.stack(sequences, 1)
    return [topi.transpose(y, (2, 0, 1, 3)) if is_batch_first else y, *[swapped(topi.stack(f)) for f in zip(*finals)]]


class _Cell:
    """A recurrence with one state, whose row 0 is the initial value. Each tensor here has the shape of the state."""

    def __init__(self, x: te.Tensor, w: te.Tensor, r: te.Tensor, bias: te.Tensor | None, initial: Any) -> None:
        gates, self._width = r.shape
        bias = topi.full([2 * gates], x.dtype, 0) if bias is None else bias
        self._inputs, self._r, self._bias = topi.nn.dense(x, w, bias[:gates]), r, bias[gates:]
        self._state = te.placeholder((x.shape[0] + 1, x.shape[1], self._width), x.dtype, "state")
        shape = (1, *self._state.shape[1:])
        self._first = topi.full(shape, x.dtype, 0) if initial is None else topi.broadcast_to(initial, shape)
        self.before = self._each(lambda t, n, j: self._state[t - 1, n, j])

    def _each(self, element: Callable[..., te.Expr]) -> te.Tensor:
        return te.compute(self._state.shape, element, name="cell")

    def from_hidden(self, gate: int, hidden: te.Tensor) -> te.Tensor:
        k, first = te.reduce_axis((0, self._width), "k"), gate * self._width
        product = self._each(lambda t, n, j: te.sum(hidden[t, n, k] * self._r[first + j, k], axis=k))
        return self._each(lambda t, n, j: product[t, n, j] + self._bias[first + j])

    def gate(self, gate: int, function: Callable[..., te.Expr], recurrent: te.Tensor | None = None) -> te.Tensor:
        term = self.from_hidden(gate, self.before) if recurrent is None else recurrent
        return self._each(lambda t, n, j: function(self._inputs[t - 1, n, gate * self._width + j] + term[t, n, j]))

    def states(self, update: te.Tensor) -> list[te.Tensor]:
        return [te.scan(self._first, update, self._state)[1:]]


@converts("RNN", also=_SETTINGS)
def rnn(*inputs: te.Tensor, **settings: Any) -> list[te.Tensor]:
    def run(functions: Sequence[Callable], *tensors: Any) -> list[te.Tensor]:
        cell = _Cell(*tensors[:5])
        return cell.states(cell.gate(0, functions[0]))

    return _recurrent(run, inputs, ["Tanh"], settings)


@converts("GRU", also=_SETTINGS)
def gru(*inputs: te.Tensor, linear_before_reset: int = 0, **settings: Any) -> list[te.Tensor]:
    def run(functions: Sequence[Callable], *tensors: Any) -> list[te.Tensor]:
        cell = _Cell(*tensors[:5])
        keep, reset, old = cell.gate(0, functions[0]), cell.gate(1, functions[0]), cell.before
        recurrent = reset * cell.from_hidden(2, old) if linear_before_reset else cell.from_hidden(2, reset * old)
        return cell.states((1 - keep) * cell.gate(2, functions[1], recurrent) + keep * old)

    return _recurrent(run, inputs, ["Sigmoid", "Tanh"], settings)


@converts("LSTM", also=_SETTINGS)
def lstm(*inputs: te.Tensor, **settings: Any) -> list[te.Tensor]:
    def run(functions: Sequence[Callable], *tensors: Any) -> Sequence[te.Tensor]:
        x, w, r, bias, hidden, cell, peepholes = tensors
        b_i, b_h = [None] * 2 if bias is None else topi.split(bias, 2)
        p_i, p_o, p_f = [None] * 3 if peepholes is None else topi.split(peepholes, 3)
        f, g, h = functions[:3]
        return topi.nn.lstm(x, w, r, b_i, b_h, hidden, cell, None, p_i, p_f, p_o, f, g, h, weight_layout="IOFG")

    return _recurrent(run, inputs, ["Sigmoid", "Tanh", "Tanh"], settings)
