"""The options in force, under Taichi's names as well as ours."""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import DataType, u32, u64
from sparsefield.fields.declare import field
from sparsefield.fields.ndarray import ndarray
from sparsefield.fields.nodes import root
from sparsefield.frontend.markers import grouped, static
from sparsefield.settings import current

__all__ = ["current_cfg", "field", "grouped", "ndarray", "root", "static"]
_OUR_NAMES = {"cpu_max_num_threads": "threads", "offline_cache_file_path": "cache_path"}


class Options:
    def __getattr__(self, name: str) -> Any:
        return getattr(current(), _OUR_NAMES.get(name, name))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"options are set by init, as in sf.init({name}=...)")

    @property
    def default_up(self) -> DataType:
        return u64 if current().default_ip.bits == 64 else u32

    @property
    def check_out_of_bound(self) -> bool:
        return current().out_of_bounds == "raise"

    def __repr__(self) -> str:
        return repr(current())


def current_cfg() -> Options:
    """The options that `init` set: `arch`, `default_fp`, `cpu_max_num_threads` and the rest. Read-only."""
    return Options()
