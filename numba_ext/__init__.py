"""The compiler: Numba types for fields, the passes, and the CPU and PTX targets.

`Pipeline` gives plain Numba functions the same passes: `numba.njit(pipeline_class=Pipeline)`.
"""

from typing import Any

__all__ = ["Pipeline"]


def __getattr__(name: str) -> Any:
    if name == "Pipeline":
        from sparsefield.numba_ext.lifting.pipeline import Pipeline

        return Pipeline
    raise AttributeError(f"module 'sparsefield.numba_ext' has no attribute {name!r}")
