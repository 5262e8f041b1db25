"""A recurrent layer with te.scan: h[t] = tanh(x[t - 1] @ U + h[t - 1] @ W), for any number of steps."""

import numpy as np

import schedule
import te

BATCH, FEATURES, HIDDEN = 4, 24, 48
rng = np.random.default_rng(0)
u, w = (rng.standard_normal((rows, HIDDEN), "float32") / 10 for rows in (FEATURES, HIDDEN))

steps = te.var("steps")
x = te.placeholder((steps, BATCH, FEATURES), name="x")
W = te.constant(w, name="W")
driven = x @ te.constant(u, name="U")  # it does not read the state, so it runs once, before the scan

shape = (steps + 1, BATCH, HIDDEN)
state = te.placeholder(shape, name="state")
k = te.reduce_axis((0, HIDDEN), name="k")
start = te.compute((1, BATCH, HIDDEN), lambda t, b, j: 0.0, name="start")
carried = te.compute(shape, lambda t, b, j: te.sum(state[t - 1, b, k] * W[k, j], axis=k), name="carried")
update = te.compute(shape, lambda t, b, j: te.tanh(driven[t - 1, b, j] + carried[t, b, j]), name="update")
h = te.scan(start, update, state, name="h")

kernel = schedule.build(schedule.auto_schedule(h), [x, h])
print(kernel)

sequence = rng.standard_normal((20, BATCH, FEATURES), "float32")
expected = [np.zeros((BATCH, HIDDEN))]
for item in sequence:
    expected.append(np.tanh(item @ u + expected[-1] @ w))
np.testing.assert_allclose(kernel(sequence), expected, atol=1e-5)
