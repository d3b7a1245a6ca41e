"""Where a cell lies in memory."""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64, u64
from sparsefield.fields.field import Field
from sparsefield.frontend.access import flat_index
from sparsefield.routines import cells
from sparsefield.values.parameters import tree_operand
from sparsefield.values.scalar import binary, typed
from sparsefield.values.types import leaves


def get_addr(f: Any, indices: Any) -> Any:
    """In a kernel, the address of an element's first scalar, as a u64. Inactive cells may share one."""
    if not isinstance(f, Field):
        raise TypeError(f"get_addr takes a field, not {type(f).__name__}")
    index = flat_index(indices)
    tree, place = f.components[0].resolve()
    address = tree_operand(tree)[1]
    leaves(f[index])[0].read()  # for its bounds check
    at = [
        binary("max", binary("min", typed(coordinate, i64) - start, typed(extent - 1, i64)), 0)
        for coordinate, start, extent in zip(index, f.offset, f.shape, strict=True)
    ]
    level = place.level
    holder = level.holder
    block = (
        address if holder.is_root else cells.find(holder, address, *holder.kind.block_coordinates(level, at))
    )
    return typed(block + level.offset_in_block(at) + place.offset, u64)
