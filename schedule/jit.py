"""`jit`: a function on tensors, called with arrays."""

import functools
import struct
import sys
import types
import weakref
from collections.abc import Callable, Hashable
from typing import Any, overload

import te
from schedule.cache import compile_cached
from schedule.kernel import Kernel
from schedule.locks import fork_safe_lock
from schedule.runtime.callable import NativeCallable, NativeFunction
from schedule.runtime.process import runtime
from schedule.target import Target
from schedule.tracing import Call, Dynamic, Parameters, Reshape, function_name

MOST_KERNELS = 1024  # of one function; the oldest is dropped
MOST_SHORTCUTS = 4096  # a symbolic kernel has one for each shape

_lock = fork_safe_lock()
_in_use: "weakref.WeakSet[Jitted]" = weakref.WeakSet()


class Jitted(NativeCallable):
    """A function that is traced, scheduled and compiled once for each signature of its arguments."""

    def __init__(self, function: Callable, dynamic: Dynamic | None, target: Target | str | None) -> None:
        functools.update_wrapper(self, function)
        self._function, self._target = function, target
        self._parameters = Parameters(function, {} if dynamic is None else dynamic)
        self._kernels: dict[Hashable, tuple[Kernel, Reshape | None]] = {}
        self._shortcuts: dict[bytes | bool, tuple] = {}  # read by runtime/dispatch.py

    def kernel(self, /, *args: Any, **kwargs: Any) -> Kernel:
        """The kernel for these arguments. It takes their arrays, in the order of the function's parameters."""
        return self._specialize(self._array_call(args, kwargs))[0]

    def trace(self, /, *args: Any, **kwargs: Any) -> list[te.Tensor]:
        """The placeholders and then the outputs for these arguments, as `build` and `tune` take them."""
        return self._array_call(args, kwargs).trace(self._function).args

    def sample(self, /, *args: Any, **kwargs: Any) -> tuple[list, Target | str | None]:
        """The arrays that the kernel for these arguments takes, and its target. With `trace`, all that `tune` needs."""
        return self._array_call(args, kwargs).arrays, self._target

    def clear(self) -> None:
        """Drop the kernels, so that later calls trace the function again."""
        self._kernels.clear()
        self._shortcuts.clear()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple:
        """By name, as a function is, if the decorator took the function's name."""
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self and self.__module__ != "__main__":
            return name
        return _Unstarted, (self._function, self._parameters.dynamic, self._target)

    def __repr__(self) -> str:
        return f"<jit of {self._function!r}>"

    def _array_call(self, args: tuple, kwargs: dict[str, Any]) -> Call:
        call = Call(self._parameters, args, kwargs)
        if call.has_tensors:
            raise TypeError(f"a kernel of {function_name(self._function)} is made for arrays, not for te tensors")
        return call

    def _specialize(self, call: Call) -> tuple[Kernel, Reshape | None]:
        found = self._kernels.get(call.signature)
        if found is not None:
            return found
        args, reshape = call.trace(self._function)
        kernel = compile_cached(args, self._target, function_name(self._function))
        with _lock:
            _in_use.add(self)
            if len(self._kernels) >= MOST_KERNELS:
                del self._kernels[next(iter(self._kernels))]
                self._shortcuts.clear()
            return self._kernels.setdefault(call.signature, (kernel, reshape))

    def _call_slowly(self, /, *args: Any, **kwargs: Any) -> Any:
        spell = _speller()
        key, call = spell(*args, **kwargs), Call(self._parameters, args, kwargs)
        if call.has_tensors:
            return self._function(*args, **kwargs)
        kernel, reshape = self._specialize(call)
        result = kernel(*call.arrays)
        # Tracing may have changed a list among the arguments.
        if key and call.is_plain and key == spell(*args, **kwargs):
            if len(self._shortcuts) >= MOST_SHORTCUTS:
                self._shortcuts.clear()
            order = struct.pack(f"{len(call.order)}q", *call.order)
            self._shortcuts[key] = kernel, order, reshape or False, key, call.constants
        return reshape(result) if reshape else result


class _Unstarted(Jitted):
    """Before its first call. Decorating a function must not load LLVM."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._entry, self._state = runtime().library["tw_dispatch"], id(self._shortcuts)
        self.__class__ = Jitted  # type: ignore[assignment]
        return self(*args, **kwargs)


@functools.cache
def _speller() -> NativeFunction:
    return NativeFunction(runtime().library["tw_spell"])


def forget_kernels() -> None:
    """Clear every jitted function, so that its next call sees new tuning records."""
    with _lock:
        for jitted in list(_in_use):
            jitted.clear()


@overload
def jit(fn: Callable, *, dynamic: Dynamic | None = None, target: Target | str | None = None) -> Jitted: ...
@overload
def jit(*, dynamic: Dynamic | None = None, target: Target | str | None = None) -> Callable[[Callable], Jitted]: ...
def jit(fn: Callable | None = None, *, dynamic: Dynamic | None = None, target: Target | str | None = None) -> Any:
    """Make a function on tensors callable with arrays.

    Arrays and NumPy scalars become placeholders, inside lists, tuples and dicts too. Other arguments stay as they are,
    and each new value or shape compiles a new kernel. `dynamic={"x": {0: "n"}}` keeps axis 0 of `x` symbolic, so that
    one kernel serves all its sizes; axes with one name must be equal.
    """
    if fn is None:
        return functools.partial(jit, dynamic=dynamic, target=target)
    if not callable(fn):
        raise TypeError(f"jit takes a function, got {fn!r}")
    return _Unstarted(fn, dynamic, target)
