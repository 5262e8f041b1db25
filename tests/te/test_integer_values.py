"""Integer division, wrap-around and 64-bit indices, as compiled kernels compute them."""

import numpy as np
import pytest

import schedule
import te
from tests.operators import (
    array,
    assert_same,
    check_declared,
    integers,
    like,
    normal,
    run,
)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32"])
def test_floor_division(dtype):
    info = np.iinfo(dtype)
    values = array([v for v in (info.min, -7, -2, -1, 0, 1, 2, 7, info.max) if v >= info.min], dtype)
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))
    with np.errstate(all="ignore"):  # NumPy too gives 0 for a zero divisor
        assert_same(run(lambda a, b: te.compute(a.shape, lambda i: a[i] // b[i]), a, b), a // b)
        assert_same(run(lambda a, b: te.compute(a.shape, lambda i: a[i] % b[i]), a, b), a % b)


def test_index_arithmetic_is_64_bit():
    a, i = normal((1009,)), np.arange(70_001, dtype="int64")  # i * i passes 2**32
    assert_same(run(lambda a: te.compute((70_001,), lambda i: a[i * i % 1009]), a), a[i * i % 1009])


def test_floor_and_truncating_division_of_a_negative_index():
    """The fault: floor and truncating division are mixed up below zero."""
    a = integers(7)
    A = like(a, "A")
    outputs = [
        te.compute((21,), lambda i: A[(i - 12) % 7], name="wrapped"),
        te.compute((21,), lambda i: ((i - 12) // 5).astype("int32"), name="floored"),
        te.compute((21,), lambda i: te.truncdiv(5 * (i - 12) + 2, 5).astype("int32"), name="cut"),
    ]
    n = np.arange(21, dtype="int32") - 12
    check_declared([A], outputs, [a], [a[n % 7], n // 5, np.trunc((5 * n + 2) / 5).astype("int32")])


def test_modulo_that_wraps_in_the_middle_of_a_vector():
    """The fault: a wrapping vector index is taken for consecutive elements."""
    a = integers((5, 18))
    A = like(a, "A")
    C = te.compute(
        (6, 16),
        lambda i, j: A[(i * 14 + j) // 18, (i * 14 + j) % 18] * A[0, (i * 10 + j) % 18],
        name="C",
    )
    s = schedule.create_schedule(C.op)
    s[C].vectorize(s[C].split(C.op.axis[1], factor=8)[1])
    i, j = np.indices((6, 16))
    assert_same(schedule.build(s, [A, C])(a), a.ravel()[i * 14 + j] * a[0, (i * 10 + j) % 18])


def test_integer_division_never_traps():
    """The fault: the lowest integer over -1, or a zero divisor, kills the process."""
    for dtype in ("int32", "int64"):
        lowest = np.iinfo(dtype).min
        a = np.tile(np.array([lowest, 17, -17, lowest, 0, -9, 9], dtype), 5)
        b = np.tile(np.array([-1, 0, 0, 3, 0, 4, -4], dtype), 5)
        A, B = like(a, "A"), like(b, "B")
        Q = te.compute(a.shape, lambda i: A[i] // B[i], name="Q")
        R = te.compute(a.shape, lambda i: A[i] % B[i], name="R")
        with np.errstate(all="ignore"):
            wanted = [a // b, a % b]
        check_declared([A, B], [Q, R], [a, b], wanted)


def test_narrow_integers_wrap_before_the_next_operation():
    """The fault: a fused uint8 intermediate is kept wide and never wraps."""
    a, b = integers(37, 0, 256, "uint8"), integers(37, 0, 256, "uint8", seed=1)
    A, B = like(a, "A"), like(b, "B")
    D = te.compute((37,), lambda i: A[i] - B[i], name="D")
    outputs = [
        te.compute((37,), lambda i: D[i] < te.const(70, "uint8"), name="near"),
        te.compute((37,), lambda i: (A[i] + B[i]).astype("int32"), name="widened"),
        te.compute((37,), lambda i: A[i] + B[i] < A[i], name="carried"),
    ]
    check_declared([A, B], outputs, [a, b], [a - b < 70, (a + b).astype("int32"), a + b < a])


def test_index_arithmetic_beyond_32_bits_on_a_small_tensor():
    """The fault: index expressions are narrowed to 32 bits because the tensor is small."""
    a = integers(13)
    A = like(a, "A")
    outputs = [
        te.compute((29,), lambda i: i.astype("int64") * 700_000_001, name="stamps"),
        te.compute((29,), lambda i: A[(i * 900_000_011) // 1000 % 13], name="hashed"),
    ]
    n = np.arange(29, dtype="int64")
    check_declared([A], outputs, [a], [n * 700_000_001, a[(n * 900_000_011) // 1000 % 13]])
