"""Which lines `explain` gets from the passes that move and remove accesses."""

from __future__ import annotations

from sparsefield.numba_ext.ir.statements import Region, Statement
from sparsefield.tracing.operations import LOOPS


def note(region: Region, statement: Statement, text: str) -> None:
    """Report on an access to a field or an array. Where a variable lives is not the user's concern."""
    if statement.subject >= 0:
        region.note(statement, text)


def gain(region: Region, statement: Statement, text: str) -> None:
    """Report that an access has been saved."""
    region.has_gained |= statement.subject >= 0
    note(region, statement, text)


def note_what_remains(region: Region, body: list[Statement], is_in_loop: bool = False) -> None:
    """The remarks on the statements that are left. The checked copy of a loop is only a fallback."""
    for statement in body:
        for remark in statement.remarks:
            (gain if remark.is_gain else note)(region, statement, remark.text)
        if is_in_loop and statement.code == "check" and statement.fault[0] == "index":
            region.notes[statement.site, "index of {} is still checked in a loop", statement.fault[1]] = None
        for inner in statement.main_bodies:
            note_what_remains(region, inner, is_in_loop or statement.code in LOOPS)
