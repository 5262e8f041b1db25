"""What a drawn script calls: it declares inputs together with their values, and checks a schedule against them."""

import ctypes
import dataclasses
import mmap
import re

import numpy as np

import schedule
import te
from schedule.compiler import compile_schedule
from schedule.target import Target, host_target, resolve_target
from te.dtypes import LIMITS, NUMPY
from te.ops import topological

_JUNK = 0xA5
_libc = ctypes.CDLL(None)


class WideTarget(Target):
    """Gets the emitter's AVX-512 code, which LLVM then compiles for the CPU at hand."""

    def has(self, feature):
        return feature in ("avx512f", "avx512bw") or super().has(feature)


TARGETS = {
    "host": host_target,
    "haswell": lambda: resolve_target("llvm -mtriple=x86_64-unknown-linux-gnu -mcpu=haswell"),
    "x86-64": lambda: resolve_target("llvm -mtriple=x86_64-unknown-linux-gnu -mcpu=x86-64"),
    "wide": lambda: WideTarget(**dataclasses.asdict(host_target()) | {"vector_bytes": 64, "vector_registers": 32}),
    "cramped": lambda: dataclasses.replace(host_target(), l1_bytes=512, l2_bytes=2048),  # small shapes get blocked
    "avx512": lambda: resolve_target("llvm -mtriple=x86_64-unknown-linux-gnu -mcpu=skylake-avx512"),
    "aarch64": lambda: resolve_target("llvm -mtriple=aarch64-unknown-linux-gnu"),
}


class Fenced:
    """An array full of junk that ends at an unreadable page, or starts at one."""

    def __init__(self, shape, dtype, at_end):
        size, page = int(np.prod(shape)) * dtype.itemsize, mmap.PAGESIZE
        room = (size // page + 1) * page
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        inside = memory[page:-page]
        inside[:] = _JUNK
        for fence in (memory[:page], memory[-page:]):
            assert _libc.mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page), 0) == 0
        own, self.margin = (inside[room - size :], inside[: room - size]) if at_end else (inside[:size], inside[size:])
        self.array = own.view(dtype).reshape(shape)


def _words(nest):
    """The order of a sum's terms follows the age of their nodes, so it may differ between two equal nests."""
    return [sorted(re.findall(r"[\w.]+|\S", line)) for line in str(nest).splitlines()]


class Case:
    def __init__(self, target, seed):
        self.target, self.seed = TARGETS[target](), seed
        self.values = {}
        self.outputs = self.s = None

    def var(self, name, value, dtype="int64"):
        variable = te.var(name, dtype)
        self.values[variable] = NUMPY[dtype].type(value)
        return variable

    def given(self, name, shape, dtype, low=-4, high=4, extremes=False):
        """A placeholder of whole numbers from `low` to `high`. `extremes` adds the ends of the dtype, and NaN."""
        tensor = te.placeholder(shape, dtype, name=name)
        self.values[tensor] = self._array(name, self.shape(tensor), dtype, low, high, extremes)
        return tensor

    def constant(self, name, shape, dtype):
        return te.constant(self._array(name, shape, dtype, -4, 4, False), name=name)

    def shape(self, tensor):
        sizes = {key: value for key, value in self.values.items() if isinstance(key, te.Variable)}
        return tuple(
            size if isinstance(size, int) else int(te.evaluate(te.compute((), lambda: size), sizes))
            for size in tensor.shape
        )

    def _array(self, name, shape, dtype, low, high, extremes):
        rng = np.random.default_rng([self.seed, *name.encode()])
        least, most = LIMITS.get(dtype, (low, high))
        array = rng.integers(max(low, least), min(high, most) + 1, shape).astype(NUMPY[dtype])
        if extremes:
            ends = np.array([least, most, most // 3] if dtype in LIMITS else [np.nan, np.inf, -np.inf], NUMPY[dtype])
            array = np.where(rng.random(shape) < 0.04, ends[rng.integers(0, 3, shape)], array)
        return np.asarray(array)

    def start(self, outputs, auto=False):
        self.outputs = outputs
        self.s = schedule.auto_schedule(outputs, self.target) if auto else schedule.create_schedule(outputs)
        return self.s

    def stage(self, name):
        return [stage for stage in self.s.stages if stage.name == name][-1]

    def loop(self, name, position):
        return self.stage(name).leaf_iter_vars[position]

    @property
    def inputs(self):
        """The placeholders that are used, and the variables that their shapes do not give."""
        used = [key for key in self.values if isinstance(key, te.Tensor) and key in self.s]
        found = {size for tensor in used for size in tensor.shape if isinstance(size, te.Variable)}
        return used + [key for key in self.values if isinstance(key, te.Variable) and key not in found]

    def lower(self, s=None):
        return schedule.lower(s or self.s, self.inputs + self.outputs, target=self.target)

    def check_script(self):
        """Printing the schedule gives Python that rebuilds it."""
        names = {}
        exec(str(self.s), names)
        assert _words(self.lower(names["make_schedule"](self.outputs))) == _words(self.lower()), "another nest"

    def check_refusal(self, outputs):
        """A declaration that was refused for reading out of bounds really does."""
        assert self._reference(outputs) is None, "a needless IndexError"

    def check(self):
        """The kernel gives what `te.evaluate` gives. For another CPU, it compiles."""
        if not self.target.runs_here:
            compile_schedule(self.s, self.inputs + self.outputs, self.target)
            return
        kernel = schedule.build(self.s, self.inputs + self.outputs, self.target)
        expected = self._reference(self.outputs)
        for at_end in (True, False):
            results = self._call(kernel, at_end)
            if expected is None:
                assert results is None or self._may_skip_fault(), "no IndexError"
                continue
            assert results is not None, "a needless IndexError"
            for tensor, result, wanted in zip(self.outputs, results, expected):
                wide = "float64" if te.is_float(tensor.dtype) else tensor.dtype
                np.testing.assert_array_equal(result.astype(wide), wanted.astype(wide), tensor.name)

    def _reference(self, tensors):
        try:
            return te.evaluate(tensors, self.values)
        except IndexError:
            return None

    def _may_skip_fault(self):
        """A kernel need not compute all of a tensor that is no output."""
        roots = {tensor.op for tensor in self.outputs}
        inner = [op for op in topological(roots) if op not in roots and not self.s.scan_of(self.s[op])]
        return self._reference([op.output(0) for op in inner if not isinstance(op, te.PlaceholderOp)]) is None

    def _call(self, kernel, at_end):
        """The outputs, or None after an IndexError."""
        args, fenced = [], []
        for key in self.inputs + self.outputs:
            if isinstance(key, te.Variable):
                args.append(self.values[key])
                continue
            fenced.append(Fenced(self.shape(key), NUMPY[key.dtype], at_end))
            args.append(fenced[-1].array)
            if key in self.values:
                args[-1][...] = self.values[key]
        try:
            kernel(*args)
            results = args[len(self.inputs) :]
        except IndexError:
            results = None
        assert all((each.margin == _JUNK).all() for each in fenced), "a write outside an array"
        assert all(arg.tobytes() == self.values[key].tobytes() for key, arg in zip(self.inputs, args)), "input changed"
        return results
