"""Models in which the value of an input decides a shape or an axis are declared again for each such value."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import te
from topi.frontend.errors import UnsupportedError
from topi.frontend.folding import MOST_FOLDED_ELEMENTS, NeedsValues
from topi.frontend.model import Input, Model

# From the inputs, to the outputs and the other tensors whose conditions on sizes must hold.
Declare = Callable[[list[Any]], tuple[Sequence[te.Tensor], Sequence[te.Tensor]]]

_REMEMBERED_MODELS = 32


def compile_model(inputs: Sequence[Input], declare: Declare) -> "Model | SpecializingModel":
    """The `Model` of `declare(inputs)`, or a stand-in that is called alike if that raises `NeedsValues`."""
    try:
        return Model(inputs, *declare(list(inputs)))
    except NeedsValues as need:
        return SpecializingModel(inputs, declare, need)


class SpecializingModel:
    """Compiles at a call with new values or shapes, and keeps the latest models.

    `declare` then gets a `te.constant` for an input whose value it needs. If it needs static shapes, it gets
    placeholders that have them, and a Python number for each `te.var`.
    """

    def __init__(self, inputs: Sequence[Input], declare: Declare, need: NeedsValues) -> None:
        self.inputs, self._declare = tuple(inputs), declare
        self._check = Model(inputs, [])
        self._pinned: frozenset[int] = frozenset()
        self._is_static = False
        self._learn(need, self.inputs)
        self._model_for = functools.lru_cache(_REMEMBERED_MODELS)(self._compile)

    def __call__(self, *values: Any) -> list[np.ndarray]:
        given = self._check.bind(*values)[: len(values)]
        while not (model := self._model_for(*map(self._key, range(len(given)), given))):
            pass  # the declaration got further, and found that it needs more
        return model(*given)

    def _learn(self, need: NeedsValues, inputs: Sequence[Input]) -> None:
        if not need.inputs:
            self._is_static = True
        for tensor in need.inputs:
            _require_small(tensor.name, [size for size in tensor.shape if isinstance(size, int)])
            self._pinned |= {next(number for number, each in enumerate(inputs) if each is tensor)}

    def _key(self, number: int, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value if self._is_static else None
        if number in self._pinned:
            _require_small(self.inputs[number].name, value.shape)
            return value.shape, value.astype(self.inputs[number].dtype).tobytes(), self._is_static
        return (value.shape, None, True) if self._is_static else None

    def _compile(self, *keys: Any) -> Model | None:
        inputs, arguments = list(self.inputs), list[Any](self.inputs)
        for number, (declared, key) in enumerate(zip(self.inputs, keys)):
            if not isinstance(key, tuple):
                arguments[number] = declared if key is None else key
                continue
            shape, content, is_static = key
            if is_static:
                inputs[number] = arguments[number] = te.placeholder(shape, declared.dtype, declared.name)
            if content is not None:
                arguments[number] = te.constant(np.frombuffer(content, declared.dtype).reshape(shape), declared.name)
        try:
            return Model(inputs, *self._declare(arguments))
        except NeedsValues as need:
            self._learn(need, inputs)
            return None


def _require_small(name: str, shape: Sequence[int]) -> None:
    if np.prod(shape) > MOST_FOLDED_ELEMENTS:
        raise UnsupportedError(f"a shape, an axis or a branch that depends on the data in the input {name}")
