"""`Kernel`: compiled code that is called like a function."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from schedule.compiled import Compiled
from schedule.llvm import assembly
from schedule.runtime import arguments
from schedule.runtime.callable import NativeCallable
from schedule.runtime.process import runtime
from schedule.runtime.program import Program, checked_constant, link, prepare_constants


class Kernel(NativeCallable):
    """`kernel(*inputs)` returns new outputs, and `kernel(*all_args)` writes into the given ones.

    `copies` counts, by argument and reason, the times that a call had to copy an array.
    """

    def __init__(self, compiled: Compiled, program: Program | None) -> None:
        self.compiled = compiled
        self.copies: Counter[arguments.Copy] = Counter()
        # The garbage collector cannot see into an array, so it never unmaps code that a finalizer may still call.
        self._holder = np.array([program], object)
        if program is not None:
            self._entry, self._state = runtime().library["tw_call"], program.plan.ctypes.data

    @property
    def name(self) -> str:
        return self.compiled.signature.name

    @property
    def program(self) -> Program:
        """The loaded code and the prepared constants."""
        program = self._holder[0]
        if program is None:
            target = self.compiled.target
            raise RuntimeError(f"{self.name} was built for {target} and cannot run here: {target.obstacle}")
        return program

    def source(self, kind: str = "llvm") -> str:
        """The kernel as LLVM IR ("llvm") or as assembly ("asm")."""
        if kind not in ("llvm", "asm"):
            raise ValueError(f'source takes "llvm" or "asm", got {kind!r}')
        return self.compiled.llvm_text if kind == "llvm" else assembly(self.compiled.llvm_text, self.compiled.target)

    def _call_slowly(self, /, *values: Any, **keywords: Any) -> Any:
        if keywords:
            raise TypeError(f"{self.name} takes its arguments by position, got the keyword {next(iter(keywords))}")
        return arguments.call(self.program, values, self.copies)

    def __reduce__(self) -> tuple:
        return load_prepared, (self.compiled, self.program.constants)

    def __repr__(self) -> str:
        inputs: list[str] = []
        outputs: list[str] = []
        for parameter in self.compiled.signature.parameters:
            shape = "" if parameter.kind == "scalar" else arguments.shape_text(parameter)
            (outputs if parameter.kind == "output" else inputs).append(f"{parameter.name}: {parameter.dtype}{shape}")
        return f"<Kernel {self.name}({', '.join(inputs)}) -> {', '.join(outputs)}>"


class ForeignKernel(Kernel):
    """A kernel for another machine. It can be read but not called. `constants` are as they were given."""

    def __init__(self, compiled: Compiled, constants: Sequence[np.ndarray | None]) -> None:
        super().__init__(compiled, None)
        self.constants = tuple(constants)

    __call__ = Kernel._call_slowly


def load_kernel(compiled: Compiled, constants: Sequence[np.ndarray]) -> Kernel:
    """A kernel from its code and the arrays of its declaration's constants, numbered as in `Constant.source`."""
    if not compiled.target.runs_here:
        return ForeignKernel(compiled, constants)
    library = link(compiled)
    return Kernel(compiled, Program(compiled, prepare_constants(compiled.signature, library, constants)))


def load_prepared(compiled: Compiled, constants: Sequence[np.ndarray | None]) -> Kernel:
    """A kernel from its code and the `program.constants` of an earlier one, with no `prepare`."""
    if not compiled.target.runs_here:
        return ForeignKernel(compiled, constants)
    pairs = zip(compiled.signature.constants, constants, strict=True)
    arrays = [checked_constant(constant, array) if constant.is_read_by_run else None for constant, array in pairs]
    return Kernel(compiled, Program(compiled, arrays))
