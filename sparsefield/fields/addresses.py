"""Where a cell lies in memory."""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64, u64
from sparsefield.fields.field import Field
from sparsefield.fields.nodes import SNode
from sparsefield.fields.references import locate
from sparsefield.frontend.access import Cell, flat_index, index_values
from sparsefield.routines import cells
from sparsefield.values.parameters import tree_operand
from sparsefield.values.scalar import binary, typed


def get_addr(f: Any, indices: Any) -> Any:
    """In a kernel, the address of an element's first scalar, as a u64. Inactive cells may share one."""
    node = f.snode if isinstance(f, Field) else f
    if not isinstance(node, SNode) or node.declaration.kind != "place":
        raise TypeError(f"get_addr takes a field or its `snode`, not {type(f).__name__}")
    tree, number = node.tree.ready(), node.declaration.number
    place, (operand, address) = tree.layout.places[number], tree_operand(tree)
    index = index_values(flat_index(indices), len(node.shape), "this field")
    offset = f._offset if isinstance(f, Field) else (0,) * len(index)
    # The read brings the bounds check with it.
    Cell(locate(tree, place.level, index, offset), operand, place.dtype, number, place.offset).read()
    at = [
        binary("max", binary("min", typed(coordinate, i64) - start, typed(extent - 1, i64)), 0)
        for coordinate, start, extent in zip(index, offset, node.shape, strict=True)
    ]
    level = place.level
    holder = level.holder
    block = (
        address if holder.is_root else cells.find(holder, address, *holder.kind.block_coordinates(level, at))
    )
    return typed(block + level.offset_in_block(at) + place.offset, u64)
