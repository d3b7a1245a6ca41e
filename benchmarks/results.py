"""Reading the JSON that pytest-benchmark saves."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.libraries import LIBRARIES, OURS


@dataclass(frozen=True)
class Timing:
    """One library's median time on one case."""

    case: str
    library: str
    scale: int
    device: str | None
    seconds: float
    size: str
    version: str
    machine: str
    peak_mb: int | None


Row = dict[str, Timing]
"""The timings of one case, by library."""


def read(paths: Iterable[Path]) -> list[Timing]:
    """The timings whose results were checked. Where one was repeated, the latest run counts."""
    runs = [json.loads(text) for path in paths if (text := path.read_text())]
    latest = {}
    for run in sorted(runs, key=lambda run: run["datetime"]):
        for entry in run["benchmarks"]:
            info = entry["extra_info"]
            key = entry["group"], info["library"], info["scale"], info["device"]
            details = info["size"], info["version"], describe(run["machine_info"]), info.get("peak_mb")
            latest[key] = Timing(*key, entry["stats"]["median"], *details) if info.get("checked") else None
    return [timing for timing in latest.values() if timing]


def describe(machine: dict) -> str:
    cpu = machine["cpu"]
    processor = f"{cpu.get('brand_raw', machine['machine'])}, {cpu.get('count', '?')} cores"
    return f"{processor}, {machine['system']}, Python {machine['python_version']}"


def rows(timings: Iterable[Timing]) -> dict[str, Row]:
    """Topics in alphabetical order, and the cases of a topic in the order in which they ran."""
    cases: dict[str, Row] = {}
    for timing in sorted(timings, key=lambda t: (t.case.partition(":")[0], list(LIBRARIES).index(t.library))):
        cases.setdefault(timing.case, {})[timing.library] = timing
    return cases


def speedups(row: Row) -> dict[str, float]:
    """Each peer's time over sparsefield's, where the two did a job of the same size."""
    ours = row.get("sparsefield")
    peers = [timing for name, timing in row.items() if name not in OURS]
    return {peer.library: peer.seconds / ours.seconds for peer in peers if ours and peer.size == ours.size}
