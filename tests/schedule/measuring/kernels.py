"""Small kernels for the tests of measuring and shipping."""

import schedule
import te


def plain(*args, **options):
    """The kernel of the plain loop nest, whose one output comes last."""
    return schedule.build(schedule.create_schedule(args[-1]), list(args), **options)


def matmul(m=64, depth=96, n=64, dtype="float32"):
    a, b = te.placeholder((m, depth), dtype, name="A"), te.placeholder((depth, n), dtype, name="B")
    k = te.reduce_axis((0, depth), name="k")
    return [a, b, te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")]


def tiled(args, rows, columns):
    c = args[-1]
    s = schedule.create_schedule(c)
    io, jo, ii, ji = s[c].tile(*c.op.axis, rows, columns)
    s[c].reorder(io, jo, *c.op.reduce_axis, ii, ji)
    s[c].unroll(ii)
    s[c].vectorize(ji)
    s[c].parallel(io)
    return s


def lookup(size=10):
    table, ids = te.placeholder((size,), name="table"), te.placeholder((te.var("n"),), "int32", name="ids")
    return [table, ids, te.compute(ids.shape, lambda i: table[ids[i]], name="picked")]


def packed_layer(weights, target=None):
    """x @ weights for any number of rows, with the weights packed at build and the rows shared among threads."""
    depth, n = weights.shape
    x, w = te.placeholder((te.var("n"), depth), name="x"), te.constant(weights, name="w")
    k = te.reduce_axis((0, depth), name="k")
    y = te.compute((x.shape[0], n), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k), name="y")
    s = schedule.create_schedule(y)
    jo, ji = s[y].split(y.op.axis[1], 4)
    s[y].reorder(jo, k, ji)
    s[y].vectorize(ji)
    s[y].parallel(y.op.axis[0])
    s.cache_read(w, "packed", [y], layout=[jo, k, ji])
    return schedule.build(s, [x, y], target)
