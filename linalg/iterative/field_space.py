"""Fields as the vectors of Krylov methods."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from sparsefield.dtypes import f64
from sparsefield.frontend.markers import grouped, static
from sparsefield.linalg.csr.storage import array_module, device_is_current
from sparsefield.linalg.iterative.device_fields import run_flat
from sparsefield.linalg.iterative.spaces import DeviceScalars, HostScalars, Space
from sparsefield.runtime.kernel import jit
from sparsefield.values.functions import cast
from sparsefield.values.types import leaves


class FieldSpace(Space):
    """Fields laid out like `domain`. The unknowns are its active cells, and every vector has those active."""

    def __init__(self, domain: Any) -> None:
        self._on_device = device_is_current()
        self._xp = array_module(self._on_device)
        super().__init__(DeviceScalars(self._xp) if self._on_device else HostScalars())
        self._domain = domain
        self._coefficients = self._xp.zeros(2, domain.dtype.dtype)

    def zeros(self) -> Any:
        vector = self._domain.like()
        activate_like(vector, self._domain)
        return vector

    def run(self, method: Any, A: Any, M: Any, x: Any, r: Any, goal: float, limit: int) -> tuple[int, float]:
        run = partial(run_flat, self) if self._on_device else super().run
        return run(method, A, M, x, r, goal, limit)

    def dot(self, x: Any, y: Any) -> Any:
        total = self._xp.zeros(1, np.float64)
        _dot(self._domain, x, y, total)
        return total[0] if self._on_device else float(total[0])

    def combine(self, out: Any, a: Any, x: Any, b: Any, y: Any) -> None:
        self._coefficients[0], self._coefficients[1] = a, b
        _combine(self._domain, out, x, y, self._coefficients)


@jit
def activate_like(target: Any, source: Any) -> None:
    """Activate the source's active cells in the target, and change no value."""
    for index in grouped(source):
        target[index] += 0


@jit
def _dot(domain: Any, x: Any, y: Any, total: Any) -> None:
    partial = f64(0)
    for index in grouped(domain):
        for part in static(leaves(cast(x[index], f64) * cast(y[index], f64))):
            partial += part
    total[0] = partial


@jit
def _combine(domain: Any, out: Any, x: Any, y: Any, coefficients: Any) -> None:
    for index in grouped(domain):
        out[index] = coefficients[0] * x[index] + coefficients[1] * y[index]
