"""How a declaration is computed: schedules by hand, automatic or tuned, and the kernels that they compile to."""

from typing import TYPE_CHECKING, Any

from schedule.analysis.fingerprint import fingerprint
from schedule.auto import auto_schedule
from schedule.build import build
from schedule.errors import ScheduleError
from schedule.kernel import Kernel, load_kernel
from schedule.lowering.lower import LoopNest, lower
from schedule.steps.schedule import Schedule, create_schedule
from schedule.steps.stage import Stage

if TYPE_CHECKING:
    from schedule.tuning import tune

__all__ = [
    "Kernel",
    "LoopNest",
    "Schedule",
    "ScheduleError",
    "Stage",
    "auto_schedule",
    "build",
    "create_schedule",
    "fingerprint",
    "load_kernel",
    "lower",
    "tune",
]


def __getattr__(name: str) -> Any:
    """The tuner is imported on first use, which keeps `import schedule` short."""
    if name != "tune":
        raise AttributeError(f"module 'schedule' has no attribute {name!r}")
    from schedule.tuning import tune

    return tune
