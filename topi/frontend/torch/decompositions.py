"""The operators that PyTorch rewrites into those of the table."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from topi.frontend.torch.table import CONVERTERS, overload

# Core ATen keeps these, but PyTorch knows how to write them with simpler ones.
_BEYOND_CORE = """
    _addmm_activation _batch_norm_no_update _native_batch_norm_legit _native_batch_norm_legit_functional
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d adaptive_max_pool2d addmv
    as_strided_copy dist grid_sampler_2d linalg_vector_norm narrow_copy native_batch_norm new_empty_strided
    permute_copy special_ndtr unbind_copy upsample_bicubic2d upsample_bilinear2d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d view_copy
"""


def _full_like(x: torch.Tensor, value: Any, **options: Any) -> Any:
    """An inf or NaN promotes integers to float32. Done while tracing, that reaches the dtypes of later nodes."""
    is_integer = not (x.dtype.is_floating_point or x.dtype == torch.bool or options.get("dtype"))
    if is_integer and isinstance(value, float) and not math.isfinite(value):
        return torch.full_like(x, value, **options | {"dtype": torch.float32})
    return NotImplemented


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Those to core ATen and some more, less all that would take apart an operator of the table."""
    further = get_decompositions([getattr(torch.ops.aten, name) for name in _BEYOND_CORE.split()])
    every = {**core_aten_decompositions().materialize(), **further}
    kept = {operator: rewrite for operator, rewrite in every.items() if operator not in CONVERTERS}
    return kept | {overload("full_like"): _full_like}
