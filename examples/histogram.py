"""A histogram of bytes with te.scatter. Each block of pixels has counts of its own, so threads never share one."""

import numpy as np

import schedule
import te

BLOCKS = 8

n = te.var("n")
pixels = te.placeholder((n,), "uint8", name="pixels")
zeros = te.compute((BLOCKS, 256), lambda block, level: 0, name="zeros")
length = (n + BLOCKS - 1) // BLOCKS


def count(block, i):
    position = block * length + i
    is_inside = position < n  # the last blocks may be short
    return (block, te.if_then_else(is_inside, pixels[position], 0)), is_inside


partial = te.scatter(zeros, (BLOCKS, length), count, combine="add", name="partial")
block = te.reduce_axis((0, BLOCKS), name="block")
histogram = te.compute((256,), lambda level: te.sum(partial[block, level], axis=block), name="histogram")

s = schedule.create_schedule(histogram)
try:
    s[partial].parallel(partial.op.axis[1])
except schedule.ScheduleError as error:
    print("Refused:", error)
s[partial].parallel(partial.op.axis[0])
s[histogram].vectorize(histogram.op.axis[0])

data = np.random.default_rng(0).integers(0, 256, 100_003, "uint8")
np.testing.assert_array_equal(schedule.build(s, [pixels, histogram])(data), np.bincount(data, minlength=256))
