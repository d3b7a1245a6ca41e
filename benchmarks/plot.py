"""The picture of the results: sparsefield's speed-up over each peer, one line a case."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.libraries import LIBRARIES
from benchmarks.results import Row, speedups

MARKERS = "..PoD^sv*"


def save_plot(cases: dict[str, Row], path: Path) -> bool:
    """Draw the cases in which sparsefield met a peer, and return whether there were any."""
    ratios = {case: found for case, row in cases.items() if (found := speedups(row))}
    if not ratios:
        return False
    figure = Figure(figsize=(8, 1.4 + 0.2 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for number, library in enumerate(LIBRARIES.values()):
        points = [(row[library.name], y) for y, row in enumerate(ratios.values()) if library.name in row]
        if points:
            style = {
                "marker": MARKERS[number % len(MARKERS)],
                "color": f"C{(number - 3) % 10}",
                "s": 22,
                "zorder": 3,
            }
            axes.scatter(*zip(*points, strict=True), label=library.title, **style)
    axes.set(xscale="log", ylim=(len(ratios) - 0.3, -0.7))
    axes.set_xlabel("peer's time / sparsefield's time (in the shade, the peer wins)")
    axes.set_yticks(range(len(ratios)), list(ratios), fontsize=8)
    axes.xaxis.set_major_formatter("{x:g}x")
    left = min(axes.get_xlim()[0], 0.5)
    axes.axvspan(left, 1, color="0.92")
    axes.set_xlim(left, max(axes.get_xlim()[1], 2))
    axes.grid(color="0.85", linewidth=0.5)
    figure.legend(loc="outside upper center", ncols=len(LIBRARIES), frameon=False)
    figure.savefig(path, dpi=100)
    return True
