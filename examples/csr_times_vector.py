"""A sparse matrix in CSR form times a vector: a reduction whose bounds come from data."""

import numpy as np

import schedule
import te

rows, columns, entries = te.var("rows"), te.var("columns"), te.var("entries")
values = te.placeholder((entries,), name="values")
indices = te.placeholder((entries,), "int32", name="indices")
starts = te.placeholder((rows + 1,), "int32", name="starts")
x = te.placeholder((columns,), name="x")


def row_times_x(i):
    k = te.reduce_axis((starts[i], starts[i + 1]), name="k")
    return te.sum(values[k] * x[indices[k]], axis=k)


y = te.compute((rows,), row_times_x, name="y")

s = schedule.create_schedule(y)
s[y].parallel(y.op.axis[0])
s[y].vectorize(y.op.reduce_axis[0])
kernel = schedule.build(s, [values, indices, starts, x, y])
print(kernel)

rng = np.random.default_rng(0)
dense = rng.random((200, 300), "float32") * (rng.random((200, 300)) < 0.05)
dense[7] = 0  # an empty row sums to 0
row_of, column_of = dense.nonzero()
csr = dense[row_of, column_of], column_of.astype("int32"), np.searchsorted(row_of, np.arange(201)).astype("int32")
vector = rng.random(300, "float32")
np.testing.assert_allclose(kernel(*csr, vector), dense @ vector, rtol=1e-5)

try:
    kernel(*csr, vector[:100])
except IndexError as error:
    print("With too short a vector:", error)
