"""Scatters, and the imperative builder."""

import math

import numpy as np
import pytest

import te
from tests.operators import assert_same, integers
from tests.te.evaluating import evaluate


@pytest.mark.parametrize(
    ("combine", "merge"),
    [("add", np.add.at), ("mul", np.multiply.at), ("min", np.minimum.at), ("max", np.maximum.at), ("set", np.put)],
)
def test_scatter_merges_repeated_indices(combine, merge):
    base, at, values = integers(5), integers(12, 0, 4, "uint8"), integers(12, seed=1)
    want = base.copy()
    merge(want, at, values)
    got = evaluate(lambda a, i, v: te.scatter(a, v.shape, lambda k: ((i[k],), v[k]), combine), base, at, values)
    assert_same(got, want)
    assert_same(base, integers(5))


@pytest.mark.parametrize("index", [-1, 5])
def test_a_stray_write_is_an_index_error(index):
    with pytest.raises(IndexError, match=f"index {index} is out of bounds"):
        evaluate(lambda a, i: te.scatter(a, (1,), lambda k: ((i[k],), 1)), integers(5), np.int32([index]))


def test_insertion_sort():
    def sort_row(b, out, row):
        with b.for_range(1, out.shape[1]) as i:
            item, j = b.let(out[row, i]), b.variable(i)
            with b.while_loop(te.all(j.value > 0, out[row, j.value - 1] > item)):
                out[row, j.value] = out[row, j.value - 1]
                j.value -= 1
            out[row, j.value] = item

    x = integers((3, 8))
    assert_same(evaluate(lambda a: te.program(a, a.shape[:1], sort_row), x, symbolic=[8]), np.sort(x))


def test_branches_scratch_and_several_results():
    def euclid(b, out, i):
        pair = b.array((2,), "int32", fill=36)
        pair[0] = out[0][i]
        with b.while_loop(pair[0] != pair[1]):
            with b.if_scope(pair[0] > pair[1]):
                pair[0] -= pair[1]
            with b.else_scope():
                pair[1] -= pair[0]
        out[0][i] = pair[0]
        out[1].value += pair[0]

    x = np.int32([24, 7, 90])
    divisors, total = evaluate(lambda a, zero: te.program([a, zero], a.shape, euclid), x, np.int32(0))
    assert divisors.tolist() == [math.gcd(n, 36) for n in x]
    assert total == divisors.sum()


def test_loop_bounds_are_computed_once():
    def grow(b, out):
        with b.for_range(out.value):
            out.value += 1

    assert evaluate(lambda a: te.program(a, (), grow), np.int32(3)) == 6


def swap_without_let(b, out):
    out[0], out[1] = out[1], out[0]


def stale_in_the_second_round(b, out):
    first = out[0]
    with b.for_range(2):
        out[0] = first + 1


def index_after_its_loop(b, out):
    with b.for_range(2, name="j") as j:
        out[j] = 0
    out[j] = 1


def scratch_after_its_block(b, out):
    with b.if_scope(out[0] > 0):
        held = b.variable(1, name="held")
    out[0] = held.value


def lone_else(b, out):
    with b.else_scope():
        out[0] = 1


def compute_inside(b, out):
    te.compute((2,), lambda i: out[i])


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (swap_without_let, ValueError, r"named before writing to p. Keep the old value with b.let"),
        (stale_in_the_second_round, ValueError, "named before writing"),
        (index_after_its_loop, ValueError, "uses j outside the block"),
        (scratch_after_its_block, ValueError, "uses held outside the block"),
        (lone_else, ValueError, "right after an if_scope"),
        (compute_inside, ValueError, "only inside its te.program"),
        (lambda b, out: out[0, 0], IndexError, "p has 1 axes, but got 2"),
        (lambda b, out, i: None, ValueError, "the domain of p has 0 axes"),
    ],
)
def test_the_builder_refuses(body, error, message):
    with pytest.raises(error, match=message):
        te.program(te.placeholder((2,), "int32"), (), body, name="p")


def test_an_unknown_combine():
    with pytest.raises(ValueError, match="must be one of set, add, mul, min, max, got 'mean'"):
        te.scatter(te.placeholder((2,)), (2,), lambda i: ((i,), 1), "mean")
