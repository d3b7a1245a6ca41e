"""Making fields."""

from __future__ import annotations

import enum
from typing import Any, overload

import numpy as np

from sparsefield.dtypes import DataType
from sparsefield.errors import ArgumentTypeError, UsageValueError
from sparsefield.fields import reducers
from sparsefield.fields.elements import checked_element_type
from sparsefield.fields.field import Field, MatrixField, ScalarField, StructField, field_of, unplaced
from sparsefield.fields.nodes import Axis, SNode, integers, root
from sparsefield.values.types import CompoundType, MatrixType, StructType

# A type checker sees a `dataclass` as the class that it was made from, which is any other `type`.
ScalarKind = DataType | type[int] | type[float] | type[np.generic] | np.dtype | str


class Layout(enum.Enum):
    """Whether the entries of an element lie side by side (AOS), or each in an array of its own (SOA)."""

    AOS = 1
    SOA = 2


def _dense(shape: tuple[int, ...], order: str | None) -> SNode:
    if order is None:
        return root.dense([Axis(axis) for axis in range(len(shape))], shape)
    numbers = [ord(letter) - ord("i") for letter in order]
    if sorted(numbers) != list(range(len(shape))):
        raise UsageValueError(f'order must name each axis of {shape} once, as in "ji"; got {order!r}')
    node: SNode = root
    for axis in numbers:
        node = node.dense([Axis(axis)], shape[axis])
    return node


@overload
def field(
    dtype: MatrixType,
    shape: Any = None, order: str | None = None, name: str = "", offset: Any = None,
    needs_grad: bool = False, needs_dual: bool = False, layout: Layout | None = None, background: Any = None,
) -> MatrixField: ...  # fmt: skip
@overload
def field(  # type: ignore[overload-overlap]
    dtype: ScalarKind,
    shape: Any = None, order: str | None = None, name: str = "", offset: Any = None,
    needs_grad: bool = False, needs_dual: bool = False, layout: Layout | None = None, background: Any = None,
) -> ScalarField: ...  # fmt: skip
@overload
def field(
    dtype: StructType | type,
    shape: Any = None, order: str | None = None, name: str = "", offset: Any = None,
    needs_grad: bool = False, needs_dual: bool = False, layout: Layout | None = None, background: Any = None,
) -> StructField: ...  # fmt: skip
def field(
    dtype: Any,
    shape: Any = None,
    order: str | None = None,
    name: str = "",
    offset: Any = None,
    needs_grad: bool = False,
    needs_dual: bool = False,
    layout: Layout | None = None,
    background: Any = None,
) -> Field:
    """A field of `dtype`. With a shape it is dense; without one, place it under a node.

    `order` lists the axes from outermost to innermost in memory, and `offset` is the first index.
    `needs_grad` and `needs_dual` give cells to its `grad` and its `dual`. Inactive cells read `background`,
    and a cell starts at it; the default is 0.
    """
    element_type = checked_element_type(dtype)
    made = unplaced(element_type, name, background)
    wanted = ("grad",) * bool(needs_grad) + ("dual",) * bool(needs_dual)
    if wanted and not any(component.dtype.is_float for component in made.components):
        raise ArgumentTypeError(
            f"a field of {element_type} has no derivative; needs_{wanted[0]} is for floats"
        )
    for component in made.components:
        component.wanted = wanted
    if shape is None:
        if offset is not None or order is not None:
            raise UsageValueError("offset and order need a shape; without one, pass offset to place")
    elif layout is Layout.SOA:
        for component in made.components:
            _dense(integers(shape, "shape"), order).place(
                field_of(component.dtype, [component]), offset=offset
            )
    else:
        _dense(integers(shape, "shape"), order).place(made, offset=offset)
    return made


CompoundType.make_field = field
reducers.register()
