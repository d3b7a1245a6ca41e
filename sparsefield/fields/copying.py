"""Making one field read as another."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.fields import active, bulk, bulk_kernels
from sparsefield.fields.elements import require_same_form
from sparsefield.fields.narrowing import may_overflow, require_all_fit
from sparsefield.fields.protocols import FieldLike, is_field
from sparsefield.fields.recorded import recorded
from sparsefield.fields.tree import Tree
from sparsefield.frontend import raw
from sparsefield.frontend.markers import parallel, static
from sparsefield.routines.level import Level
from sparsefield.runtime.backend import launching
from sparsefield.runtime.routine import Routine

_WIPERS = 1 << 16


def _cut_lists(level: Level, tree: int, ends: Any) -> None:
    """On the device a team of threads wipes each list. One that is emptied loses its chunks instead."""
    team = min(level.count, _WIPERS // ends.shape[0] + 1) if static(raw.on_device()) else 1
    for index in parallel(ends.shape[0] * team):
        *above, first = [ends[index // team, axis] for axis in range(len(level.shape))]
        if first != 0:
            level.kind.wipe_from(level, tree, [*above, first + index % team], team)
    for row in parallel(ends.shape[0]):
        level.kind.cut(level, tree, [ends[row, axis] for axis in range(len(level.shape))])


_CUT = {arch: Routine(_cut_lists, arch=arch) for arch in ("cpu", "cuda")}


@recorded("deactivate")
def _cut(tree: Tree, level: Level, ends: np.ndarray) -> None:
    with launching:
        tree.listed.clear()
        tree.note_deactivation()
        tree.needs_attention = True
        _CUT[tree.settings.arch](level, tree.address, ends)


def _shorten(target: FieldLike, source: FieldLike) -> None:
    """End each of the target's lists where the source's ends. A tape hears only of a change."""
    tree, level = target.snode.tree, target.snode.level
    ends = np.empty((0, len(level.shape)), np.int64)
    with launching:
        if count := bulk_kernels.find_surplus.launch((target, source, ends), {}):
            ends = np.empty((count, len(level.shape)), np.int64)
            bulk_kernels.find_surplus.launch((target, source, ends), {})
            _cut(tree, level, ends)


def _require_fit(target: FieldLike, source: FieldLike) -> None:
    for narrow, wide in zip(target._scalars, source._scalars, strict=True):
        if may_overflow(wide.dtype.dtype, narrow.dtype.dtype):
            values = bulk.to_numpy(wide) if bulk.is_dense(wide) else active.to_sparse(wide)[1]
            require_all_fit(values, narrow.dtype.dtype)
            if not bulk.is_dense(wide):
                require_all_fit(bulk.backgrounds(wide, 1), narrow.dtype.dtype)


def _require_same_background(target: FieldLike, source: FieldLike) -> None:
    """Where neither is active, nothing can make them read alike."""
    for to, origin in zip(target._scalars, source._scalars, strict=True):
        if not (bulk.is_dense(to) or bulk.is_dense(origin)):
            own, other = bulk.backgrounds(to), bulk.backgrounds(origin)
            rounded = other.astype(own.dtype) if to.dtype.is_float else other
            if not np.array_equal(own, rounded, equal_nan=True):
                raise ValueError(
                    f"cannot copy a sparse field with the background {other} to one with {own}: their "
                    "inactive cells would differ. To copy the active ones, use x.from_sparse(*y.to_sparse())"
                )


def copy(target: FieldLike, source: FieldLike) -> None:
    if not is_field(source):
        raise TypeError(f"copy_from takes a field, not {type(source).__name__}")
    if source.shape != target.shape:
        raise ValueError(
            f"cannot copy a field of shape {source.shape} to one of {target.shape}: their shapes differ"
        )
    require_same_form(source.element_type, target.element_type)
    is_whole = len(bulk.parts(target)) == len(bulk.parts(source)) == 1
    pairs = [(target, source)] if is_whole else list(zip(target._scalars, source._scalars, strict=True))
    _require_same_background(target, source)
    _require_fit(target, source)
    for pair in pairs:
        if all(field.snode.level.kind.is_list for field in pair):
            _shorten(*pair)
    for pair in pairs:
        bulk_kernels.copy(*pair)
