"""The ONNX importer. `graphs` walks a model, and the modules under `operators` say what each operator means."""

from topi.frontend.onnx.backend import OnnxBackend as onnx_backend
from topi.frontend.onnx.importer import OnnxModel, from_onnx

__all__ = ["OnnxModel", "from_onnx", "onnx_backend"]
