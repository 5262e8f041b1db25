"""`from_onnx`: from a file to a callable."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

import te
from topi.frontend.errors import UnsupportedError
from topi.frontend.onnx.graphs import Declaration
from topi.frontend.onnx.operators.table import dtype_of
from topi.frontend.specializing import compile_model


class OnnxModel:
    """Takes NumPy inputs by position or by name, and returns a list of outputs. `runner` holds the kernels."""

    def __init__(self, model: onnx.ModelProto, shapes: Mapping[str, Sequence[int | str]]) -> None:
        graph = model.graph
        weights = {tensor.name for tensor in graph.initializer}
        infos = [info for info in graph.input if info.name not in weights]
        self.input_names = tuple(info.name for info in infos)
        self.output_names = tuple(info.name for info in graph.output)
        if unknown := [name for name in shapes if name not in self.input_names]:
            raise ValueError(f"shapes names {unknown}, but the inputs of the model are {list(self.input_names)}")
        inputs: dict[str, te.Tensor] = {}
        sizes: dict[str, te.Variable] = {}
        problems = []
        for info in infos:
            try:
                inputs[info.name] = _placeholder(info, shapes.get(info.name), sizes)
            except UnsupportedError as error:
                problems += [f"the input {info.name}: {problem}" for problem in error.problems]
        refused = dict.fromkeys(self.input_names)

        def declare(given: list[te.Tensor]) -> tuple[list[te.Tensor], list[te.Tensor]]:
            return Declaration(model, problems).of_model(refused | dict(zip(inputs, given)))

        self.runner = compile_model(list(inputs.values()), declare)

    def __call__(self, /, *by_position: Any, **by_name: Any) -> list[np.ndarray]:
        if by_name:
            rest = self.input_names[len(by_position) :]
            if by_name.keys() != set(rest):
                raise TypeError(
                    f"the model takes the inputs {list(self.input_names)}, "
                    f"got {len(by_position)} by position and {list(by_name)} by name"
                )
            by_position += tuple(by_name[name] for name in rest)
        return self.runner(*by_position)

    def __repr__(self) -> str:
        return f"<OnnxModel ({', '.join(self.input_names)}) -> {', '.join(self.output_names)}>"


def from_onnx(
    model_or_path: onnx.ModelProto | str | os.PathLike | bytes, shapes: Mapping[str, Sequence[int | str]] | None = None
) -> OnnxModel:
    """Compile an ONNX model. Its named and unknown dimensions stay dynamic.

    `shapes` replaces the shapes of inputs, by name. A string in a shape is a dynamic dimension.
    Raises `UnsupportedError` with a list of all that cannot be imported, and ValueError for a damaged model.
    """
    return OnnxModel(_load(model_or_path), shapes or {})


def _load(source: Any) -> onnx.ModelProto:
    if not isinstance(source, onnx.ModelProto | bytes | str | os.PathLike):
        raise TypeError(f"from_onnx takes an onnx.ModelProto, its bytes or a path, got {type(source).__name__}")
    subject = os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"
    try:
        if isinstance(source, bytes):
            source = onnx.load_from_string(source)
        model = source if isinstance(source, onnx.ModelProto) else onnx.load(source)
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise ValueError(f"{subject} is truncated, damaged or no ONNX model: {error}") from error
    # A file that is cut between two fields still parses, but the opsets come after the graph.
    if not model.graph.output or (model.ir_version > 2 and not model.opset_import):
        raise ValueError(f"{subject} is truncated, damaged or no ONNX model: it has no outputs or no opset")
    return model


def _placeholder(info: onnx.ValueInfoProto, shape: Sequence[int | str] | None, sizes: dict[str, Any]) -> te.Tensor:
    kind = info.type.WhichOneof("value")
    if kind != "tensor_type":
        raise UnsupportedError(f"a value of {kind}")
    dtype = dtype_of(info.type.tensor_type.elem_type)
    if shape is None:
        if not info.type.tensor_type.HasField("shape"):
            raise UnsupportedError("an unknown number of axes; give its shape in `shapes`")
        shape = [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param.strip("?")
            for dim in info.type.tensor_type.shape.dim
        ]

    def size(axis: int, dim: int | str) -> te.Size:
        if not isinstance(dim, str):
            return dim
        name = dim or f"{info.name}.shape[{axis}]"
        return sizes.setdefault(name, te.var(name))

    return te.placeholder([size(axis, dim) for axis, dim in enumerate(shape)], dtype, info.name)
