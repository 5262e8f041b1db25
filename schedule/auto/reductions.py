"""Reductions: a register tile from the cost model, cache blocks around it, packed operands, and a fused epilogue."""

import math
from dataclasses import dataclass

from schedule.auto import threads
from schedule.auto.accesses import nominal_bytes
from schedule.auto.context import LAST_CACHE, Context, Dim, Patch, arrange, fuse
from schedule.auto.problems import host_axes, state_problem
from schedule.auto.threads import Loop
from schedule.auto.tiles import MOST_UNROLLED, Operand, Tile, best_tiles
from schedule.lowering.joining import TERMS
from schedule.lowering.widths import REGISTERS_PER_STEP
from schedule.steps.loops import origins
from schedule.steps.stage import Stage
from te import IterVar
from te.expr import wrap_axis
from te.hoisting import is_rectangular
from te.ir.nodes import Axis
from te.ir.walk import loads
from te.ops import tensor_of

_CANDIDATES = 16
_MANY_TERMS = 128
_FEWEST_PANELS = 4  # so that packing reads several cache lines of each row at a time
_TERMS_PER_LANE = 128  # in one block of a long float sum
_BLOCKS_PER_LEVEL = 64


@dataclass
class Pack:
    """A packed operand, and the axes of the patch's stage with which it changes. The caller places and schedules it."""

    stage: Stage
    axes: frozenset[Axis]
    panel_axes: int  # how many of its leading axes say which panel
    is_panel: bool = True  # if not, it holds the rows' scalars, which every panel uses


