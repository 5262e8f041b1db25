import numpy as np
import pytest

import te
from tests.operators import assert_same, integers, normal
from tests.te.evaluating import evaluate


def running_sum(a, step=-1):
    state = te.placeholder(a.shape, a.dtype, "state")
    first = te.compute((1, a.shape[1]), lambda _, j: a[0, j])
    return te.scan(first, te.compute(a.shape, lambda t, j: state[t + step, j] + a[t, j]), state)


@pytest.mark.parametrize("steps", [1, 6])
def test_running_sum(steps):
    x = integers((steps, 3))
    assert_same(evaluate(running_sum, x, symbolic=[steps]), x.cumsum(0, "int32"))


def test_two_states_and_a_longer_init():
    numbers, totals = (te.placeholder((8,), "int64") for _ in range(2))
    updates = [
        te.compute((8,), lambda t: numbers[t - 1] + numbers[t - 2]),
        te.compute((8,), lambda t: totals[t - 1] + numbers[t - 1]),
    ]
    got = te.evaluate(te.scan([te.constant([1, 1]), te.constant([0, 1])], updates, [numbers, totals]))
    assert [array.tolist() for array in got] == [[1, 1, 2, 3, 5, 8, 13, 21], [0, 1, 2, 4, 7, 12, 20, 33]]


def test_a_cell_with_a_reduction():
    def recurrent(a, w):
        state, k = te.placeholder(a.shape), te.reduce_axis((0, 3))
        update = te.compute(a.shape, lambda t, j: te.tanh(te.sum(state[t - 1, k] * w[k, j], k) + a[t, j]))
        return te.scan(a[:1], update, state)

    x, weights = normal((5, 3)), normal((3, 3), 1)
    want = x.copy()
    for t in range(1, 5):
        want[t] = np.tanh(want[t - 1] @ weights + x[t])
    assert_same(evaluate(recurrent, x, weights), want, 1e-6)


@pytest.mark.parametrize("step", [0, -2])
def test_a_step_reads_only_earlier_steps(step):
    with pytest.raises(IndexError, match="state"):
        evaluate(lambda a: running_sum(a, step), integers((4, 2)))


def test_fewer_steps_than_the_init():
    with pytest.raises(ValueError, match="fewer steps than its init"):
        evaluate(running_sum, integers((0, 2)), symbolic=[0])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda a, s: (a[:1], [s + a, s - a], s), ValueError, "as many inits and updates as states"),
        (lambda a, s: (a[:1], s + a, s + 1), TypeError, "te.placeholder as its state"),
        (lambda a, s: (a[:1].astype("int8"), s + a, s), TypeError, "one dtype"),
        (lambda a, s: (a[:1, :1], s + a, s), ValueError, "shapes of the scan scan do not fit"),
        (lambda a, s: (s[:1], s + a, s), ValueError, "init of the scan scan reads its state"),
        (lambda a, s: (a[:1], s.T.T, s), ValueError, "time first"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=message):
        te.scan(*arguments(te.placeholder((4, 2)), te.placeholder((4, 2))))
