"""Operators that read or write at indices that come from data."""

import numpy as np
import torch

import topi
from sweep_cases.case import FLOATS, PIXELS, WIDTHS, Case, data, derived, fixed, indices


def gathers(rows, cols):
    x, n = data(rows, cols), rows * cols // 4
    yield Case(
        "take/rows",
        [x, indices(rows, rows)],
        lambda x, i: topi.take(x, i, 0),
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.take(i, 0),
        WIDTHS,
    )
    yield Case(
        "take/columns",
        [x, indices(cols, cols)],
        lambda x, i: topi.take(x, i, 1),
        lambda x, i: x.index_select(1, i),
        lambda x, i: x.take(i, 1),
        PIXELS,
    )
    yield Case("take/flat", [x, indices(rows * cols, n)], topi.take, torch.take, np.take, PIXELS)
    for mode in ("clip", "wrap"):
        yield Case(
            f"take/{mode}",
            [data(cols), indices(2 * cols, n)],
            lambda x, i, mode=mode: topi.take(x, i, mode=mode),
            numpy=lambda x, i, mode=mode: x.take(i, mode=mode),
        )
    for axis, variant in enumerate(("first", "last")):
        yield Case(
            f"gather/{variant}",
            [x, indices((rows, cols)[axis], rows, cols)],
            lambda x, i, a=axis: topi.gather(x, a, i),
            lambda x, i, a=axis: x.gather(a, i),
            lambda x, i, a=axis: np.take_along_axis(x, i, a),
            FLOATS,
        )
    yield Case("gather_nd", [x, indices(rows, 2, n)], topi.gather_nd, *[lambda x, i: x[i[0], i[1]]] * 2)
    yield Case(
        "adv_index",
        [x, indices(rows, n), indices(cols, n)],
        lambda x, *i: topi.adv_index(x, i),
        *[lambda x, i, j: x[i, j]] * 2,
        aliases="index_tensor",
    )

    def reverse(x, lengths):
        steps, lengths = torch.arange(cols), lengths[:, None]
        return x.gather(1, torch.where(steps < lengths, lengths - 1 - steps, steps))

    sequences = [x, indices(cols, rows)]
    yield Case("reverse_sequence", sequences, topi.reverse_sequence, reverse)
    yield Case(
        "sequence_mask",
        sequences,
        lambda x, lengths: topi.sequence_mask(x, lengths, 0, 1),
        lambda x, lengths: torch.where(torch.arange(cols) < lengths[:, None], x, 0),
        lambda x, lengths: np.where(np.arange(cols) < lengths[:, None], x, 0),
    )
    yield Case(
        "unravel_index",
        [indices(rows * cols, n), fixed([rows, cols])],
        topi.unravel_index,
        numpy=lambda i, shape: np.array(np.unravel_index(i, shape)),
    )
    yield Case(
        "sparse_reshape",
        [indices(rows, n, 2), fixed([rows, cols]), fixed([cols, rows])],
        lambda *xs: topi.sparse_reshape(*xs, (n, 2), (2,)),
        numpy=lambda i, old, new: (np.stack(np.unravel_index(np.ravel_multi_index(i.T, old), new), 1), new.copy()),
    )


def scatters(rows, cols):
    x, n = data(rows, cols), rows * cols // 4
    for axis, variant in enumerate(("first", "last")):
        # PyTorch leaves open which of two plain writes wins, so no place is written twice.
        places = derived(lambda x, a=axis: x.argsort(a), x)
        yield Case(
            f"scatter_elements/{variant}",
            [x, places, x],
            lambda *xs, a=axis: topi.scatter_elements(*xs, a),
            lambda x, i, v, a=axis: x.scatter(a, i, v),
        )
        yield Case(
            f"scatter_elements/add_{variant}",
            [x, indices((rows, cols)[axis], rows, cols), x],
            lambda *xs, a=axis: topi.scatter_elements(*xs, a, "add"),
            lambda x, i, v, a=axis: x.scatter_add(a, i, v),
            dtypes=FLOATS,
        )
    yield Case(
        "scatter_nd/add_rows",
        [x, indices(rows, 1, rows), x],
        lambda *xs: topi.scatter_nd(*xs, "add"),
        lambda x, i, v: x.index_add(0, i[0], v),
        dtypes=FLOATS,
    )
    yield Case(
        "index_put",
        [x, indices(rows, n), indices(cols, n), data(n)],
        lambda x, i, j, v: topi.index_put(x, (i, j), v, True),
        lambda x, i, j, v: x.index_put((i, j), v, True),
    )

    def to_dense(places, values):
        out = np.zeros(rows * cols, values.dtype)
        out[places] = values
        return out

    yield Case(
        "sparse_to_dense",
        [indices(rows * cols, n), data(n)],
        lambda i, v: topi.sparse_to_dense(i, (rows * cols,), v),
        numpy=to_dense,
    )
    yield Case(
        "bincount",
        [data(rows * cols)],
        lambda x: topi.bincount(x, None, 256),
        lambda x: x.bincount(None, 256),
        lambda x: np.bincount(x, None, 256),
        ("uint8",),
    )
    yield Case(
        "bincount/weights",
        [indices(cols, n), data(n)],
        lambda x, w: topi.bincount(x, w, cols),
        lambda x, w: x.bincount(w, cols),
        lambda x, w: np.bincount(x, w, cols),
        FLOATS,
    )


def cases(pick):
    for family in (gathers, scatters):
        yield from family(*pick((8, 32), (1000, 1000)))
