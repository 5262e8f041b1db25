"""Dtypes and data between PyTorch and NumPy. Both directions share memory."""

import numpy as np
import torch

from te import dtypes

_NAMES = {getattr(torch, name): name for name in dtypes.ALL}


def dtype_of(dtype: torch.dtype) -> str:
    if dtype not in _NAMES:
        raise NotImplementedError(f"the dtype {dtype}")
    return _NAMES[dtype]


def to_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype is torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(dtypes.NUMPY["bfloat16"])
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def to_tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype.kind == "V":  # bfloat16, which NumPy does not count as a float
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def memory_order(traced: torch.Tensor) -> list[int]:
    """The axes from the largest stride to the smallest."""
    return list(range(traced.ndim) if traced.is_contiguous() else traced.dim_order())
