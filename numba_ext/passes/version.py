"""Test a loop nest's bounds once, and run a copy without checks when the test passes.

The test bounds each index over the whole nest by interval arithmetic on its form, in 64 bits, and also
requires that no narrower sum wraps. It only chooses between the two copies: when it fails the original
loop runs, and faults exactly as it would have. The same test can show that a short loop stays within
one block, which lets its activation leave the loop. Checks under a condition on a loop's counter stay,
since they would usually fail the test.
"""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from typing import Any

from sparsefield.dtypes import i64, u1
from sparsefield.numba_ext.ir.effects import form_of
from sparsefield.numba_ext.ir.statements import TRUE, Region, Statement, Value, Writer, constant, walk
from sparsefield.numba_ext.passes.arithmetic import span
from sparsefield.numba_ext.passes.cloning import copy_of
from sparsefield.numba_ext.passes.simplify import simplify
from sparsefield.tracing.operations import PURE

# Larger loops are not copied: their checks cost little beside the rest, and compile time would double.
SIZE_LIMIT = 1500
_DEPTH_LIMIT = 3
_ENOUGH_GUARDS, _ATTEMPTS = 8, 12
_GUARDS = {"check": 0, "lookup": 1, "activate": 1, "load": 2, "store": 2, "atomic": 2}
_SAFE = 1 << 62
Interval = tuple[Value, Value]


class _Test:
    """The condition under which a loop's copy may drop checks, and what the copy may then assume."""

    def __init__(self, loop: Statement) -> None:
        self.loop, self.writer = loop, Writer([], loop.site)
        self.inner = list(walk([loop]))
        self.varying = {statement.result for statement in self.inner}
        self.intervals: dict[Value, Interval | None] = {}
        self.conditions: dict[Value, None] = {}
        self.exact: list[Statement] = []
        self.assumed: dict[Value, Value] = {}
        self.positional: set[Value] = set()
        self.gains = 0

    def _sum(self, terms: list[tuple[Value, int]], shift: int) -> Value:
        factors = tuple(factor for _, factor in terms)
        return self.writer.emit("affine", i64, *[atom for atom, _ in terms], attribute=(factors, shift))  # type: ignore[no-any-return]

    def _require(self, code: str, a: Value, b: Value) -> None:
        self.conditions[self.writer.emit(code, u1, a, b)] = None

    def interval(self, value: Value) -> Interval | None:
        """Bounds on a value over the whole nest, computed before it."""
        if value not in self.varying:
            return value, value
        if value not in self.intervals:
            self.intervals[value] = self._bound(value)
        return self.intervals[value]

    def _bound(self, value: Value) -> Interval | None:
        source = value.source
        if source.code == "for":
            begin, end = self.interval(source.args[0]), self.interval(source.args[1])
            return begin and end and (begin[0], self._sum([(end[1], 1)], -1))
        if source.code == "floordiv" and (source.args[1].constant or 0) > 0 and value.dtype is i64:
            ends = self.interval(source.args[0])
            divided = partial(self.writer.emit, "floordiv", i64)
            return ends and (divided(ends[0], source.args[1]), divided(ends[1], source.args[1]))
        if value.form is None or max(map(abs, span(value.form))) > _SAFE:
            return None
        parts = [(ends, factor) for atom, factor in value.form[0] if (ends := self.interval(atom))]
        if len(parts) < len(value.form[0]):
            return None
        low = self._sum([(ends[factor < 0], factor) for ends, factor in parts], value.form[1])
        high = self._sum([(ends[factor > 0], factor) for ends, factor in parts], value.form[1])
        if not value.is_exact:
            self._require("ge", low, constant(value.dtype.min))
            self._require("le", high, constant(value.dtype.max))
            self.exact.append(source)
        return low, high

    def _guard(self, guard: Value) -> None:
        if guard is TRUE or guard in self.assumed:
            return
        source = guard.source
        if guard not in self.varying:
            if _is_bounds_test(guard):
                self.conditions[guard], self.assumed[guard] = None, TRUE
        elif source.code == "and":
            for part in source.args:
                self._guard(part)
        elif source.code == "inside" and source.args[1] not in self.varying:
            if ends := self.interval(source.args[0]):
                for end in ends:
                    self._require("inside", end, source.args[1])
                self.assumed[guard] = TRUE
                self.gains += 1

    def _reach(self, value: Value) -> int:
        """How far a value can move within the nest, where the loops that move it have fixed bounds."""
        if value not in self.varying:
            return 0
        if value.source.code == "for" or value.form is None:
            return int(value.high - value.low)
        return sum(abs(factor) * self._reach(atom) for atom, factor in value.form[0])

    def _one_block(self, coordinate: Value) -> None:
        for atom, _ in form_of(coordinate)[0]:
            if atom in self.varying and atom not in self.assumed and atom.source.code == "floordiv":
                dividend, divisor = atom.source.args
                has_origin = any(term not in self.varying or term.form for term, _ in form_of(dividend)[0])
                if (
                    has_origin
                    and self._reach(dividend) < (divisor.constant or 0)
                    and (ends := self.interval(atom))
                ):
                    self._require("eq", *ends)
                    self.assumed[atom] = ends[0]
                    self.gains += 1

    def survey(self, body: list[Statement]) -> None:
        for statement in body:
            code, args = statement.code, statement.args
            if code == "for" or (
                code in PURE and not self.positional.isdisjoint(args) and not _is_coincidence(statement)
            ):
                self.positional.add(statement.result)
            if code == "if" and args[0] in self.positional:
                if any(inner.code == "leave" for arm in statement.bodies for inner in arm):
                    return
            elif statement.bodies:
                for inner in statement.bodies:
                    self.survey(inner)
            elif code in _GUARDS:
                self._guard(args[_GUARDS[code]])
                for coordinate in args[2:] if code == "activate" else ():
                    self._one_block(coordinate)


