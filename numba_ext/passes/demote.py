"""Turn an atomic update into a load and a store where no other thread can touch the cell.

That is so outside parallel loops. Inside one, every access to the space must index some axis with
each of the iteration's coordinates in one and the same one-to-one way, so that two iterations never
meet. Masks and lengths are not affected; they stay atomic.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from sparsefield.numba_ext.effects import form_of, summarise
from sparsefield.numba_ext.passes.arithmetic import Form, combined
from sparsefield.numba_ext.statements import ACCESSES, Region, Statement, Value, Writer, walk


def _unwrapped(index: Value) -> tuple[Form, bool]:
    """An index's form, looking through one 32-bit sum that may wrap, and whether it did."""
    terms, _ = form = form_of(index)
    if len(terms) == 1 and terms[0][1] == 1 and terms[0][0].form and terms[0][0].dtype.bits == 32:
        return terms[0][0].form, True
    return form, False


def _use_of(coordinate: Value, index: Value, varying: set[Value]) -> tuple[Any, int, int] | None:
    """`(pattern, step, shift)` if the index is `step * coordinate + shift` plus terms fixed for the loop."""
    form, may_wrap = _unwrapped(index)
    atom, factor = form_of(coordinate)[0][-1]
    step, remainder = divmod(dict(form[0]).get(atom, 0), factor)
    rest, shift = combined([(form, 1), (form_of(coordinate), -step)])
    if remainder or not step or any(term in varying for term, _ in rest):
        return None
    if (coordinate.high - coordinate.low) * abs(step) >= 1 << (32 if may_wrap else 63):
        return None
    return (step, rest, may_wrap and index), step, shift


def _separates(coordinate: Value, accesses: list[Statement], varying: set[Value]) -> bool:
    """Whether iterations that differ in this coordinate touch different cells."""
    for axis in range(len(accesses[0].index)):
        uses = [_use_of(coordinate, access.index[axis], varying) for access in accesses]
        found = [use for use in uses if use]
        if len(found) == len(uses) and len({use[0] for use in found}) == 1:
            if max(use[2] for use in found) - min(use[2] for use in found) < abs(found[0][1]):
                return True
    return False


def _owned_spaces(region: Region, loop: Statement) -> set[Any]:
    accesses, varying, coordinates = defaultdict(list), set(), []
    for statement in walk(loop.bodies[0]):
        varying.add(statement.result)
        if statement.code in ACCESSES:
            accesses[statement.attribute.space].append(statement)
        elif statement.code == "owns":
            coordinates = [value for value in statement.args if form_of(value)[0]]
    owned = set()
    for space, group in accesses.items():
        if not any(access.code == "atomic" for access in group) or loop.effects.is_opaque:
            continue
        identities = {access.attribute.identity for access in group}
        if len(identities) == 1 and None not in identities:
            if all(_separates(coordinate, group, varying) for coordinate in coordinates):
                owned.add(space)
    return owned


def _rewrite(region: Region, body: list[Statement], owned: set[Any] | None) -> list[Statement]:
    out: list[Statement] = []
    for statement in body:
        if statement.code == "parallel":
            statement.bodies = (_rewrite(region, statement.bodies[0], _owned_spaces(region, statement)),)
        elif statement.bodies:
            statement.bodies = tuple(_rewrite(region, inner, owned) for inner in statement.bodies)
        elif statement.code == "append" and owned is None:
            statement.flag = "alone"
        elif statement.code == "atomic" and (owned is None or statement.attribute.space in owned):
            region.note(statement, "update of {} is plain: no other thread touches its cell")
            *where, value = statement.args
            writer, access = Writer(out, statement.site), statement.attribute._replace(operator="")
            old = writer.emit("load", value.dtype, *where, attribute=access)
            new = writer.emit(statement.attribute.operator, value.dtype, old, value)
            writer.emit("store", None, *where, new, attribute=access)
            if statement.result is not None:
                statement.result.same = old
            continue
        out.append(statement)
    return out


def demote_atomics(region: Region) -> None:
    summarise(region.body)
    region.body = _rewrite(region, region.body, None)
