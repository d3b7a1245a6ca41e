"""Vectors of one length and dtype, and how a step runs over them on the CPU or on the device.

A *step* is a func of `(begin, end, *arguments)`. It works on those elements of its vectors, and returns its
share of some sums, which are added to a *record*: a short f64 array that the step does not otherwise touch.
The CPU gives it blocks, and the device one element for each thread, so a step is one launch. The share that
begins at 0 may also write scalars that no other share of that launch reads.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from sparsefield.dtypes import f64, i64
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.linalg.csr.chunks import chunk_count
from sparsefield.linalg.csr.storage import Vector, array_module, move
from sparsefield.runtime.device_routine import Bound, add_to, device_routine
from sparsefield.runtime.routine import Routine, parallel, routine

BLOCK = 2048  # sums are taken by blocks, so that the thread count does not change their bits
MOST_SUMS = 3
SMALLEST_SQUARE = 1e-280  # below this, terms of a sum of squares may have underflowed

Launch = Callable[[], object]
# `operator(x, out)` writes a product into `out`.
Operator = Callable[[Vector, Vector], object]


class Step:
    def __init__(self, body: Callable[..., Any], sums: int) -> None:
        self.body, self.sums = func(body), sums

    @cached_property
    def on_host(self) -> Routine:
        body, count = self.body, self.sums

        def by_blocks(size: int, record: Any, arguments: Any, parts: Any, chunks: int) -> None:
            blocks = (size + BLOCK - 1) // BLOCK
            for t in parallel(chunks):
                for block in range(blocks * t // chunks, blocks * (t + 1) // chunks):
                    sums = body(i64(block * BLOCK), min((block + 1) * BLOCK, size), *arguments)
                    for k in static(range(count)):
                        parts[block * MOST_SUMS + k] = sums[k]
            for k in static(range(count)):
                for block in range(blocks):
                    record[k] += parts[block * MOST_SUMS + k]

        return routine(by_blocks, reassociate=True)

    @cached_property
    def on_device(self) -> Routine:
        body, count = self.body, self.sums

        def by_elements(size: int, record: Any, arguments: Any) -> None:
            for i in parallel(size):
                sums = body(i64(i), i64(i) + 1, *arguments)
                for k in static(range(count)):
                    add_to(record[k], sums[k])

        return device_routine(by_elements)


def step(sums: int = 0) -> Callable[[Callable[..., Any]], Step]:
    return partial(Step, sums=sums)


@step(sums=1)
def dot(begin: int, end: int, x: Any, y: Any) -> Any:
    total = 0.0
    for i in range(begin, end):
        total += f64(x[i]) * f64(y[i])
    return (total,)


class Space:
    def __init__(self, size: int, dtype: np.dtype, on_device: bool) -> None:
        self.size, self.dtype, self.on_device = size, dtype, on_device
        self.xp = array_module(on_device)
        self._parts = None if on_device else np.empty(-(-size // BLOCK) * MOST_SUMS + MOST_SUMS)

    def zeros(self) -> Vector:
        return self.xp.zeros(self.size, self.dtype)

    def launch(
        self, step: Step, *arguments: object, into: Vector | None = None, is_scalar: bool = False
    ) -> Launch:
        """A step with its arguments. One that `is_scalar` runs as a single share."""
        size = 1 if is_scalar else self.size
        if self.on_device:
            return Bound(step.on_device, size, into, arguments)
        return partial(step.on_host, size, into, arguments, self._parts, chunk_count(size))

    def norm(self, vector: Vector) -> float:
        """Right at any scale. It waits for the device."""
        square = self._square(vector)
        if not (square < SMALLEST_SQUARE or square == math.inf):
            return math.sqrt(square)
        largest = float(abs(vector).max()) if self.size else 0.0
        return largest if largest in (0, math.inf) else largest * math.sqrt(self._square(vector / largest))

    def _square(self, vector: Vector) -> float:
        record = self.xp.zeros(1)
        self.launch(dot, vector, vector, into=record)()
        return float(move(record, on_device=False)[0])
