"""Run the interior of a loop apart from its edges, where an index is clamped or wrapped round.

In `x[min(i + 1, n - 1)]`, `x[(i + d) % n]` and their like, each test goes one way for all but a few values
of the counter. Sound because the interior is worked out, in 64 bits, as the stretch in which every such test
does go that way and no sum behind one wraps. Its copy of the loop reads neighbouring cells directly. The
original loop runs before and after it, so the order of iterations stays. A test is left alone unless it lies
at an end of the loop or of an axis.
"""

from __future__ import annotations

from functools import partial, reduce
from itertools import islice
from typing import Any, NamedTuple

from sparsefield.dtypes import i32, i64, u1, u64
from sparsefield.numba_ext.ir.statements import Form, Region, Statement, Value, Writer, constant, walk
from sparsefield.numba_ext.passes.arithmetic import combined, decide, span, wide_form
from sparsefield.numba_ext.passes.cloning import copy_of
from sparsefield.numba_ext.passes.simplify import simplify
from sparsefield.numba_ext.passes.trips import trips
from sparsefield.numba_ext.passes.version import SIZE_LIMIT, choice_of
from sparsefield.tracing.operations import ACCESSES, PURE
from sparsefield.values import numbers

# The fewest iterations that repay two edges, and the most that an edge is taken to have.
SHORTEST, _EDGE = 24, 8
_SAFE = 1 << 61
_TESTS = frozenset("lt le gt ge eq ne".split())


class _Sum(NamedTuple):
    """What a value equals in the interior, provided that none of `wrapping` leaves its type's range."""

    form: Form
    wrapping: tuple[tuple[Value, Form], ...] = ()


def _less(a: Form, b: Form, shift: int = 0) -> Form:
    return combined([(a, 1), (b, -1)], shift)


def _behind_indices(inner: list[Statement]) -> set[Value]:
    found: set[Value] = set()
    for statement in reversed(inner):
        if statement.code in ACCESSES and statement.attribute.subject >= 0:
            found.update(statement.index)
        elif statement.code in PURE and statement.result in found:
            found.update(statement.args)
    return found


