"""Operators on images: resizing, warping and morphology."""

from topi.image.morphology import dilation2d_nchw, dilation2d_nhwc
from topi.image.resizing import resize, resize1d, resize2d, resize3d
from topi.image.warping import affine_grid, crop_and_resize, grid_sample

__all__ = [
    "affine_grid", "crop_and_resize", "dilation2d_nchw", "dilation2d_nhwc", "grid_sample", "resize", "resize1d",
    "resize2d", "resize3d",
]  # fmt: skip