class Reduction:
    """Schedules a reduction tile by tile inside `patch`: that of its own stage, or of the epilogue that reads it."""

    def __init__(self, context: Context, stage: Stage, patch: Patch) -> None:
        self.context, self.stage, self.patch, self.host = context, stage, patch, patch.stage
        self.problem = problem = state_problem(context, stage, patch)
        self.fixed, self.packs = problem.fixed, list[Pack]()
        tiles = best_tiles(problem, _CANDIDATES)
        tile = context.choose(self.stage, "tile", tiles)
        dims = [dim for dim in problem.dims if not tile.row_dim or set(dim.axes).isdisjoint(tile.row_dim.axes)]
        order = list(self.patch.loops)
        self.dims = sorted([*self.fixed, *dims, *filter(None, [tile.row_dim])], key=lambda dim: order.index(dim.last))
        self.cycles = tile.cycles * math.prod(dim.extent for dim in self.fixed)
        self.loops = {dim: fuse(self.host, [self.patch.loops[axis] for axis in dim.axes]) for dim in self.dims}
        self.inner = self.loops if self.host is self.stage else self._mirror()
        handles = dict(zip(self.axes, self.stage.op.reduce_axis))
        self.reduced = {dim: fuse(self.stage, [handles[axis] for axis in dim.axes]) for dim in problem.reduced}
        is_static = all(dim.is_static for dim in self.dims + problem.reduced)
        self.is_shared = self.patch.may_thread and threads.wants_threads(context, self.host, self.cycles, is_static)
        self._tile(tile)

    @property
    def axes(self) -> list[Axis]:
        return [axis for dim in self.problem.reduced for axis in dim.axes]

    def _mirror(self) -> dict[Dim, IterVar]:
        """The loops of the reduction that match the epilogue's. Merged axes need a stage that has them as one."""
        pairs = host_axes(self.context, self.stage, self.host).items()
        own = {host: wrap_axis(axis) for axis, host in pairs if isinstance(axis, Axis)}
        if all(len(dim.axes) == 1 for dim in self.dims):
            return {dim: own[dim.last] for dim in self.dims}
        original = self.stage
        arrange(original, [*[own[axis] for dim in self.dims for axis in dim.axes], *original.op.reduce_axis])
        fused = {dim: fuse(original, [own[axis] for axis in dim.axes]) for dim in self.dims}
        spatial = [loop for loop in original.loops if not loop.is_reduction]
        self.stage = self.context.schedule[self.context.schedule.cache_write(original.tensor, "tile")]
        original.compute_inline()
        return {dim: self.stage.op.axis[spatial.index(loop.node)] for dim, loop in fused.items()}

    def _tile(self, tile: Tile) -> None:
        stage, host, problem = self.stage, self.host, self.problem
        is_dot = tile.lane_dim in self.reduced
        width = tile.vectors * problem.lanes
        sizes = {dim: size for dim, size in ((tile.row_dim, tile.rows), (tile.lane_dim, width)) if dim in self.loops}
        outer = {dim: Loop(loop, dim.extent, dim.is_static) for dim, loop in self.loops.items()}
        cells: dict[Dim, IterVar] = {}
        for dim, size in sizes.items():
            block, cells[dim] = host.split(self.loops[dim], size)
            outer[dim] = Loop(block, -(-dim.extent // size), dim.is_static)
        own = dict(self.inner) if host is not stage else cells
        if host is not stage and tile.packed:
            _, own[tile.lane_dim] = stage.split(own[tile.lane_dim], width)
        terms = [self.reduced[dim] for dim in sorted(problem.reduced, key=lambda d: d in (tile.lane_dim, tile.window))]
        joined: list[IterVar] = []  # terms that are unrolled inside the lanes, to be joined
        if problem.is_of_bytes and tile.packed and not tile.window:
            terms[-1], *joined = stage.split(terms[-1], TERMS)
        for position in tile.packed:
            self._pack(problem.operands[position], terms, [own[tile.lane_dim], *joined])
        if tile.row_dim and (scalars := self._far_scalars(tile)):
            if host is not stage:
                _, own[tile.row_dim] = stage.split(own[tile.row_dim], tile.rows)
            self._pack(scalars, terms, [own[tile.row_dim]]).is_panel = False

        jobs, rest, panel = self._blocks(tile, outer, width)
        passes = self._passes(tile, terms, rest)
        terms = self._shorten_sums(terms, tile, width if is_dot else 1)
        tile_loops = [own[dim] for dim in sizes]
        if is_dot:
            lane = terms.pop()
            if problem.is_in_pairs and tile.lane_dim.extent >= 8 * width:
                step, pair = stage.split(lane, 2 * width)
                *joined, lane = stage.split(pair, width)
                terms.append(step)
            elif tile.rows > 1 or tile.vectors < REGISTERS_PER_STEP:
                step, lane = stage.split(lane, width)
                terms.append(step)
            tile_loops.append(lane)
        elif problem.is_in_pairs and not passes and not tile.window:
            terms[-1], *joined = stage.split(terms[-1], 2)
        for loop in joined:
            stage.unroll(loop)
        around = [*[loop.handle for loop in jobs], *passes, *[loop.handle for loop in rest]]
        if host is stage:
            arrange(stage, [*around, *terms, *tile_loops, *joined])
        else:
            arrange(host, [*around, *cells.values()])
            arrange(stage, [*terms, *tile_loops, *joined])
            stage.compute_at(host, around[-1])
            self._mark(host, tile, cells)
        self._mark(
            stage, tile, {**{dim: own[dim] for dim in sizes}, **({tile.lane_dim: tile_loops[-1]} if is_dot else {})}
        )
        self._unroll_window(tile, terms)
        self._share(jobs, [] if passes else rest, panel)

    def _mark(self, stage: Stage, tile: Tile, loops: dict[Dim, IterVar]) -> None:
        for dim, loop in loops.items():
            (stage.vectorize if dim is tile.lane_dim else stage.unroll)(loop)

    def _far_scalars(self, tile: Tile) -> Operand | None:
        """An operand of the rows that takes a new cache line for every term, and is reused enough to pack as well."""
        problem = self.problem
        if not self.patch.may_thread or tile.lane_dim in self.reduced or tile.window or problem.terms < _MANY_TERMS:
            return None
        for operand in problem.operands:
            is_scalar = operand.moves_with(tile.row_dim) and not operand.moves_with(tile.lane_dim)
            if is_scalar and operand.can_pack and (operand.step(problem.reduced[-1].last) or 0) >= 16:
                pays = tile.lane_dim.extent >= 2 * _MANY_TERMS
                return operand if self.context.choose(self.stage, "pack rows", [pays, not pays]) else None
        return None

    def _pack(self, operand: Operand, terms: list[IterVar], innermost: list[IterVar]) -> Pack:
        """Lay the operand out in the order of its use: panel by panel, term by term, lane by lane."""
        stage = self.stage
        (read,) = [load for load in loads(stage.values) if load.buffer is operand.load.buffer]
        whole = stage.reduction
        assert whole is not None
        roots = origins(stage.relations, stage.op.axes + stage.op.reduce_axes)
        used = {axis for axis in stage.op.axes if axis in read.free}
        used |= {root for root, axis in zip(stage.op.reduce_axes, whole.axes) if axis in read.free}
        panels = [
            wrap_axis(loop)
            for loop in stage.loops
            if roots[loop] & used and not loop.is_reduction and loop is not innermost[0].node
        ]
        layout = [*panels, *[loop for loop in terms if roots[loop.node] & used], *innermost]
        packed = self.context.schedule.cache_read(tensor_of(read.buffer), "packed", [stage.tensor], layout=layout)
        pack = Pack(
            self.context.schedule[packed],
            frozenset(a for a in self.host.op.axes if a in operand.load.free),
            len(panels),
        )
        if operand.is_constant:
            self.context.constants.add(pack.stage)
        self.packs.append(pack)
        return pack

    def _blocks(self, tile: Tile, outer: dict[Dim, Loop], width: int) -> tuple[list[Loop], list[Loop], bool]:
        """The loops over tiles: those that fix a block of panels, those inside it, and whether there are panels.

        A panel is what one column of tiles reads of the operands that its rows share. A block of them stays in cache.
        """
        problem, target = self.problem, self.context.target
        if tile.lane_dim not in outer:
            return list(outer.values()), [], False
        vectors = [operand for operand in problem.operands if operand.moves_with(tile.lane_dim)]
        shared = [each for each in vectors if not all(each.moves_with(dim) for dim in self.dims) or each.is_constant]
        columns = outer.pop(tile.lane_dim)
        is_streaming = problem.is_streaming and not tile.packed
        if not is_streaming and (not shared or problem.terms < 32):
            return [*outer.values()], [columns], False
        batch = [dim for dim in outer if dim in self.fixed or any(each.moves_with(dim) for each in shared or vectors)]
        if is_streaming:  # then it is the results that stay in cache
            rows = math.prod(dim.extent for dim in outer if dim not in batch)
            fit = (target.l1_bytes // 2 if rows == 1 else target.l2_bytes // 4) // (rows * width * 4)
        else:
            itemsize = sum(source.itemsize for operand in shared for source in operand.sources[:1])
            panel = max(width * itemsize * problem.terms, 1)
            fit = max(target.l2_bytes // 4 // panel, min(target.l2_bytes // 2 // panel, _FEWEST_PANELS))
            if panel * columns.trips <= 2 * target.l2_bytes and any(map(self._is_scattered, problem.operands)):
                fit = columns.trips  # panels stream well from further away, and the rows' windows do not
        fit = min(max(fit, 1), columns.trips)
        batches = math.prod(outer[dim].trips for dim in batch)
        if self.is_shared and (is_streaming or self._fresh_panels()):
            wanted = self.context.threads * (1 if is_streaming else 4)
            fit = min(fit, max(columns.trips * batches // wanted, 1))
        count = -(-columns.trips // fit)
        count += -count % self.context.threads if self.is_shared and count > 1 and batches == 1 else 0
        fit = -(-columns.trips // count) if columns.is_static else fit
        fit = self.context.choose(
            self.stage, "panels", [fit, *[n for n in (1, 2, 4, 8, 16) if n < columns.trips], columns.trips]
        )
        block, inside = self.host.split(columns.handle, fit)
        jobs = [*[outer[dim] for dim in batch], Loop(block, -(-columns.trips // fit), columns.is_static)]
        others = [loop for dim, loop in outer.items() if dim not in batch]
        rest = [Loop(inside, fit), *others] if is_streaming else [*others, Loop(inside, fit)]
        return jobs, rest, not is_streaming

    def _is_scattered(self, operand: Operand) -> bool:
        """Whether an operand is too large for the second cache, and is read in short runs."""
        *outer, last = self.problem.reduced
        is_large = any(nominal_bytes(each.buffer) > self.problem.target.l2_bytes for each in operand.sources)
        return is_large and bool(outer) and last.extent < 16 and not operand.is_constant

    def _passes(self, tile: Tile, terms: list[IterVar], rest: list[Loop]) -> list[IterVar]:
        """Cut a long reduction into passes over the results: to stream rows in order, or to keep a panel in cache."""
        problem = self.problem
        if self.host is not self.stage or not rest or tile.lane_dim in self.reduced or tile.window or self.fixed:
            return []
        first = problem.reduced[0]
        if not all(map(is_rectangular, self.axes)):
            return []
        inner = problem.terms // first.extent
        if problem.is_streaming and not tile.packed and rest[0].trips > 1:
            # Memory serves fewer streams at a time than the last cache does.
            size = max(nominal_bytes(source.buffer) for operand in problem.operands for source in operand.sources)
            usual = 16 if tile.rows > 1 else 32 if size <= LAST_CACHE // 2 else 8
            depth = self.context.choose(self.stage, "pass", [usual, 8, 16, 32, 64])
        elif tile.row_dim and is_too_deep(self.context, problem.terms):
            depth = self.context.choose(self.stage, "pass", [1024, 256, 512, 2048])
        else:
            return []
        outer, terms[0] = self.stage.split(terms[0], max(depth // inner, 1))
        return [outer]

    def _shorten_sums(self, terms: list[IterVar], tile: Tile, width: int) -> list[IterVar]:
        """Blocks within blocks, so that no accumulator adds up more than a few hundred terms."""
        whole = self.stage.reduction
        assert whole is not None
        first = terms[0]
        dim = next((dim for dim, loop in self.reduced.items() if loop is first), None)
        if dim is None or whole.combiner.name != "sum" or whole.combiner.left[0].dtype != "float32":
            return terms
        if any(not is_rectangular(axis) for axis in dim.axes):
            return terms
        length = self.problem.terms // width if dim.is_static else math.inf
        has_reuse = tile.row_dim is not None
        if length <= _TERMS_PER_LANE * (32 if has_reuse else 4):
            return terms
        block = max(_TERMS_PER_LANE * (8 if has_reuse else 1) * width * dim.extent // self.problem.terms, 32)
        outer, inner = self.stage.split(first, block)
        is_huge = length > _TERMS_PER_LANE * _BLOCKS_PER_LEVEL * 4 and not has_reuse
        return [*(self.stage.split(outer, _BLOCKS_PER_LEVEL) if is_huge else [outer]), inner, *terms[1:]]

    def _unroll_window(self, tile: Tile, terms: list[IterVar]) -> None:
        """Write out the innermost reduction loops while the code stays small and the registers suffice."""
        problem = self.problem
        size = tile.rows * tile.vectors * problem.operations
        is_tight = tile.row_dim is not None and tile.rows * tile.vectors > problem.target.vector_registers // 2
        if tile.window:
            self.stage.unroll(self.reduced[tile.window])
        elif tile.lane_dim not in self.reduced and self.context.choose(self.stage, "unroll", [not is_tight, is_tight]):
            for dim, loop in list(self.reduced.items())[::-1]:
                size *= dim.extent
                if not dim.is_static or size > MOST_UNROLLED or all(loop is not term for term in terms):
                    return
                self.stage.unroll(loop)

    def _fresh_panels(self) -> list[Pack]:
        """The packed panels that each call makes anew."""
        return [pack for pack in self.packs if pack.is_panel and pack.stage not in self.context.constants]

    def _share(self, jobs: list[Loop], rest: list[Loop], has_panels: bool) -> None:
        """Pack a block of panels in the job that uses it, if there are jobs enough. Otherwise pack all beforehand."""
        context, host = self.context, self.host
        fresh = self._fresh_panels()
        count = math.prod(loop.trips for loop in jobs)
        is_local = (
            has_panels
            and fresh
            and self.patch.may_thread
            and self.patch.repeats == 1
            and (not self.is_shared or count >= context.threads)
        )
        if is_local and (not self.is_shared or threads.is_balanced(context, count) or count > 2 * context.threads):
            for pack in fresh:
                pack.stage.compute_at(host, jobs[-1].handle)
            rest = []
        if self.is_shared:
            threads.share(context, host, jobs + rest)


def is_too_deep(context: Context, terms: int) -> bool:
    """Whether one panel of this many terms overflows the second cache."""
    return terms * 2 * context.target.vector_bytes > context.target.l2_bytes
