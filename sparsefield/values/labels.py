"""Labels that tell differentiation what some values mean. A label is a copy, so it costs nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import Scalar, emit, tracing, typed


def labelled(value: Any, kind: str, *details: Any, about: Sequence[Any] = ()) -> Scalar:
    """`value`, with a label that refers to the values `about`."""
    value, numbers = typed(value), tuple(typed(other).id for other in about)
    return emit("copy", value.dtype, value, attribute=("label", kind, details, numbers))


def factors_of(kind: str, matrix: Any, *factors: Matrix) -> tuple[Any, ...]:
    """The results of a factorization, which is differentiated by its formula and not step by step."""
    if not tracing():
        return factors
    dtype = typed(factors[0].entries[0]).dtype
    given = [typed(entry, dtype) for entry in matrix.entries]
    found = [typed(entry, dtype) for factor in factors for entry in factor.entries]
    copies = iter([labelled(x, kind, k, matrix.n, about=given + found) for k, x in enumerate(found)])
    return tuple(Matrix.of([next(copies) for _ in factor.entries], factor.shape) for factor in factors)
