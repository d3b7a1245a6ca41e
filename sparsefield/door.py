"""The two ways up the layers. A warm run never takes the one into the compiler, and so imports no Numba."""

from __future__ import annotations

from functools import cache
from types import ModuleType


def compiler() -> ModuleType:
    """`numba_ext.services`."""
    from sparsefield.numba_ext import services

    return services


@cache
def gradients() -> ModuleType:
    """`ad.kernel_grad`, for `kernel.grad`."""
    from sparsefield.ad import kernel_grad

    return kernel_grad
