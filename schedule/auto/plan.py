"""Applies the rules to a whole declaration: inline, then form pipelines from the outputs back, then tile each stage."""

import math
from dataclasses import dataclass
from typing import Any

from schedule.auto import pipelines, threads
from schedule.auto.accesses import accesses_of, extent_of, is_static, operations
from schedule.auto.context import Chooser, Context, Patch, arrange, contiguous_dims, fuse
from schedule.auto.fusion import find_constants, inline_stages
from schedule.auto.pipelines import Member
from schedule.auto.pointwise import cycles_per_point, schedule_pointwise
from schedule.auto.programs import schedule_program
from schedule.auto.reductions import Pack, Reduction, epilogue_read, is_too_deep
from schedule.auto.threads import Loop
from schedule.lowering.widths import native_lanes
from schedule.steps.schedule import Schedule, create_schedule
from schedule.steps.stage import Stage
from schedule.target import Target, thread_count
from te.expr import wrap_axis
from te.hoisting import is_rectangular
from te.ir.nodes import Axis
from te.ir.walk import loads
from te.ops import ProgramOp

_SHORT_ROW = 24
_TILED_ROWS = 48  # a multiple of every likely tile's height and width
_TERMS_PER_JOB = 1 << 14


def plan(outputs: Any, target: Target, chooser: Chooser | None = None) -> Schedule:
    """The rules' schedule. `chooser(name, options)` may overrule each decision; the first option is the default."""
    context = Context(create_schedule(outputs), target, thread_count(), chooser)
    schedule = context.schedule
    for stage in list(schedule.stages):
        _factor_for_threads(context, stage)
    stages = schedule.needed_for(context.outputs)
    find_constants(context, stages)
    inline_stages(context, stages)
    Planner(context, [stage for stage in stages[::-1] if not stage.is_input and not stage.is_inlined]).run()
    return schedule


