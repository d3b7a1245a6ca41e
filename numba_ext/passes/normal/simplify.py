"""Fold constants, share equal computations, and settle comparisons from ranges.

Sound because a pure statement is replaced only by an equal value that is visible from it. Where a
test is settled by the condition of an enclosing `if`, or of an earlier one that jumps away, that `if`
becomes a barrier, and an access whose guard or index held the test is marked: it never moves out of a
barrier or above one. Floating-point arithmetic is shared but never rewritten; a test of it may be, see
`roots`.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from sparsefield.dtypes import DataType, i32, i64, u1
from sparsefield.numba_ext.ir.forms import combined, form_of, span, wide_form
from sparsefield.numba_ext.ir.statements import (
    FALSE,
    TRUE,
    Access,
    Form,
    Region,
    Statement,
    Structure,
    Value,
    constant,
)
from sparsefield.numba_ext.ir.truths import OPPOSITE, settled_by
from sparsefield.numba_ext.passes.costs.trips import is_loaded
from sparsefield.numba_ext.passes.normal import arithmetic
from sparsefield.numba_ext.passes.normal.logic import plainer, truth_in
from sparsefield.numba_ext.passes.normal.roots import without_root
from sparsefield.tracing.operations import PURE
from sparsefield.tracing.program import SHARE_LOOP

_FAR = 1 << 200
# Parts of one condition that are looked at. Conditions built from each other would otherwise be rescanned.
_CONJUNCT_LIMIT = 24


class _Floor(NamedTuple):
    """The least value of a sum, and the `if`s that show it. Its greatest is the floor of its negation."""

    least: int
    conditions: tuple[Statement, ...] = ()


def _negated(form: Form) -> Form:
    return tuple([(atom, -factor) for atom, factor in form[0]]), -form[1]


def _difference(a: Value, b: Value) -> Form:
    return combined([(wide_form(a), 1), (wide_form(b), -1)])


def _has_form(value: Value) -> bool:
    """Whether `wide_form` is the value as an integer. A 64-bit sum may have wrapped."""
    return not value.dtype.is_float and (value.is_exact or value.dtype is not i64)


class Simplifier:
    """One walk in program order. Passes that track memory extend `effect` and `enter`."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.out: list[Statement] = []
        self.site = 0
        self.table: dict[Hashable, Any] = {}
        self.undo: list[tuple[Hashable, object]] = []
        self.shared_out: list[Value] = []
        self.settled: set[Value] = set()
        self.has_relied = False

    def run(self) -> None:
        self.region.body = self.body(self.region.body)

    def record(self, key: Hashable, value: object) -> None:
        """Remember something until the current body ends."""
        self.undo.append((key, self.table.get(key)))
        self.table[key] = value

    def body(
        self, statements: list[Statement], owner: Statement | None = None, arm: int = 0
    ) -> list[Statement]:
        outer, self.out, mark = self.out, [], len(self.undo)
        if owner is not None:
            self._assume_on_entry(owner, arm)
        self._statements(statements)
        self.leaving(owner)
        while len(self.undo) > mark:
            key, previous = self.undo.pop()
            self.table[key] = previous
        done, self.out = self.out, outer
        return done

    def leaving(self, owner: Statement | None) -> None:
        """Called at the end of each body, while what was recorded in it still stands."""

    def _statements(self, statements: list[Statement]) -> None:
        for statement in statements:
            if self.settled and not self.settled.isdisjoint(statement.args):
                self._uses_settled(statement)
            statement.args = [arg if arg.same is None else arg.resolved() for arg in statement.args]
            self.site = statement.site
            if statement.code in PURE:
                value = self._pure(statement)
                if self.has_relied:
                    self.settled.add(statement.result)
                    self.has_relied = False
                if value is not statement.result:
                    statement.result.same = value
            elif (
                statement.code == "if"
                and statement.args[0].constant is not None
                and not statement.has_fallback
            ):
                self._statements(statement.bodies[0 if statement.args[0].constant else 1])
            elif statement.bodies:
                self.out.append(statement)
                self.enter(statement)
                self._assume_after(statement)
            else:
                self.effect(statement)

    def _uses_settled(self, statement: Statement) -> None:
        if isinstance(statement.attribute, Access | Structure):
            statement.attribute = statement.attribute._replace(is_settled=True)
        elif statement.code in PURE and not statement.result.dtype.is_float:
            self.settled.add(statement.result)

    def enter(self, statement: Statement) -> None:
        if statement.code == "parallel":
            self.shared_out = statement.args[:2]
        statement.bodies = tuple(self.body(body, statement, arm) for arm, body in enumerate(statement.bodies))

    def effect(self, statement: Statement) -> None:
        code, args = statement.code, statement.args
        if code == "check":
            if args[0] is TRUE or self.table.get(("check", args[0])):
                return
            self.record(("check", args[0]), True)
        elif code == "same":
            if args[0] is not args[1] and args[0].source is not None:
                self.record(self._key(args[0].source), args[1])
                args[0].same = args[1]
            return
        elif code == "share" and statement.word in ("begin", "end"):
            begin, end = self.shared_out
            statement.result.low, statement.result.high = begin.low, max(begin.low, end.high)
        elif code == "length":
            statement.result.low, statement.result.high = 0, statement.node.level.count
        self.out.append(statement)

    def build(self, code: str, dtype: DataType, *args: Value, attribute: object = None) -> Value:
        return self._pure(Statement(code, dtype, list(args), attribute, self.site))

    def materialise(self, form: Form) -> Value:
        factors = tuple(factor for _, factor in form[0])
        return self.build("affine", i64, *[atom for atom, _ in form[0]], attribute=(factors, form[1]))

    def _key(self, statement: Statement) -> tuple[Hashable, ...]:
        return (statement.code, statement.result.dtype, statement.attribute, *statement.args)

    def _pure(self, statement: Statement) -> Value:
        result: Value = statement.result
        if statement.code == "copy":
            return statement.args[0]
        if statement.code == "select":
            condition, a, b = statement.args
            if condition.constant is not None or a is b:
                return b if condition is FALSE else a
        if result.dtype.is_float:
            return self._shared(statement, self._key(statement))
        simpler = self._rewritten(statement)
        if simpler is not None:
            return simpler
        form = arithmetic.linear_form(statement)
        if form is not None and len(form[0]) <= arithmetic.TERM_LIMIT and abs(form[1]) <= i64.max:
            if all(abs(factor) <= i64.max for _, factor in form[0]):
                return self._linear(statement, form)
        low, high = arithmetic.own_range(statement) or (-_FAR, _FAR)
        fits = result.dtype.min <= low <= high <= result.dtype.max
        result.low, result.high = (low, high) if fits else (result.dtype.min, result.dtype.max)
        result.form, result.is_exact = None, True
        return (
            constant(low, result.dtype)
            if fits and low == high
            else self._shared(statement, self._key(statement))
        )

    def _shared(self, statement: Statement, key: Hashable) -> Value:
        if (known := self.table.get(key)) is not None:
            return known
        self.record(key, statement.result)
        self.out.append(statement)
        return statement.result

    def _linear(self, statement: Statement, form: Form) -> Value:
        result, (terms, shift) = statement.result, form
        dtype = result.dtype
        if not terms:
            return constant(shift, dtype)
        if shift == 0 and len(terms) == 1 and terms[0][1] == 1 and terms[0][0].dtype is dtype:
            return terms[0][0]
        if dtype is i64:
            statement.code, statement.args = "affine", [atom for atom, _ in terms]
            statement.affine = tuple(factor for _, factor in terms), shift
        low, high = span(form)
        result.form, result.is_exact = form, statement.is_exact or dtype.min <= low <= high <= dtype.max
        result.low, result.high = (
            (max(low, dtype.min), min(high, dtype.max)) if result.is_exact else (dtype.min, dtype.max)
        )
        return self._shared(statement, (dtype, form, result.is_exact))

    def _rewritten(self, statement: Statement) -> Value | None:
        code, args, dtype = statement.code, statement.args, statement.result.dtype
        if args and all(arg.constant is not None for arg in args):
            if (number := arithmetic.folded(statement)) is not None:
                return constant(number, dtype)
        if code == "index":
            return self._index(args[0], *statement.limits)
        if code == "cast" and args[0].dtype is dtype:
            return args[0]
        if code == "bounded" and statement.limits[0] <= args[0].low and args[0].high <= statement.limits[1]:
            return args[0]
        if plain := plainer(statement, self.build):
            return plain
        if code in ("min", "max") and (args[0].high <= args[1].low or args[1].high <= args[0].low):
            return args[(args[0].high <= args[1].low) == (code == "max")]
        if code in ("min", "max", "mod") and (within := self._within(code, *args)):
            return within
        if (
            args
            and args[0].dtype.is_float
            and not self.region.on_device
            and (test := without_root(statement))
        ):
            return self.build(test[0], u1, *test[1:])
        if code in ("and", "shr") and (size := arithmetic.as_divisor(code, args[1])):
            return self.build("mod" if code == "and" else "floordiv", dtype, args[0], constant(size, dtype))
        if code == "inside":
            return self._inside(*args)
        if statement.is_stride_product and args[0].constant is None and args[1].constant is None:
            return self._distributed(*args)
        if code in OPPOSITE and _has_form(args[0]) and _has_form(args[1]) and args[0].dtype is not u1:
            return self._compared(code, *args)
        if (
            code in ("floordiv", "mod")
            and (args[1].constant or 0) > 0
            and args[0].is_exact
            and dtype.is_signed
        ):
            return self._divided(statement, args[1].constant)
        return None

    def _index(self, value: Value, first: int, last: int) -> Value:
        """A sum is computed without wrapping if no wrap could bring it onto an axis with these ends.

        Failing that only its loaded terms wrap, so that the neighbours of a place share them. One that a test
        enters, as a periodic edge does, stays one value: its terms are shared with no other.
        """

        def is_safe(form: Form) -> bool:
            low, high = span(form)
            return last - (1 << 32) < low and high < first + (1 << 32) and i32.min <= first <= last <= i32.max

        terms, shift = form = form_of(value)
        if value.dtype is i32 and terms and not any(truth_in(atom) for atom, _ in terms):
            if is_safe(form):
                return self.materialise(form)
            loaded = tuple(term for term in terms if is_loaded(term[0]))
            if loaded and (rest := (tuple(term for term in terms if term not in loaded), shift)) != ((), 0):
                place = self.build("cast", i32, self.materialise((loaded, 0)))
                if is_safe(form := combined([(wide_form(place), 1), (rest, 1)])):
                    return self.materialise(form)
        return self.build("cast", i64, value)

    def _distributed(self, index: Value, stride: Value) -> Value | None:
        """With its constants taken out, a product serves the neighbouring rows of an array too."""
        (terms, shift), (steps, rest) = form_of(index), form_of(stride)
        factor = steps[0][1] if len(steps) == 1 and not rest else 1
        if not shift and factor == 1:
            return None
        unit = stride if factor == 1 else self.materialise((((steps[0][0], 1),), 0))
        product = Statement("mul", i64, [self.materialise((terms, 0)), unit], None, self.site)
        product.is_offset = True
        parts = [(form_of(self._pure(product)), factor), (form_of(stride), shift)]
        return self.materialise(combined(parts))

    def _within(self, code: str, a: Value, b: Value) -> Value | None:
        """The operand that a clamp or a wrap leaves as it is, if the conditions in force show that."""
        if a.constant is not None or b.constant is not None or not (_has_form(a) and _has_form(b)):
            return None
        if code == "mod":
            return a if a.low >= 0 and self._settled([("lt", _difference(a, b))]) is TRUE else None
        for low, high in ((a, b), (b, a)):
            if self._settled([("le", _difference(low, high))]) is TRUE:
                return low if code == "min" else high
        return None

    def _divided(self, statement: Statement, divisor: int) -> Value | None:
        whole, rest = arithmetic.split_by(form_of(statement.args[0]), divisor)
        low, high = (end // divisor for end in span(rest))
        if statement.code == "mod":
            form = combined([(rest, 1)], -low * divisor) if low == high else None
        elif low == high:
            form = combined([(whole, 1)], low)
        else:
            rest, least = arithmetic.cancelled(rest, divisor)
            if not (whole[0] or whole[1] or least < divisor) or max(-low, high) * divisor >= i64.max // 2:
                return None
            inner = self.build("floordiv", i64, self.materialise(rest), constant(least))
            form = combined([(whole, 1), (wide_form(inner), 1)])
        return form and self.build("cast", statement.result.dtype, self.materialise(form))

    def _inside(self, index: Value, extent: Value) -> Value | None:
        if not index.is_exact or not extent.is_exact:
            return None
        if index.low >= 0 and index.high < extent.low:
            return TRUE
        return self._settled([("ge", form_of(index)), ("lt", _difference(index, extent))])

    def _compared(self, code: str, a: Value, b: Value) -> Value | None:
        if (outcome := arithmetic.decide(code, a.low - b.high, a.high - b.low)) is not None:
            return TRUE if outcome else FALSE
        return self._settled([(code, _difference(a, b))])

    def _floor(self, form: Form) -> _Floor:
        least, fact = span(form)[0], self.table.get(("fact", form[0]))
        return (
            fact._replace(least=fact.least + form[1])
            if fact and fact.least + form[1] > least
            else _Floor(least)
        )

    def _settled(self, tests: list[tuple[str, Form]]) -> Value | None:
        """The outcome of all these comparisons with 0, if ranges and the conditions in force settle it."""
        relied_on: list[Statement] = []
        for code, form in tests:
            outcome = arithmetic.decide(code, *span(form))
            if outcome is None:
                below, above = self._floor(form), self._floor(_negated(form))
                outcome = arithmetic.decide(code, below.least, -above.least) or None
                relied_on += below.conditions * (code not in ("lt", "le"))
                relied_on += above.conditions * (code not in ("gt", "ge"))
            if not outcome:
                return None if outcome is None else FALSE
        for condition in relied_on:
            condition.is_barrier = self.has_relied = True
        return TRUE

    def _know(self, code: str, a: Value, b: Value, conditions: tuple[Statement, ...]) -> None:
        """`a != b` tells something only where it cuts off an end of the range."""
        if not (_has_form(a) and _has_form(b)) or a.dtype is u1:
            return
        difference = _difference(a, b)
        for form, strict, weak in ((difference, "gt", "ge"), (_negated(difference), "lt", "le")):
            old = self._floor(form)
            if code == "ne" and old.least == 0 and len(old.conditions) < _CONJUNCT_LIMIT:
                self.record(("fact", form[0]), _Floor(1 - form[1], old.conditions + conditions))
            elif code in (strict, weak, "eq") and old.least < (least := int(code == strict)):
                self.record(("fact", form[0]), _Floor(least - form[1], conditions))

    def _assume_after(self, branch: Statement) -> None:
        """What follows an arm that jumps away runs only where the other arm did."""
        for arm, body in enumerate(branch.bodies) if branch.code == "if" else ():
            if any(statement.code == "leave" for statement in body):
                self._assume(branch.args[0], arm == 1, branch)

    def _assume(self, condition: Value, holds: bool, owner: Statement) -> None:
        for part, outcome in settled_by(condition, holds, _CONJUNCT_LIMIT):
            if (test := part.source) and test.code in OPPOSITE:
                self._know(
                    test.code if outcome else OPPOSITE[test.code], test.args[0], test.args[1], (owner,)
                )

    def _assume_on_entry(self, owner: Statement, arm: int) -> None:
        if owner.code == "if":
            self._assume(owner.args[0], arm == 0, owner)
        elif owner.code == "for":
            counter, (begin, end, _) = owner.result, owner.args
            counter.low, counter.high = begin.low, max(begin.low, end.high - 1)
            if owner.label == SHARE_LOOP and end.source is not None and end.source.code == "share":
                begin, end = self.shared_out
            self._know("ge", counter, begin, ())
            self._know("lt", counter, end, ())


def simplify(region: Region) -> None:
    Simplifier(region).run()
