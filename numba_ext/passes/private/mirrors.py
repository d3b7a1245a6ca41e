"""Send a loop's private adds to mirrors of whole dense trees, which are found once for each share.

Sound as `scatter` is. It applies to all of a loop's private adds or to none. A store to a mirrored cell also
clears the thread's own mirror of it. The result is as if the adds that are left in mirrors came after every
store. No single iteration contradicts that, and `scatter` sees to it that no atomic orders the threads. No
thread adds in place then, unless it is alone.
"""

from __future__ import annotations

from sparsefield.dtypes import DataType, i64
from sparsefield.numba_ext.ir.bodies import bodies_in, walk
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.statements import Statement, Value, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.costs import table
from sparsefield.routines import mirrors
from sparsefield.routines.scatter_claims import ROOM


def _key(access: Statement) -> tuple[Value, DataType, int]:
    return access.args[0], access.args[-1].dtype, access.access.extent


def _is_in_root(access: Statement) -> bool:
    source = access.args[0].source
    return source is not None and source.code == "parameter" and access.access.extent > 0


def can_mirror(accesses: list[Statement], cells_each: float) -> bool:
    keys = set(map(_key, accesses))
    room = sum(mirrors.room_for(size) for _, _, size in keys)
    steps = [min((abs(factor) for _, factor in form_of(s.args[1])[0]), default=0) for s in accesses]
    repays = cells_each > table.FEW_CELLS and max(steps, default=0) <= table.WIDE_CELL
    fits = len(keys) <= mirrors.MOST and room <= (ROOM if repays else table.SMALL_MIRROR)
    return fits and all(map(_is_in_root, accesses))


def mirror_trees(loop: Statement) -> None:
    adds = [s for s in walk([loop]) if s.code == "atomic" and s.access.method == "mirrored"]
    top, place, found = Writer([], loop.site), 0, dict[tuple[Value, DataType, int], Value]()
    spaces = {add.access.space for add in adds}
    stores = dict.fromkeys(s for s in walk([loop]) if s.code == "store" and s.access.space in spaces)
    for tree, dtype, size in dict.fromkeys(map(_key, [*adds, *stores])):
        found[tree, dtype, size] = top.emit("mirror", i64, tree, attribute=(dtype, len(found), place, size))
        top.out[-1].spares_first_thread = not stores
        place += mirrors.room_for(size)
    for add in adds:
        add.args[0] = found[_key(add)]
    for body in bodies_in([loop]):
        for store in [statement for statement in body if statement in stores]:
            args = [found[_key(store)], *store.args[1:3], constant(0, store.args[-1].dtype)]
            body.insert(body.index(store), Statement("store", None, args, store.access, store.site))
    loop.bodies[0][:0] = top.out
