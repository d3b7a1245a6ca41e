"""The environment variables that stand in for options of `init`: `SPARSEFIELD_` and the name in capitals."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

_FLAGS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


def _flag(text: str) -> bool:
    return _FLAGS[text.lower()]


_OPTIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    **dict.fromkeys(("arch", "instruction_set"), (str.lower, "")),
    "default_fp": (lambda text: {"32": "f32", "64": "f64"}[text.removeprefix("f")], "32 or 64"),
    "default_ip": (lambda text: {"32": "i32", "64": "i64"}[text.removeprefix("i")], "32 or 64"),
    **dict.fromkeys(("debug", "trap_nan", "kernel_profiler"), (_flag, "0 or 1")),
    **dict.fromkeys(("fast_math", "offline_cache", "advanced_optimization"), (_flag, "0 or 1")),
    **dict.fromkeys(("cpu_max_num_threads", "random_seed"), (int, "an integer")),
    **dict.fromkeys(("device_memory_GB", "device_memory_fraction"), (float, "a number")),
    **dict.fromkeys(("offline_cache_file_path", "out_of_bounds"), (str, "")),
}


def option(name: str, given: Any, usual: Any = None) -> Any:
    """What was given, or else what the environment says, or else the usual value."""
    variable = "SPARSEFIELD_" + name.upper()
    text = os.environ.get(variable, "").strip()
    if given is not None or not text:
        return usual if given is None else given
    parse, wanted = _OPTIONS[name]
    try:
        return parse(text)
    except (KeyError, ValueError):
        raise ValueError(f"{variable} must be {wanted}, not {text!r}") from None
