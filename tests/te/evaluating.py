import te
from tests.operators import placeholders


def evaluate(declare, *arrays, symbolic=()):
    """The reference value of what `declare` makes from placeholders for `arrays`."""
    inputs = placeholders(arrays, symbolic)
    return te.evaluate(declare(*inputs), dict(zip(inputs, arrays)))
