"""The finals: the fastest trials are timed again, in turns with the default, which stays unless it is really beaten."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from schedule.tuning.isolation import Failure, Workers
from schedule.tuning.rig import Race, Rig
from schedule.tuning.space import Candidate
from schedule.tuning.tuner import Tuner

_MARGIN = 0.98  # of the holder's time
_HEATS = (16, 4)  # the most contenders in each
_WITHIN_REACH = 1.25  # times the best trial, which may have been lucky
_SHARE = 0.15  # of the tuning time
_FEWEST_ROUNDS = 5  # fewer could not show that a win is more than chance
_FEWEST_CALLS = 2 * _FEWEST_ROUNDS + 2  # of a contender in a race


class Verdict(NamedTuple):
    winner: str
    seconds: float
    default_seconds: float


def finals_seconds(tuner: Tuner, seconds: float) -> float:
    """The part of `seconds` to keep for the finals. A slow kernel needs more."""
    return min(max(_SHARE * seconds, 4 * _FEWEST_CALLS * tuner.trials[0].seconds), seconds / 2)


def hold_finals(tuner: Tuner, timer: Workers, stored: Candidate | None, seconds: float) -> Verdict:
    """The best of many is partly the luckiest, so the winner of the heats must win again on fresh samples.

    The `stored` winner of an earlier run holds the title as long as it is faster than the default.
    """
    deadline, default = time.monotonic() + seconds, tuner.problem.default.key
    holder = stored.key if stored and tuner.times.get(stored.key) != math.inf else default
    finalists = _finalists(tuner, {default, holder}, seconds)
    for size in _HEATS:
        is_needed = len(finalists) > size // 4 and deadline - time.monotonic() > seconds / 3
        if is_needed and (heat := _race(tuner, timer, finalists[:size], seconds / 3)):
            pace = np.mean(list(heat.values()), axis=0)
            finalists = sorted(heat, key=lambda key: float(np.median(heat[key] / pace)))
    left = max(deadline - time.monotonic(), seconds / 4)
    times = _race(tuner, timer, [default, holder, *finalists[:1]], left, _FEWEST_ROUNDS)
    if not times:
        return Verdict(holder, tuner.times.get(holder, tuner.times[default]), tuner.times[default])
    winner = holder if np.median(times[holder] / times[default]) < 1 else default
    if finalists and beats(times[finalists[0]], times[winner]):
        winner = finalists[0]
    default_seconds = float(np.median(times[default]))
    return Verdict(winner, default_seconds * float(np.median(times[winner] / times[default])), default_seconds)


def beats(challenger: np.ndarray, holder: np.ndarray) -> bool:
    """Faster by a margin, in more rounds than chance explains, and also in the moments when the machine was quiet."""
    ratios = challenger / holder
    is_steady = np.sum(ratios < 1) >= len(ratios) / 2 + math.sqrt(len(ratios))  # two standard deviations above half
    return bool(np.median(ratios) < _MARGIN and is_steady and np.quantile(challenger, 0.1) < np.quantile(holder, 0.1))


def _finalists(tuner: Tuner, seeded: set[str], seconds: float) -> list[str]:
    """The fastest candidates, as many as there is time for."""
    times = {key: tuner.times[key] for key in tuner.candidates if key in tuner.times}
    best = min(times.values())
    count = min(max(int(seconds / 3 / (_FEWEST_CALLS * best)), 1), _HEATS[0])
    keys = sorted(
        (key for key in times if key not in seeded and times[key] <= _WITHIN_REACH * best), key=times.__getitem__
    )
    tuner.compile(keys[:count], time.monotonic() + seconds / 3)  # those that an earlier run measured
    return [key for key in keys[:count] if key in tuner.codes]


def _race(tuner: Tuner, timer: Workers, keys: Sequence[str], seconds: float, rounds: int = 1) -> dict[str, np.ndarray]:
    """Each contender's seconds by round, or nothing if the race failed."""
    keys = list(dict.fromkeys(keys))
    if not all(key in tuner.codes for key in keys):
        return {}
    limit = max(seconds, 0) + 4 * len(keys) * tuner.problem.run_limit
    ((_, times),) = timer.run(Rig.race, [Race([tuner.codes[key] for key in keys], seconds, rounds)], limit, math.inf)
    return {} if isinstance(times, Failure) else dict(zip(keys, times))
