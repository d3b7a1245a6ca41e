"""`for i, j in x` under stock Numba, whose loops need an iterator. It visits cells in a struct-for's order.

A cursor steps through a listing that Numba's runtime owns, so leaving the loop early frees it. `rest` is
what remains of the current item, as bits or as a count, and `inner` numbers the dense cells under it.
"""

from __future__ import annotations

from math import prod
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl, lower_builtin

from sparsefield.numba_ext.types import routines
from sparsefield.numba_ext.types.emitter import BYTE, WORD, Emitter
from sparsefield.numba_ext.types.handles import Cells, CursorType
from sparsefield.routines import listing
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import ITEM


def _start(code: Emitter, kind: CursorType, tree: Any, level: Level) -> Any:
    builder, cursor = code.builder, code.struct(kind)
    cursor.tree = tree
    cursor.item, cursor.key = code.variable(0), code.variable(0)
    cursor.rest = code.variable(2 if level.anchor.is_root else 0)
    cursor.inner = code.variable(prod(routines.dense_steps(level)) - 1)
    if level.anchor.is_root:
        return cursor
    record = code.record()
    address = code.call(listing.snapshot, level.anchor, tree, record.address, 0)
    with builder.if_then(code.is_zero(address), likely=False):
        if code.in_prange:
            code.call(routines.hand_over, None, record.address, tree)
        else:
            code.raise_fault(record, 2, tree, (("the field", ()),))
    with builder.if_then(builder.not_(code.is_zero(address)), likely=True):
        items = builder.inttoptr(address, WORD.as_pointer())
        size = builder.mul(builder.add(builder.load(items), WORD(1)), WORD(ITEM))
        cursor.owner = code.context.nrt.meminfo_alloc(builder, size)
        cursor.items = builder.bitcast(code.context.nrt.meminfo_data(builder, cursor.owner), items.type)
        cgutils.raw_memcpy(builder, cursor.items, items, size, 1)
        code.extern("free", ir.VoidType(), builder.bitcast(items, BYTE.as_pointer()))
    return cursor


def _next_item(code: Emitter, cursor: Any, anchor: Level) -> None:
    builder = code.builder
    with builder.if_then(cgutils.is_not_null(builder, cursor.items)):
        item = builder.add(builder.load(cursor.item), WORD(1))
        with builder.if_then(builder.icmp_signed("<=", item, builder.load(cursor.items))):
            first = builder.gep(cursor.items, [builder.mul(item, WORD(ITEM // 8))])
            builder.store(item, cursor.item)
            builder.store(builder.load(first), cursor.key)
            extra = builder.load(builder.gep(first, [WORD(1)]))
            builder.store(code.call(routines.start_of_item, anchor, extra), cursor.rest)


def _advance(code: Emitter, cursor: Any, level: Level) -> Any:
    """Move to the next cell, and say whether there is one."""
    builder, anchor = code.builder, level.anchor
    inner = builder.add(builder.load(cursor.inner), WORD(1))
    builder.store(inner, cursor.inner)
    with builder.if_then(builder.icmp_signed("==", inner, WORD(prod(routines.dense_steps(level))))):
        builder.store(WORD(0), cursor.inner)
        state = builder.load(cursor.key), builder.load(cursor.rest)
        key, rest = (code.call(routines.next_in_item, anchor, *state, part) for part in range(2))
        builder.store(key, cursor.key)
        builder.store(rest, cursor.rest)
        if not anchor.is_root:
            with builder.if_then(code.is_zero(rest)):
                _next_item(code, cursor, anchor)
    return builder.not_(code.is_zero(builder.load(cursor.rest)))


def _index(code: Emitter, cursor: Any, level: Level, offset: tuple[int, ...]) -> list[Any]:
    state = [code.builder.load(place) for place in (cursor.key, cursor.rest, cursor.inner)]
    return [
        code.builder.add(code.call(routines.coordinate, level, cursor.tree, *state, axis), WORD(start))
        for axis, start in enumerate(offset)
    ]


@lower_builtin("getiter", Cells)
def _getiter(context: Any, builder: Any, typed: Any, values: Any) -> Any:
    code, (source,) = Emitter(context, builder), typed.args
    tree = code.words(source, values[0])[source.node.tree]
    return _start(code, typed.return_type, tree, source.level)._getvalue()


@lower_builtin("iternext", CursorType)
@iternext_impl(RefType.UNTRACKED)
def _iternext(context: Any, builder: Any, typed: Any, values: Any, result: Any) -> None:
    code, (kind,) = Emitter(context, builder), typed.args
    cursor, level = code.struct(kind, values[0]), kind.source.level
    is_valid = _advance(code, cursor, level)
    result.set_valid(is_valid)
    with builder.if_then(is_valid):
        result.yield_(code.pack(kind.yield_type, iter(_index(code, cursor, level, kind.source.node.offset))))