class _Interior:
    """`floors` are sums that are not negative in it, and `folded` says what statements become there."""

    def __init__(self, loop: Statement, inner: list[Statement], ends: list[Value]) -> None:
        self.counter, self.varying = loop.result, {statement.result for statement in inner}
        self.sums = {self.counter: _Sum((((self.counter, 1),), 0))}
        self.truths: dict[Value, bool] = {}
        self.floors: dict[Form, None] = {}
        self.exact: set[Value] = set()
        self.folded: dict[Value, tuple[str, list[Value]]] = {}
        extents = [statement.args[1] for statement in inner if statement.code == "inside"]
        self.ends = {wide_form(end) for end in (*ends, *extents, loop.args[1])} | {
            ((), self.counter.high + 1)
        }
        self.indices = _behind_indices(inner)
        for statement in inner:
            if statement.code in PURE and statement.result in self.indices:
                self._visit(statement)
        self.is_worthwhile = not self.indices.isdisjoint(self.sums.keys() & self._chosen(inner))
        for statement in inner if self.is_worthwhile else ():
            if statement.code in PURE and statement.result not in self.indices:
                self._visit(statement)

    @staticmethod
    def _chosen(inner: list[Statement]) -> set[Value]:
        return {s.result for s in inner if s.code in ("select", "min", "max", "mod", "raw_mod")}

    def _sum_of(self, value: Value) -> _Sum | None:
        if value in self.varying or value is self.counter:
            return self.sums.get(value)
        is_plain = not value.dtype.is_float and value.dtype not in (u1, u64) and value.is_exact
        found = wide_form(value) if is_plain or value.dtype is i32 else None
        return _Sum(found) if found and max(map(abs, span(found))) < _SAFE else None

    def _linear(self, value: Value, form: Form) -> None:
        parts = [(part, factor) for atom, factor in form[0] if (part := self._sum_of(atom))]
        total = combined([(part.form, factor) for part, factor in parts], form[1])
        if len(parts) == len(form[0]) and dict(total[0]).get(self.counter) == 1:
            if max(map(abs, span(total))) < _SAFE:
                wrapping = sum(
                    (part.wrapping for part, _ in parts), () if value.is_exact else ((value, total),)
                )
                self.sums[value] = _Sum(total, wrapping)

    def _is_end(self, form: Form) -> bool:
        return any(form[0] == terms and abs(form[1] - shift) <= _EDGE for terms, shift in self.ends)

    def _side(self, moving: Form, fixed: Form) -> int:
        """1 if `moving` is above `fixed` in the interior, -1 if below. Its other terms count as small."""
        terms, shift = threshold = fixed[0], fixed[1] - moving[1]
        is_start = not terms and abs(shift - self.counter.low) <= _EDGE
        if is_start and self._is_end(threshold):
            return 1 if 2 * shift <= self.counter.low + self.counter.high else -1
        return 1 if is_start else -1 if self._is_end(threshold) else 0

    def _require(self, floors: list[Form], *sums: _Sum) -> None:
        for value, form in (pair for found in sums for pair in found.wrapping):
            self.exact.add(value)
            floors = [*floors, _less(form, ((), value.dtype.min)), _less(((), value.dtype.max), form)]
        self.floors.update(dict.fromkeys(floor for floor in floors if span(floor)[0] < 0))

    def _ordered(self, statement: Statement) -> tuple[int, int] | None:
        """Which operand follows the counter, and the sign of the first less the second in the interior."""
        position = int(statement.args[1] in self.sums)
        moving, fixed = self.sums.get(statement.args[position]), statement.args[1 - position]
        limit = None if fixed in self.varying or fixed is self.counter else self._sum_of(fixed)
        if not (moving and limit and (side := self._side(moving.form, limit.form))):
            return None
        sign, code = side * (1 - 2 * position), statement.code
        is_strict = code in ("eq", "ne") or code in (("gt", "le") if sign > 0 else ("lt", "ge"))
        self._require([combined([(moving.form, side), (limit.form, -side)], -is_strict)], moving)
        return position, sign

    def _clamp(self, statement: Statement) -> None:
        floors, exact = dict(self.floors), set(self.exact)
        found = self._ordered(statement)
        if found and (found[1] > 0) == ((statement.code == "max") == (found[0] == 0)):
            self.sums[statement.result] = self.sums[statement.args[found[0]]]
            self.folded[statement.result] = "copy", [statement.args[found[0]]]
        else:
            self.floors, self.exact = floors, exact

    def _remainder(self, statement: Statement) -> None:
        """Of `i + d`, or of `i + d + n`, as people write it to keep it positive."""
        (dividend, divisor), moving = statement.args, self.sums.get(statement.args[0])
        period = None if divisor in self.varying or divisor is self.counter else self._sum_of(divisor)
        if not (moving and period and divisor.is_exact and self._is_end(period.form)):
            return
        terms, shift = period.form
        is_raised = set(terms) <= set(moving.form[0]) if terms else 2 * moving.form[1] > shift
        rest = _less(moving.form, period.form) if is_raised else moving.form
        if abs(rest[1]) <= _EDGE:
            self._require([rest, _less(period.form, rest, -1)], moving)
            self.sums[statement.result] = _Sum(rest)
            self.folded[statement.result] = (
                ("sub", [dividend, divisor]) if is_raised else ("copy", [dividend])
            )
            self.exact.add(statement.result)

    def _visit(self, statement: Statement) -> None:
        code, args, result = statement.code, statement.args, statement.result
        known = [self.truths.get(arg, None if arg.constant is None else bool(arg.constant)) for arg in args]
        if result.form is not None:
            self._linear(result, result.form)
        elif code in _TESTS and (found := self._ordered(statement)):
            self.truths[result] = holds = bool(decide(code, found[1], found[1]))
            self.folded[result] = "copy", [constant(holds, u1)]
        elif code in ("and", "or", "xor") and result.dtype is u1 and None not in known:
            self.truths[result] = bool(numbers.binary(code, int(bool(known[0])), int(bool(known[1])), i32))
        elif code == "select" and known[0] is not None and args[2 - known[0]] in self.sums:
            self.sums[result] = self.sums[args[2 - known[0]]]
        elif code in ("min", "max"):
            self._clamp(statement)
        elif code in ("mod", "raw_mod"):
            self._remainder(statement)

    def stretch(self, writer: Writer, begin: Value, end: Value) -> tuple[Value, Value]:
        ends: dict[int, list[Value]] = {1: [], -1: []}
        for terms, shift in self.floors:
            factors = dict(terms)
            sign = factors.pop(self.counter)
            attribute = (
                tuple(-sign * factor for factor in factors.values()),
                -shift if sign > 0 else shift + 1,
            )
            ends[sign].append(writer.emit("affine", i64, *factors, attribute=attribute))
        return (
            reduce(partial(writer.emit, "max", i64), [*ends[1], begin]),
            reduce(partial(writer.emit, "min", i64), [*ends[-1], end]),
        )

    def copy(self, loop: Statement) -> Statement:
        replaced: dict[Any, Value] = {}
        copy = copy_of(loop, replaced)
        for value, (code, args) in self.folded.items():
            statement = replaced[value].source
            statement.code, statement.attribute = code, None
            statement.args = [replaced.get(arg, arg) for arg in args]
        for value in self.exact:
            replaced[value].source.flag = "exact"
        return copy


