"""Which choices to try next: changes to the fastest candidates, ranked by a Gaussian process over their speeds."""

import random
from collections.abc import Iterator

import numpy as np

from schedule.tuning.space import FIRST_CHOICES, Candidate, Choices

_NEIGHBORS, _MIXES, _JUMPS = 200, 40, 40  # proposals of each kind that are ranked for one batch
_LEADERS = 6
_MOST_FITTED = 256
_NOISE = 0.05  # the variance of a measurement, as a share of that of all candidates
_NEXT_OPTION = 0.6  # the distance between adjacent options; far apart, it nears 1
_LATE_OPTION_COST = 0.02  # lists put their likelier options first, which counts until measurements say more


class Search:
    """Call `propose`, and `observe` each proposal once it has a time. Several batches may be under way."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.seen: set[Choices] = set()
        self.observed: list[tuple[float, Candidate]] = []
        self._surrounded: set[Choices] = set()  # all of whose neighbors have been seen

    def observe(self, candidate: Candidate, seconds: float) -> None:
        """A candidate that failed takes infinite `seconds`."""
        self.seen.add(candidate.choices)
        self.observed.append((seconds, candidate))

    def propose(self, count: int) -> list[Choices]:
        """Up to `count` new choices. None, when all proposals have been observed, means that the space is used up."""
        self.observed.sort(key=lambda pair: pair[0])
        proposals = self._pick(count) if self.seen else [FIRST_CHOICES]
        self.seen.update(proposals)
        return proposals

    def _pick(self, count: int) -> list[Choices]:
        pool = [each for each in dict.fromkeys([*self._neighbors(), *self._leaps()]) if each not in self.seen]
        if len(pool) <= count:
            return pool
        self.random.shuffle(pool)
        return [pool[number] for number in _most_promising(self.observed[:_MOST_FITTED], pool, count)]

    def _neighbors(self) -> list[Choices]:
        """What differs in one decision from the fastest candidates. Such changes connect the whole tree."""
        found: list[Choices] = []
        for _, candidate in self.observed:
            if len(found) >= _NEIGHBORS:
                break
            if (choices := candidate.choices) not in self._surrounded:
                changed = [
                    _choices({**dict(choices), name: option})
                    for name, decision in candidate.decisions.items()
                    for option in range(decision.options)
                ]
                if self.seen.issuperset(changed):
                    self._surrounded.add(choices)
                found += [each for each in changed if each not in self.seen]
        return self.random.sample(found, min(len(found), 2 * _NEIGHBORS))

    def _leaps(self) -> Iterator[Choices]:
        """Mixes of two fast candidates, and random points."""
        leaders, pick = [candidate.decisions for _, candidate in self.observed[:_LEADERS]], self.random.choice
        for _ in range(_MIXES if leaders else 0):
            first, second = pick(leaders), pick(leaders)
            yield _choices({name: pick([own, second.get(name, own)]).chosen for name, own in first.items()})
        for _ in range(_JUMPS if leaders else 0):
            yield _choices({name: self.random.randrange(own.options) for name, own in pick(leaders).items()})


def _choices(options: dict[str, int]) -> Choices:
    return frozenset(pair for pair in options.items() if pair[1])


def _most_promising(observed: list[tuple[float, Candidate]], pool: list[Choices], count: int) -> Iterator[int]:
    """Positions in `pool`, by expected speed plus doubt. Each pick takes the doubt out of what resembles it."""
    points = [dict(choices) for choices in (*[candidate.choices for _, candidate in observed], *pool)]
    names = sorted({name for point in points for name in point})
    options = np.array([[point.get(name, 0) for name in names] for point in points], int)
    speeds = 1 / np.array([seconds for seconds, _ in observed])
    scores = (speeds - speeds.mean()) / (speeds.std() or 1)
    mean, variance = np.zeros(len(points)), np.ones(len(points))
    factors = np.zeros((len(observed) + count, len(points)))  # of the covariance that has been explained

    def learn(row: int, point: int, score: float) -> None:
        explained = np.einsum("r,rp->p", factors[:row, point], factors[:row])  # BLAS would leave threads spinning
        deviation = np.sqrt(variance[point] + _NOISE)
        factors[row] = (_resemblance(options, options[point]) - explained) / deviation
        mean[:] += factors[row] * (score - mean[point]) / deviation
        variance[:] -= factors[row] ** 2

    for row, score in enumerate(scores):
        learn(row, row, score)
    bias = -_LATE_OPTION_COST * options.sum(axis=1)
    bias[: len(observed)] = -np.inf
    for row in range(len(observed), len(factors)):
        point = int(np.argmax(mean + np.sqrt(variance.clip(0)) + bias))
        bias[point] = -np.inf
        learn(row, point, mean[point])
        yield point - len(observed)


def _resemblance(options: np.ndarray, other: np.ndarray) -> np.ndarray:
    """From 1 for the same choices down toward 0."""
    distances = (1 - (1 - _NEXT_OPTION) ** np.abs(options - other)).sum(axis=1)
    return np.exp(-distances / (1 + options.shape[1] / 3))
