"""Grey-scale morphology."""

from typing import Any

import te
from topi._checks import Checks
from topi._layout import Coordinates
from topi.nn._window import Ints, Padding, count_windows, make_windows, pad_for, view_of


def dilation2d_nchw(
    input: te.Tensor, filter: te.Tensor, stride: Ints, padding: Padding, dilations: Ints, out_dtype: Any = None
) -> te.Tensor:
    """The maximum of `input + filter` over each window, channel by channel. `filter` is (C, H, W).

    As in TVM the padding holds zeros, which take part in the maximum; TensorFlow ignores its padding.
    """
    return _dilation("NCHW", input, filter, stride, padding, dilations, out_dtype)


def dilation2d_nhwc(
    input: te.Tensor, filter: te.Tensor, stride: Ints, padding: Padding, dilations: Ints, out_dtype: Any = None
) -> te.Tensor:
    """`dilation2d_nchw` with `input` in NHWC and `filter` as (H, W, C)."""
    return _dilation("NHWC", input, filter, stride, padding, dilations, out_dtype)


def _dilation(
    layout: str, input: te.Tensor, filter: te.Tensor, stride: Ints, padding: Padding, dilations: Ints, out_dtype: Any
) -> te.Tensor:
    checks = Checks(f"dilation2d_{layout.lower()}", input=input, filter=filter)
    image, element = view_of(checks, input, layout, ""), view_of(checks, filter, layout[1:], "")
    checks.same_size(image.sizes["C"], element.sizes["C"], "the channels of input and filter")
    windows = make_windows(checks, {axis: element.sizes[axis] for axis in "HW"}, stride, padding, dilations)
    sizes = image.sizes | count_windows(checks, image, windows)
    padded, dtype = pad_for(checks.name, image, windows), te.dtype_name(out_dtype or input.dtype)
    taps = {axis: te.reduce_axis((0, window.size), f"r{axis.lower()}") for axis, window in windows.items()}

    def highest(at: Coordinates) -> te.Expr:
        pixel = padded(at | {axis: window.position(at[axis], taps[axis]) for axis, window in windows.items()})
        return te.max(pixel.astype(dtype) + element(at | taps).astype(dtype), axis=list(taps.values()))

    return checks.done(image.layout.compute(sizes, highest, checks.name))
