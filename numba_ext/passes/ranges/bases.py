"""Give a stencil at a computed base a copy for where no guard, clamp or wrap of its cells acts.

The copy has the base clamped to the interior, and runs only where that left it as it was. Simplification does
the rest, so the guess of where the interior lies costs only time if it is wrong.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import filterfalse, pairwise
from typing import NamedTuple

from sparsefield.dtypes import i32, i64, u1
from sparsefield.numba_ext.ir.bodies import (
    bodies_in,
    dependents,
    iterations_in,
    results_in,
    sources_among,
    walk,
)
from sparsefield.numba_ext.ir.forms import span, wide_form
from sparsefield.numba_ext.ir.statements import Form, Region, Slot, Statement, Value, constant
from sparsefield.numba_ext.ir.truths import MIRRORED
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.common.cloning import choice_of, copy_of, recomputed
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.trips import is_loaded, is_steady, loose_form, trips, window_of
from sparsefield.numba_ext.passes.costs.work import tally
from sparsefield.numba_ext.passes.memory.forward import forward
from sparsefield.numba_ext.passes.normal.logic import truth_in
from sparsefield.numba_ext.passes.normal.simplify import simplify
from sparsefield.numba_ext.passes.normal.unroll import unroll
from sparsefield.tracing.operations import LOOPS, PURE

# For `x` beside a limit: by how much `x` exceeds it at each place where the outcome differs from that before.
_TURNS = {"lt": [0], "ge": [0], "max": [0], "le": [1], "gt": [1], "min": [1], "eq": [0, 1], "ne": [0, 1]}
# The operands through which a statement gains from a test that is settled.
_GAINING = {"if": slice(1), "for": slice(2), "atomic": slice(1, 2)}
_GAINING |= dict.fromkeys(("lookup", "activate"), slice(2, None))
_FAR = 1 << 30


class _Near(NamedTuple):
    """A value that is a base plus a shift in this range, where no clamp or wrap acts."""

    base: Value
    low: int
    high: int


class _Edges:
    """Where the tests among these statements change their outcomes, along each base that is not `late`."""

    def __init__(self, rest: list[Statement], late: set[Value]) -> None:
        self.late, self.plain = late, dict[Value, _Near]()
        self.turns, self.shifts = defaultdict[Value, set[int]](set), defaultdict[Value, set[int]](set)
        # For a base and the terms of a run-time limit: the most by which it must stay under them.
        self.margins: dict[tuple[Value, Form], int] = {}
        self.tests: dict[Value, Value] = {}
        for statement in walk(rest):
            if statement.code in PURE and statement.args and statement.args[-1].dtype in (i32, i64):
                self._look_at(statement)

    def _near(self, value: Value) -> _Near | None:
        (terms, shift), bases, steps = loose_form(value), [], []
        for atom, factor in terms:
            if atom in self.plain or (atom not in self.late and atom.high - atom.low > table.LONG_LOOP):
                bases += [self.plain.get(atom, _Near(atom, 0, 0))] * (1 if factor == 1 else 2)
            elif not truth_in(atom):
                steps.append((atom, factor))
        low, high = span((tuple(steps), shift))
        if len(bases) != 1 or high - low > table.LONG_LOOP or not is_loaded(bases[0].base):
            return None
        return _Near(bases[0].base, bases[0].low + low, bases[0].high + high)

    def _look_at(self, statement: Statement) -> None:
        code, args = statement.code, statement.args[-2:]
        if code == "select" and statement.args[0] in self.tests:
            if arms := list(filter(None, map(self._near, args))):
                self.plain[statement.result] = min(arms, key=lambda arm: abs(arm.low))
        elif code in _TURNS or code in ("mod", "inside"):
            if code in _TURNS and is_steady(args[0]):
                code, args = MIRRORED.get(code, code), args[::-1]
            if is_steady(args[1]) and args[1] not in self.late and (near := self._near(args[0])):
                self._test(statement.result, code, near, args[1])

    def _test(self, result: Value, code: str, near: _Near, limit: Value) -> None:
        (base, low, high), (terms, at) = near, wide_form(limit)
        if code == "mod" and not terms and at > 0:
            low, high = (end - round(low / at) * at for end in (low, high))
        places = [at + turn for turn in _TURNS.get(code, [0])]
        if terms:
            key, margin = (base, (terms, 0)), high - places[0]
            self.margins[key], places = max(margin, self.margins.get(key, margin)), []
        self.turns[base] |= {p - end for p in places + [0] * (code not in _TURNS) for end in (low, high)}
        if code != "inside":
            self.tests[result] = base
            self.shifts[base] |= {low, high}
        if result.dtype is not u1:
            self.plain[result] = _Near(base, low, high)

    def _interior(self, base: Value) -> tuple[int, int] | None:
        """The range between the tests at its two ends. A run-time limit is taken for the upper one."""
        turns = sorted(turn for turn in self.turns[base] if abs(turn) < _FAR)
        if turns and turns[-1] - turns[0] < table.LONG_LOOP and any(key[0] is base for key in self.margins):
            return turns[-1], _FAR
        for low, end in pairwise(turns):
            if end - low >= max(table.LONG_LOOP, (1 - 2 * table.EDGE_SHARE) * (turns[-1] - turns[0])):
                return low, end - 1
        return None

    def interiors(self) -> dict[Value, tuple[int, int]]:
        """Of the bases whose neighbours are tested."""
        bases = [base for base, shifts in self.shifts.items() if len(shifts) > 1]
        return {base: found for base in bases if (found := self._interior(base))}


def _spared(rest: list[Statement], tests: set[Value]) -> set[Statement]:
    """The branches that the tests decide, and the updates and lookups that then know their neighbours."""
    integers = (s for s in walk(rest) if s.code in PURE and not s.result.dtype.is_float)
    settled = dependents(integers, lambda statement: False, *tests)
    return {s for s in walk(rest) if s.code in _GAINING and not settled.isdisjoint(s.args[_GAINING[s.code]])}


def _stretch(rest: list[Statement], spared: set[Statement], late: set[Value]) -> tuple[int, list[Value]]:
    """How many statements to copy, and what later ones use of those. Only floats are handed on."""
    last = max(k for k, statement in enumerate(rest) if not spared.isdisjoint(walk([statement])))
    last_uses = {arg: k for k, statement in enumerate(rest) for s in walk([statement]) for arg in s.args}
    for k, statement in enumerate(rest):
        if k <= last and statement.result in late and not statement.result.dtype.is_float:
            last = max(last, last_uses.get(statement.result, 0))
    return last + 1, [s.result for s in rest[: last + 1] if s.result and last_uses.get(s.result, 0) > last]


def _copied(stretch: list[Statement], replaced: dict[Value, Value]) -> list[Statement]:
    """The indices and tests that were computed from the bases before it are computed again."""
    fast, own = list[Statement](), results_in(stretch)
    for value in (arg for statement in walk(stretch) for arg in statement.args):
        if value not in own and not value.dtype.is_float:
            recomputed(value, replaced, fast)
    return fast + [copy_of(statement, replaced) for statement in stretch]


def _split(region: Region, rest: list[Statement]) -> tuple[list[Statement], list[Statement]] | None:
    """Gives the choice for a stencil that starts here, and the statements after it."""
    late = dependents(walk(rest), lambda s: s.code not in PURE)
    edges = _Edges(rest, late)
    interiors = edges.interiors()
    spared = _spared(rest, {test for test, base in edges.tests.items() if base in interiors})
    if not spared:
        return None
    count, used = _stretch(rest, spared, late)
    stretch, inner = rest[:count], list(walk(rest[:count]))
    gain = tally(stretch, lambda s: (s in spared) * (trips(s) if s.code == "for" else 1), trips)
    size = tally(stretch, lambda s: 1, trips)
    if gain < max(table.SPARED_CELLS, size * table.SPARED_SHARE) or len(inner) > table.UNROLLED_STENCIL:
        return None
    if not all(s.code == "for" and window_of(s) for s in inner if s.code in LOOPS):
        return None
    margins = {key: margin for key, margin in edges.margins.items() if key[0] in interiors}
    wanted = [*interiors, *filterfalse(late.__contains__, used)]
    wanted += [atom for _, (terms, _) in margins for atom, _ in terms]
    early = sources_among(list(walk(rest)), wanted)
    after, moved = rest[count:], set(early)
    for body in [stretch, after, *bodies_in(rest)]:
        body[:] = filterfalse(moved.__contains__, body)
    writer, replaced, tests = Writer(early, stretch[0].site), {}, []
    for base, (low, high) in interiors.items():
        above = writer.emit("max", base.dtype, base, constant(low, base.dtype))
        replaced[base] = writer.emit("min", base.dtype, above, constant(high, base.dtype))
        tests.append(writer.emit("eq", u1, replaced[base], base))
    for (base, (terms, _)), margin in margins.items():
        tests.append(writer.emit("lt", u1, writer.sum([(replaced[base], 1)], margin), writer.sum(terms)))
    slots = {value: Slot(value.dtype) for value in used if value in late}
    for value, slot in slots.items():
        writer.set(slot, constant(0, slot.dtype))
        Writer(stretch, writer.site).set(slot, value)
    passed, fast = writer.all(tests), _copied(stretch, replaced)
    writer.out.append(choice := choice_of(passed, fast, stretch))
    choice.fails_at_edges = True
    region.note(stretch[0], "away from the edges this stencil runs with no guarded, clamped or wrapped index")
    handed = {value: writer.get(slot) for value, slot in slots.items()}
    for statement in walk(after):
        statement.args = [handed.get(arg, arg) for arg in statement.args]
    return writer.out, after


def _visit(region: Region, body: list[Statement]) -> bool:
    """Each base is tried from its first test, with the others that are known by then."""
    edges, start = _Edges(body, set()), 0
    untried = set(edges.interiors())
    while untried and start < len(body):
        tested = {edges.tests.get(statement.result) for statement in walk([body[start]])}
        if tested & untried and (parts := _split(region, body[start:])):
            _visit(region, parts[1])
            body[start:] = parts[0] + parts[1]
            return True
        untried, start = untried - tested, start + 1
    arms = [arm for s in body if s.code in ("if", "block") for arm in s.main_bodies]
    return start > 0 and any([_visit(region, arm) for arm in arms])


def split_off_edge_stencils(region: Region) -> None:
    bodies = list(iterations_in(region.parallel_loops))
    if any([_visit(region, body) for body in bodies]):
        simplify(region)
        unroll(region)
        forward(region)
