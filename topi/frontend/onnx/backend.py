"""The `onnx.backend` interface."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from topi.frontend.onnx.importer import OnnxModel, from_onnx


class PreparedModel(BackendRep):
    def __init__(self, model: OnnxModel) -> None:
        self.model = model
        self._outputs = namedtupledict("Outputs", model.output_names)

    def run(self, inputs: Any, **options: Any) -> tuple[np.ndarray, ...]:
        """The outputs, by position and by name, for one array, a list of them or a dict."""
        if isinstance(inputs, Mapping):
            return self._outputs(*self.model(**inputs))
        return self._outputs(*self.model(*(inputs if isinstance(inputs, list | tuple) else [inputs])))


class OnnxBackend(Backend):
    """`prepare(model).run(inputs)`, `run_model(model, inputs)` and `run_node(node, inputs)`, on the CPU."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **options: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise ValueError(f"tilewright runs on the device CPU, got {device!r}")
        return PreparedModel(from_onnx(model))

    @classmethod
    def run_node(cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any) -> Any:
        helper, arrays = onnx.helper, dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        given = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        wanted = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", options.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], node.op_type, given, wanted), opset_imports=[opset])
        return cls.run_model(model, arrays, device)
