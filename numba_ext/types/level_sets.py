"""`sf.sample` and `dilate`. Their arithmetic is the kernels' own, traced into statements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from numba.core import types
from numba.core.errors import TypingError

from sparsefield.dtypes import i64
from sparsefield.fields import sampling
from sparsefield.numba_ext.ir.statements import constant
from sparsefield.numba_ext.types.accesses import Accesses, flat, shaped
from sparsefield.numba_ext.types.elements import read
from sparsefield.numba_ext.types.handles import FieldType, NodeType, dtype_of, leaf_types, scalar_type
from sparsefield.numba_ext.types.operands import View
from sparsefield.numba_ext.types.registry import Planned, method, operation, require_number
from sparsefield.routines.dilation import reaches
from sparsefield.values.matrix import Vector


def _coordinates(field: FieldType, point: Any) -> list[Any]:
    """Their types."""
    count = len(field.level.shape)
    kinds = [point.dtype] * count if isinstance(point, types.Array) and point.ndim == 1 else leaf_types(point)
    for kind in kinds:
        require_number(kind)
    if len(kinds) != count:
        raise TypingError(f"this needs a point of {count} coordinates, not {len(kinds)}")
    return kinds


@operation(sampling.sample, FieldType)
def _sample(field: FieldType, point: Any) -> Planned:
    if hasattr(field.element, "fields"):
        raise TypingError("sample takes a field of numbers, vectors or matrices; pick one member")
    shape, width = field.level.shape, len(field.parts)
    given = [leaf_types(field.element)[0], *_coordinates(field, point)]
    real = sampling.real_type(*filter(None, map(dtype_of, given)))
    result = scalar_type(real)
    for extent in reversed(field.element_shape):
        result = types.UniTuple(result, extent)
    element = read(field, types.UniTuple(types.int64, len(shape)))[1]

    def blend(*scalars: Any) -> Sequence[Any]:
        ways = len(scalars) - (width << sum(isinstance(kind, types.Float) for kind in given[1:]))
        corners = [Vector(scalars[k : k + width]) for k in range(ways, len(scalars), width)]
        return sampling.blended(corners, list(scalars[:ways])).entries  # type: ignore[no-any-return]

    def write(code: Accesses, view: View, p: Any) -> Any:
        if isinstance(point, types.Array):
            code.fail_if(
                code.test("ne", p.shape[0], len(shape)), IndexError, f"expected {len(shape)} coordinates"
            )
            p = tuple(code.item(p, constant(axis)) for axis in range(len(shape)))
        sides, ways = [], []
        for c, *axis in zip(flat(p), field.node.offset, shape, strict=True):
            found = [c]
            if c.dtype.is_float:
                *found, way = code.traced(lambda x, axis=axis: sampling.span(x, *axis), code.cast(c, real))
                ways.append(way)
            sides.append(found)
        scalars = [s for index in itertools.product(*sides) for s in flat(element(code, view, index))]
        return shaped(result, iter(code.traced(blend, *ways, *[code.cast(s, real) for s in scalars])))

    return result, write


@method("dilate", NodeType)
def _dilate(node: NodeType, distance: Any = None) -> Planned:
    if distance is not None and not isinstance(distance, types.Integer):
        raise TypingError(f"dilate takes a whole number of cells, not {distance}")
    anchor = node.level.anchor
    home = node.node._replace(offset=(0,) * len(anchor.shape))

    def write(code: Accesses, view: View, given: Any = None) -> None:
        n = constant(1) if given is None else code.cast(given, i64)
        each = code.traced(lambda x: list(reaches(node.level, x).values()), n)
        for axis, reach in zip(reaches(node.level, 1), each, strict=True):
            with code.each_cell(view, home, anchor) as at:
                begin = code.number("max", code.number("sub", at[axis], reach), 0)
                last = code.number("min", code.number("add", at[axis], reach), anchor.shape[axis] - 1)
                with code.counting(begin, code.number("add", last, 1)) as place:
                    code.open(code.cell(view, home, anchor, [*at[:axis], place, *at[axis + 1 :]]))

    return types.none, write
