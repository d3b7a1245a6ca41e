"""The one way into the compiler from outside it. A warm run never takes it, and so imports no Numba."""

from __future__ import annotations

from types import ModuleType


def compiler() -> ModuleType:
    """`numba_ext.services`."""
    from sparsefield.numba_ext import services

    return services
