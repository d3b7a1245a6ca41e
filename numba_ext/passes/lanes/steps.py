"""The order in which a body's statements are written: lane-by-lane ones in batches, and neighbours as rows.

A statement overtakes a batch only if it needs none of its results and shares no cell or variable with it.
A load moves up to its row, and a store down, past nothing that touches its space or may jump.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from sparsefield.numba_ext.ir.effects import Effects, effects_of
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.lanes import Batch, Lanes, Rows, Step, displacement, dtype_moved, is_fallback
from sparsefield.numba_ext.ir.statements import Space, Statement, Value
from sparsefield.numba_ext.passes.costs import table
from sparsefield.tracing.operations import ACCESSES, PURE


class _Batcher:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._start()

    def _start(self) -> None:
        self.waiting: list[Statement] = []
        self.results: set[Value] = set()
        self.effects, self.has_variables, self.is_adding = Effects(), False, False

    def flush(self) -> None:
        if self.waiting:
            self.steps.append(Batch(self.waiting))
            self._start()

    def hold(self, statement: Statement) -> None:
        self.waiting.append(statement)
        self.results.add(statement.result)
        self.is_adding |= statement.code == "shadow"
        self.has_variables |= bool(statement.bodies) or statement.code in ("get", "set")
        self.effects.include(effects_of([statement]))

    def chooses_shadow(self, statement: Statement) -> bool:
        """A choice among the batch's shadows stays in it, so that the adds can follow in the same batch."""
        choices = statement.args[1:] if statement.code == "select" else []
        is_ours = bool(choices) and self.results.issuperset(choices)
        return is_ours and self.is_adding

    def may_overtake(self, statement: Statement) -> bool:
        code, effects = statement.code, self.effects
        if not self.results.isdisjoint(statement.args):
            return False
        if code in PURE or not self.waiting:
            return True
        if effects.leaves or effects.deactivates:
            return False
        if code in ACCESSES:
            space = statement.access.space
            return space not in effects.writes and (code == "load" or space not in effects.reads)
        return code in ("check", "prefetch") or (code in ("get", "set") and not self.has_variables)


def _batched(body: list[Statement], scalar: set[Statement], stretch: set[Statement]) -> list[Step]:
    batcher = _Batcher()
    for statement in body:
        if (
            statement in scalar
            or batcher.chooses_shadow(statement)
            or (statement in stretch and not batcher.may_overtake(statement))
        ):
            batcher.hold(statement)
            continue
        if not batcher.may_overtake(statement):
            batcher.flush()
        batcher.steps.append(statement)
    batcher.flush()
    return batcher.steps


def _gathered(steps: list[Step], lanes: Lanes, code: str) -> list[Step]:
    """Join each access of this kind to the row of an earlier one, where it can move up to that."""
    out: list[Step] = []
    rows: dict[Hashable, list[tuple[Rows, int]]] = defaultdict(list)
    # When each space was last touched in a way that such an access cannot pass, and by which row.
    touched: dict[Space, tuple[int, Rows | None]] = {}
    for step in steps:
        if isinstance(step, Statement) and step.code in PURE:
            out.append(step)
        elif isinstance(step, Statement) and step.code == code and _is_scattered(step, lanes):
            (block, offset, guard), space = step.args[:3], step.access.space
            key = block, form_of(offset)[0], guard, dtype_moved(step).size, step in lanes.overlapping
            time, by = touched.get(space, (-1, None))
            near = ((row, at) for row, at in rows[key] if (time <= at or by is row) and _fits(step, row))
            row, start = next(near, (Rows([]), len(out)))
            if not row.accesses:
                rows[key].insert(0, (row, start))
                out.append(row)
            row.accesses.append(step)
            if code == "store":
                touched[space] = max(start, time), row
        else:
            effects = effects_of([step] if isinstance(step, Statement) else step[0])
            if effects.leaves or effects.deactivates:
                rows.clear()
            for space in effects.writes | effects.reads if code == "store" else effects.writes:
                touched[space] = len(out), None
            out.append(step)
    return out


def _is_scattered(access: Statement, lanes: Lanes) -> bool:
    return (
        any(map(lanes.differs, access.args))
        and not lanes.is_contiguous(access)
        and (access.code == "store" or any(map(lanes.differs, access.args[:2])))
    )


def _fits(access: Statement, row: Rows) -> bool:
    gaps = [abs(displacement(access) - displacement(other)) for other in row.accesses]
    return max(gaps) <= table.ROW_REACH and (access.code == "load" or min(gaps) > 0)


def arrange(owner: Statement, lanes: Lanes, scalar: set[Statement], stretch: set[Statement]) -> None:
    """Fill in `lanes.steps` for the bodies of a statement, and for those within them."""
    for arm, body in enumerate(owner.bodies):
        if is_fallback(owner, arm):
            lanes.steps[owner, arm] = [Batch(body)] if body else []
            continue
        steps = _gathered(_batched(body, scalar, stretch), lanes, "load")
        lanes.steps[owner, arm] = _gathered(steps[::-1], lanes, "store")[::-1]
        for statement in body:
            if statement.bodies and statement not in scalar:
                arrange(statement, lanes, scalar, stretch)
