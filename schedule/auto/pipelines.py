"""Row pipelines: producers run inside their reader's outer loops, so what passes between them stays in cache.

This covers softmax and the norms, attention, whose score matrix never exists, and stencils.
"""

import math
from dataclasses import dataclass, field

from schedule.auto.accesses import extent_of, is_static
from schedule.auto.context import Context
from schedule.steps.stage import Stage
from te.dtypes import BYTES
from te.ir import index as ix
from te.ir.nodes import DATA, Axis, Load
from te.ir.walk import loads


@dataclass
class Member:
    """A stage, and how it follows the leading axes of the pipeline's last stage."""

    stage: Stage
    images: list[Axis]  # its own axis for each of those, as far as it follows them
    halos: list[bool] = field(default_factory=list)  # whether neighbors are read along that axis

    def points(self, depth: int) -> int:
        """Its elements for one point of the first `depth` axes."""
        return math.prod(extent_of(axis) for axis in self.stage.op.axes if axis not in self.images[:depth])

    def bytes(self, depth: int) -> int:
        return self.points(depth) * sum(BYTES[buffer.dtype] for buffer in self.stage.buffers)

    def terms(self) -> int:
        return math.prod(map(extent_of, self.stage.op.reduce_axes))


def followers(context: Context, root: Stage, candidates: list[Stage]) -> list[Member]:
    """`root`, then each candidate that only members read and that follows at least one axis. Readers come first."""
    leading = [axis for axis in root.op.axes if axis.hi > 0]
    members = {root: Member(root, leading, [False] * len(leading))}
    wanted = {context.schedule.producer(load.buffer) for load in _reads(context, root)}
    for stage in candidates:
        if not wanted:
            break
        if stage in wanted:
            wanted.remove(stage)
            if all(reader in members for reader in context.readers[stage]) and (
                member := _follow(context, stage, members)
            ):
                members[stage] = member
                wanted |= {context.schedule.producer(load.buffer) for load in _reads(context, stage)}
    return list(members.values())


def _reads(context: Context, stage: Stage) -> list[Load]:
    return [load for load in loads(context.values(stage)) if not context.schedule.producer(load.buffer).is_input]


def _follow(context: Context, stage: Stage, members: dict[Stage, Member]) -> Member | None:
    uses = [
        (members[reader], load)
        for reader in context.readers[stage]
        for load in _reads(context, reader)
        if load.buffer in stage.buffers
    ]
    member = Member(stage, [])
    for depth in range(min((len(reader.images) for reader, _ in uses), default=0)):
        places, has_halo = set(), False
        for reader, load in uses:
            axis = reader.images[depth]
            moving = [n for n, index in enumerate(load.indices) if axis in index.free]
            if len(moving) != 1:
                return member if member.images else None
            index = load.indices[moving[0]]
            reach = ix.combine(((index, 1), (axis, -(ix.coefficient_of(index, axis) or 0))))
            if reach.flags & DATA or reach.hi - reach.lo > 16 or axis in reach.free:
                return member if member.images else None
            places.add(moving[0])
            has_halo |= index is not axis or reader.halos[depth]
        if len(places) != 1 or (image := stage.op.axes[places.pop()]) in member.images:
            break
        member.images.append(image)
        member.halos.append(has_halo)
    return member if member.images else None


def best_depth(context: Context, members: list[Member], has_tiles: bool) -> int:
    """How many leading axes the pipeline's outer loops take: the depth that keeps the most data in cache. 0 is none."""
    root, best, best_saving = members[0], 0, 0.0
    deepest = max((len(member.images) for member in members[1:]), default=0)
    for depth in range(deepest, 0, -1):
        inside = at_depth(members, depth)[1:]
        if not inside:
            continue
        saving: float = sum(member.bytes(0) for member in inside)
        if sum(member.bytes(depth) for member in inside) > context.target.l2_bytes // 2 or not all(
            is_static(axis) for member in inside for axis in member.images[depth:]
        ):
            saving /= 8
        if any(member.halos[depth - 1] for member in inside):
            saving *= 0.9
        jobs = math.prod(map(extent_of, root.images[:depth]))
        if saving > best_saving and (
            jobs >= context.threads * (64 if has_tiles and depth > 1 else 2)
            or not has_tiles
            and jobs >= context.threads
        ):
            best, best_saving = depth, saving
    return best


def at_depth(members: list[Member], depth: int) -> list[Member]:
    """The members that follow the first `depth` axes, with neighbors read along the last of them at most."""
    return [member for member in members if len(member.images) >= depth]
