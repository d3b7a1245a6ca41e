"""Send a loop's private adds to mirrors of whole dense trees and modest arrays, found once for each share.

Sound as `scatter` is. It applies to all of a loop's private adds or to none. A store to a mirrored cell also
clears the thread's own mirror of it. The result is as if the adds that are left in mirrors came after every
store. No single iteration contradicts that, and `scatter` sees to it that no atomic orders the threads. No
thread adds in place then, unless it is alone. It is alone if the arrays turn out too large together.
"""

from __future__ import annotations

from math import gcd

from sparsefield.dtypes import DataType, i64, u1
from sparsefield.numba_ext.ir.bodies import bodies_in, walk
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.lanes import displacement
from sparsefield.numba_ext.ir.statements import Statement, Value, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.private.slabs import Slabs
from sparsefield.routines import mirrors
from sparsefield.routines.scatter_claims import ROOM


def _key(access: Statement) -> tuple[Value, DataType]:
    return access.args[0], access.args[-1].dtype


def _is_whole(access: Statement) -> bool:
    """Whether its block is a whole tree or array, in which its scalars lie at multiples of their size."""
    source, about, size = access.args[0].source, access.access, access.args[-1].dtype.size
    if source is None or source.code != "parameter":
        return False
    steps = [displacement(access), *[factor for _, factor in form_of(access.args[1])[0]]]
    return about.extent > 0 or (about.size is not None and gcd(*steps) % size == 0)


def can_mirror(accesses: list[Statement], cells_each: float, slabs: dict[Value, Slabs]) -> bool:
    sizes = {_key(s): slabs[s.args[0]].size if s.args[0] in slabs else s.access.extent for s in accesses}
    room = sum(map(mirrors.room_for, sizes.values()))
    steps = [min((abs(factor) for _, factor in form_of(s.args[1])[0]), default=0) for s in accesses]
    repays = cells_each > table.FEW_CELLS and max(steps, default=0) <= table.WIDE_CELL
    fits = len(sizes) <= mirrors.MOST and room <= (ROOM if repays else table.SMALL_MIRROR)
    return fits and all(map(_is_whole, accesses))


def mirror_trees(loop: Statement, before: Writer) -> None:
    adds = [s for s in walk([loop]) if s.code == "atomic" and s.access.method == "mirrored"]
    top, place, found = Writer([], loop.site), constant(0), dict[tuple[Value, DataType], Value]()
    spaces = {add.access.space for add in adds}
    stores = dict.fromkeys(s for s in walk([loop]) if s.code == "store" and s.access.space in spaces)
    for (tree, dtype), access in {_key(access): access for access in (*adds, *stores)}.items():
        size = before.size_of(access.access)
        found[tree, dtype] = top.emit("mirror", i64, tree, place, size, attribute=(dtype, len(found)))
        top.out[-1].spares_first_thread = not stores
        pages = before.emit("floordiv", i64, size, constant(mirrors.PAGE))
        place = before.sum([(place, 1), (pages, mirrors.PAGE)], mirrors.room_for(0))
    if any(add.access.size for add in adds):
        loop.args[2] = before.both(loop.args[2], before.emit("le", u1, place, constant(ROOM)))
    for add in adds:
        add.args[0] = found[_key(add)]
    for body in bodies_in([loop]):
        for store in [statement for statement in body if statement in stores]:
            args = [found[_key(store)], *store.args[1:3], constant(0, store.args[-1].dtype)]
            body.insert(body.index(store), Statement("store", None, args, store.access, store.site))
    loop.bodies[0][:0] = top.out