def _is_coincidence(test: Statement) -> bool:
    """Whether it is a test like `i != j`, which is not there to keep an index inside its axis."""
    return test.code in ("eq", "ne") and all(
        form_of(arg)[0] and not form_of(arg)[1] and arg.source.code != "parameter" for arg in test.args
    )


def _is_bounds_test(value: Value) -> bool:
    source = value.source
    return source is not None and (
        source.code == "inside" or (source.code == "and" and all(map(_is_bounds_test, source.args)))
    )


def _versioned(region: Region, loop: Statement) -> list[Statement] | None:
    test = _Test(loop)
    if len(test.inner) > SIZE_LIMIT:
        return None
    test.positional.add(loop.result)
    test.survey(loop.bodies[0])
    is_innermost = not any(statement.code == "for" for statement in test.inner[1:])
    if not test.gains and not (is_innermost and test.assumed):
        return None
    passed = TRUE
    for condition in test.conditions:
        passed = test.writer.both(passed, condition)
    for statement in test.exact:
        statement.flag = "exact"
    fast = copy_of(loop, test.assumed)
    for statement in test.exact:
        statement.flag = ""
    for statement in test.inner:
        statement.flag = "rolled" if statement.code == "for" else statement.flag
    region.note(loop, "bounds are tested once before this loop, which then runs without checks")
    return [*test.writer.out, choice_of(passed, [fast], [loop])]


def _versioned_rest(region: Region, body: list[Statement]) -> list[Statement]:
    """Within one iteration, test together the many indices that follow from values already at hand."""
    guarded = [k for k, s in enumerate(body) if s.code in _GUARDS and s.args[_GUARDS[s.code]] is not TRUE]
    for start in guarded[:_ATTEMPTS] if len(guarded) >= _ENOUGH_GUARDS else ():
        rest, late = body[start:], set[Value]()
        for statement in rest:
            if statement.code not in PURE or not late.isdisjoint(statement.args):
                late.add(statement.result)
        guards = [s.args[_GUARDS[s.code]] for s in rest if s.code in _GUARDS]
        assumed = {guard: TRUE for guard in guards if guard not in late and _is_bounds_test(guard)}
        if len(assumed) < _ENOUGH_GUARDS or sum(1 for _ in walk(rest)) > SIZE_LIMIT:
            continue
        tests = _strongest([part for guard in assumed for part in _parts(guard)])
        needed = set(tests)
        for statement in reversed(rest):
            needed.update(statement.args if statement.result in needed else ())
        writer, passed = (
            Writer(body[:start] + [s for s in rest if s.result in needed], body[start].site),
            TRUE,
        )
        for test in tests:
            passed = writer.both(passed, test)
        rest = [statement for statement in rest if statement.result not in needed]
        region.note(body[start], "the bounds of the accesses from here on are tested together")
        return [*writer.out, choice_of(passed, [copy_of(statement, assumed) for statement in rest], rest)]
    return body


