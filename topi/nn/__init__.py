"""Neural-network operators."""

from topi.nn.activations import gelu, leaky_relu, prelu, relu, silu, softplus
from topi.nn.blocked import (
    conv2d_NCHWc,
    conv2d_NCHWc_int8,
    conv2d_NCHWc_OIHWo,
    depthwise_conv2d_NCHWc,
    unpack_NCHWc_to_nchw,
)
from topi.nn.convolution import (
    conv,
    conv1d,
    conv1d_ncw,
    conv1d_nwc,
    conv2d,
    conv2d_hwcn,
    conv2d_nchw,
    conv2d_nhwc,
    conv3d_ncdhw,
    conv3d_ndhwc,
    depthwise_conv2d_nchw,
    depthwise_conv2d_nhwc,
    group_conv1d_ncw,
    group_conv1d_nwc,
    group_conv2d_nchw,
    group_conv2d_nhwc,
)
from topi.nn.correlation import correlation_nchw
from topi.nn.deformable import deformable_conv2d_nchw, deformable_conv2d_nhwc
from topi.nn.dot_attention import attention
from topi.nn.linear import batch_matmul, dense, dense_pack, matmul
from topi.nn.normalization import (
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    lrn,
    rms_norm,
    scale_shift_nchw,
    scale_shift_nchwc,
    scale_shift_nhwc,
)
from topi.nn.padding import circular_pad, dilate, mirror_pad, pad, reflect_pad, replicate_pad
from topi.nn.pooling import (
    adaptive_pool,
    adaptive_pool1d,
    adaptive_pool3d,
    global_pool,
    pool1d,
    pool2d,
    pool3d,
    pool_grad,
)
from topi.nn.probabilities import fast_softmax, log_softmax, nll_loss, softmax
from topi.nn.rearranging import (
    batch_to_space_nd,
    depth_to_space,
    fifo_buffer,
    flatten,
    space_to_batch_nd,
    space_to_depth,
)
from topi.nn.recurrent import lstm
from topi.nn.transposed import (
    conv1d_transpose_ncw,
    conv2d_transpose_nchw,
    conv3d_transpose_ncdhw,
    conv_transpose,
    depthwise_conv2d_backward_input_nhwc,
    depthwise_conv2d_backward_weight_nhwc,
    group_conv1d_transpose_ncw,
    group_conv2d_transpose_nchw,
    group_conv3d_transpose_ncdhw,
)
from topi.nn.upsampling import upsampling, upsampling3d
from topi.nn.winograd import (
    conv2d_winograd_nchw,
    conv2d_winograd_nchw_without_weight_transform,
    conv2d_winograd_nhwc,
    conv2d_winograd_nhwc_without_weight_transform,
    conv2d_winograd_weight_transform,
    conv3d_winograd_weight_transform,
)

__all__ = [
    "adaptive_pool", "adaptive_pool1d", "adaptive_pool3d", "attention", "batch_matmul", "batch_norm",
    "batch_to_space_nd", "circular_pad", "conv", "conv1d", "conv1d_ncw", "conv1d_nwc", "conv1d_transpose_ncw", "conv2d",
    "conv2d_NCHWc", "conv2d_NCHWc_OIHWo", "conv2d_NCHWc_int8", "conv2d_hwcn", "conv2d_nchw", "conv2d_nhwc",
    "conv2d_transpose_nchw", "conv2d_winograd_nchw", "conv2d_winograd_nchw_without_weight_transform",
    "conv2d_winograd_nhwc", "conv2d_winograd_nhwc_without_weight_transform", "conv2d_winograd_weight_transform",
    "conv3d_ncdhw", "conv3d_ndhwc", "conv3d_transpose_ncdhw", "conv3d_winograd_weight_transform", "conv_transpose",
    "correlation_nchw", "deformable_conv2d_nchw", "deformable_conv2d_nhwc", "dense", "dense_pack", "depth_to_space",
    "depthwise_conv2d_NCHWc", "depthwise_conv2d_backward_input_nhwc", "depthwise_conv2d_backward_weight_nhwc",
    "depthwise_conv2d_nchw", "depthwise_conv2d_nhwc", "dilate", "fast_softmax", "fifo_buffer", "flatten", "gelu",
    "global_pool", "group_conv1d_ncw", "group_conv1d_nwc", "group_conv1d_transpose_ncw", "group_conv2d_nchw",
    "group_conv2d_nhwc", "group_conv2d_transpose_nchw", "group_conv3d_transpose_ncdhw", "group_norm", "instance_norm",
    "layer_norm", "leaky_relu", "log_softmax", "lrn", "lstm", "matmul", "mirror_pad", "nll_loss", "pad", "pool1d",
    "pool2d", "pool3d", "pool_grad", "prelu", "reflect_pad", "relu", "replicate_pad", "rms_norm", "scale_shift_nchw",
    "scale_shift_nchwc", "scale_shift_nhwc", "silu", "softmax", "softplus", "space_to_batch_nd", "space_to_depth",
    "unpack_NCHWc_to_nchw", "upsampling", "upsampling3d",
]  # fmt: skip
