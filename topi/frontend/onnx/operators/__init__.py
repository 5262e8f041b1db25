"""The table from ONNX's operators to topi. Importing a module here adds its entries."""

from topi.frontend.onnx.operators import (
    elementwise,
    indexing,
    layers,
    quantized,
    recurrent,
    reductions,
    shapes,
    windows,
)
from topi.frontend.onnx.operators.table import CONVERTERS

__all__ = [
    "CONVERTERS", "elementwise", "indexing", "layers", "quantized", "recurrent", "reductions", "shapes", "windows"
]  # fmt: skip
