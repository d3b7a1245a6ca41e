"""The compiler: Numba types for fields, the passes, and the CPU and PTX targets.

`Pipeline` gives plain Numba functions the same passes: `numba.njit(pipeline_class=Pipeline)`.
"""
