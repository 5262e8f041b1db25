"""Turns a reduction that stands inside an expression into a loop just before its statement."""

from schedule.steps.loops import capacity
from te.ir import arith
from te.ir import index as ix
from te.ir.nodes import REDUCE, Axis, Buffer, Load, Node, Reduce
from te.ir.stmt import Allocate, Body, For, If, Kind, Let, Stmt, Store, expressions, guarded, with_bodies
from te.ir.walk import Substitution, combined, postorder

_MOST_UNROLLED_TERMS = 16


def expand_reductions(body: Body, only_outermost: bool = False) -> Body:
    result: list[Stmt] = []
    for stmt in body:
        if not only_outermost:
            stmt = with_bodies(stmt, expand_reductions)
        result += _expand(stmt)
    return tuple(result)


def _outermost(roots: tuple[Node, ...]) -> list[Reduce]:
    found: list[Reduce] = []

    def enter(node: Node) -> bool:
        if isinstance(node, Reduce):
            found.append(node)
        return bool(node.flags & REDUCE) and not isinstance(node, Reduce)

    list(postorder(roots, enter))
    return found


def _expand(stmt: Stmt) -> Body:
    reductions = _outermost(expressions(stmt))
    if not reductions:
        return (stmt,)
    totals: dict[Node, list[Load]] = {}
    results: dict[Node, Node] = {}
    body: Body = ()
    for node in reductions:
        key = node.result(0, node.sources[0].dtype)
        if key not in totals:
            totals[key] = [Load(Buffer(node.combiner.name, (), source.dtype), ()) for source in node.sources]
            body += _loops(node, totals[key])
        results[node] = arith.cast(totals[key][node.position], node.dtype)
    body += _with_results(stmt, Substitution(results))
    for total in (total for group in totals.values() for total in group):
        body = (Allocate(total.buffer, body, in_registers=True),)
    return body


def _loops(node: Reduce, totals: list[Load]) -> Body:
    body = guarded(node.where, (Store(tuple(totals), combined(node.combiner, totals, node.sources)),))
    terms = 1
    for axis in node.axes[::-1]:
        terms *= capacity(ix.sub(axis.stop, axis.start))
        is_short = terms <= _MOST_UNROLLED_TERMS and not any(source.flags & REDUCE for source in node.sources)
        body = (For(axis, body, Kind.UNROLLED if is_short and axis.start.lo == axis.start.hi else Kind.SERIAL),)
    return expand_reductions((Store(tuple(totals), node.init), *body))


def _with_results(stmt: Stmt, replace: Substitution) -> Body:
    match stmt:
        case Store():
            return (Store(tuple(map(replace, stmt.targets)), tuple(map(replace, stmt.values))),)  # type: ignore[arg-type]
        case Let():
            return (Let(stmt.var, replace(stmt.value)),)
        case If():
            return (If(replace(stmt.condition), stmt.body, stmt.otherwise),)
    assert isinstance(stmt, For)
    axis = Axis(stmt.axis.name, replace(stmt.axis.start), replace(stmt.axis.stop), stmt.axis.is_reduction)
    return (For(axis, (Let(stmt.axis, axis), *stmt.body), stmt.kind),)
