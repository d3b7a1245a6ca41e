"""Importing this teaches Numba's stock context our types. It happens when Numba first meets one."""

from numba.core.registry import cpu_target

from sparsefield.numba_ext.types import assembly, elements, iteration, matrices, structure
from sparsefield.numba_ext.types.passing import type_of

__all__ = ["assembly", "elements", "iteration", "matrices", "structure", "type_of"]

# The first meeting may be a global, in the middle of a compile that has already read the registries.
cpu_target.typing_context.refresh()
cpu_target.target_context.refresh()
