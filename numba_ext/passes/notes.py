"""Which lines `explain` gets from the passes that move and remove accesses."""

from __future__ import annotations

from sparsefield.numba_ext.statements import Region, Statement


def note(region: Region, statement: Statement, text: str) -> None:
    """Report on an access to a field or an array. Where a variable lives is not the user's concern."""
    if getattr(statement.attribute, "subject", -1) >= 0:
        region.note(statement, text)