def _parts(guard: Value) -> list[Value]:
    return [guard] if guard.source.code == "inside" else [p for arg in guard.source.args for p in _parts(arg)]


def _strongest(tests: list[Value]) -> list[Value]:
    """Leave out the bounds tests that others imply: `x + 1` between `x` and `x + 2`, and `x // size`."""
    families: dict[Any, dict[int, Value]] = defaultdict(dict)
    for test in tests:
        index, extent = test.source.args
        terms, shift = form_of(index) if index.is_exact else (index, 0)
        families[terms, extent].setdefault(shift, test)
    limits = {test.source.args[0]: test.source.args[1].high for test in tests}

    def follows(test: Value) -> bool:
        index, extent = test.source.args
        if index.source is None or index.source.code != "floordiv":
            return False
        dividend, size = index.source.args
        return (
            dividend in limits and (size.constant or 0) > 0 and limits[dividend] <= size.constant * extent.low
        )

    ends = [family[end(family)] for family in families.values() for end in (min, max)]
    return [test for test in dict.fromkeys(ends) if not follows(test)]


def choice_of(passed: Value, fast: list[Statement], slow: list[Statement]) -> Statement:
    choice = Statement("if", None, [passed], "versions", slow[0].site).holding(fast, slow)
    choice.flag = "barrier"
    return choice


def _version_iterations(region: Region, body: list[Statement], is_repeated: bool = False) -> None:
    for statement in body:
        is_inside = is_repeated or statement.code == "for"
        for inner in statement.bodies[:1] if statement.attribute == "versions" else statement.bodies:
            if is_inside and (versioned := _versioned_rest(region, inner)) is not inner:
                inner[:] = versioned
            else:
                _version_iterations(region, inner, is_inside)


def _join_test(region: Region, choice: Statement, copied: list[Statement]) -> list[Statement]:
    """An interior needs no checked copy of its own: the loop over its edges serves."""
    loop = choice.bodies[0][0] if len(choice.bodies[0]) == 1 else None
    if loop is None or loop.flag != "interior" or not (versioned := _versioned(region, loop)):
        return []
    copied.append(loop)
    writer, inner = Writer(versioned[:-1], loop.site), versioned[-1]
    choice.args, choice.bodies = (
        [writer.both(choice.args[0], inner.args[0])],
        (inner.bodies[0], choice.bodies[1]),
    )
    return writer.out


def _version_in(region: Region, body: list[Statement], copied: list[Statement]) -> list[Statement]:
    out = []
    for statement in body:
        replacement = _versioned(region, statement) if statement.code == "for" else None
        if replacement is None and statement.attribute == "versions":
            if test := _join_test(region, statement, copied):
                out += test
            else:
                statement.bodies = (_version_in(region, statement.bodies[0], copied), statement.bodies[1])
        elif replacement is None:
            statement.bodies = tuple(_version_in(region, inner, copied) for inner in statement.bodies)
        else:
            copied.append(statement)
        out += replacement or [statement]
    return out


def version_loops(region: Region) -> None:
    """Each round handles the outermost loop that gains, and the next looks inside its fast copy."""
    if region.on_device:
        return
    for _ in range(_DEPTH_LIMIT):
        copied: list[Statement] = []
        region.body = _version_in(region, region.body, copied)
        if not copied:
            break
        simplify(region)
    _version_iterations(region, region.body)
    simplify(region)
    for statement in walk(region.body):
        if statement.attribute == "versions" and statement.args[0].constant is not None:
            statement.bodies[statement.args[0].constant].clear()
