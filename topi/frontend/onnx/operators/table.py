"""What an entry of the table is, and how entries read their arguments."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx

import te
from topi.frontend.errors import UnsupportedError
from topi.frontend.folding import array_of, sizes_of, static

Function = TypeVar("Function", bound=Callable[..., Any])
# Many of ONNX's attributes became inputs in some opset. One parameter takes both forms.
Ints = te.Tensor | Sequence[int] | int
Floats = te.Tensor | Sequence[float] | float

# Hints, and settings for dtypes that are refused anyway. `broadcast` without `axis` is NumPy's broadcasting.
_IRRELEVANT = {"consumed_inputs", "broadcast", "saturate", "round_mode"}


class Converter:
    """A function that takes a node's inputs by position and its attributes by name, and returns its outputs.

    An attribute that it has no parameter for is refused, unless it has its default value. A parameter named `version`
    gets the opset that last changed the operator, and one named `outputs` gets the number of the node's outputs.
    """

    def __init__(self, function: Callable[..., Any], also: Iterable[str] = ()) -> None:
        """`also` names the attributes that `function` takes through `**`."""
        self._function = function
        self._parameters = {*inspect.signature(function).parameters, *also}

    def attributes(self, given: Iterable[onnx.AttributeProto], defaults: Iterable[onnx.AttributeProto]) -> dict:
        usual, values = ({each.name: _value_of(each) for each in group} for group in (defaults, given))
        known = self._parameters | _IRRELEVANT
        if refused := [name for name in values if name not in known and repr(values[name]) != repr(usual.get(name))]:
            raise UnsupportedError(f"the attribute {name}" for name in refused)
        return usual | values

    def convert(self, inputs: Sequence[Any], attributes: dict, node: onnx.NodeProto, version: int) -> list[Any]:
        offered = attributes | {"version": version, "outputs": len(node.output)}
        result = self._function(*inputs, **{name: offered[name] for name in offered.keys() & self._parameters})
        return [result] if isinstance(result, te.Tensor) else list(result)


CONVERTERS: dict[str, Converter] = {}


def register(functions: Mapping[str, Callable[..., Any]]) -> None:
    CONVERTERS.update({name: Converter(function) for name, function in functions.items()})


def converts(*names: str, also: Iterable[str] = ()) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names, Converter(function, also)))
        return function

    return add


def _value_of(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [each.decode() for each in value]
    if attribute.type == attribute.STRING:
        return value.decode()
    return array_from(value) if attribute.type == attribute.TENSOR else value


def dtype_of(element_type: int) -> str:
    """The name of one of ONNX's element types."""
    try:
        return te.dtype_name(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except (KeyError, TypeError):
        names = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
        raise UnsupportedError(f"the dtype {names.get(element_type, element_type)}") from None


def array_from(tensor: onnx.TensorProto) -> np.ndarray:
    dtype_of(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ValueError(f"the data of {tensor.name!r} is in another file; pass the path of the model, or load it all")
    try:
        return onnx.numpy_helper.to_array(tensor)
    except ValueError as error:
        raise ValueError(f"the data of {tensor.name!r} is truncated or damaged: {error}") from error


def sizes(value: Ints) -> list[Any]:
    """Integers and symbolic sizes."""
    return sizes_of(value) if isinstance(value, te.Tensor) else np.ravel(value).tolist()


def ints(value: Ints) -> list[int]:
    return list(map(static, sizes(value)))


def floats(value: Floats) -> list[float]:
    return np.ravel(array_of(value) if isinstance(value, te.Tensor) else value).astype(float).tolist()


def scalar(value: te.Tensor | float, dtype: str) -> te.Expr:
    """A float attribute, or the one element of a tensor, which may come at run time."""
    if not isinstance(value, te.Tensor):
        return te.const(value, "float64").astype(dtype)
    if not all(te.same_size(size, 1) for size in value.shape):
        raise ValueError(f"{value.name} must have one element, got the shape {value.shape}")
    return value[(0,) * value.ndim].astype(dtype)


def axis_in(axis: int, ndim: int) -> int:
    """`axis` counted from the front."""
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis {axis} is out of range for {ndim} axes")
    return axis % ndim


def choose(attribute: str, value: Any, choices: Mapping[Any, Any]) -> Any:
    if value not in choices:
        raise UnsupportedError(f"the attribute {attribute}={value!r}")
    return choices[value]
