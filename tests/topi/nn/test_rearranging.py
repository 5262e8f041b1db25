"""Padding and rearranging."""

import numpy as np
import pytest

import te
from tests.operators import check, integers, normal
from topi import nn

PADS = {
    "constant": nn.pad,
    "symmetric": nn.mirror_pad,
    "reflect": nn.reflect_pad,
    "edge": nn.replicate_pad,
    "wrap": nn.circular_pad,
}


@pytest.mark.parametrize("mode", PADS)
@pytest.mark.parametrize("symbolic", [[], [3, 19]])
def test_pad_by_more_than_an_axis(mode, symbolic):
    x, before, after = integers((1, 3, 19)), (1, 7, 0), (0, 5, 2)
    check(lambda x: PADS[mode](x, before, after), [x], np.pad(x, list(zip(before, after)), mode), symbolic=symbolic)


def test_mirror_pad_can_reflect_and_pads_both_ends_alike():
    x = normal(5)
    check(lambda x: nn.mirror_pad(x, [2], mode="REFLECT"), [x], np.pad(x, 2, "reflect"))


def test_negative_widths_crop():
    x = normal((4, 5))
    want = np.pad(x[1:, :3], [(0, 2), (1, 0)], constant_values=-np.inf)
    check(lambda x: nn.pad(x, (-1, 1), (2, -2), -np.inf), [x], want)


def test_pad_of_nothing():
    check(lambda x: nn.pad(x, (1, 0), pad_value=7), [integers((0, 3))], np.full((2, 3), 7, "int32"))


@pytest.mark.parametrize("rows, symbolic", [(4, [4]), (0, [])])
def test_dilate(rows, symbolic):
    x = normal((rows, 5))
    want = np.full((max(3 * rows - 2, 0), 9), 2, "float32")
    want[::3, ::2] = x
    check(lambda x: nn.dilate(x, (3, 2), 2), [x], want, symbolic=symbolic)


@pytest.mark.parametrize("shape, columns", [((2, 3, 5), 15), ((2,), 1), ((2, 0, 5), 0)])
def test_flatten(shape, columns):
    check(nn.flatten, [normal(shape)], normal(shape).reshape(2, columns), symbolic=[2])


@pytest.mark.parametrize("pushed", [2, 7])
def test_fifo_buffer(pushed):
    data, buffer = normal((3, pushed)), normal((3, 5), 1)
    check(lambda *t: nn.fifo_buffer(*t, -1), [data, buffer], np.hstack([buffer, data])[:, -5:], symbolic=[5])


@pytest.mark.parametrize(
    "mode, digits, order", [("DCR", (2, 2, 3), (0, 3, 4, 1, 5, 2)), ("CDR", (3, 2, 2), (0, 1, 4, 2, 5, 3))]
)
def test_depth_to_space(mode, digits, order):
    x = normal((2, 12, 5, 7))
    want = x.reshape(2, *digits, 5, 7).transpose(order).reshape(2, 3, 10, 14)
    check(lambda x: nn.depth_to_space(x, 2, mode=mode), [x], want, symbolic=[5])


def test_space_to_depth_with_channels_last():
    x = normal((2, 6, 9, 5))
    want = x.reshape(2, 2, 3, 3, 3, 5).swapaxes(2, 3).reshape(2, 2, 3, 45)
    check(lambda x: nn.space_to_depth(x, 3, "NHWC"), [x], want)
    check(lambda x: nn.depth_to_space(x, 3, "NHWC"), [want], x)


def test_space_to_batch_and_back():
    x, arguments = normal((2, 5, 7, 3)), ((2, 3), (1, 0), (0, 2))
    padded = np.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)], constant_values=9)
    want = padded.reshape(2, 3, 2, 3, 3, 3).transpose(2, 4, 0, 1, 3, 5).reshape(12, 3, 3, 3)
    check(lambda x: nn.space_to_batch_nd(x, *arguments, 9), [x], want, symbolic=[2])
    check(lambda x: nn.batch_to_space_nd(x, *arguments), [want], x, symbolic=[12])


@pytest.mark.parametrize(
    "declare, message",
    [
        (lambda x: nn.pad(x, (1, 1)), r"pad: pad_before needs one item for each axis.*\(1, 6, 4, 5\)"),
        (lambda x: nn.pad(x, (0, 0, 0, -3)), "crop more than all of axis 3"),
        (lambda x: nn.reflect_pad(x[:0], (1, 0, 0, 0)), "reflect_pad: axis 0 has nothing to repeat"),
        (lambda x: nn.mirror_pad(x, (0,) * 4, mode="EDGE"), "mirror_pad: mode"),
        (lambda x: nn.dilate(x, (1, 1, 1, 0)), "dilate: .*strides"),
        (lambda x: nn.depth_to_space(x, 2), "must divide the channels"),
        (lambda x: nn.space_to_depth(x, 2), "must divide the axis W"),
        (lambda x: nn.space_to_batch_nd(x, [4], [0], [0]), "must divide the padded shape"),
        (lambda x: nn.batch_to_space_nd(x, [2], [0], [0]), "must divide the batch"),
    ],
)
def test_bad_arguments(declare, message):
    with pytest.raises(ValueError, match=message):
        declare(te.placeholder((1, 6, 4, 5)))
