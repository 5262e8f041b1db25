"""The search, on made-up costs. Nothing is compiled."""

import itertools
import math
import random
import statistics

import schedule
from schedule.tuning.search import Search
from schedule.tuning.space import Space
from tests.schedule.tuning.doubling import Doubling

OUTPUT = Doubling().b
PLAIN = schedule.create_schedule(OUTPUT)


def visits(ask, cost, seed=0):
    """Yields what `ask(choose)` returns at each point that the search tries."""
    search, answers = Search(seed), []
    space = Space(lambda choose: answers.append(ask(choose)) or PLAIN, [OUTPUT.op])
    while proposals := search.propose(6):
        for candidate in map(space.candidate, proposals):
            yield answers[0]
            search.observe(candidate, cost(answers.pop(0)))


def test_it_reaches_every_leaf_of_a_tree_and_then_ends():
    def ask(choose):
        depth = choose("depth", [0, 1, 2, 3])
        return tuple(choose("size", range(depth + 1)) for _ in range(depth))

    leaves = {leaf for depth in range(4) for leaf in itertools.product(range(depth + 1), repeat=depth)}
    assert set(visits(ask, lambda leaf: math.inf if 1 in leaf else 1 + sum(leaf))) == leaves


def test_a_seed_fixes_the_order():
    def order(seed):
        return list(
            itertools.islice(
                visits(lambda choose: (choose("a", range(9)), choose("b", range(9))), lambda _: 1, seed), 20
            )
        )

    assert order(1) == order(1) != order(2)


def test_it_beats_random_search_on_most_landscapes():
    def ask(choose):
        return tuple(choose(str(n), range(size)) for n, size in enumerate([12, 12, 6, 5, 2, 2, 2]))

    gains = []
    for seed in range(10):
        dice = random.Random(seed)
        single = [[dice.lognormvariate(0, 0.25) for _ in range(12)] for _ in range(7)]
        paired = [[dice.lognormvariate(0, 0.1) for _ in range(12)] for _ in range(12)]

        def cost(point):
            return math.prod(row[option] for row, option in zip(single, point)) * paired[point[0]][point[2]]

        guided = min(map(cost, itertools.islice(visits(ask, cost, seed), 50)))
        gains.append(min(cost(ask(lambda _, options: dice.choice(options))) for _ in range(50)) / guided)
    assert sum(gain > 1 for gain in gains) >= 8
    assert statistics.geometric_mean(gains) > 1.2
