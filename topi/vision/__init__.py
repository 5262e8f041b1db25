"""Operators for object detection."""

from topi.vision.detection import (
    all_class_non_max_suppression,
    get_valid_counts,
    multibox_transform_loc,
    non_max_suppression,
)
from topi.vision.regions import roi_align, roi_align_nchw, roi_align_nhwc, roi_pool, roi_pool_nchw

__all__ = [
    "all_class_non_max_suppression", "get_valid_counts", "multibox_transform_loc", "non_max_suppression", "roi_align",
    "roi_align_nchw", "roi_align_nhwc", "roi_pool", "roi_pool_nchw",
]  # fmt: skip
