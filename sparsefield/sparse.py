"""A ready-made sparse grid of structs: `sf.sparse`."""

from __future__ import annotations

import math
from typing import Any

from sparsefield.fields.field import Field, StructField
from sparsefield.fields.nodes import axes, root
from sparsefield.values.struct import Struct

__all__ = ["grid", "usage"]


def grid(field_dict: Any, shape: Any) -> StructField:
    """A field of structs with these members, each cell of which is activated on its own."""
    cells = Struct.field(field_dict)
    root.bitmasked(axes(*range(len(shape))), shape).place(cells)
    return cells


def usage(x: Any) -> float:
    """The fraction of a field's cells that are active."""
    return len(Field.to_sparse(x)[0]) / int(math.prod(x.shape))
