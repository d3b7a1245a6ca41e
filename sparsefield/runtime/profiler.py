"""Calls and times of each kernel, collected under `init(kernel_profiler=True)`."""

from __future__ import annotations

from typing import Any, NamedTuple

from sparsefield.errors import absent
from sparsefield.settings import current

__all__ = [
    "clear_kernel_profiler_info",
    "get_kernel_profiler_total_time",
    "print_kernel_profiler_info",
    "query_kernel_profiler_info",
]


class Timing(NamedTuple):
    """Calls and milliseconds."""

    counter: int = 0
    total: float = 0.0
    min: float = 0.0
    max: float = 0.0

    @property
    def avg(self) -> float:
        return self.total / max(self.counter, 1)


_timings: dict[str, Timing] = {}


def record(name: str, seconds: float) -> None:
    time = 1e3 * seconds
    old = _timings.get(name, Timing(min=time))
    _timings[name] = Timing(old.counter + 1, old.total + time, min(old.min, time), max(old.max, time))


def query_kernel_profiler_info(name: str) -> Timing:
    """The calls (`counter`) and milliseconds (`total`, `min`, `avg`, `max`) of the kernel of this name."""
    return next(
        (timing for known, timing in _timings.items() if name in (known, known.split(".")[-1])), Timing()
    )


def get_kernel_profiler_total_time() -> float:
    """Seconds spent in all kernels."""
    return sum(timing.total for timing in _timings.values()) / 1e3


def print_kernel_profiler_info(mode: str = "count") -> None:
    """Print each kernel's calls and times, the most costly first. Compiling is not counted."""
    if not current().kernel_profiler:
        print("The kernel profiler is off; call sf.init(kernel_profiler=True).")
        return
    print(f"{'calls':>8}{'total ms':>12}{'min':>10}{'mean':>10}{'max':>10}  kernel")
    for name, t in sorted(_timings.items(), key=lambda item: -item[1].total):
        print(f"{t.counter:8}{t.total:12.3f}{t.min:10.3f}{t.avg:10.3f}{t.max:10.3f}  {name}")


def clear_kernel_profiler_info() -> None:
    """Forget the calls so far."""
    _timings.clear()


_NOT_OFFERED = {
    "a profile of its compiler": "print_scoped_profiler_info clear_scoped_profiler_info",
    "a memory profiler; use node.stats()": "print_memory_profiler_info",
    "hardware counters": "CuptiMetric collect_kernel_profiler_metrics get_predefined_cupti_metrics "
    "set_kernel_profiler_metrics set_kernel_profiler_toolkit",
}


def __getattr__(name: str) -> Any:
    raise absent("sparsefield.profiler", name, _NOT_OFFERED)
