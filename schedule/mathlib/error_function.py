"""erf and erfc."""

from schedule.mathlib.exponentials import precise_exp
from schedule.mathlib.primitives import Format, at_most, muladd, polynomial, select
from te.expr import Expr


def _tail(fp: Format, a: Expr) -> Expr:
    """erfc(a) for a >= 0: exp(-a**2) / (1 + 2a), times a factor that stays near 1."""
    a = at_most(a, 11 if fp.is_single else 28)
    square, error = fp.exact_product(a, a)
    e, first_scale, second_scale = precise_exp(fp, -square, -error)
    excess = polynomial((a - 3) / (a + 3), fp.table("erfc"))
    return (muladd(e, excess, excess) + e + 1) / muladd(a, 2, 1) * first_scale * second_scale


def erfc(fp: Format, x: Expr) -> Expr:
    tail = _tail(fp, abs(x))
    return select(abs(x) < 2.0 ** -(fp.mantissa + 3), 1, select(x < 0, 2 - tail, tail))


def erf(fp: Format, x: Expr) -> Expr:
    a = at_most(abs(x), 6)
    return fp.times_sign(select(a < 1, muladd(a, polynomial(a * a, fp.table("erf")), a), 1 - _tail(fp, a)), x)
