"""Importing this teaches Numba's stock context our types. It happens when Numba first meets one."""

from typing import Any

from numba.core.registry import cpu_target

from sparsefield.fields.ndarray import Ndarray
from sparsefield.numba_ext.types import (
    assembly,
    elements,
    iteration,
    kernels,
    level_sets,
    matrices,
    ndarrays,
    passing,
    structure,
)
from sparsefield.runtime.kernel import Kernel

__all__ = ["assembly", "elements", "iteration", "level_sets", "matrices", "structure", "type_of"]


def type_of(thing: Any) -> Any:
    if isinstance(thing, Ndarray):
        return ndarrays.type_of(thing)
    is_kernel = callable(thing) and isinstance(getattr(thing, "__func__", thing), Kernel)
    return kernels.KernelType(thing) if is_kernel else passing.type_of(thing)


# The first meeting may be a global, in the middle of a compile that has already read the registries.
cpu_target.typing_context.refresh()
cpu_target.target_context.refresh()
