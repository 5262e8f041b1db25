"""Speed up a matrix product one schedule step at a time.

python examples/matmul_step_by_step.py [size]
"""

import sys
import timeit

import numpy as np

import schedule
import te

size = int(sys.argv[1]) if len(sys.argv) > 1 else 768

A = te.placeholder((size, size), name="A")
B = te.placeholder((size, size), name="B")
k = te.reduce_axis((0, size), name="k")
C = te.compute((size, size), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
i, j = C.op.axis

a, b = np.random.default_rng(0).random((2, size, size), "float32")
expected = a.astype("float64") @ b


def report(title, s):
    kernel = schedule.build(s, [A, B, C])
    np.testing.assert_allclose(kernel(a, b), expected, rtol=1e-4)
    seconds = min(timeit.repeat(lambda: kernel(a, b), number=1, repeat=5))
    print(f"{title:24}{2 * size**3 / seconds / 1e9:8.1f} GFLOP/s")


s = schedule.create_schedule(C)
report("plain loops", s)

# With j innermost, B and C are read along their rows, a vector at a time.
s[C].reorder(k, j)
s[C].vectorize(j)
report("vectors", s)

# Unrolled and vectorized loops inside k accumulate in registers. Six rows take three quarters of them.
target = schedule.resolve_target()
lanes = target.vector_bytes // 4
s = schedule.create_schedule(C)
io, jo, ii, ji = s[C].tile(i, j, 6, target.vector_registers // 8 * lanes)
s[C].reorder(jo, io, k, ii, ji)
s[C].unroll(ii)
s[C].vectorize(ji)
report("a tile in registers", s)

# Each panel of B is copied once, into the order in which the tiles read it.
packed = s.cache_read(B, "packed", [C], layout=[jo, k, ji])
s[packed].compute_at(s[C], jo)
s[packed].vectorize(packed.op.axis[-1])
report("packed panels", s)

s[C].parallel(jo)
report("threads", s)

report("auto_schedule", schedule.auto_schedule(C))
