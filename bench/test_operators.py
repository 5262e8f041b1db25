"""Each operator family, small and large, beside NumPy."""

import numpy as np
import pytest

import schedule
from bench.families import CASES, SIZES

pytestmark = pytest.mark.benchmark(max_time=0.2, warmup=True, warmup_iterations=100)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("contender", ["tilewright", "numpy"])  # apart, since NumPy's threads spin after a call
def test_operator(benchmark, contender, name, size):
    case = CASES[name](SIZES[size])
    function = case.numpy if contender == "numpy" else schedule.compile_cached(case.arguments())
    benchmark.group = f"{name}, {size}"
    result, want = benchmark(function, *case.inputs), case.numpy(*case.inputs)
    np.testing.assert_allclose(result, want, rtol=1e-4, atol=1e-5 * np.abs(want[np.isfinite(want)]).max())
