"""A quick run of the property test. `python -m tests.fuzz` runs it for as long as you like."""

import pytest

from tests.fuzz.shrinking import shrink
from tests.fuzz.worker import Worker

SEEDS = {
    "host": range(50),
    "wide": range(50, 100),
    "cramped": range(100, 120),
    "haswell": range(120, 130),
    "x86-64": range(130, 150),
    "avx512": range(150, 160),
    "aarch64": range(160, 170),
}
PREAMBLE = "import te\nfrom tests.fuzz.case import Case\nc = Case('host', 0)\n"


@pytest.fixture(scope="module")
def worker():
    with Worker() as worker:
        yield worker


@pytest.mark.parametrize("target", SEEDS)
def test_kernels_agree_with_the_reference(worker, target):
    for seed in SEEDS[target]:
        if failure := worker.run((seed, target)):
            failure = shrink(worker, failure, seconds=5)
            pytest.fail(f"seed {seed}:\n{failure.script}\n{failure.detail}", pytrace=False)


def test_a_wrong_value_is_found_and_shrunk(worker):
    script = PREAMBLE + (
        "x = c.given('x', (9,), 'int32')\n"
        "t = te.compute((9,), lambda i: x[i] * 2, name='t')\n"
        "c.start([t])\n"
        "c.stage('t').unroll(c.loop('t', 0))\n"
        "c.stage('t').values = (te.const(99).node,)\n"
        "c.check()"
    )
    failure = shrink(worker, worker.run(script), seconds=30)
    assert "Mismatched" in failure.detail
    assert "unroll" not in failure.script


def test_a_read_past_a_fence_is_a_crash(worker):
    script = (
        "import ctypes, numpy\n"
        "from tests.fuzz.case import Fenced\n"
        "fenced = Fenced((3,), numpy.dtype('int32'), at_end=True)\n"
        "ctypes.string_at(fenced.array.ctypes.data, 13)"
    )
    assert worker.run(script).kind == "crash"
    assert worker.run(script.replace("13", "12")) is None
