"""Compares random kernels with `te.evaluate`, and prints each kind of failure as a short script."""

import argparse
import sys
import time
from collections import Counter

from tests.fuzz.case import TARGETS
from tests.fuzz.shrinking import shrink
from tests.fuzz.worker import Worker


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the number of programs")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument(
        "--target",
        nargs="+",
        choices=TARGETS,
        default=["host", "wide"],
        help="targets take turns; code that this CPU cannot run is only compiled",
    )
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop early after this long")
    parser.add_argument("--shrink", type=float, default=5, help="seconds for shrinking each failure")
    parser.add_argument("--examples", type=int, default=3, help="scripts to print for each kind of failure")
    options = parser.parse_args()

    kinds, done, started = Counter(), 0, time.monotonic()
    with Worker() as worker:
        while done < options.count and time.monotonic() - started < options.seconds:
            seed = options.first + done
            done += 1
            if failure := worker.run((seed, options.target[seed % len(options.target)])):
                kinds[failure.kind] += 1
                if kinds[failure.kind] <= options.examples:
                    failure = shrink(worker, failure, options.shrink)
                    print(f"# seed {seed}: {failure.kind}\n{failure.script}\n{failure.detail}\n", flush=True)
    print(f"{done} programs in {time.monotonic() - started:.0f} s, {kinds.total()} failed")
    for kind, count in kinds.most_common():
        print(f"{count:6} {kind}")
    return bool(kinds)


if __name__ == "__main__":
    sys.exit(main())
