"""Computes, whole-tensor operations, slices and bounds."""

import itertools

import numpy as np
import pytest

import te
from tests.operators import assert_same, integers, normal
from tests.te.evaluating import evaluate


@pytest.mark.parametrize("symbolic", [(), (0, 1, 4)])
@pytest.mark.parametrize("length", [0, 1, 4])
def test_slices_clip_as_in_python(length, symbolic):
    ends = [None, 0, 2, -1, -9, 2**63 - 1]
    x, parts = np.arange(length), [slice(*part) for part in itertools.product(ends, ends, [1, 3, -1, -2])]
    for part, got in zip(parts, evaluate(lambda a: [a[each] for each in parts], x, symbolic=symbolic)):
        assert_same(got, x[part], label=str(part))


@pytest.mark.parametrize("key", [1, -1, (..., 2), (None, slice(1, None), ..., None), (0, slice(None, None, -1), -2)])
def test_basic_indexing(key):
    x = normal((2, 3, 4))
    assert_same(evaluate(lambda a: a[key], x, symbolic=[2, 4]), x[key])


def test_broadcasting_and_transposing():
    x, y = normal((3, 1, 5)), normal((4, 1), 1)
    assert_same(evaluate(lambda a, b: (1 - a * b).T, x, y, symbolic=[4, 5]), (1 - x * y).T)
    assert_same(evaluate(lambda a, b: te.if_then_else(a > b, a, 0), x, y), np.where(x > y, x, 0))


@pytest.mark.parametrize(
    "shapes", [[(4,), (4,)], [(3, 4), (4,)], [(4,), (2, 4, 5)], [(2, 1, 3, 4), (6, 4, 5)], [(3, 0), (0, 2)]]
)
def test_matmul(shapes):
    x, y = map(integers, shapes)
    assert_same(evaluate(lambda a, b: a @ b, x, y), x @ y)


def test_scalars_tuples_and_rows():
    def declare(a):
        return [te.compute((), lambda: a[1, 2]), *te.compute(a.shape, lambda i, j: (a[i][j] + 1, i < j))]

    x = integers((2, 3))
    for got, want in zip(evaluate(declare, x), [x[1, 2], x + 1, np.triu(np.ones((2, 3), bool), 1)], strict=True):
        assert_same(got, want)


def test_sizes_are_solved_and_scalars_bound():
    n, alpha = te.var("n"), te.var("alpha", "float32")
    a = te.placeholder((2 * n + 1,))
    odd = te.compute((n,), lambda i: a[2 * i + 1] * alpha)
    assert te.evaluate(odd, {a: np.arange(7, dtype="float32"), alpha: 2}).tolist() == [2, 6, 10]
    with pytest.raises(ValueError, match="must have the shape"):
        te.evaluate(odd, {a: np.zeros(6, "float32"), alpha: 2})


def test_a_constant_is_copied():
    weights = np.arange(3)
    held = te.constant(weights)
    weights[:] = 9
    assert te.evaluate(held + 1).tolist() == [1, 2, 3]


@pytest.mark.parametrize("shift", [-1, 1])
def test_only_the_branch_taken_is_checked(shift):
    def shifted(a, is_guarded):
        def element(i):
            return te.if_then_else(not is_guarded or te.all(i + shift >= 0, i + shift < 3), a[i + shift], 0)

        return te.compute(a.shape, element)

    x = np.int32([1, 2, 3])
    assert evaluate(lambda a: shifted(a, True), x).tolist() == [0, 1, 2, 3, 0][1 + shift : 4 + shift]
    with pytest.raises(IndexError, match=f"index {1 + 2 * shift} is out of bounds for axis 0 of input0"):
        evaluate(lambda a: shifted(a, False), x)


def test_symbolic_sizes_must_agree_at_the_call():
    with pytest.raises(ValueError, match="do not broadcast unless"):
        evaluate(lambda a, b: a + b, normal(3), normal(4), symbolic=[3, 4])
    with pytest.raises(ValueError, match="needs an even length"):
        evaluate(lambda a: te.require(a, a.shape[0] % 2 == 0, "needs an even length"), normal(3), symbolic=[3])


def test_long_chains_and_deep_diamonds():
    def declare(a):
        def element(i):
            value = a[i]
            for _ in range(2000):
                value = value + 1
            for _ in range(60):
                value = (value + value) * 0.5
            return value

        return te.compute(a.shape, element)

    assert evaluate(declare, np.float32([0, 1])).tolist() == [2000, 2001]


@pytest.mark.parametrize(
    ("declare", "error", "message"),
    [
        (lambda a: te.placeholder((2, -1), name="b"), ValueError, r"placeholder b has the shape \(2, -1\)"),
        (lambda a: te.placeholder((2.5,)), TypeError, "must be an integer"),
        (lambda a: te.compute((2, 3), lambda i: a[i, 0], name="c"), ValueError, "compute c has 2 axes"),
        (lambda a: te.compute((2,), lambda i: None), TypeError, "returned None"),
        (lambda a: te.compute((2,), lambda i: a[i, 0] + a[i]), IndexError, "a has 2 axes, but got 1"),
        (lambda a: te.compute((2,), lambda i: a[i, i / 2]), TypeError, "an index of a must be an integer"),
        (lambda a: te.compute((2,), lambda i: a[i, te.reduce_axis((0, 3), "k")]), ValueError, "uses the axis k"),
        (lambda a: te.compute((2,), lambda i: a), TypeError, "index it to get one element"),
        (lambda a: a[0, 0, 0], IndexError, "a has 2 axes"),
        (lambda a: a[2], IndexError, "index 2 is out of bounds"),
        (lambda a: a[::0], ValueError, "non-zero"),
        (lambda a: a + a.T, ValueError, r"\(2, 3\) and \(3, 2\) do not broadcast"),
        (lambda a: a @ a, ValueError, "inner sizes differ"),
        (lambda a: a + np.ones(3), TypeError, "te.constant"),
        (lambda a: te.evaluate(a + 1), ValueError, "needs an array for the placeholder a"),
        (lambda a: te.evaluate(a, {a: np.ones((2, 3))}), TypeError, "a must be float32, got float64"),
    ],
)
def test_refusals(declare, error, message):
    with pytest.raises(error, match=message):
        declare(te.placeholder((2, 3), name="a"))
