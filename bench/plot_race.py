"""Chart the speed-ups in a result of `race.py --json`: `python plot_race.py race.json race.png`."""

import json
import statistics
import sys
from pathlib import Path

from matplotlib.figure import Figure


def speedups(results):
    for name, rows in results.items():
        times = {who: row["seconds"] for who, row in rows.items() if "error" not in row}
        ours = times.pop("tilewright")
        yield min(times.values()) / ours, name.partition("/")[2]


def main(source, destination):
    ratios, names = zip(*sorted(speedups(json.loads(Path(source).read_text()))))
    figure = Figure(figsize=(8, 0.25 * len(names) + 1), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(names, ratios), fmt="%.2f", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel("time of the fastest peer / time of tilewright")
    axes.set_title(f"Default schedules: geometric mean {statistics.geometric_mean(ratios):.2f}x")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(destination, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
