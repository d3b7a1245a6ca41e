"""The options that `init` sets."""

from __future__ import annotations

import os
from typing import NamedTuple

from sparsefield.dtypes import DataType, f32, i32


def available_cores() -> int:
    """How many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Settings(NamedTuple):
    arch: str = "cpu"
    default_fp: DataType = f32
    default_ip: DataType = i32
    debug: bool = False
    fast_math: bool = True
    threads: int = available_cores()
    offline_cache: bool = True
    cache_path: str | None = None
    advanced_optimization: bool = True
    disabled_passes: tuple[str, ...] = ()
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
