"""The compiler: Numba types for fields, the passes, and the CPU and PTX targets.

`njit` gives plain Numba functions the same passes, as does `numba.njit(pipeline_class=Pipeline)`.
"""

from typing import Any

__all__ = ["Pipeline", "njit"]


def __getattr__(name: str) -> Any:
    if name == "Pipeline":
        from sparsefield.numba_ext.lifting.pipeline import Pipeline

        return Pipeline
    if name == "njit":
        from sparsefield.numba_ext.lifting.dispatcher import njit

        return njit
    raise AttributeError(f"module 'sparsefield.numba_ext' has no attribute {name!r}")
