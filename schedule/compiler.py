"""From a schedule to machine code and its signature."""

from collections.abc import Sequence
from typing import Any

from schedule import llvm
from schedule.analysis.fingerprint import constants_of
from schedule.codegen.expressions import Module
from schedule.codegen.kernel import KernelWriter
from schedule.compiled import Compiled, Constant, Parameter, Signature, SizeSource
from schedule.lowering.lower import LoopNest, is_output, lower
from schedule.report import report
from schedule.steps.schedule import Schedule
from schedule.target import Target
from te.evaluation import solvable_size
from te.ir.nodes import SIZE, Binary, Buffer, Compare, Const, Var
from te.ir.stmt import Allocate, all_expressions, statements
from te.ops import Requirement


def compile_schedule(s: Schedule, args: Sequence[Any], target: Target, name: str | None = None) -> Compiled:
    nest = lower(s, args, name, target=target)
    sizes = _size_sources(nest)
    nest.requirements = [*_scalar_size_requirements(nest), *nest.requirements]
    module = Module(target)
    slots = [*nest.args, *sizes, *nest.constants]
    writer = KernelWriter(nest, slots, module)

    numbers = {op.buffers[0]: number for number, op in enumerate(constants_of(args))}
    read = set().union(*[node.free for node in all_expressions(nest.body)])
    constants = [
        Constant(b.name, b.dtype, tuple(n.lo for n in b.shape), numbers.get(b), b in read) for b in nest.constants
    ]
    signature = Signature(
        nest.name, tuple(map(_parameter, nest.args)), tuple(sizes.values()), tuple(constants), tuple(module.messages)
    )
    text = writer.text
    return Compiled(signature, target, llvm.compile_object(text, target), text, report(s, nest, writer, slots))


def _parameter(arg: Buffer | Var) -> Parameter:
    if isinstance(arg, Var):
        return Parameter(arg.name, "scalar", arg.dtype, ())
    shape = tuple(extent.value if isinstance(extent, Const) else str(extent) for extent in arg.shape)
    return Parameter(arg.name, "output" if is_output(arg) else "input", arg.dtype, shape)


def _size_sources(nest: LoopNest) -> dict[Var, SizeSource]:
    """Where a call finds each variable that is not an argument itself."""
    sources: dict[Var, SizeSource] = {}
    arrays = [(position, arg) for position, arg in enumerate(nest.args) if isinstance(arg, Buffer)]
    for position, arg in sorted(arrays, key=lambda pair: is_output(pair[1])):
        for axis, extent in enumerate(arg.shape):
            if (solved := solvable_size(extent)) and solved[0].is_size and solved[1] > 0:
                var, scale, offset = solved
                if var not in nest.args:
                    sources.setdefault(var, SizeSource(var.name, position, axis, scale, offset, var.hi))
    local = [stmt.buffer for stmt in statements(nest.body) if isinstance(stmt, Allocate)]
    used = [extent for buffer in (*[arg for _, arg in arrays], *nest.scratch, *local) for extent in buffer.shape]
    used += [*all_expressions(nest.body), *[each.condition for each in nest.requirements]]
    for item in set().union(*[node.free for node in used]):
        if type(item) is Var and item.flags & SIZE and item not in sources and item not in nest.args:
            raise ValueError(f"no argument's shape gives the value of {item.name}; list it among the arguments")
    return sources


def _scalar_size_requirements(nest: LoopNest) -> list[Requirement]:
    """A size that comes as a scalar must be in the range that proofs assumed. Simplifying would drop this test."""
    return [
        Requirement(
            Binary("and", Compare("le", Const(0, arg.dtype), arg), Compare("le", arg, Const(arg.hi, arg.dtype))),
            f"{arg.name} is a size, so it must be between 0 and {arg.hi}",
        )
        for arg in nest.args
        if isinstance(arg, Var) and arg.is_size
    ]
