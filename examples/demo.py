"""Declare a matrix product, schedule it by hand, check it, and time it beside NumPy. Then two library operators."""

import timeit

import numpy as np

import schedule
import te
import topi

n = te.var("n")
A = te.placeholder((n, 509), "float32", name="A")
B = te.placeholder((509, 251), "float32", name="B")
k = te.reduce_axis((0, 509), name="k")
C = te.compute((n, 251), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")

# Six rows of accumulators take three quarters of the vector registers.
target = schedule.resolve_target()
columns = target.vector_registers // 8 * target.vector_bytes // 4
s = schedule.create_schedule(C.op)
io, jo, ii, ji = s[C].tile(*C.op.axis, 6, columns)
s[C].reorder(io, jo, k, ii, ji)
s[C].unroll(ii)
s[C].vectorize(ji)
s[C].parallel(io)
print(s, schedule.lower(s, [A, B, C]), sep="\n", end="\n\n")

kernel = schedule.build(s, [A, B, C])
random = np.random.default_rng(0)
a, b = random.standard_normal((127, 509), "float32"), random.standard_normal((509, 251), "float32")
np.testing.assert_allclose(kernel(a, b), a.astype("float64") @ b, atol=1e-3)

# NumPy goes last, because its threads keep spinning after a call.
for name, function in (("tilewright", kernel), ("NumPy", np.matmul)):
    seconds = min(timeit.repeat(lambda: function(a, b), number=20, repeat=20)) / 20
    print(f"{name:>10}: {seconds * 1e6:6.1f} µs, {2 * 127 * 509 * 251 / seconds / 1e9:5.1f} GFLOP/s")

table, ids = np.arange(10, 15, dtype="float32"), np.array([1, 7, -2])
print(f"\ntake({table}, {ids})")
for mode in ("clip", "wrap", "nan", "fast"):
    try:
        print(f"{mode:>10}: {schedule.jit(topi.take)(table, ids, mode=mode)}")
    except IndexError as error:
        print(f"{mode:>10}: IndexError: {error}")

print("\nfull((3,), dtype, inf)")
for dtype in ("float32", "int32"):
    try:
        print(f"{dtype:>10}: {schedule.jit(topi.full)((3,), dtype, np.inf)}")
    except ValueError as error:
        print(f"{dtype:>10}: ValueError: {error}")
