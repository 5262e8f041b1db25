"""The race's families at sizes that no rule was tuned on: odd, skinny, tiny and ten times larger.

RACE_SEED=7 python race.py --suite random_workloads.py
"""

import os
import random

import workloads as w

_random = random.Random(int(os.environ.get("RACE_SEED", "1")))
_KINDS = ["odd", "skinny", "tiny", "large"]


def _sizes(kind, *usual, least=2):
    """Sizes whose product is about that of `usual`, ten times it, or far smaller."""
    if kind == "tiny":
        return [_random.randint(least, max(least + 5, min(size // 8, 40))) for size in usual]
    scale = 10 ** (1 / len(usual)) if kind == "large" else 1
    sizes = [max(least, int(size * scale * _random.uniform(0.7, 1.3))) | 1 for size in usual]
    if kind == "skinny" and len(sizes) > 1:
        thin, wide = _random.sample(range(len(sizes)), 2)
        narrow = _random.randint(least, least + 10)
        sizes[thin], sizes[wide] = narrow, sizes[wide] * max(min(sizes[thin] // narrow, 16), 1)
    return sizes


def _drawn(family, sizes, kind):
    """The arguments of `family` that are sizes are drawn; axes, windows, strides and flags stay."""
    if family is w.total:
        return [*_sizes(kind, *sizes[:2]), sizes[2]]
    if family is w.conv:
        return [
            *_sizes(kind, *sizes[:2], least=3),
            _sizes("tiny" if kind == "tiny" else "odd", sizes[2], least=7)[0],
            *sizes[3:],
        ]
    if family is w.attention:
        heads, length = _sizes("odd" if kind == "skinny" else kind, *sizes[1:3])
        width = _random.choice([8, 16] if kind in ("skinny", "tiny") else [40, 48, 80, 96])
        return [min(sizes[0], _random.randint(1, 9)), heads, length, width, sizes[4]]
    if family is w.depthwise:
        return [
            _sizes(kind, sizes[0])[0],
            _sizes("tiny" if kind in ("skinny", "tiny") else "odd", sizes[1], least=7)[0],
        ]
    if family is w.min_plus:
        return _sizes("odd" if kind == "large" else kind, *sizes)  # the peers need n**3 elements of memory
    return _sizes(kind, *sizes, least=3)


def _suite():
    kinds = _KINDS * 8
    _random.shuffle(kinds)
    for group, rows in w.SUITE.items():
        yield group, [(family, *_drawn(family, sizes, kinds.pop())) for family, *sizes in rows]


SUITE = dict(_suite())
