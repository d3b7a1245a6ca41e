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


def factors(kind: str, n: int, about: Sequence[Scalar]) -> list[Scalar]:
    """`about` has the entries of a matrix and then of its factors. The first label lists them for all."""
    return [labelled(x, kind, k, n, about=() if k else about) for k, x in enumerate(about[n * n :])]


def factors_of(kind: str, matrix: Any, *parts: Matrix) -> tuple[Any, ...]:
    """The results of a factorization, which is differentiated by its formula and not step by step."""
    if not tracing():
        return parts
    dtype = typed(parts[0].entries[0]).dtype
    about = [typed(entry, dtype) for whole in (matrix, *parts) for entry in whole.entries]
    copies = iter(factors(kind, matrix.n, about))
    return tuple(Matrix.of([next(copies) for _ in part.entries], part.shape) for part in parts)
