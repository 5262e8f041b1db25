"""Finds four products of neighboring bytes that go into one 32-bit accumulator, and makes them one dot product.

That is what a sum of 8-bit products becomes when its innermost four terms are unrolled inside the lanes.
"""

from typing import NamedTuple

from schedule.target import Target
from te.ir import arith
from te.ir import index as ix
from te.ir.nodes import TRUE, Axis, Binary, Cast, Load, Node
from te.ir.stmt import Body, For, Kind, Stmt, Store, with_bodies

TERMS = 4


class _Term(NamedTuple):
    total: Load
    factors: tuple[Load, ...]


def has_dot_products(target: Target) -> bool:
    return target.has("avx2") or target.has("dotprod")


def byte_factors(value: Node) -> tuple[Load, ...] | None:
    """The two loads of `int32(a[...]) * int32(b[...])`, if both are of 8-bit integers."""
    match value:
        case Binary(op="mul", dtype="int32", args=(Cast(args=(Load() as a,)), Cast(args=(Load() as b,)))):
            return (a, b) if all(each.dtype in ("int8", "uint8") and each.guard is TRUE for each in (a, b)) else None
    return None


def join_dot_products(body: Body, target: Target) -> Body:
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, For) and stmt.kind is Kind.VECTORIZED:
            is_register = stmt.axis.hi < target.vector_bytes // TERMS <= stmt.axis.hi * 2
            result.append(For(stmt.axis, _join(stmt.body, stmt.axis), stmt.kind) if is_register else stmt)
        else:
            result.append(with_bodies(stmt, lambda inner: join_dot_products(inner, target)))
    return tuple(result)


def _term(stmt: Stmt) -> _Term | None:
    match stmt:
        case Store(targets=(total,), values=(Binary(op="add", args=(old, product)),)) if old is total:
            return _Term(total, factors) if (factors := byte_factors(product)) else None
    return None


def _join(body: Body, lane: Axis) -> Body:
    first = _term(body[0]) if len(body) == TERMS else None
    if first is None or any(ix.coefficient_of(each.indices[0], lane) not in (0, TERMS) for each in first.factors):
        return body
    for step, stmt in enumerate(body):
        neighbors = tuple(Load(each.buffer, (ix.add(each.indices[0], step),)) for each in first.factors)
        if _term(stmt) != _Term(first.total, neighbors):
            return body
    words = [arith.call("word_at", each, dtype="int32") for each in first.factors]
    signs = "".join(each.dtype[0] for each in first.factors)
    return (Store((first.total,), (arith.call(f"dot.{signs}", first.total, *words),)),)
