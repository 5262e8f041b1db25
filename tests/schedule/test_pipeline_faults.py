"""Faults that compilers have shipped with shared names and long pipelines."""

import te
from tests.operators import check_declared, integers, like


def test_tensors_and_axes_that_share_a_name_stay_distinct():
    """The fault: two objects with one name are taken for one object."""
    a, b = integers((4, 3, 5)), integers(4, seed=1)
    A, B = like(a, "x"), like(b, "x")
    k0, k1 = te.reduce_axis((0, 3), name="i"), te.reduce_axis((0, 5), name="i")
    S = te.compute((4,), lambda i: te.sum(A[i, k0, k1], axis=[k0, k1]), name="x")
    D = te.compute((4,), lambda i: S[3 - i] - B[i], name="x")
    C = te.compute((4,), lambda i: D[i] * S[i], name="x")
    total = a.sum((1, 2), dtype="int32")
    check_declared([A, B], [C], [a, b], [(total[::-1] - b) * total])


def test_a_chain_of_hundreds_of_stages():
    """The fault: a recursive walk over a long pipeline overflows the stack."""
    a = integers(8)
    T = A = like(a, "A")

    def add(source, amount):
        return te.compute((8,), lambda i: source[i] + amount, name=f"stage{amount}")

    for amount in range(1, 701):
        T = add(T, amount)
    check_declared([A], [T], [a], [a + sum(range(1, 701))])
