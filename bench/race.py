#!/usr/bin/env python3
"""Race tilewright's default schedules against the fastest peer on each workload.

    pip install torch==2.13.0 jax onnx onnxruntime
    python race.py [--only REGEX] [--peers numpy,torch,...] [--rounds 2] [--suite FILE] [--json FILE]

Each contestant runs alone in its own process, since spinning thread pools disturb one another, on all CPUs, and
allocates its output. Rounds alternate between contestants; a figure is the best round's median. Every result is checked
against PyTorch in float64, on the first inputs and again after they change. Speed-up is best peer / tilewright.
"""

import argparse
import functools
import importlib
import io
import json
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np

CPUS = len(os.sched_getaffinity(0))


def bind(function, library, weights):
    """No wrapper of ours where none is needed: on tiny inputs it would be timed against the peer."""
    if weights:
        return lambda *xs: function(library, *xs, *weights)
    return functools.partial(function, library)


def tilewright(w):
    import schedule
    import te
    import topi

    return schedule.jit(lambda *xs: w.dsl(te, topi, *xs, *map(te.constant, w.weights))), w.inputs


def numpy(w):
    return w.array and (bind(w.array, np, w.weights), w.inputs)


def jax(w):
    import jax

    if not w.array:
        return None
    compiled = jax.jit(lambda *xs: w.array(jax.numpy, *xs, *w.weights))
    return (lambda *xs: compiled(*xs).block_until_ready()), [jax.numpy.asarray(x) for x in w.inputs]


def torch_module(w):
    import torch

    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.ParameterList(map(torch.from_numpy, w.weights))

        def forward(self, *xs):
            return w.torch(torch, *xs, *self.weights)

    torch.set_grad_enabled(False)
    return Module().eval(), [torch.from_numpy(x) for x in w.inputs]


def torch(w):
    import torch

    weights = [torch.from_numpy(x) for x in w.weights]
    return bind(w.torch, torch, weights), [torch.from_numpy(x) for x in w.inputs]


def inductor(w):
    import torch

    torch.compiler.reset()
    module, inputs = torch_module(w)
    return torch.compile(module, dynamic=False), inputs


def ort(w):
    import onnxruntime
    import torch

    module, inputs = torch_module(w)
    model, names = io.BytesIO(), [f"x{i}" for i in range(len(inputs))]
    torch.onnx.export(module, tuple(inputs), model, input_names=names, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CPUS
    session = onnxruntime.InferenceSession(model.getvalue(), options)
    return (lambda *xs: session.run(None, dict(zip(names, xs)))[0]), w.inputs


CONTESTANTS = {f.__name__: f for f in (tilewright, numpy, torch, inductor, jax, ort)}


def load(options):
    suite = Path(options.suite)
    sys.path.append(str(suite.parent))
    for group, rows in importlib.import_module(suite.stem).SUITE.items():
        for family, *sizes in rows:
            name = f"{group}/{family.__name__}({','.join(map(str, sizes))})"
            if re.search(options.only, name):
                yield name, family(*sizes)


def change(w):
    for x in w.inputs:
        np.random.default_rng(x.shape).shuffle(x.reshape(-1))


def write_references(options):
    import torch

    def wide(x):
        return torch.from_numpy(x).double() if x.dtype.kind == "f" else torch.from_numpy(x)

    for number, (_, w) in enumerate(load(options)):
        for turn in "ab":
            np.save(f"{options.scratch}/{number}{turn}", w.torch(torch, *map(wide, w.inputs + w.weights)).numpy())
            change(w)


def check(got, path):
    want = np.load(path).astype(np.float64)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    assert np.shape(got) == want.shape, f"shape {np.shape(got)}, not {want.shape}"
    np.testing.assert_allclose(np.asarray(got).astype(np.float64), want, rtol=1e-5, atol=2e-5 * scale)


def run_contestant(options):
    for number, (name, w) in enumerate(load(options)):
        try:
            start = time.perf_counter()
            if not (prepared := CONTESTANTS[options.worker](w)):
                continue
            run, inputs = prepared
            first = run(*inputs)
            row = {"first_call": time.perf_counter() - start}
            check(first, f"{options.scratch}/{number}a.npy")
            row["seconds"] = statistics.median(harness.time_calls(run, inputs, seconds=0.25, at_least=5))
            if options.worker == "tilewright":
                change(w)
                check(run(*inputs), f"{options.scratch}/{number}b.npy")
        except Exception as error:  # one failed workload must not hide the others
            row = harness.failure(error)
        harness.send(name, row)


def collect(options, contestants):
    results = {name: {} for name, _ in load(options)}
    with tempfile.TemporaryDirectory() as scratch:
        env = harness.environment(scratch) | {"TORCHINDUCTOR_FREEZING": "1"}
        arguments = [*sys.argv[1:], "--scratch", scratch, "--worker"]
        harness.run_worker(__file__, [*arguments, "reference"], env)
        for who in contestants * options.rounds:
            for name, row in harness.run_worker(__file__, [*arguments, who], env).items():
                kept = results[name].setdefault(who, row)
                if "seconds" in kept and "seconds" in row:
                    kept["seconds"] = min(kept["seconds"], row["seconds"])
                else:
                    kept |= row
    return results


def report(results, contestants):
    print(f"{'microseconds':44}" + "".join(f"{who:>11}" for who in contestants) + "   speed-up")
    speedups = {}
    for name, rows in results.items():
        times = {who: row["seconds"] for who, row in rows.items() if "error" not in row}
        cells = "".join(f"{times[who] * 1e6:11.2f}" if who in times else f"{'-':>11}" for who in contestants)
        peers = [t for who, t in times.items() if who != "tilewright"]
        speedups[name] = min(peers) / times["tilewright"] if peers and "tilewright" in times else 0
        print(f"{name:44}{cells}{speedups[name]:10.2f}x")
        for who, row in rows.items():
            if "error" in row:
                print(f"    {who}: {row['error']}")
    if failed := [name for name, speedup in speedups.items() if not speedup]:
        sys.exit(f"{len(failed)} of {len(speedups)} workloads have no tilewright or no peer figure")
    groups = dict.fromkeys(name.split("/")[0] for name in speedups)
    means = {g: statistics.geometric_mean(s for n, s in speedups.items() if n.startswith(g)) for g in groups}
    first_calls = [rows["tilewright"]["first_call"] for rows in results.values()]
    print(
        f"geomean {statistics.geometric_mean(speedups.values()):.2f}x worst {min(speedups.values()):.2f}x",
        *(f"{group} {mean:.2f}x" for group, mean in means.items()),
        f"cold-first-call {statistics.median(first_calls) * 1e3:.0f}ms",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="")
    parser.add_argument("--peers", default="numpy,torch,inductor,jax,ort")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--suite", default=str(Path(__file__).with_name("workloads.py")))
    parser.add_argument("--json")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        (write_references if options.worker == "reference" else run_contestant)(options)
        return
    contestants = ["tilewright", *options.peers.split(",")]
    results = collect(options, contestants)
    if options.json:
        Path(options.json).write_text(json.dumps(results, indent=1))
    report(results, contestants)


if __name__ == "__main__":
    main()
