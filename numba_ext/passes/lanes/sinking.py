"""Move arithmetic into the one arm of a later `if` that uses it, where a round of lanes may skip it.

A func that returns a test with all that follows from it, as a ray's hit does, computes both before its caller
looks at the test. Sound because a pure statement has no effect, and its operands are visible in the arm.
"""

from __future__ import annotations

from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.lanes import main_path
from sparsefield.numba_ext.ir.statements import Region, Statement, Value
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.trips import ancestry
from sparsefield.numba_ext.passes.costs.work import statement_cost
from sparsefield.numba_ext.passes.normal.branches import is_selection
from sparsefield.tracing.operations import PURE

# An `if`, and which of its arms.
_Arm = tuple[Statement, int]


def _keeps_record(branch: Statement) -> bool:
    """Whether it tests a variable that it sets, as for the nearest hit so far. Few turns take it."""
    return any(s.code == "get" and s.slot in branch.effects.sets for s in ancestry(branch.args[0]))


def _may_receive(branch: Statement) -> bool:
    """One that writes may have to run lane by lane, and the arithmetic would then too."""
    if branch.code != "if" or branch.has_fallback or branch.effects.writes or branch.effects.activates:
        return False
    return not is_selection(branch) or _keeps_record(branch)


def _sink(region: Region, body: list[Statement]) -> None:
    homes: dict[Value, _Arm | None] = {}
    moved: dict[_Arm, list[Statement]] = {}

    def use(statement: Statement, home: _Arm | None) -> None:
        for arg in statement.args:
            homes[arg] = home if homes.get(arg, home) == home else None

    for statement in reversed(body):
        is_float = statement.code in PURE and statement.code != "invoke" and statement.result.dtype.is_float
        home = homes.get(statement.result) if is_float else None
        if home:
            moved.setdefault(home, []).append(statement)
        use(statement, home)
        for arm, inner in enumerate(statement.bodies):
            home = (statement, arm) if _may_receive(statement) else None
            for user in walk(inner):
                use(user, home)
    for (branch, arm), statements in moved.items():
        if sum(map(statement_cost, statements)) >= table.SUNK_WORK:
            region.note(statements[0], "this is computed only in the branch that uses it")
            gone = set(statements)
            body[:] = [statement for statement in body if statement not in gone]
            branch.bodies[arm][:0] = reversed(statements)


def sink_arithmetic(region: Region) -> None:
    summarise(region.body)
    for statement, is_repeated in main_path(region.body):
        if is_repeated or statement.code == "for":
            for body in statement.main_bodies:
                if any(inner.code == "if" for inner in body):
                    _sink(region, body)
