"""How a declaration is computed: schedules by hand, automatic or tuned, and the kernels that they compile to."""

from typing import TYPE_CHECKING, Any

from schedule.auto import auto_schedule
from schedule.build import build
from schedule.cache import compile_cached
from schedule.errors import ScheduleError
from schedule.jit import Jitted, jit
from schedule.kernel import Kernel
from schedule.lowering.lower import LoopNest, lower
from schedule.runtime.process import limit_threads, release_memory
from schedule.steps.schedule import Schedule, create_schedule
from schedule.steps.stage import Stage
from schedule.target import Target, resolve_target

if TYPE_CHECKING:
    from schedule.tuning import tune

__all__ = [
    "Jitted",
    "Kernel",
    "LoopNest",
    "Schedule",
    "ScheduleError",
    "Stage",
    "Target",
    "auto_schedule",
    "build",
    "compile_cached",
    "compile_cached",
    "create_schedule",
    "lower",
    "release_memory",
    "resolve_target",
    "tune",
]


def __getattr__(name: str) -> Any:
    """The tuner is imported on first use, which keeps `import schedule` short."""
    if name != "tune":
        raise AttributeError(f"module 'schedule' has no attribute {name!r}")
    from schedule.tuning import tune

    return tune
