"""Automatic schedules: rules that read access patterns, sizes and the target, and emit public steps."""

from typing import Any

from schedule.auto.plan import plan
from schedule.steps.schedule import Schedule
from schedule.target import Target, resolve_target


def auto_schedule(outputs: Any, target: Target | str | None = None) -> Schedule:
    """A fast schedule, found with no measuring. `print` it to see its steps."""
    return plan(outputs, resolve_target(target))
