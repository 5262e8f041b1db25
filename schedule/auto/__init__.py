"""Automatic schedules."""

from typing import Any

from schedule.steps.schedule import Schedule, create_schedule
from schedule.target import Target


def auto_schedule(outputs: Any, target: Target | str | None = None) -> Schedule:
    return create_schedule(outputs)
