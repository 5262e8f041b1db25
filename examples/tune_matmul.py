"""Tune a matrix product twice: over the decisions of the automatic rules, and over a template of your own.

python examples/tune_matmul.py [seconds]
"""

import sys

import numpy as np

import schedule
import te

seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 5

A = te.placeholder((300, 500), name="A")
B = te.placeholder((500, 200), name="B")
k = te.reduce_axis((0, 500), name="k")
C = te.compute((300, 200), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")

print("The automatic rules' decisions:", schedule.tune([A, B, C], seconds))


def register_tile(choose):
    s = schedule.create_schedule(C)
    io, jo, ii, ji = s[C].tile(*C.op.axis, choose("rows", [1, 2, 4, 6, 8]), choose("columns", [8, 16, 24, 32, 64]))
    s[C].reorder(jo, io, k, ii, ji)
    s[C].unroll(ii)
    s[C].vectorize(ji)
    if choose("threads", [False, True]):
        s[C].parallel(jo)
    return s


result = schedule.tune([A, B, C], seconds, space=register_tile)
print("With a template:", result)
print(result.schedule)

# From now on, in any process, auto_schedule gives the best schedule that was found.
kernel = schedule.build(schedule.auto_schedule(C), [A, B, C])
a, b = np.random.rand(300, 500).astype("float32"), np.random.rand(500, 200).astype("float32")
np.testing.assert_allclose(kernel(a, b), a @ b, rtol=1e-5)
