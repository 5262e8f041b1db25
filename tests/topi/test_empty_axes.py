"""A 0 in a shape is a real, empty axis."""

import numpy as np
import pytest

import schedule
import te
import topi
from tests.operators import assert_same, kernels, like, ramp, run, table


@table("fn, shapes", {  # shapes: input -> result
    "reshape": (lambda x: topi.reshape(x, (0, 4)), {(2, 0, 4): (0, 4)}),
    "reshape-to-1d": (lambda x: topi.reshape(x, (0,)), {(2, 0, 4): (0,)}),
    "reshape-zero-moves": (lambda x: topi.reshape(x, (3, 0)), {(0, 3): (3, 0)}),
    "reshape-two-zeros": (lambda x: topi.reshape(x, (0, 0)), {(0, 3): (0, 0), (3, 0): (0, 0)}),
    "reshape-three-zeros": (lambda x: topi.reshape(x, (0, 0, 0)), {(0, 3, 5): (0, 0, 0)}),
    "reshape-leading-zeros": (lambda x: topi.reshape(x, (0, 0, 4)), {(2, 0, 4): (0, 0, 4), (3, 0): (0, 0, 4)}),
    "reshape-minus-one": (lambda x: topi.reshape(x, (-1, 4)), {(2, 0, 4): (0, 4), (2, 3, 4): (6, 4)}),
    "chain-empty": (lambda x: topi.reshape(topi.reshape(x, (0, 0, 5)), (0, 0, 0)), {(0, 3, 5): (0, 0, 0)}),
    "chain-full": (lambda x: topi.reshape(topi.reshape(x, (1, 1001, 1)), (1, 1001)), {(1, 1001, 1, 1): (1, 1001)}),
    "flatten": (lambda x: topi.flatten(x), {(2, 0, 4): (0,), (2, 3, 0): (0,), (0, 3): (0,), (2, 3, 5): (30,)}),
    "unflatten": (lambda x: topi.unflatten(x, 0, (2, -1)), {(2, 0): (2, 1, 0), (6, 5): (2, 3, 5)}),
})  # fmt: skip
def test_reshape(fn, shapes):
    for before, after in shapes.items():
        assert_same(run(fn, ramp(before)), ramp(after))


@table("tail, fn, result", {
    "batch-dropped": ((0, 4), lambda x, n: topi.reshape(x, (0, 4)), lambda n: (0, 4)),
    "batch-kept": ((2, 0, 4), lambda x, n: topi.reshape(x, (n, 0, 4)), lambda n: (n, 0, 4)),
    "batch-moved": ((2, 0, 4), lambda x, n: topi.reshape(x, (0, n)), lambda n: (0, n)),
    "flatten-empty": ((2, 0, 4), lambda x, n: topi.flatten(x, 1, 2), lambda n: (n, 0, 4)),
    "flatten-full": ((2, 3, 4), lambda x, n: topi.flatten(x, 0, 1), lambda n: (2 * n, 3, 4)),
})  # fmt: skip
def test_reshape_with_a_symbolic_batch(tail, fn, result):
    n = te.var("n")
    x = te.placeholder((n, *tail), "float32", name="x")
    y = fn(x, n)
    kernel = schedule.build(schedule.auto_schedule(y), [x, y])
    for batch in (3, 1, 64, 0):
        assert_same(kernel(ramp((batch, *tail))), ramp(result(batch)))


def test_reshape_never_reads_zero_as_copy_or_infer():
    assert_same(run(lambda x: topi.reshape(x, (3, 2)), ramp((2, 3))), ramp((3, 2)))
    for before, after in [((2, 3), (0, 2)), ((2, 3), (0, 3)), ((0, 3, 5), (0, -1, 5))]:
        with pytest.raises(ValueError):
            run(lambda x: topi.reshape(x, after), ramp(before))


def test_empty_axes_pass_through_other_operators():
    x, y = ramp((2, 0, 1)), ramp((2, 3, 1))
    assert_same(run(lambda x: topi.squeeze(x, 2), x), ramp((2, 0)))
    assert_same(run(lambda x: topi.transpose(x, (1, 2, 0)), x), ramp((0, 1, 2)))
    assert_same(run(lambda x: topi.broadcast_to(x, (3, 2, 0, 4)), x), ramp((3, 2, 0, 4)))
    assert_same(run(lambda x, y: topi.concatenate([x, y, x], 1), x, y), y)
    assert_same(run(topi.add, x, ramp((1, 5))), ramp((2, 0, 5)))


def test_reductions_over_an_empty_axis():
    x = ramp((3, 0))
    for name, data in [("sum", x), ("prod", x), ("any", x > 0), ("all", x > 0)]:
        assert_same(run(lambda x: getattr(topi, name)(x, axis=1), data), getattr(np, name)(data, axis=1))
    assert_same(run(lambda x: topi.max(x, axis=0), x), ramp((0,)))
    with pytest.raises(ValueError):
        run(lambda x: topi.max(x, axis=1), x)


def test_reduction_over_an_empty_axis_writes_its_identity():
    """The fault: the initial value is stored inside a loop that never runs."""
    a, b = np.zeros((3, 0), "float32"), np.zeros((0, 5), "float32")
    A, B = like(a, "A"), like(b, "B")
    wanted = [a @ b, a.sum(1), a.prod(1)]
    for kernel in kernels([A, B], [topi.matmul(A, B), topi.sum(A, axis=1), topi.prod(A, axis=1)]):
        results = [np.full_like(want, 99) for want in wanted]
        kernel(a, b, *results)
        for got, want in zip(results, wanted):
            assert_same(got, want)
