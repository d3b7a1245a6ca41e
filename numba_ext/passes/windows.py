"""Bring together the private adds that go to neighbouring bytes, to share a window and a vector add.

Sound because nothing in the loop reads what they write: an add may move down past anything but a jump,
or a store to its space.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from sparsefield.numba_ext.ir.effects import form_of, may_leave, summarise
from sparsefield.numba_ext.ir.lanes import displacement
from sparsefield.numba_ext.ir.statements import Region, Statement, walk
from sparsefield.numba_ext.passes.dead_code import remove_dead_code
from sparsefield.routines.line_shadows import WINDOW

# An add moves at most this many statements, since its value stays live meanwhile.
_REACH = 400


def _joined(adds: list[Statement]) -> list[Statement]:
    """In order of address, and all from the first one's offset."""
    first, *others = sorted(adds, key=displacement)
    for add in others:
        at = first.attribute.at + displacement(add) - displacement(first)
        add.args[1], add.attribute = first.args[1], add.attribute._replace(at=at)
    return [first, *others]


def _assigns(statement: Statement, spaces: set[Any]) -> bool:
    return bool(spaces) and any(s.code == "store" and s.attribute.space in spaces for s in walk([statement]))


def _join(body: list[Statement]) -> None:
    windows: dict[Any, list[tuple[int, list[Statement]]]] = defaultdict(list)
    homes: dict[Statement, list[Statement]] = {}
    spaces = {s.attribute.space for s in body if s.code == "atomic" and s.attribute.method == "mirrored"}
    for position, add in enumerate(body):
        if may_leave(add) or _assigns(add, spaces):
            windows.clear()
        elif add.code == "atomic" and add.attribute.is_private:
            (block, offset, guard, value), at = add.args, displacement(add)
            known = windows[block, form_of(offset)[0], guard, value.dtype]
            width = add.attribute.extent if add.attribute.method == "shadowed" else WINDOW
            near = (
                adds
                for start, adds in known
                if position - start < _REACH and all(abs(at - displacement(s)) < width for s in adds)
            )
            homes[add] = next(near, [])
            known += [] if homes[add] else [(position, homes[add])]
            homes[add].append(add)
    body[:] = [
        new
        for statement in body
        for new in (
            [statement]
            if statement not in homes
            else _joined(homes[statement])
            if homes[statement][-1] is statement
            else []
        )
    ]


def join_windows(region: Region) -> None:
    statements = list(walk(region.body))
    if any(statement.code == "atomic" and statement.attribute.is_private for statement in statements):
        summarise(region.body)
        for body in [body for statement in statements for body in statement.bodies]:
            _join(body)
        remove_dead_code(region)
