"""When threads pay, and which loops they share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from schedule.auto.context import Context, fuse
from schedule.steps.stage import Stage
from te import IterVar

WORTH_THREADS = 6_000  # cycles; starting a parallel loop and moving its data between cores takes about half of that
JOBS_PER_THREAD = 8


class Loop(NamedTuple):
    handle: IterVar
    trips: int
    is_static: bool = True

    def split(self, stage: Stage, factor: int) -> tuple["Loop", "Loop"]:
        outer, inner = stage.split(self.handle, factor)
        return Loop(outer, -(-self.trips // factor), self.is_static), Loop(inner, factor)


def jobs_in(loops: Sequence[Loop]) -> int:
    """How many iterations `loops` are sure to have together."""
    return math.prod(loop.trips for loop in loops if loop.is_static)


def wants_threads(context: Context, stage: Stage, cycles: float, is_static: bool) -> bool:
    if context.threads == 1:
        return False
    pays = cycles >= WORTH_THREADS or not is_static
    return context.choose(
        stage, "threads", [pays, not pays] if WORTH_THREADS / 8 < cycles < WORTH_THREADS * 16 else [pays]
    )


def is_balanced(context: Context, jobs: int) -> bool:
    return jobs % context.threads == 0 or jobs >= context.threads * JOBS_PER_THREAD


def share(context: Context, stage: Stage, loops: Sequence[Loop]) -> None:
    """Make one parallel loop of as few of the leading `loops` as keep every thread busy."""
    enough = (n for n in range(len(loops)) if jobs_in(loops[:n]) >= context.threads * JOBS_PER_THREAD)
    chosen = loops[: next(enough, len(loops))]
    if chosen:
        stage.parallel(fuse(stage, [loop.handle for loop in chosen]))


def grain(cycles_each: float) -> int:
    """How many iterations of a symbolic loop make a job, so that a small call is one job and wakes no thread."""
    return 1 << max(math.ceil(math.log2(WORTH_THREADS / max(cycles_each, 0.01))), 0)
