"""Stages with no reduction: element-wise work, stencils, gathers, transposes and short inner axes."""

from collections.abc import Sequence

from schedule.auto import threads
from schedule.auto.accesses import Access, accesses_of, nominal_bytes, operations, uses_as_value
from schedule.auto.context import LAST_CACHE, Context, Dim, Patch, arrange, contiguous_dims, fuse
from schedule.auto.threads import Loop
from schedule.lowering.widths import CACHE_LINE, native_lanes
from te.dtypes import BYTES
from te.ir import index as ix
from te.ir.nodes import DATA, ZERO, Load, Node

_MOST_UNROLLED = 400  # operations


def cycles_per_point(context: Context, values: Sequence, accesses: Sequence[Access]) -> float:
    moved = sum(access.itemsize for access in accesses) + sum(BYTES[value.dtype] for value in values)
    gathers = sum(bool(access.offset.flags & DATA) for access in accesses)
    return max(operations(values) / 2 / native_lanes(values, context.target), moved / 48) + gathers / 4


def schedule_pointwise(context: Context, patch: Patch) -> None:
    stage, values = patch.stage, context.values(patch.stage)
    reads, store = accesses_of(values), Access(Load(stage.buffers[0], stage.op.axes))
    extents = {axis: patch.extents[axis] for axis in patch.loops}
    dims = contiguous_dims(extents, [store, *reads], values, list(patch.blocks))
    if not dims:
        return
    loops = [Loop(fuse(stage, [patch.loops[axis] for axis in dim.axes]), dim.extent, dim.is_static) for dim in dims]
    lanes, each = native_lanes([*values, store.load], context.target), cycles_per_point(context, values, reads)
    cycles = each * patch.points
    is_shared = patch.may_thread and threads.wants_threads(context, stage, cycles, all(dim.is_static for dim in dims))

    last, size = dims[-1], operations(values) + len(reads) + 1
    across = _transposed_dim(dims, reads)
    if _repeats_a_short_row(dims, reads, values, lanes) and last.extent * size <= _MOST_UNROLLED:
        # As many vectors as the row has elements bring it back to its start, so its pattern is hoisted.
        groups, group = stage.split(fuse(stage, [loop.handle for loop in loops[-2:]]), last.extent * lanes)
        vectors, lane = stage.split(group, lanes)
        stage.unroll(vectors)
        stage.vectorize(lane)
        if is_shared:
            threads.share(context, stage, [*loops[:-2], Loop(groups, -(-dims[-2].extent // lanes), dims[-2].is_static)])
        return
    if period := _period(last, reads):
        outer, inner = stage.split(loops.pop().handle, period)
        dims[-1:] = Dim(last.axes, -(-last.extent // period)), Dim(last.axes, period)
        loops += [Loop(outer, dims[-2].extent, last.is_static), Loop(inner, period)]
    is_short = len(dims) > 1 and (period or last.is_static) and dims[-1].extent < min(lanes, dims[-2].extent)
    if is_short and dims[-1].extent * size <= _MOST_UNROLLED and (dims[-1].extent <= lanes // 2 or across is not None):
        stage.unroll(loops.pop().handle)  # so the lanes run across rows
        each *= dims[-1].extent
    elif across is not None and not period and size * 16 <= _MOST_UNROLLED * 2:
        loops = _tile_transpose(context, patch, loops, across, lanes, BYTES[values[0].dtype])
        if is_shared:
            threads.share(context, stage, loops)
        return

    if patch.may_thread and stage in context.outputs and not is_short:
        _stream_if_large(context, patch, store, reads)
    if (onward := _continuing_dim(dims, reads)) is not None and not is_short and not period and not patch.may_thread:
        loops.insert(-1, loops.pop(onward))
        arrange(stage, [loop.handle for loop in loops])
        stage.vectorize(loops[-1].handle)
        return
    vector, rows = loops.pop(), None
    if loops and not is_short and not period and _shares_rows(dims[-2], reads) and 4 * size <= _MOST_UNROLLED:
        count = context.choose(stage, "stencil rows", [4, 2, 8, 1])
        outer, rows = stage.split(loops[-1].handle, count)
        loops[-1] = Loop(outer, -(-loops[-1].trips // count), loops[-1].is_static)
    jobs = 1
    for loop in loops:
        jobs *= loop.trips if loop.is_static else 1
    if (
        is_shared
        and jobs < context.threads * threads.JOBS_PER_THREAD
        and (not loops or vector.trips * each > threads.WORTH_THREADS)
    ):
        part = max(threads.grain(each) // (4 if vector.is_static else 1), 4 * lanes)
        outer, inner = stage.split(vector.handle, part)
        loops.append(Loop(outer, -(-vector.trips // part), vector.is_static))
        vector = Loop(inner, part)
    if rows is not None:
        arrange(stage, [*[loop.handle for loop in loops], vector.handle, rows])
        stage.unroll(rows)
    indirect = [read for read in reads if read.offset.flags & DATA and read.moves_with(last.axes)]
    is_gather = bool(indirect) and all(read.stride(last.last) is None for read in indirect)
    is_light = size + operations([read.offset for read in indirect]) <= 8
    prefers_scalar = is_gather and is_light and not context.target.has("avx512f")
    if context.choose(stage, "vectorize", [not prefers_scalar, prefers_scalar] if is_gather else [True]):
        stage.vectorize(vector.handle)
    if is_shared:
        threads.share(context, stage, loops)


def _repeats_a_short_row(dims: list[Dim], reads: list[Access], values: Sequence[Node], lanes: int) -> bool:
    """Whether only a broadcast row, such as a value for each color, keeps the last two dims from being one."""
    if len(dims) < 2 or not dims[-1].is_static or dims[-1].extent >= lanes or dims[-2].extent < 16 * lanes:
        return False
    outer, inner = dims[-2].last, dims[-1].axes[0]
    is_regular = all(read.runs_through(outer, inner) or not read.moves_with(dims[-2].axes) for read in reads)
    is_dense = all(read.step(dims[-1].last) in (0, 1) for read in reads)
    return is_regular and is_dense and not uses_as_value(values, dims[-2].axes)


def _transposed_dim(dims: list[Dim], reads: list[Access]) -> int | None:
    """The dim along which some read is contiguous, if it is scattered along the last."""
    for read in reads:
        if (read.step(dims[-1].last) or 0) > 2:
            for position, dim in enumerate(dims[:-1]):
                if read.step(dim.last) == 1:
                    return position
    return None


def _continuing_dim(dims: list[Dim], reads: list[Access]) -> int | None:
    """An outer dim along which a read goes on from a short last one, as when a matrix is cut into panels."""
    last = dims[-1]
    if len(reads) != 1 or reads[0].step(last.last) != 1 or last.extent * reads[0].itemsize > 4 * CACHE_LINE:
        return None
    return next((position for position, dim in enumerate(dims[:-2]) if reads[0].step(dim.last) == last.extent), None)


def _stream_if_large(context: Context, patch: Patch, store: Access, reads: list[Access]) -> None:
    written = patch.points * store.itemsize
    moved = written + sum({each.buffer: nominal_bytes(each.buffer) for each in reads}.values())
    pays = moved >= LAST_CACHE and written >= LAST_CACHE // 4
    if written >= LAST_CACHE // 16 and context.choose(patch.stage, "stream", [pays, not pays]):
        patch.stage.stream()


def _shares_rows(dim: Dim, reads: list[Access]) -> bool:
    """Whether the next row along `dim` reads some of the same elements, as in a stencil."""
    places = {(read.buffer, read.offset) for read in reads}
    return any(
        (stride := read.stride(dim.last)) not in (None, ZERO) and (read.buffer, ix.add(read.offset, stride)) in places
        for read in reads
    )


def _period(dim: Dim, reads: list[Access]) -> int | None:
    """A split by which every read moves evenly along `dim`, if one that repeats or reshapes it does not now."""
    divisors = {divisor for read in reads if read.stride(dim.last) is None for divisor in read.divisors(dim.last)}
    least = min(divisors, default=1)
    return (
        least if 1 < least <= dim.extent // 2 and len(dim.axes) == 1 and all(d % least == 0 for d in divisors) else None
    )


def _tile_transpose(
    context: Context, patch: Patch, loops: list[Loop], across: int, lanes: int, itemsize: int
) -> list[Loop]:
    """Squares that are transposed in registers, in blocks that use up each cache line on both sides."""
    stage, rows, columns = patch.stage, loops[across], loops[-1]
    line = CACHE_LINE // itemsize
    side = context.choose(stage, "square", [max(16 // itemsize, 4), min(line, 16)])
    is_narrow = columns.is_static and columns.trips <= 2 * line
    # Rows that all fall into the same cache sets evict each other, so each line is then written in one go.
    usual = max(line, lanes) if columns.trips * itemsize % 1024 == 0 else max(lanes, side)
    width = context.choose(stage, "square width", [columns.trips if is_narrow else usual, lanes, max(line, lanes)])
    height, span = context.choose(
        stage, "block", [(4 * line, 4 * line), (line, 4 * line), (4 * line, line), (line, 64 * line), (64 * line, line)]
    )
    row_block, row_rest = stage.split(rows.handle, max(height, side))
    column_block, column_rest = stage.split(columns.handle, max(span, width))
    row_outer, row_inner = stage.split(row_rest, side)
    column_outer, column_inner = stage.split(column_rest, width)
    outer = loops[:across] + loops[across + 1 : -1]
    outer += [
        Loop(row_block, -(-rows.trips // height), rows.is_static),
        Loop(column_block, -(-columns.trips // span), columns.is_static),
    ]
    arrange(stage, [*[loop.handle for loop in outer], column_outer, row_outer, row_inner, column_inner])
    stage.unroll(row_inner)
    stage.vectorize(column_inner)
    return outer