def _in_three_turns(loop: Statement, interior: _Interior) -> list[Statement]:
    """The original loop can take any turn, so `version` may add its own test to the choice."""
    before, inner, (begin, end, step) = Writer([], loop.site), Writer([], loop.site), loop.args
    fast = interior.copy(loop)
    fast.flag, fast.args[:2] = "interior", interior.stretch(before, begin, end)
    first = before.emit("min", i64, fast.args[0], end)
    cuts = begin, first, before.emit("max", i64, fast.args[1], first), end
    turn = before.emit("for", i64, constant(0), constant(3), step, attribute=0)
    before.out[-1].holding(inner.out).flag = "rolled"
    is_first, is_second = (inner.emit("eq", u1, turn, constant(k)) for k in range(2))
    for side in range(2):
        later = inner.emit("select", i64, is_second, cuts[side + 1], cuts[side + 2])
        loop.args[side] = inner.emit("select", i64, is_first, cuts[side], later)
    for statement in walk([loop]):
        statement.flag = "rolled" if statement.code == "for" else statement.flag
    inner.out.append(choice_of(is_second, [fast], [loop]))
    return before.out


def _split(region: Region, loop: Statement, ends: list[Value]) -> list[Statement]:
    inner = list(islice(walk(loop.bodies[0]), SIZE_LIMIT))
    if len(inner) == SIZE_LIMIT or any(
        (s.code == "leave" and s.attribute == loop.attribute) or (s.code == "for" and trips(s) >= SHORTEST)
        for s in inner
    ):
        return [loop]
    interior = _Interior(loop, inner, ends)
    if not interior.is_worthwhile:
        return [loop]
    region.note(loop, "the interior of this loop runs apart from its edges, with no clamped or wrapped index")
    return _in_three_turns(loop, interior)


def _visit(region: Region, body: list[Statement], ends: list[Value]) -> list[Statement]:
    out = []
    for statement in body:
        within = statement.args[1:] if statement.code == "parallel" else ends
        statement.bodies = tuple(_visit(region, inner, within) for inner in statement.bodies)
        is_long = statement.code == "for" and statement.args[2].constant == 1 and trips(statement) >= SHORTEST
        out += _split(region, statement, ends) if is_long else [statement]
    return out


def split_interiors(region: Region) -> None:
    if not region.on_device:
        before = sum(1 for _ in walk(region.body))
        region.body = _visit(region, region.body, [])
        if sum(1 for _ in walk(region.body)) > before:
            simplify(region)
