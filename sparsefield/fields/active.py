"""The active cells of a field or a node, all at once. The cost follows their number."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from sparsefield.fields import bulk, bulk_kernels, numbering, one_cell, sparsity
from sparsefield.fields.protocols import FieldLike, NodeLike, members
from sparsefield.fields.recorded import recorded
from sparsefield.fields.references import LevelCells
from sparsefield.fields.tree import Tree
from sparsefield.routines.kinds import KINDS
from sparsefield.routines.level import Level
from sparsefield.runtime.backend import launching
from sparsefield.values.scalar import tracing


def count(tree: Tree, level: Level) -> int:
    anchor = level.anchor
    anchors = 1 if anchor.is_root else bulk_kernels.count(tree, anchor.number)
    return int(anchors * prod(level.ratios(anchor)))


def positions(tree: Tree, level: Level) -> np.ndarray:
    """The positions of a level's active cells, in order."""
    if level.anchor.is_root:
        return np.arange(prod(level.shape), dtype=np.int64)
    with launching:
        found = numbering.room_for(count(tree, level), level.shape)
        bulk_kernels.list_positions(tree, level.number, found)
    return numbering.in_order(found)


@recorded("gather")
def gather(field: FieldLike, wanted: np.ndarray) -> Any:
    if own := members(field):
        return {name: gather(member, wanted) for name, member in own.items()}
    values = np.empty((len(wanted), len(field.components)), field.dtype.dtype)
    bulk_kernels.gather(field, wanted, values)
    return values.reshape(len(wanted), *bulk.element_shape(field))


@recorded("scatter")
def scatter(whole: FieldLike, given: np.ndarray, values: Any, rows: np.ndarray | None = None) -> None:
    """`values` has an element for each position. Those in `rows`, which name distinct cells, are written."""
    for field, table in bulk.tables(whole, values, (len(given),)):
        bulk_kernels.scatter(field, *((given, table) if rows is None else (given[rows], table[rows])))


def positions_in(field: FieldLike) -> np.ndarray:
    """Of the cells in which any of a field's scalars is active."""
    each = [positions(part.snode.tree, part.snode.level) for part in bulk.parts(field)]
    return each[0] if len(each) == 1 else numbering.distinct(np.concatenate(each))[0]


def to_sparse(field: FieldLike) -> tuple[np.ndarray, Any]:
    with launching:
        found = positions_in(field)
        values = gather(field, found)
    indices = numbering.coordinates_of(found, field.shape)
    indices += np.array(field._offset, np.int64)
    return indices, values


def positions_at(field: FieldLike, given: Any) -> np.ndarray:
    indices, ndim = np.asarray(given), len(field.shape)
    if indices.ndim == 1 and (ndim == 1 or not len(indices)):
        indices = indices.reshape(len(indices), ndim)
    if indices.ndim != 2 or indices.shape[1] != ndim or (indices.size and indices.dtype.kind not in "iu"):
        raise ValueError(
            f"indices must be integers of shape (n, {ndim}), not {indices.dtype} of {indices.shape}"
        )
    wrong = ((indices < field._offset) | (indices >= np.add(field.shape, field._offset))).any(axis=1)
    if wrong.any():
        one_cell.checked(indices[wrong.argmax()].tolist(), field.shape, field._offset, field._name)
    return numbering.positions_of(indices.astype(np.int64) - field._offset, field.shape)


def from_sparse(whole: FieldLike, indices: Any, values: Any) -> None:
    bulk.parts(whole)
    given = positions_at(whole, indices)
    # The last of several values for one cell wins, whichever thread is faster.
    scatter(whole, given, values, len(given) - 1 - numbering.distinct(given[::-1])[1])


def lengths(field: FieldLike) -> np.ndarray:
    level = field.snode.level
    if not level.kind.is_list:
        raise TypeError("only a field under a dynamic node has lengths")
    if not level.parent.shape:
        return np.array(sparsity.length(field, ()))
    result = np.zeros(level.parent.shape, np.int64)
    bulk_kernels.lengths(field, result)
    return result


def deactivate_under(node: NodeLike) -> None:
    kind = node.declaration.kind
    if kind != "root" and not (node.tree.address or node.tree.is_destroyed or tracing()):
        return
    if kind != "root":
        node.tree.ready()
    if kind not in KINDS or not KINDS[kind].is_sparse:
        for child in node._children():
            deactivate_under(child)
    else:
        deactivate_level(node.tree, node.level)


def deactivate_level(tree: Tree, level: Level) -> None:
    if level.kind.is_list and not level.parent.shape:
        sparsity.deactivate(LevelCells(tree, level.number), ())
    else:
        bulk_kernels.clear(tree, level.number)
