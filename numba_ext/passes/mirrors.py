"""Send a loop's private adds to mirrors of whole dense trees, which are found once for each share.

Sound as `scatter` is. It applies to all of a loop's private adds or to none. A store to a mirrored cell also
clears the thread's own mirror of it. The result is as if the adds that are left in mirrors came after every
store, which the order of no single iteration contradicts. No thread adds in place then, unless it is alone.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64
from sparsefield.numba_ext.ir.effects import form_of
from sparsefield.numba_ext.ir.statements import Region, Statement, Value, Writer, constant, walk
from sparsefield.routines import mirrors
from sparsefield.routines.scatter_claims import ROOM

# A mirror that is not small costs cache misses and a long merge. Adds to one or two cells in each iteration
# do not repay that, nor do adds to a few members of wide cells.
_SMALL, _FEW_CELLS, _WIDE = 1 << 20, 2, 128


def _key(access: Statement) -> tuple[Any, ...]:
    return access.args[0], access.args[-1].dtype, access.attribute.extent


def _is_in_root(access: Statement) -> bool:
    source = access.args[0].source
    return source is not None and source.code == "parameter" and access.attribute.extent > 0


def can_mirror(accesses: list[Statement], cells_each: float) -> bool:
    keys = set(map(_key, accesses))
    room = sum(mirrors.room_for(size) for _, _, size in keys)
    steps = [min((abs(factor) for _, factor in form_of(s.args[1])[0]), default=0) for s in accesses]
    repays = cells_each > _FEW_CELLS and max(steps, default=0) <= _WIDE
    fits = len(keys) <= mirrors.MOST and room <= (ROOM if repays else _SMALL)
    return fits and all(map(_is_in_root, accesses))


def _redirect(loop: Statement, adds: list[Statement]) -> None:
    top, place, found = Writer([], loop.site), 0, dict[Any, Value]()
    spaces = {add.attribute.space for add in adds}
    stores = dict.fromkeys(s for s in walk([loop]) if s.code == "store" and s.attribute.space in spaces)
    for tree, dtype, size in dict.fromkeys(map(_key, [*adds, *stores])):
        found[tree, dtype, size] = top.emit("mirror", i64, tree, attribute=(dtype, len(found), place, size))
        top.out[-1].flag = "for all" if stores else ""
        place += mirrors.room_for(size)
    for add in adds:
        add.args[0] = found[_key(add)]
    for body in [body for statement in walk([loop]) for body in statement.bodies]:
        for store in [statement for statement in body if statement in stores]:
            args = [found[_key(store)], *store.args[1:3], constant(0, store.args[-1].dtype)]
            body.insert(body.index(store), Statement("store", None, args, store.attribute, store.site))
    loop.bodies[0][:0] = top.out


def mirror_trees(region: Region) -> None:
    for loop in [statement for statement in region.body if statement.code == "parallel"]:
        if adds := [s for s in walk([loop]) if s.code == "atomic" and s.attribute.method == "mirrored"]:
            _redirect(loop, adds)
