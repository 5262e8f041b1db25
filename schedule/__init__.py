"""How a declaration is computed: schedules by hand, automatic or tuned, and the kernels that they compile to."""

from schedule.analysis.fingerprint import fingerprint
from schedule.auto import auto_schedule
from schedule.build import build
from schedule.errors import ScheduleError
from schedule.kernel import Kernel, load_kernel
from schedule.lowering.lower import LoopNest, lower
from schedule.steps.schedule import Schedule, create_schedule
from schedule.steps.stage import Stage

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
]
