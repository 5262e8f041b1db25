"""What a call costs when there is next to nothing to compute."""

import numpy as np
import pytest

import schedule
import te
import topi

pytestmark = pytest.mark.benchmark(group="a call on 16 floats", max_time=0.2, min_time=1e-4, warmup=True)

A, B, OUT = np.arange(16, dtype="float32"), np.ones(16, "float32"), np.empty(16, "float32")


def adder(size):
    a, b = te.placeholder((size,)), te.placeholder((size,))
    return schedule.compile_cached([a, b, a + b])


CALLS = {
    "numpy": lambda: (np.add, A, B),
    "numpy, output given": lambda: (np.add, A, B, OUT),
    "kernel": lambda: (adder(16), A, B),
    "kernel, output given": lambda: (adder(16), A, B, OUT),
    "kernel, symbolic size": lambda: (adder(te.var("n")), A, B),
    "kernel, strided input": lambda: (adder(16), A, np.ones(32, "float32")[::2]),
    "jit": lambda: (schedule.jit(topi.add), A, B),
}


@pytest.mark.parametrize("way", CALLS)
def test_call(benchmark, way):
    function, *arrays = CALLS[way]()
    function(*arrays)  # jit compiles now
    np.testing.assert_array_equal(benchmark(function, *arrays), A + 1)
