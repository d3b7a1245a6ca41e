"""Write saved results into the performance page: `python -m benchmarks.report FILE.json ...`.

The files may come from any mix of libraries, scales and devices. A section of the page for which
they hold no timing is left as it is.
"""

import argparse
import re
from pathlib import Path

from benchmarks.libraries import LIBRARIES, OURS
from benchmarks.plot import save_plot
from benchmarks.results import Row, Timing, read, rows, speedups

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def speedup(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"**{figure(ratio)}x**" if ratio < 1 else f"{figure(ratio)}x"


def table(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---", "---", *["--:"] * (len(header) - 2)]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *lines])


def hardware(timings: list[Timing]) -> str:
    machines = sorted({", ".join(filter(None, [t.device, t.machine])) for t in timings})
    versions = sorted({f"{LIBRARIES[t.library].package} {t.version}".strip() for t in timings})
    return f"Measured on {'; '.join(machines)}, with {', '.join(versions)}."


def time_table(cases: dict[str, Row]) -> str:
    names = [name for name in LIBRARIES if any(name in row for row in cases.values())]
    rivals = [name for name in names if name in ("taichi", "cupy")]
    lines = []
    for case, row in cases.items():
        size, ratios = next(iter(row.values())).size, speedups(row)
        cells = {name: figure(timing.seconds * 1e3) for name, timing in row.items()}
        cells |= {name: f"{cells[name]} (at {t.size})" for name, t in row.items() if t.size != size}
        leads = [ratios.get(name) for name in rivals] + [min(ratios.values(), default=None)]
        lines.append([case, size, *(cells.get(name, "") for name in names), *map(speedup, leads)])
    titles = [LIBRARIES[name].title for name in names] + [f"Over {LIBRARIES[name].title}" for name in rivals]
    return table(["Case (ms)", "Size", *titles, "Over the fastest other"], lines)


def losses(cases: dict[str, Row]) -> str:
    lines = []
    for case, row in cases.items():
        winners = {LIBRARIES[name].title: 1 / ratio for name, ratio in speedups(row).items() if ratio < 1}
        if winners:
            lines.append(f"- {case}: " + ", ".join(f"{who} by {figure(by)}x" for who, by in winners.items()))
    return "\n".join(["Where another is faster:", "", *lines]) if lines else ""


def compile_memory(timings: list[Timing]) -> str:
    peak = max((t.peak_mb for t in timings if t.peak_mb and t.library in OURS), default=0)
    return f"Compiling these kernels, sparsefield's process peaked at {peak:,} MB." if peak else ""


def comparison(timings: list[Timing], picture: Path) -> str:
    if not timings:
        return ""
    cases = rows(timings)
    image = f"![Speed-up over each peer]({picture.name})" if save_plot(cases, picture) else ""
    parts = [hardware(timings), image, time_table(cases), losses(cases), compile_memory(timings)]
    return "\n\n".join(filter(None, parts))


def growth(timings: list[Timing]) -> str:
    """How sparsefield's time on the CPU grows with the size of each case."""
    ours = [t for t in timings if t.library == "sparsefield" and not t.device]
    base = {t.case: t for t in ours if t.scale == 1}
    lines = [
        [
            t.case,
            t.size,
            f"{t.scale}x",
            figure(t.seconds * 1e3),
            f"{figure(t.seconds / base[t.case].seconds)}x",
        ]
        for t in sorted(ours, key=lambda t: t.case.partition(":")[0])
        if t.case in base and t.size != base[t.case].size
    ]
    return table(["Case", "Scaled size", "Work", "ms", "Time"], lines) if lines else ""


def update(page: Path, timings: list[Timing]) -> None:
    base = [t for t in timings if t.scale == 1]
    sections = {
        "cpu": comparison([t for t in base if not t.device], page.with_name(f"{page.stem}-cpu.png")),
        "gpu": comparison([t for t in base if t.device], page.with_name(f"{page.stem}-gpu.png")),
        "growth": growth(timings),
    }
    text = page.read_text(encoding="utf-8")
    for name, content in sections.items():
        found = re.search(f"<!-- {name}:begin -->(.*)<!-- {name}:end -->", text, re.DOTALL)
        if not found:
            raise SystemExit(f"{page} lacks the markers <!-- {name}:begin --> and <!-- {name}:end -->")
        if content:
            text = f"{text[: found.start(1)]}\n{content}\n{text[found.end(1) :]}"
    page.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="written by pytest's --benchmark-json")
    parser.add_argument("--page", type=Path, default=PAGE, help="the page to update")
    options = parser.parse_args()
    if missing := [str(path) for path in options.files if not path.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}; `make bench` writes the results")
    if not (timings := read(options.files)):
        parser.error("these files hold no checked timing")
    update(options.page, timings)


if __name__ == "__main__":
    main()
