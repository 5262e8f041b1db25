import numpy as np
import pytest

import schedule
import te
import topi
from tests.schedule.tuning.doubling import FOREVER

pytestmark = pytest.mark.usefixtures("clock")


def tune(args, inputs=None):
    result = schedule.tune(args, FOREVER, inputs, trials=2)
    assert not any(trial.error for trial in result.trials)
    return result


def test_symbolic_sizes_need_samples():
    a = te.placeholder((te.var("n"), 16), name="A")
    args = [a, topi.sum(a, axis=1)]
    with pytest.raises(ValueError, match=r"A has the symbolic size n\. Pass inputs="):
        tune(args)
    assert len(tune(args, [np.ones((16, 50), "f").T]).trials) == 2


def test_indices_need_samples_even_through_other_stages():
    table, ids = te.placeholder((10,), name="table"), te.placeholder((32,), "int32", name="ids")
    args = [table, ids, topi.take(table, ids + 1)]
    with pytest.raises(ValueError, match="ids holds indices"):
        tune(args)
    with pytest.raises(IndexError, match="index 10 is out of bounds"):
        tune(args, {ids: np.full(32, 9, "int32")})
    with pytest.raises(ValueError, match="no input among args"):
        tune(args, {args[-1]: np.zeros(32, "f")})
    tune(args, {ids: np.full(32, 8, "int32")})


def test_loop_bounds_need_samples():
    ends = te.placeholder((4,), "int64", name="ends")

    def row(i):
        k = te.reduce_axis((0, ends[i]))
        return te.sum(k, axis=k)

    with pytest.raises(ValueError, match="ends holds indices or loop bounds"):
        tune([ends, te.compute((4,), row)])


def test_integer_data_masks_and_float_scalars_need_none():
    a, mask, alpha = te.placeholder((9, 32), "int8"), te.placeholder((9, 32), "bool"), te.var("alpha", "float32")
    total = topi.sum(te.compute((9, 32), lambda i, j: te.if_then_else(mask[i, j], a[i, j] * alpha, 0.0)), axis=0)
    assert len(tune([a, total, mask, alpha]).trials) == 2


def test_a_size_that_only_an_output_gives_leaves_that_array_alone():
    out = np.full(20, -1)
    tune([te.compute((te.var("n"),), lambda i: i)], [out])
    assert (out == -1).all()


def test_a_function_under_jit_is_tuned_and_its_next_call_uses_the_record(clock):
    @schedule.jit
    def column_sums(x, scale):
        return topi.sum(x * scale, axis=0)

    x = np.random.rand(20, 40).astype("f")
    assert "tuning_record" not in column_sums.kernel(x, 2.0).compiled.report
    column_sums(x, 2.0)
    default = schedule.auto_schedule(column_sums.trace(x, 2.0)[-1]).steps
    clock(lambda steps: 2e-3 if steps == default else 1e-3)
    with pytest.raises(ValueError, match="tune needs inputs="):
        tune(column_sums)
    result = tune(column_sums, [x, 2.0])
    assert column_sums.kernel(x, 2.0).compiled.report["tuning_record"] == str(result.record)
    np.testing.assert_allclose(column_sums(x, 2.0), 2 * x.sum(0), rtol=1e-5)