def _factor_for_threads(context: Context, stage: Stage) -> None:
    """A long reduction with few results gets partial results, which threads can share."""
    whole = stage.reduction
    if not whole or not whole.axes or not all(map(is_rectangular, whole.axes)) or context.schedule.scan_of(stage):
        return
    points, terms = math.prod(map(extent_of, stage.op.axes)), math.prod(map(extent_of, whole.axes))
    is_long = terms * points >= 8 * _TERMS_PER_JOB or not all(map(is_static, whole.axes))
    if context.threads == 1 or not is_long or points > 64 * context.threads or not all(map(is_static, stage.op.axes)):
        return
    reads = accesses_of(whole.sources)
    dims = contiguous_dims({axis: extent_of(axis) for axis in whole.axes}, reads, [*whole.sources, whole.where])
    is_row_wise = any(read.step(dims[-1].last) == 1 for read in reads)
    if points >= 4 * context.threads and is_row_wise or points == context.threads and is_row_wise:
        return
    handles = dict(zip(whole.axes, stage.op.reduce_axis))
    first = next((dim for dim in dims if dim.extent > 1), dims[0])
    part = max(_TERMS_PER_JOB * first.extent // (terms * (1 if is_row_wise else points)), 1)
    part = max(part, first.extent // 1024 + -(first.extent // 1024) % 64) if part > 64 else part
    outer, _ = stage.split(fuse(stage, [handles[axis] for axis in first.axes]), part)
    context.schedule.rfactor(stage.tensor, outer)


@dataclass
class Planner:
    context: Context
    pending: list[Stage]  # readers first

    def run(self) -> None:
        context = self.context
        self.done: set[Stage] = set()
        for position, stage in enumerate(self.pending):
            if stage in self.done:
                continue
            if isinstance(stage.op, ProgramOp):
                schedule_program(context, stage)
            elif stage in context.constants and not stage.op.reduce_axes:
                self._prepare(stage)
            elif context.schedule.scan_of(stage):
                self._place_packs(self._tile(Patch.whole(stage, is_one_step=True)))
            elif stage.is_compute:
                self._pipeline(stage, self.pending[position + 1 :])

    def _is_free(self, stage: Stage) -> bool:
        """Whether the stage can move into a reader's loops."""
        context = self.context
        return stage.is_compute and not (
            stage.owner or stage in self.done or stage in context.outputs or stage in context.constants
        )

    def _prepare(self, stage: Stage) -> None:
        """It runs once, so compile time matters more than run time."""
        points, axes = math.prod(map(extent_of, stage.op.axes)), stage.op.axis
        if axes and points * operations(self.context.values(stage)) > 1 << 20:
            schedule_pointwise(self.context, Patch.whole(stage))
        elif axes and points > 1 << 18:
            stage.parallel(axes[0])

    def _reduction_under(self, stage: Stage) -> Stage | None:
        """The reduction whose epilogue `stage` is: the largest of those that it alone reads, element by element."""
        context, schedule = self.context, self.context.schedule
        if stage.op.reduce_axes:
            return None
        found = []
        for source in dict.fromkeys(schedule.producer(load.buffer) for load in loads(context.values(stage))):
            is_alone = self._is_free(source) and context.readers[source] == [stage]
            if is_alone and source.op.reduce_axes and schedule.scan_of(source) is schedule.scan_of(stage):
                terms = math.prod(map(extent_of, source.op.reduce_axes))
                if epilogue_read(context, source, stage) and not self._needs_passes(source, terms):
                    found.append((terms, source))
        return max(found, key=lambda pair: pair[0])[1] if found else None

    def _needs_passes(self, stage: Stage, terms: int) -> bool:
        """A reduction that goes over its results several times has no moment at which a tile is final."""
        reads = accesses_of(self.context.values(stage))
        is_row_wise = any(read.step(stage.reduction.axes[-1]) == 1 for read in reads)  # type: ignore[union-attr]
        return is_too_deep(self.context, terms) if self._has_reuse(stage) else terms > 64 and not is_row_wise

    def _has_reuse(self, stage: Stage) -> bool:
        """Whether a register tile would save loads: two axes each leave alone some operand that the reduction moves."""
        whole = stage.reduction
        if not whole:
            return False
        moving = [load for load in loads(whole.sources) if not load.free.isdisjoint(whole.axes)]
        idle = [frozenset(a for a in stage.op.axes if a.hi > 0 and a not in load.free) for load in moving]
        return len(set(filter(None, idle))) > 1

    def _tile(self, patch: Patch) -> list[Pack]:
        """Schedule a patch, and with it the reduction whose epilogue it is."""
        stage = patch.stage
        source = stage if stage.op.reduce_axes else self._reduction_under(stage) if patch.loops else None
        self.done.add(stage)
        if source is None:
            schedule_pointwise(self.context, patch)
            return []
        self.done.add(source)
        reduction = Reduction(self.context, source, patch)
        reduction.schedule()
        return reduction.packs

    def _place_packs(self, packs: list[Pack]) -> None:
        for pack in packs:
            patch = Patch.whole(pack.stage)
            if pack.stage in self.context.constants:
                self._prepare(pack.stage)
                continue
            if pack.is_placed:
                patch.may_thread = False
                patch.blocks = dict.fromkeys(pack.stage.op.axes[: pack.outer], 0)
            schedule_pointwise(self.context, patch)

    def _pipeline(self, root: Stage, earlier: list[Stage]) -> None:
        context = self.context
        free = (stage for stage in earlier if self._is_free(stage) and not context.schedule.scan_of(stage))
        members = pipelines.followers(context, root, free) if root not in context.constants else []  # type: ignore[arg-type]
        own = self._reduction_under(root)
        has_tiles = any(self._has_reuse(member.stage) for member in members)
        others = [member for member in members if member.stage is not own]
        depth = pipelines.best_depth(context, others, has_tiles) if len(others) > 1 else 0
        depth = context.choose(root, "pipeline", [depth, 0])
        if not depth:
            self._place_packs(self._tile(Patch.whole(root)))
            return
        members = pipelines.at_depth(members, depth)
        has_tiles = any(self._has_reuse(member.stage) for member in members)
        rows = members[0].images[depth - 1]
        cycles = sum(self._cycles(member) for member in members)
        is_fixed = all(
            is_static(axis) for member in members for axis in member.stage.op.axes + member.stage.op.reduce_axes
        )
        is_shared = threads.wants_threads(context, root, cycles, is_fixed)
        outer = [Loop(wrap_axis(axis), extent_of(axis), is_static(axis)) for axis in members[0].images[: depth - 1]]
        is_short = not has_tiles and self._has_short_rows(members, depth)
        block = self._block(members, depth, has_tiles, is_short, math.prod(loop.trips for loop in outer), is_shared)
        blocks, inside = root.split(wrap_axis(rows), block)
        outer.append(Loop(blocks, -(-extent_of(rows) // block), is_static(rows)))
        arrange(
            root,
            [
                *[loop.handle for loop in outer],
                *[wrap_axis(loop) for loop in root.loops[root.loops.index(inside.node) :]],
            ],
        )
        if is_short:
            self._across_rows(members, depth, inside)
            packs = []
        else:
            packs = self._attach(members, depth, block, outer, inside)
        self._share(root, members[0].images[:depth], outer, packs, cycles, is_shared)

    def _cycles(self, member: Member) -> float:
        whole, context = member.stage.reduction, self.context
        values = [context.inline(value) for value in (whole.sources if whole else member.stage.values)]
        each = 1 / 16 if self._has_reuse(member.stage) else cycles_per_point(context, values, accesses_of(values))
        return member.points(0) * member.terms() * each

    def _has_short_rows(self, members: list[Member], depth: int) -> bool:
        """Whether a row is too short to fill vectors, so that each lane should take a row of its own."""
        inner = [[a for a in m.stage.op.axes + m.stage.op.reduce_axes if a not in m.images[:depth]] for m in members]
        if not all(is_static(axis) for axes in inner for axis in axes) or any(any(m.halos[:depth]) for m in members):
            return False
        longest = max(math.prod(map(extent_of, axes)) for axes in inner)
        values = [value for member in members for value in self.context.values(member.stage)]
        lanes = native_lanes(values, self.context.target)
        is_last = members[0].images[depth - 1] is members[0].images[-1]
        fits = longest <= (2 * _SHORT_ROW if is_last else _SHORT_ROW) and longest * operations(values) <= 1500
        is_short = (
            fits
            and extent_of(members[0].images[depth - 1]) >= lanes
            and (longest % lanes or longest <= lanes or is_last)
        )
        return self.context.choose(members[0].stage, "rows across lanes", [bool(is_short), fits and not is_short])

    def _block(
        self, members: list[Member], depth: int, has_tiles: bool, is_short: bool, batches: int, is_shared: bool
    ) -> int:
        """The rows that go through the pipeline together."""
        context, root = self.context, members[0].stage
        extent = extent_of(members[0].images[depth - 1])
        if is_short:
            return native_lanes([value for member in members for value in context.values(member.stage)], context.target)
        row_bytes = max(sum(member.bytes(depth) for member in members), 1)
        if any(member.halos[depth - 1] for member in members):
            rows = max(context.target.l2_bytes // 4 // row_bytes, 8)
        elif has_tiles and members[0].points(depth) * 4 <= context.target.l1_bytes:
            rows = _TILED_ROWS
        else:
            rows = 1 << min(max(context.target.l1_bytes // 2 // row_bytes, 1), 1024).bit_length() - 1
        if is_shared and batches < context.threads * threads.JOBS_PER_THREAD:
            rows = min(rows, max(extent * batches // (context.threads * 2), 1))
        rows = context.choose(root, "rows", [rows, *[n for n in (rows // 4, rows // 2, rows * 2, rows * 4) if n]])
        return min(rows, extent) if is_static(members[0].images[depth - 1]) else rows

    def _across_rows(self, members: list[Member], depth: int, rows: Any) -> None:
        root = members[0].stage
        root.vectorize(rows)
        for member in members:
            stage = member.stage
            self.done.add(stage)
            for axis in stage.op.axes + stage.op.reduce_axes:
                if axis not in member.images[:depth] and axis.hi > 0:
                    stage.unroll(wrap_axis(axis))
            if stage is not root:
                stage.compute_at(root, rows)

    def _attach(
        self, members: list[Member], depth: int, block: int, outer: list[Loop], inside: Any
    ) -> list[tuple[Pack, int]]:
        """Place and tile each member. Returns their packs, each with the number of outer loops that it changes with."""
        root, packs = members[0].stage, []
        for member in members:
            stage, rows = member.stage, member.images[depth - 1]
            if stage in self.done:
                continue
            patch = Patch.whole(stage)
            for axis, has_halo in zip(member.images[:depth], member.halos):
                patch.extents[axis] = (block if axis is rows else 1) + 2 * has_halo
                patch.blocks[axis] = 0 if has_halo else patch.extents[axis]
                if patch.extents[axis] == 1:
                    patch.loops.pop(axis, None)
            patch.may_thread, patch.repeats = False, max(outer[-1].trips, 2)
            if stage is root and rows in patch.loops:
                patch.loops[rows] = inside
            elif stage is not root:
                stage.compute_at(root, outer[-1].handle)
            for pack in self._tile(patch):
                used = [n + 1 for n, axis in enumerate(member.images[:depth]) if axis in pack.axes]
                packs.append((pack, max(used, default=0)))
        return packs

    def _share(
        self, root: Stage, axes: list[Axis], outer: list[Loop], packs: list, cycles: float, is_shared: bool
    ) -> None:
        """A pack that serves all blocks of one batch is made by the thread that runs them, if batches are enough."""
        context = self.context
        batches = math.prod(loop.trips for loop in outer[:-1] if loop.is_static)
        is_by_batch = len(outer) > 1 and (not is_shared or threads.is_balanced(context, batches))
        shared = outer
        for pack, depth in packs:
            if pack.stage in context.constants:
                continue
            source_is_member = any(context.schedule.producer(b).computed_at for b in _sources(context, pack.stage))
            if depth == len(outer) or source_is_member:
                pack.stage.compute_at(root, outer[-1].handle)
                pack.is_placed = True
            elif depth and is_by_batch:
                pack.stage.compute_at(root, outer[-2].handle)
                pack.is_placed, shared = True, outer[:-1]
        if is_shared:
            threads.share(context, root, shared, cycles)
        self._place_packs([pack for pack, _ in packs])


def _sources(context: Context, stage: Stage) -> list:
    return [load.buffer for load in loads(context.values(stage))]
