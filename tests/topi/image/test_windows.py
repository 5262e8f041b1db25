"""Morphological dilation and deformable convolution."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

import te
from tests.operators import check, integers, normal
from topi import image
from topi.nn.deformable import deformable_conv2d_nchw, deformable_conv2d_nhwc


def nhwc(array):
    return np.moveaxis(array, -3, -1)


@pytest.mark.parametrize("make", [normal, integers])
def test_dilation(make):
    x, element = make((2, 3, 9, 11)), make((3, 2, 3), seed=1)
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 2)]), (2, 5), (2, 3))[:, :, ::2, :, :, ::2]
    want = (windows + element[:, None, None]).max((-2, -1))
    check(lambda a, f: image.dilation2d_nchw(a, f, (2, 1), (1, 2), (1, 2)), [x, element], want, symbolic=[9])
    check(lambda a, f: image.dilation2d_nhwc(a, f, (2, 1), (1, 2), (1, 2)), [nhwc(x), nhwc(element)], nhwc(want))


def deformed(x, offset, kernel, stride, padding, dilation, parts, groups):
    (filters, inputs, *window), outputs = kernel.shape, offset.shape[2:]
    offset, result = offset.reshape(len(x), parts, *window, 2, *outputs), np.zeros((len(x), filters, *outputs))
    for n, c, ky, kx in itertools.product(*map(range, (*x.shape[:2], *window))):
        moved = offset[n, c * parts // x.shape[1], ky, kx]
        points = np.indices(outputs) * stride - padding + np.reshape([ky, kx], (2, 1, 1)) * dilation + moved
        points = np.where((points >= 0) & (points < 100), points, -5)
        samples = ndimage.map_coordinates(x[n, c], points, order=1, mode="grid-constant")
        own = slice(c // inputs * filters // groups, (c // inputs + 1) * filters // groups)
        result[n, own] += kernel[own, c % inputs, ky, kx, None, None] * samples
    return result.astype("float32")


@pytest.mark.parametrize(("parts", "groups", "symbolic"), [(1, 1, [9]), (2, 3, [])])
def test_deformable_convolution(parts, groups, symbolic):
    x, kernel = normal((2, 6, 7, 10)), normal((9, 6 // groups, 2, 3), 1)
    offset = normal((2, parts * 12, 4, 4), 2) * 2
    offset[0, :4, 0, 0] = np.nan, np.inf, -1e30, 1e10
    options = (2, 1, 2, parts, groups)
    want = deformed(x, offset, kernel, *options)
    check(lambda *t: deformable_conv2d_nchw(*t, *options, "float32"), [x, offset, kernel], want, 1e-5, symbolic)
    arrays = [nhwc(x), nhwc(offset), kernel.transpose(2, 3, 1, 0)]
    check(lambda *t: deformable_conv2d_nhwc(*t, *options, None), arrays, nhwc(want), 1e-5)


def test_bad_arguments():
    x, kernel = te.placeholder((1, 4, 5, 5), name="x"), te.placeholder((2, 4, 3, 3))
    with pytest.raises(ValueError, match=r"deformable_conv2d_nchw: the shape of offset must be \(1, 18, 3, 3\)"):
        deformable_conv2d_nchw(x, x, kernel, 1, 0, 1, 1, 1, None)
    with pytest.raises(ValueError, match="do not divide into 3 deformable groups"):
        deformable_conv2d_nchw(x, x, kernel, 1, 0, 1, 3, 1, None)
    with pytest.raises(ValueError, match="dilation2d_nchw: the channels of input and filter"):
        image.dilation2d_nchw(x, te.placeholder((3, 2, 2)), 1, 0, 1)
