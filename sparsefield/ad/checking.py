"""`Tape(grad_check=...)`: comparing gradients with central differences along random directions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparsefield.ad.calls import Bound
from sparsefield.ad.history import History
from sparsefield.ad.recorder import Recorder
from sparsefield.ad.rules import READS, Call
from sparsefield.ad.transform.activity import GradientError
from sparsefield.dtypes import f64
from sparsefield.fields.field import Field, StructField

_STEPS, _TOLERANCE = (1e-4, 1e-6, 1e-8), 1e-4


class Checker(Recorder):
    """It runs the tape's kernels again, so it takes only tapes of kernels on dense storage."""

    def __init__(self, loss: Any, fields: Sequence[Field]) -> None:
        super().__init__()
        if not all(isinstance(x, Field) and not isinstance(x, StructField) for x in (loss, *fields)):
            raise TypeError(
                "grad_check takes a list of fields of numbers, vectors or matrices, and a field as loss"
            )
        if any(field.dtype is not f64 for field in (loss, *fields)):
            raise TypeError("finite differences need f64; pass default_fp=sf.f64 to init")
        self.loss, self.fields = loss, [(field, field.to_numpy()) for field in fields]
        self.calls: list[Bound] = []
        self.starts: dict[Any, tuple[Any, Callable[[], None]]] = {}
        self.reruns = History()

    def run(self, bound: Bound, is_followed: bool, cleared: Sequence[int]) -> Any:
        for part in [footprint.at(bound) for footprint in bound.model.writes]:
            if part.is_sparse or bound.model.is_random:
                self._refuse()
            if part.key not in self.starts:
                self.starts[part.key] = part, self.reruns.copy_of(part)
        self.calls.append(bound)
        return super().run(bound, is_followed, cleared)

    def _refuse(self) -> None:
        raise GradientError("grad_check takes only kernels that draw no random numbers and write dense cells")

    def apply(self, rule: str, call: Call) -> Any:
        if rule not in READS:
            self._refuse()
        return super().apply(rule, call)

    def _loss_at(self, field: Field, values: np.ndarray) -> float:
        for _, put_back in reversed(self.starts.values()):
            put_back()
        field.from_numpy(values)
        for bound in self.calls:
            bound.run()
        return float(self.loss[None])

    def check(self) -> None:
        for position, (field, start) in enumerate(self.fields):
            direction = np.random.default_rng(position).standard_normal(start.shape)
            slope, present = float((field.grad.to_numpy() * direction).sum()), field.to_numpy()
            for part, _ in self.starts.values():
                self.reruns.remember_present(part, part.view())
            try:
                ends = [
                    [self._loss_at(field, start + h * direction) for h in (step, -step)] for step in _STEPS
                ]
            finally:
                self.reruns.return_to_present()
                field.from_numpy(present)
            slopes = [(high - low) / (2 * step) for (high, low), step in zip(ends, _STEPS, strict=True)]
            if not np.isclose(slopes, slope, rtol=_TOLERANCE, atol=1e-9).any():
                raise GradientError(
                    f"along a random direction of grad_check[{position}], the gradient gives {slope:.9g} "
                    f"and finite differences give {slopes[1]:.9g}"
                )
