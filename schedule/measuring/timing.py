"""Sampling: warm-up, batches that are long enough for the clock, and cold caches."""

import math
import operator
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from schedule.runtime.process import allowed_threads

BATCH_SECONDS = 5e-4
LEAST_SAMPLES = 5

Timer = Callable[[int], float]  # makes that many calls, and returns the seconds that they took


@dataclass(frozen=True)
class Timing:
    """Seconds per call. Each sample is the mean of a batch of calls."""

    samples: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def best(self) -> float:
        return min(self.samples)

    @property
    def quartiles(self) -> tuple[float, float]:
        low, high = np.quantile(self.samples, [0.25, 0.75])
        return float(low), float(high)

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles, as a share of the median."""
        low, high = self.quartiles
        return (high - low) / 2 / self.median

    def to_dict(self) -> dict[str, Any]:
        return {"median": self.median, "best": self.best, "spread": self.spread, "samples": list(self.samples)}


def sample(
    timer: Timer,
    seconds: float,
    repeats: int | None = None,
    evict: Callable[[], object] | None = None,
    least: int = LEAST_SAMPLES,
) -> Timing:
    """`repeats` samples, or as many as fit in `seconds`. With `evict`, each is one call made just after it."""
    calls, warm_until = 1, time.perf_counter() + seconds / 10
    while (is_short := timer(calls) < BATCH_SECONDS and not evict) or time.perf_counter() < warm_until:
        calls *= 2 if is_short else 1
    samples: list[float] = []
    deadline = time.perf_counter() + (0 if repeats else seconds)
    while len(samples) < (repeats or least) or time.perf_counter() < deadline:
        if evict:
            evict()
        samples.append(max(timer(calls), 1e-9) / calls)  # a coarse clock may not tick during one call
    return Timing(tuple(samples))


def check_options(seconds: float, repeats: int | None = None, cache: str = "warm") -> None:
    if not 0 <= seconds < math.inf:
        raise ValueError(f"seconds must be finite and not negative, got {seconds!r}")
    if repeats is not None and operator.index(repeats) < 1:
        raise ValueError(f"repeats must be at least 1, got {repeats}")
    if cache not in ("warm", "cold"):
        raise ValueError(f'cache must be "warm" or "cold", got {cache!r}')


def usable_threads(threads: int | None) -> int:
    """The number of threads that a user means. None is all that calls may use at present."""
    most = allowed_threads()
    if threads is not None and not 1 <= operator.index(threads) <= most:
        raise ValueError(f"threads must be from 1 to {most}, got {threads}; TILEWRIGHT_NUM_THREADS sets the most")
    return most if threads is None else int(threads)
