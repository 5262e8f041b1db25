"""Bounds of index expressions that use the symbolic bounds of their loops.

`highest` answers with a number, which decides most proofs without a solver. `relax` answers with an expression.
Both may overestimate, and neither ever underestimates.
"""

from collections.abc import Collection, Iterable

from te.ir import index as ix
from te.ir.nodes import ZERO, Axis, Binary, Check, Const, Node, Select

_EFFORT = 120  # eliminations per question


def highest(node: Node, enough: int | None = None) -> int:
    """An upper bound of `node`. The search stops at a bound of `enough` or less."""
    return _highest(node, node, node.lo if enough is None else enough, [_EFFORT])


def lowest(node: Node) -> int:
    return -highest(ix.mul(node, -1)) if ix.cannot_wrap(node) else node.lo


def proves_nonnegative(node: Node, facts: Iterable[Node] = ()) -> bool:
    """Whether `node >= 0` everywhere, given expressions in `facts` that are known to be `>= 0`."""
    if node.lo >= 0:
        return True
    if not ix.cannot_wrap(node):
        return False
    deficit = ix.mul(node, -1)
    related = [ix.add(deficit, fact) for fact in facts if not fact.free.isdisjoint(node.free)]
    return any(case.hi <= 0 for case in related) or any(highest(case, 0) <= 0 for case in (deficit, *related))


def proves_less(a: Node, b: Node, facts: Iterable[Node] = ()) -> bool:
    if a.hi < b.lo:
        return True
    gap = ix.difference(b, a)
    return gap is not None and proves_nonnegative(ix.add(gap, -1), facts)


def lesser(a: Node, b: Node) -> Node:
    """`min(a, b)`, or just the one that is provably no greater."""
    return a if proves_less(a, ix.add(b, 1)) else b if proves_less(b, ix.add(a, 1)) else ix.minimum(a, b)


def greater(a: Node, b: Node) -> Node:
    """`max(a, b)`, or just the one that is provably no less."""
    return b if proves_less(a, ix.add(b, 1)) else a if proves_less(b, ix.add(a, 1)) else ix.maximum(a, b)


def _innermost(atom: Node) -> tuple[int, int]:
    """Inner loops go first, since their bounds use outer ones; and compound atoms go before their variables."""
    return max((axis.serial for axis in atom.free if isinstance(axis, Axis)), default=-1), atom.depth


def _exact_sum(rest: Node, value: Node, coefficient: int) -> Node | None:
    """`rest + coefficient * value`, unless writing it down would wrap a constant."""
    terms, offset = ix.linear(value)
    largest = max(map(abs, (offset, *terms.values()))) * abs(coefficient) + abs(ix.linear(rest)[1])
    return ix.combine(((rest, 1), (value, coefficient))) if largest < 1 << 62 and ix.cannot_wrap(value) else None


def _highest(node: Node, origin: Node, enough: int, effort: list[int]) -> int:
    if node.hi <= enough or type(node) is Const or effort[0] <= 0 or not ix.cannot_wrap(node):
        return node.hi
    effort[0] -= 1
    terms, offset = ix.linear(node)
    atom = max(terms, key=_innermost)
    coefficient = terms.pop(atom)
    rest, upward = ix.from_terms(terms, offset), coefficient > 0

    def with_atom(value: Node) -> int:
        if not ix.cannot_wrap(value):
            value = Const(atom.hi if upward else atom.lo)
        total = _exact_sum(rest, value, coefficient)
        return node.hi if total is None else _highest(total, origin, enough, effort)

    match atom:
        case Axis():
            found = with_atom(ix.add(atom.stop, -1) if upward else atom.start)
        case Binary(op="min" | "max", args=(a, b)) if (atom.op == "min") == upward:
            found = with_atom(b)
            found = found if found <= enough else min(found, with_atom(a))
        case Binary(op="min" | "max", args=(a, b)) | Select(args=(_, a, b)):
            found = max(with_atom(a), with_atom(b))
        case Binary(op="floordiv", args=(a, Const(value=d))) if d > 0 and ix.cannot_wrap(a):
            scaled = ix.combine(((rest, d), (a, coefficient)), 0 if upward else coefficient * (1 - d))
            safe = None not in (_exact_sum(ZERO, rest, d), _exact_sum(ZERO, a, coefficient))
            found = _highest(scaled, origin, enough * d + d - 1, effort) // d if safe else node.hi
        case Binary(op="floordiv", args=(a, d)) if coefficient == 1 and ix.is_positive(d, origin):
            excess = ix.add(a, ix.mul(ix.add(rest, -1), d))  # a // d + rest <= 0 exactly when this is negative
            found = 0 if _highest(excess, origin, -1, effort) < 0 else with_atom(Const(atom.hi))
        case Binary(op="floormod", args=(_, d)) if upward and ix.is_positive(d, origin):
            found = with_atom(ix.add(d, -1))
        case Binary(op="mul") if (bound := _product_bound(atom, upward)) is not None:
            found = with_atom(bound)
        case _:
            found = with_atom(Const(atom.hi if upward else atom.lo))
    return min(found, node.hi)


def _product_bound(atom: Node, upward: bool) -> Node | None:
    """A product of non-negative factors, with its innermost loop at one end."""
    *others, last = sorted(ix.factors(atom), key=_innermost)
    if not isinstance(last, Axis) or any(part.lo < 0 for part in others):
        return None
    return ix.mul(ix.product(others), ix.add(last.stop, -1) if upward else last.start)


def relax(node: Node, loops: Collection[Node], upward: bool) -> Node:
    """The highest (or lowest) value of `node` as `loops` run, as an expression over what is outside them.

    `loops` may also hold buffers and named values that change meanwhile.
    """
    if node.free.isdisjoint(loops):
        return node
    extreme = Const(node.hi if upward else node.lo)
    while not node.free.isdisjoint(loops):
        if not ix.cannot_wrap(node) or node.depth > 40:
            return extreme
        terms, offset = ix.linear(node)
        atom = max((atom for atom in terms if not atom.free.isdisjoint(loops)), key=_innermost)
        coefficient = terms.pop(atom)
        bound = _relax_atom(atom, loops, upward == (coefficient > 0))
        total = _exact_sum(ix.from_terms(terms, offset), bound, coefficient)
        if total is None:
            return extreme
        node = total
    return node if ix.cannot_wrap(node) else extreme


def _relax_atom(atom: Node, loops: Collection[Node], upward: bool) -> Node:
    match atom:
        case Axis():
            return ix.add(atom.stop, -1) if upward else atom.start
        case Binary(op="min" | "max", args=(a, b)):
            extreme = ix.minimum if atom.op == "min" else ix.maximum
            return extreme(relax(a, loops, upward), relax(b, loops, upward))
        case Select(args=(_, a, b)):
            return (ix.maximum if upward else ix.minimum)(relax(a, loops, upward), relax(b, loops, upward))
        case Binary(op="floordiv", args=(a, d)) if d.lo >= 0 and d.free.isdisjoint(loops):
            return ix.floordiv(relax(a, loops, upward), d)
        case Binary(op="floormod", args=(_, d)) if upward and d.lo >= 0 and d.free.isdisjoint(loops):
            return ix.maximum(ix.add(d, -1), ZERO)
        case Binary(op="mul") if all(part.lo >= 0 for part in ix.factors(atom)) and len(ix.factors(atom)) > 1:
            return ix.product(ix.maximum(relax(part, loops, upward), ZERO) for part in ix.factors(atom))
        case Check(args=(index, _, _)) if ix.cannot_wrap(index):
            return relax(index, loops, upward)
    return Const(atom.hi if upward else atom.lo)
