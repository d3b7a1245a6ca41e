"""Fields of one axis as sequences, such as particles: which rows exist, and the same rows of other things."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.fields import active, bulk
from sparsefield.fields.protocols import FieldLike, is_field

# Positions in rising order, or None for all that there are.
Rows = np.ndarray | None


def is_list(source: object) -> bool:
    return is_field(source) and len(source.shape) == 1 and source.snode.level.kind.is_list


def active_rows(source: object) -> Rows:
    """None for anything but a sparse field of one axis."""
    if not is_field(source) or len(source.shape) != 1 or bulk.is_dense(source):
        return None
    return active.positions_in(source)


def taken(rows: Rows, source: Any) -> Any:
    """Those rows of a field or an array. Anything with too few is left as it is, for the caller to judge."""
    if rows is None or not _has(rows, source):
        return source
    if is_field(source):
        return active.gather(source, rows) if len(source.shape) == 1 else picked(bulk.to_numpy(source), rows)
    if hasattr(source, "to_numpy"):
        return source.to_numpy()[rows]
    return (source if hasattr(source, "shape") else np.asarray(source))[rows]


def _has(rows: np.ndarray, source: Any) -> bool:
    shape: tuple[int, ...] = (
        (len(source),) if isinstance(source, list | tuple) else getattr(source, "shape", ())
    )
    return len(shape) > 0 and (not len(rows) or shape[0] > rows[-1])


def picked(values: Any, rows: np.ndarray) -> Any:
    return (
        {name: picked(part, rows) for name, part in values.items()}
        if isinstance(values, dict)
        else values[rows]
    )


def in_use(leader: Any, *others: Any) -> list[Any]:
    """The active rows of the first thing, and the same rows of each thing."""
    rows = active_rows(leader)
    return [taken(rows, source) for source in (leader, *others)]


def to_length(leader: Any, *others: Any) -> list[Any]:
    """`in_use`, if the first thing is a list."""
    return in_use(leader, *others) if is_list(leader) else [leader, *others]


def put(rows: np.ndarray, field: FieldLike, values: Any) -> None:
    active.scatter(field, rows, values)
