"""The options that `init` sets."""

from __future__ import annotations

from typing import NamedTuple

from sparsefield.dtypes import DataType, defaults, f32, i32
from sparsefield.platform import available_cores

# The passes that `init(disabled_passes=...)` can turn off.
SWITCHES = (
    "reroll", "unroll", "registers", "branches", "claims", "spaces", "demote", "one_thread", "forward",
    "lookups", "chunks", "stencil", "hoist", "races", "promote", "dead_stores", "appends", "runs", "reduce",
    "corners", "interior", "version", "skew", "scatter", "collapse", "prefetch", "lanes",
)  # fmt: skip


class Settings(NamedTuple):
    arch: str = "cpu"
    default_fp: DataType = f32
    default_ip: DataType = i32
    debug: bool = False
    trap_nan: bool = False
    fast_math: bool = True
    threads: int = available_cores()
    offline_cache: bool = True
    cache_path: str | None = None
    advanced_optimization: bool = True
    disabled_passes: tuple[str, ...] = ()
    instruction_set: str = "native"
    out_of_bounds: str = "raise"
    kernel_profiler: bool = False
    random_seed: int = 0
    device_memory_GB: float = 1.0
    device_memory_fraction: float = 0.0


_current = Settings()


def current() -> Settings:
    return _current


def install(settings: Settings) -> None:
    global _current
    _current = settings
    defaults.update({int: settings.default_ip, float: settings.default_fp})
