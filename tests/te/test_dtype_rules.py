"""Dtypes, promotion, casts and constants, as compiled kernels compute them."""

import numpy as np
import pytest

import schedule
import te
import topi
from tests.operators import FLOATS, INF, INTEGERS, NAN, array, assert_same, numpy_dtype, ramp, run, table


@pytest.mark.parametrize("spell", [str, numpy_dtype], ids=["string", "numpy"])
def test_dtypes(spell):
    for dtype in ["bool", *INTEGERS, *FLOATS]:
        x = te.placeholder((3, 19), spell(dtype), name="x")
        y = te.compute((19, 3), lambda i, j: x[j, i], name="y")
        assert_same(
            schedule.build(schedule.create_schedule(y.op), [x, y])(ramp((3, 19), dtype)), ramp((3, 19), dtype).T
        )


@table("rows", {  # left dtype, right dtype or Python scalar, result dtype
    "wider-wins": [("int32", "int64", "int64"), ("uint8", "uint16", "uint16"), ("float16", "float32", "float32")],
    "scalars-are-weak": [
        ("int8", 2, "int8"), ("uint8", 2, "uint8"), ("float16", 0.5, "float16"), ("float64", 0.1, "float64"),
    ],
    "integer-with-float": [("int64", "float16", "float16"), ("float64", "uint8", "float64"), ("int32", 0.5, "float32")],
    "mixed-signs": [("int8", "uint8", "int16"), ("uint32", "int32", "int64"), ("int64", "uint64", "float64")],
})  # fmt: skip
def test_result_dtype(rows):
    def sample(dtype):
        return array([3, 100 if dtype[0] == "u" else -50, 7], dtype)

    for left, right, result in rows:
        a = sample(left)
        if isinstance(right, str):
            assert_same(run(lambda a, b: a * b, a, sample(right)), a.astype(result) * sample(right).astype(result))
        else:
            assert_same(run(lambda a: a * right, a), a.astype(result) * numpy_dtype(result).type(right))


@pytest.mark.parametrize("source, dtype", [("float32", "int32"), ("float32", "uint8"), ("float64", "int64")])
def test_float_to_integer_cast(source, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    pairs = [
        (2.9, 2),
        (-0.9, 0),
        (-2.9, max(-2, low)),
        (high + 1, high),
        (1e30, high),
        (-1e30, low),
        (INF, high),
        (-INF, low),
        (NAN, 0),
    ]
    x, want = zip(*pairs * 5)
    assert_same(run(lambda x: topi.cast(x, dtype), array(x, source)), array(want, dtype))


def test_a_constant_must_fit_its_dtype():
    assert_same(run(lambda x: x + te.const(127, "int8"), array([-128, 0], "int8")), array([-1, 127], "int8"))
    for value, dtype in [(300, "int8"), (-1, "uint8"), (INF, "int32"), (NAN, "int64"), (INF, "bool")]:
        with pytest.raises(ValueError):
            te.const(value, dtype)
    with pytest.raises(ValueError):
        run(lambda x: x + 300, array([1], "int8"))
