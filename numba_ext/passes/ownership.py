"""Whether two iterations of a loop can reach the same cell.

They cannot if every access to a space indexes some axis with each of the iteration's coordinates in one
and the same one-to-one way. The index may also vary within a window narrower than its step,
as `3 * i + k` does.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from sparsefield.numba_ext.ir.effects import form_of
from sparsefield.numba_ext.ir.statements import Form, Statement, Value, walk
from sparsefield.numba_ext.passes.arithmetic import combined, span
from sparsefield.tracing.operations import ACCESSES, PURE


def _unwrapped(index: Value) -> tuple[Form, bool]:
    """An index's form, looking through one 32-bit sum that may wrap, and whether it did."""
    terms, _ = form = form_of(index)
    if len(terms) == 1 and terms[0][1] == 1 and terms[0][0].form and terms[0][0].dtype.bits == 32:
        return terms[0][0].form, True
    return form, False


def _use_of(coordinate: Value, index: Value, varying: set[Value]) -> tuple[Any, int, int, int] | None:
    """`(pattern, step, low, high)` if the index is `step * coordinate + fixed terms + (low to high)`."""
    form, may_wrap = _unwrapped(index)
    atom, factor = form_of(coordinate)[0][-1]
    step, remainder = divmod(dict(form[0]).get(atom, 0), factor)
    if (
        remainder
        or not step
        or (coordinate.high - coordinate.low + 1) * abs(step) > 1 << (32 if may_wrap else 64)
    ):
        return None
    rest, shift = combined([(form, 1), (form_of(coordinate), -step)])
    fixed = tuple(term for term in rest if term[0] not in varying)
    low, high = span((tuple(term for term in rest if term[0] in varying), shift))
    # What is added after a sum has wrapped is not in the form, so it has to agree.
    return (step, fixed, may_wrap, may_wrap and form_of(index)[1]), step, low, high


def _separates(coordinate: Value, accesses: list[Statement], varying: set[Value]) -> bool:
    """Whether iterations that differ in this coordinate touch different cells."""
    for axis in range(len(accesses[0].index)):
        uses = [_use_of(coordinate, access.index[axis], varying) for access in accesses]
        found = [use for use in uses if use]
        if len(found) == len(uses) and len({use[0] for use in found}) == 1:
            if max(use[3] for use in found) - min(use[2] for use in found) < abs(found[0][1]):
                return True
    return False


def never_meet(coordinates: list[Value], accesses: list[Statement], varying: set[Value]) -> bool:
    """Iterations that meet agree in each coordinate that separates, so it counts as fixed for the rest."""
    settled = []
    for coordinate in coordinates:
        if not _separates(coordinate, accesses, varying):
            break
        terms = form_of(coordinate)[0]
        settled.append({terms[0][0]} & varying if len(terms) == 1 else set())
        varying -= settled[-1]
    varying.update(*settled)
    return len(settled) == len(coordinates)


def varying_in(loop: Statement) -> set[Value]:
    """The values that may differ between iterations."""
    varying: set[Value] = {loop.result}
    for statement in walk(loop.bodies[0]):
        about = statement.attribute
        is_steady = statement.code in PURE or (
            statement.code == "load"
            and about.space not in loop.effects.writes
            and not loop.effects.clears(about.group)
        )
        if not is_steady or not varying.isdisjoint(statement.args):
            varying.add(statement.result)
    return varying


def accesses_by_space(body: list[Statement]) -> dict[Any, list[Statement]]:
    spaces = defaultdict(list)
    for statement in walk(body):
        if statement.code in ACCESSES:
            spaces[statement.attribute.space].append(statement)
    return spaces


def are_comparable(accesses: list[Statement]) -> bool:
    """Whether these reach the same cell exactly where their indices are equal."""
    identities = {access.attribute.identity for access in accesses}
    return len(identities) == 1 and None not in identities


def owned_spaces(loop: Statement, spaces: dict[Any, list[Statement]]) -> set[Any]:
    """Those of these spaces in which each iteration of a parallel loop has cells of its own."""
    if not spaces or loop.effects.is_opaque:
        return set()
    owns = next((statement.args for statement in walk(loop.bodies[0]) if statement.code == "owns"), [])
    coordinates, varying = [value for value in owns if form_of(value)[0]], varying_in(loop)
    return {
        space
        for space, group in spaces.items()
        if are_comparable(group) and never_meet(coordinates, group, varying)
    }
