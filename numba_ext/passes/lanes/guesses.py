"""Guess where gathered cells lie, and load them together in each round that bears the guess out.

The corners of an interpolation are neighbours unless a clamp or a wrap acts, also if they were computed in
floats. An index that only follows the counter through such steps needs no gather at all. Sound whatever is
guessed: each round compares the guesses with the indices, and otherwise loads as written. The loads only move
up to the first of them, past no jump, and nothing in the loop changes their cells.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import groupby
from typing import NamedTuple

from sparsefield.dtypes import u1
from sparsefield.numba_ext.ir.bodies import sources_among
from sparsefield.numba_ext.ir.effects import may_leave
from sparsefield.numba_ext.ir.forms import combined, form_of
from sparsefield.numba_ext.ir.lanes import Lanes, main_path
from sparsefield.numba_ext.ir.statements import TRUE, Form, Region, Slot, Statement, Value
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.common.cloning import copy_with_ranges
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.normal.simplify import Simplifier
from sparsefield.tracing.operations import PURE

_DEEPEST = 24


class _Guess(NamedTuple):
    """A sum of values, or of the floors of other guesses, and a constant."""

    terms: frozenset[tuple[Hashable, int]]
    shift: float = 0

    @property
    def is_whole(self) -> bool:
        return not any(isinstance(atom, Value) and atom.dtype.is_float for atom, _ in self.terms)

    def floored(self) -> _Guess:
        whole = math.floor(self.shift)
        inner = self._replace(shift=self.shift - whole)
        return _Guess(self.terms if self.is_whole else frozenset([(inner, 1)]), whole)


def _sum(parts: list[tuple[_Guess, int]], shift: float = 0) -> _Guess:
    terms = Counter[Hashable]()
    for part, scale in parts:
        terms.update({atom: factor * scale for atom, factor in part.terms})
        shift += part.shift * scale
    return _Guess(frozenset(term for term in terms.items() if term[1]), shift)


class _Guesser:
    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.known = lanes, dict[Value, _Guess]()

    def of(self, value: Value, depth: int = 0) -> _Guess:
        if value.constant is not None and abs(value.constant) < 1 << 31:
            return _Guess(frozenset(), value.constant)
        if value not in self.known:
            is_open = self.lanes.differs(value) and value.source.code in PURE and depth < _DEEPEST
            found = self._opened(value.source, depth + 1) if is_open else None
            self.known[value] = found or _Guess(frozenset([(value, 1)]))
        return self.known[value]

    def _opened(self, source: Statement, depth: int) -> _Guess | None:
        code, args, result = source.code, source.args, source.result
        if result.form:
            return _sum([(self.of(atom, depth), factor) for atom, factor in result.form[0]], result.form[1])
        if code in ("add", "sub"):
            return _sum([(self.of(args[0], depth), 1), (self.of(args[1], depth), 1 if code == "add" else -1)])
        if code in ("floor", "cast", "bounded"):
            inner = self.of(args[0], depth)
            return inner if code != "floor" and result.dtype.is_float else inner.floored()
        if code == "mod" and not self.lanes.differs(args[1]) and args[1].high >= table.LONG_LOOP:
            (terms, shift), period = self.of(args[0], depth), args[1].constant or 0
            if period:
                return _Guess(terms, (shift + period // 2) % period - period // 2)
            return _Guess(frozenset(term for term in terms if term[0] is not args[1]), shift)
        moving = [arg for arg in args[-2:] if self.lanes.differs(arg)]
        return self.of(moving[0], depth) if code in ("min", "max", "select") and len(moving) == 1 else None

    def form(self, atom: Value, firsts: dict[Hashable, Value]) -> Form:
        """For an integer: a sum with a stride, or the first that was like it plus a constant."""
        guess = self.of(atom).floored()
        terms = tuple((part, factor) for part, factor in guess.terms if isinstance(part, Value))
        if len(terms) == len(guess.terms) and self.lanes.varying.isdisjoint(dict(terms)):
            return terms, int(guess.shift)
        first = firsts.setdefault(guess.terms, atom)
        return ((first, 1),), int(guess.shift - self.of(first).floored().shift)


def _loaded_together(
    region: Region, loads: dict[Statement, Form], atoms: dict[Value, Form]
) -> list[Statement]:
    builder, quick, slow, after = Simplifier(region), list[Statement](), list[Statement](), list[Statement]()
    builder.site = site = next(iter(loads)).site
    writer, tests = Writer(builder.out, site), [load.args[2] for load in loads]
    for atom, form in atoms.items():
        tests.append(
            builder.build("eq", u1, builder.materialise((((atom, 1),), 0)), builder.materialise(form))
        )
    for load, form in loads.items():
        slot, as_written, as_guessed = (
            Slot(load.result.dtype),
            *[copy_with_ranges(load, {}) for _ in range(2)],
        )
        as_guessed.args[1:] = builder.materialise(form), TRUE
        as_guessed.access = load.access._replace(is_settled=True)
        for arm, copy in (slow, as_written), (quick, as_guessed):
            arm.append(copy)
            Writer(arm, site).set(slot, copy.result)
        Writer(after, site).define(load.result, "get", attribute=slot)
    is_wrong = writer.emit("in_any_lane", u1, writer.negate(writer.all(dict.fromkeys(tests))))
    for arm in slow, quick:
        arm.sort(key=lambda statement: statement.code == "set")
    writer.branch(is_wrong, slow).holding(slow, quick).is_rare = True
    return writer.out + after


class _Family(NamedTuple):
    """Loads with their guessed offsets; the guesses behind those; and what has to be computed before them."""

    loads: dict[Statement, Form]
    atoms: dict[Value, Form]
    early: list[Statement]


def _families(run: list[Statement], guesser: _Guesser, loop: Statement) -> Iterator[_Family]:
    """The run may be changed after each."""
    lanes, firsts = guesser.lanes, dict[Hashable, Value]()
    families, atoms = defaultdict[Hashable, dict[Statement, Form]](dict), dict[Value, Form]()
    for load in (statement for statement in run if statement.code == "load" and statement.subject >= 0):
        (block, offset, _), (terms, shift) = load.args, form_of(load.args[1])
        if offset in lanes.varying and not (lanes.differs(block) or loop.effects.may_change(load.access)):
            atoms |= {atom: guesser.form(atom, firsts) for atom, _ in terms if atom in lanes.varying}
            form = combined([(atoms.get(atom, (((atom, 1),), 0)), factor) for atom, factor in terms], shift)
            families[block, form[0]][load] = form
    for loads in families.values():
        places = {(form_of(load.args[1])[0], load.args[2]) for load in loads}
        guessed = dict(next(iter(loads.values()))[0])
        used = {atom: atoms[atom] for terms, _ in places for atom, _ in terms if atom in atoms}
        start = run.index(next(iter(loads)))
        wanted = [atom for form in used.values() for atom, _ in form[0]]
        early = sources_among(run[start:], wanted + [arg for load in loads for arg in load.args])
        if (len(places) > 1 or lanes.varying.isdisjoint(guessed)) and all(s.code in PURE for s in early):
            yield _Family(loads, used, early)


def _usual_bodies(loop: Statement) -> list[list[Statement]]:
    return [body for owner, _ in main_path([loop]) for body in owner.main_bodies]


def guessed_shares(loop: Statement, lanes: Lanes) -> dict[Statement, float]:
    """For the loads that would be guessed, the share of their cost that is left."""
    guesser, found = _Guesser(lanes), dict[Statement, float]()
    for body in _usual_bodies(loop):
        for _, run in groupby(body, may_leave):
            for loads, _, _ in _families(list(run), guesser, loop):
                pieces = {form[1] // table.LINE for form in loads.values()}
                places = {form_of(load.args[1])[0] for load in loads}
                found |= dict.fromkeys(loads, min(len(pieces) / len(places), 1))
    return found


def guess_neighbours(region: Region, loop: Statement, lanes: Lanes) -> bool:
    """Gives whether it has changed the loop, which is summarised."""
    guesser, found = _Guesser(lanes), False
    for body in _usual_bodies(loop):
        runs = [list(run) for _, run in groupby(body, may_leave)]
        for run in runs:
            for loads, atoms, early in _families(run, guesser, loop):
                start, moved, found = run.index(next(iter(loads))), {*early, *loads}, True
                region.note(run[start], "cells of {} are loaded together while they lie as guessed")
                rest = [statement for statement in run[start:] if statement not in moved]
                run[start:] = early + _loaded_together(region, loads, atoms) + rest
        body[:] = [statement for run in runs for statement in run]
    return found
