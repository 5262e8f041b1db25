"""ONNX operators that importers often get wrong. NumPy is the reference."""

import numpy as np
import pytest

import topi.frontend
from tests.topi.frontend.onnx_models import check, model_of, node, normal, ramp


def table(names, rows):
    return pytest.mark.parametrize(names, list(rows.values()), ids=list(rows))


def one_node(op, inputs, constants=None, **attributes):
    constants = constants or {}
    return topi.frontend.from_onnx(model_of([node(op, [*inputs, *constants], "y", **attributes)], inputs, constants))


@pytest.mark.parametrize(
    "left, right",
    [
        ((4, 32, 16, 32), (1, 32, 32, 16)),
        ((4, 32, 16, 32), (32, 16)),
        ((4, 32, 16), (16, 32)),
        ((1, 4, 3), (2, 3, 4)),
        ((3, 1, 7, 19), (5, 19, 17)),
        ((2, 7, 19), (19,)),
    ],
    ids=lambda shape: "x".join(map(str, shape)),
)
def test_matmul_broadcasts(left, right):
    a, b = normal(*left), normal(*right, draw=1)
    want = (a.astype("float64") @ b).astype("float32")
    model = one_node("MatMul", {"a": ("float32", left), "b": ("float32", right)})
    for (got,) in (model(a, b), model(b=b, a=a)):
        check(got, want, 5e-6)


@table(
    "before, target, allowzero, after",
    {  # ONNX alone lets a 0 mean "copy", and only with allowzero=0
        "copies": ((2, 3, 4), (0, 12), 0, (2, 12)),
        "copies-and-infers": ((2, 3, 4), (-1, 0, 2), 0, (4, 3, 2)),
        "copies-an-empty-axis": ((0, 3, 5), (0, 0, 0), 0, (0, 3, 5)),
        "keeps-zeros": ((0, 3, 5), (0, 0, 0), 1, (0, 0, 0)),
        "keeps-a-leading-zero": ((2, 0, 4), (0, 4), 1, (0, 4)),
        "keeps-a-trailing-zero": ((0, 3), (3, 0), 1, (3, 0)),
        "keeps-a-zero-past-the-rank": ((2, 0), (2, 1, 0), 1, (2, 1, 0)),
        "infers-with-allowzero": ((2, 3, 4), (-1, 4), 1, (6, 4)),
    },
)
def test_reshape(before, target, allowzero, after):
    model = one_node("Reshape", {"x": ("float32", before)}, {"shape": np.array(target, "int64")}, allowzero=allowzero)
    (got,) = model(ramp(*before))
    check(got, ramp(*after))


@table(
    "tail, target, allowzero, after",
    {
        "copies-the-batch": ((3, 4), (0, 12), 0, ("n", 12)),
        "drops-the-batch": ((0, 4), (0, 4), 1, (0, 4)),
    },
)
def test_reshape_with_a_dynamic_batch(tail, target, allowzero, after):
    model = one_node(
        "Reshape", {"x": ("float32", ("n", *tail))}, {"shape": np.array(target, "int64")}, allowzero=allowzero
    )
    for batch in (3, 1, 64):
        (got,) = model(ramp(batch, *tail))
        check(got, ramp(*(batch if size == "n" else size for size in after)))


@table(
    "x, indices, axis",
    {
        "rows": (ramp(3, 3, dtype="float16"), np.array([0, -1, -3, 2], "int64"), 0),
        "columns": (ramp(3, 5), np.array([[-5, 4], [-1, 1]], "int32"), 1),
        "scalar-index": (ramp(2, 5, 19, dtype="int64"), np.array(-2, "int64"), -2),
    },
)
@pytest.mark.parametrize("constant", [False, True], ids=["input", "initializer"])
def test_gather_counts_negative_indices_from_the_end(x, indices, axis, constant):
    want, inputs = np.take(x, indices, axis), {"x": (x.dtype, x.shape)}
    if constant:
        (got,) = one_node("Gather", inputs, {"i": indices}, axis=axis)(x)
    else:
        (got,) = one_node("Gather", {**inputs, "i": (indices.dtype, indices.shape)}, axis=axis)(x, indices)
    check(got, want)


def test_gather_checks_its_indices():
    model = one_node("Gather", {"x": ("float32", (3, 5)), "i": ("int64", (2,))})
    for outside in (3, -4):
        with pytest.raises(IndexError):
            model(ramp(3, 5), np.array([0, outside], "int64"))
    check(model(ramp(3, 5), np.array([2, -3], "int64"))[0], ramp(3, 5)[[2, 0]])
