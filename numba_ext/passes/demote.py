"""Turn an atomic update into a load and a store where no other thread can touch the cell.

That is so outside parallel loops. Inside one, every access to the space must index some axis with
each of the iteration's coordinates in one and the same one-to-one way, so that two iterations never
meet. The index may also vary within a window narrower than its step, as `3 * i + k` does.
Masks and lengths are not affected; they stay atomic.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from sparsefield.numba_ext.ir.effects import form_of, summarise
from sparsefield.numba_ext.ir.statements import Form, Region, Statement, Value, Writer, walk
from sparsefield.numba_ext.passes.arithmetic import combined, span
from sparsefield.numba_ext.passes.notes import note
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


def _never_meet(coordinates: list[Value], accesses: list[Statement], varying: set[Value]) -> bool:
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


def _varying(loop: Statement) -> set[Value]:
    """The values that may differ between iterations."""
    varying: set[Value] = set()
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


def _owned_spaces(loop: Statement) -> set[Any]:
    accesses, coordinates = defaultdict(list), []
    for statement in walk(loop.bodies[0]):
        if statement.code in ACCESSES:
            accesses[statement.attribute.space].append(statement)
        elif statement.code == "owns":
            coordinates = [value for value in statement.args if form_of(value)[0]]
    updated = {space: group for space, group in accesses.items() if any(s.code == "atomic" for s in group)}
    if not updated or loop.effects.is_opaque:
        return set()
    varying, owned = _varying(loop), set()
    for space, group in updated.items():
        identities = {access.attribute.identity for access in group}
        if len(identities) == 1 and None not in identities and _never_meet(coordinates, group, varying):
            owned.add(space)
    return owned


def _split(atomic: Statement, out: list[Statement]) -> None:
    """The atomic itself becomes the load, so that its result keeps its users."""
    operator, value = atomic.attribute.operator, atomic.args.pop()
    atomic.code, atomic.attribute = "load", atomic.attribute._replace(operator="")
    atomic.result = atomic.result or Value(value.dtype, atomic)
    out.append(atomic)
    writer = Writer(out, atomic.site)
    new = writer.emit(operator, value.dtype, atomic.result, value)
    writer.emit("store", None, *atomic.args, new, attribute=atomic.attribute)


def _rewrite(region: Region, body: list[Statement], owned: set[Any] | None) -> list[Statement]:
    out: list[Statement] = []
    for statement in body:
        if statement.code == "parallel":
            statement.bodies = (_rewrite(region, statement.bodies[0], _owned_spaces(statement)),)
        elif statement.bodies:
            statement.bodies = tuple(_rewrite(region, inner, owned) for inner in statement.bodies)
        elif statement.code == "append" and owned is None:
            statement.flag = "alone"
        elif statement.code == "atomic" and (owned is None or statement.attribute.space in owned):
            note(region, statement, "update of {} is plain: no other thread touches its cell")
            _split(statement, out)
            continue
        out.append(statement)
    return out


def demote_atomics(region: Region) -> None:
    summarise(region.body)
    region.body = _rewrite(region, region.body, None)
