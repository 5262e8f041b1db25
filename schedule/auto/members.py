"""Which producers can run inside the outer loops of a stage, and inside how many of them."""

from dataclasses import dataclass, field

from schedule.auto.accesses import has_reuse, is_static, points_of
from schedule.auto.context import Context
from schedule.steps.stage import Stage
from te.dtypes import BYTES
from te.ir import index as ix
from te.ir.nodes import DATA, Axis, Load
from te.ir.walk import loads

_WIDEST_HALO = 16
_MOST_MEMBERS = 24


@dataclass
class Member:
    """A stage, and how it follows the leading axes of the pipeline's last stage."""

    stage: Stage
    images: list[Axis]  # its own axis for each of those, as far as it follows them
    halos: list[bool] = field(default_factory=list)  # whether neighbors are read along that axis

    def inner_axes(self, depth: int) -> list[Axis]:
        return [axis for axis in self.stage.op.axes if axis not in self.images[:depth]]

    def bytes(self, depth: int) -> int:
        """Its size for one point of the first `depth` axes."""
        return points_of(self.inner_axes(depth)) * sum(BYTES[buffer.dtype] for buffer in self.stage.buffers)


def followers(context: Context, root: Stage, earlier: list[Stage]) -> list[Member]:
    """`root`, then each earlier stage that only members read and that follows at least one axis. Readers come first."""
    leading = [axis for axis in root.op.axes if axis.hi > 0]
    members = {root: Member(root, leading, [False] * len(leading))}
    wanted = {context.schedule.producer(load.buffer) for load in _reads(context, root)}
    for stage in reversed(earlier):
        if not wanted or len(members) == _MOST_MEMBERS:
            break
        if stage not in wanted:
            continue
        wanted.remove(stage)
        is_private = context.is_free(stage) and all(reader in members for reader in context.readers[stage])
        if is_private and not context.schedule.scan_of(stage) and (member := _follow(context, stage, members)).images:
            members[stage] = member
            wanted |= {context.schedule.producer(load.buffer) for load in _reads(context, stage)}
    return list(members.values())


def _reads(context: Context, stage: Stage) -> list[Load]:
    return [load for load in loads(context.values(stage)) if not context.schedule.producer(load.buffer).is_input]


def _follow(context: Context, stage: Stage, members: dict[Stage, Member]) -> Member:
    readers = [members[reader] for reader in context.readers[stage]]
    uses = [(each, load) for each in readers for load in _reads(context, each.stage) if load.buffer in stage.buffers]
    member = Member(stage, [])
    for depth in range(min(len(reader.images) for reader in readers) if uses else 0):
        places = {_place(load, reader.images[depth]) for reader, load in uses}
        position = places.pop()
        if places or position is None or stage.op.axes[position] in member.images:
            break
        member.images.append(stage.op.axes[position])
        member.halos.append(any(r.halos[depth] or load.indices[position] is not r.images[depth] for r, load in uses))
    return member


def _place(load: Load, axis: Axis) -> int | None:
    """The one index of `load` that moves with `axis`, if it does so steadily and reaches only near neighbors."""
    moving = [position for position, index in enumerate(load.indices) if axis in index.free]
    if len(moving) != 1 or (step := ix.coefficient_of(load.indices[moving[0]], axis)) is None:
        return None
    reach = ix.combine(((load.indices[moving[0]], 1), (axis, -step)))
    return None if reach.flags & DATA or reach.hi - reach.lo > _WIDEST_HALO else moving[0]


def best_depth(context: Context, root: Member, producers: list[Member], has_tiles: bool) -> int:
    """How many leading axes the outer loops take: the depth that keeps the most data in cache. 0 is no pipeline."""
    best, best_saving = 0, 0.0
    for depth in range(max((len(member.images) for member in producers), default=0), 0, -1):
        inside = [member for member in producers if len(member.images) >= depth]
        saving: float = sum(member.bytes(0) for member in inside)
        is_bounded = all(is_static(axis) for member in inside for axis in member.images[depth:])
        if not is_bounded or sum(member.bytes(depth) for member in inside) > context.target.l2_bytes // 2:
            saving /= 8
        if any(any(member.halos[:depth]) for member in inside):
            saving *= 0.9
        if any(any(member.halos[: depth - 1]) for member in inside):
            continue  # only the last axis comes in blocks, so all neighbors along the others would be recomputed
        # Register tiles need many rows at a time, unless they lie along inner axes.
        needs_rows = has_tiles and not all(_tiles_inside(member, depth, member is root) for member in (root, *inside))
        if saving > best_saving and points_of(root.images[:depth]) >= context.threads * (48 if needs_rows else 1):
            best, best_saving = depth, saving
    return best


def _tiles_inside(member: Member, depth: int, is_root: bool) -> bool:
    is_tiled = is_root or has_reuse(member.stage)
    return sum(axis.hi > 0 for axis in member.inner_axes(depth)) > 1 or not is_tiled
