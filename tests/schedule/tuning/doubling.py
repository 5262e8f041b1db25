"""A kernel that compiles quickly, a template for it, and costs that depend on the template's choice."""

import schedule
import te

FOREVER = 3600  # seconds of tuning, so that a run ends with its space


class Doubling:
    def __init__(self, size=100, factors=(3, 5, 7, 9), name="B"):
        self.a = te.placeholder((size,), name="A")
        self.b = te.compute((size,), lambda i: self.a[i] * 2, name=name)
        self.args, self.factors = [self.a, self.b], factors

    def template(self, choose):
        s = schedule.create_schedule(self.b)
        s[self.b].split(self.b.op.axis[0], choose("factor", self.factors))
        return s

    def tune(self, **options):
        return schedule.tune(self.args, FOREVER, **{"space": self.template, **options})


def factor_of(steps):
    """None for a schedule that is not the template's."""
    return steps[0]["args"][1] if [step["step"] for step in steps] == ["split"] else None


def milliseconds(by_factor):
    """A cost of 1 ms for the default and 2 ms for the factors that are not listed."""
    return lambda steps: 1e-3 * {None: 1, **by_factor}.get(factor_of(steps), 2)
