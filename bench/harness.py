"""What the race and the sweep share: a process for each contestant, and a stopwatch."""

import json
import os
import subprocess
import sys
import time


def environment(scratch):
    """This process's environment with an empty kernel cache, less two variables that hold OpenBLAS to older code."""
    kept = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    return kept | {"TILEWRIGHT_CACHE_DIR": f"{scratch}/cache"}


def run_worker(script, arguments, env):
    """Runs a contestant alone, since spinning thread pools disturb one another. Gives the rows that it sent."""
    command = [sys.executable, "-W", "ignore", script, *arguments]
    output = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True).stdout
    return dict(json.loads(line[1:]) for line in output.splitlines() if line.startswith("@"))


def send(name, row):
    print("\n@" + json.dumps([name, row]), flush=True)


def failure(error):
    return {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:120]}"}


def time_calls(run, inputs, seconds, at_least):
    """The time of one call, in each of about 25 batches that take `seconds` together."""

    def batch(calls):
        start = time.perf_counter()
        for _ in range(calls):
            run(*inputs)
        return (time.perf_counter() - start) / calls

    calls = max(1, int(seconds / 25 / min(batch(1) for _ in range(at_least))))
    deadline, samples = time.perf_counter() + seconds, []
    while time.perf_counter() < deadline or len(samples) < at_least:
        samples.append(batch(calls))
    return samples
