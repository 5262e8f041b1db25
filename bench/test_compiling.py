"""From a declaration to a kernel that can be called."""

import pytest

import schedule
from bench.families import CASES, SIZES

NAMES = ["broadcasting/add", "probabilities/softmax", "products/matmul", "convolution/conv2d", "attention/causal"]


def compile_case(case):
    args = case.arguments()
    return schedule.build(schedule.auto_schedule(args[-1]), args)


@pytest.mark.benchmark(group="declare, schedule and build")
@pytest.mark.parametrize("name", NAMES)
def test_compile(benchmark, name):
    case = CASES[name](SIZES["large"])
    kernel = benchmark.pedantic(compile_case, (case,), rounds=7, warmup_rounds=1)
    assert kernel(*case.inputs).shape == case.numpy(*case.inputs).shape


@pytest.mark.benchmark(group="load an exported kernel")
def test_load(benchmark, tmp_path):
    case = CASES["linear/dense_relu"](SIZES["large"])
    path = compile_case(case).export(tmp_path / "dense.tw")
    benchmark.pedantic(lambda: schedule.load(path).name, rounds=25)  # drops the kernel, so each round links anew
    assert schedule.load(path)(*case.inputs).shape == case.numpy(*case.inputs).shape
