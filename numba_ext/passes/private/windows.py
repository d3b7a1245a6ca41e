"""Bring together the private adds that go to neighbouring bytes, to share a window and a vector add.

Sound because nothing in the loop reads what they write: an add may move down past anything but a jump,
or a store to its space.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.effects import may_leave
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.lanes import displacement
from sparsefield.numba_ext.ir.statements import Space, Statement, is_private_add
from sparsefield.numba_ext.passes.costs import table
from sparsefield.routines.line_shadows import WINDOW


def _joined(adds: list[Statement]) -> list[Statement]:
    """In order of address, and all from the first one's offset."""
    first, *others = sorted(adds, key=displacement)
    for add in others:
        at = first.access.at + displacement(add) - displacement(first)
        add.args[1], add.access = first.args[1], add.access._replace(at=at)
    return [first, *others]


def _assigns(statement: Statement, spaces: set[Space]) -> bool:
    return bool(spaces) and any(s.code == "store" and s.access.space in spaces for s in walk([statement]))


def join_windows(body: list[Statement]) -> None:
    windows: dict[Hashable, list[tuple[int, list[Statement]]]] = defaultdict(list)
    homes: dict[Statement, list[Statement]] = {}
    spaces = {s.access.space for s in body if s.code == "atomic" and s.access.method == "mirrored"}
    for position, add in enumerate(body):
        if may_leave(add) or _assigns(add, spaces):
            windows.clear()
        elif is_private_add(add):
            (block, offset, guard, value), at = add.args, displacement(add)
            known = windows[block, form_of(offset)[0], guard, value.dtype]
            width = add.access.extent if add.access.method == "shadowed" else WINDOW
            near = (
                adds
                for start, adds in known
                if position - start < table.ADD_REACH and all(abs(at - displacement(s)) < width for s in adds)
            )
            homes[add] = next(near, [])
            known += [] if homes[add] else [(position, homes[add])]
            homes[add].append(add)
    moved = {add: _joined(home) if home[-1] is add else [] for add, home in homes.items()}
    body[:] = [new for old in body for new in moved.get(old, [old])]
