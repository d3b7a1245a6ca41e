"""Watching a parallel loop for two iterations that touch one cell, of which one assigns it.

Only accesses that the analysis cannot keep apart are watched. A loop that has any runs in order, on one
thread, and notes them in the table of `routines.touches`.

An atomic whose result is used may take a lock or test a flag. Two accesses are taken to be ordered by one if
an update of such a cell follows the first in the loop's text, and such an atomic comes before the second.
"""

from __future__ import annotations

from typing import NamedTuple

from sparsefield.dtypes import BY_NAME, i64
from sparsefield.instruments.places import STORES, UPDATES, Access, Places
from sparsefield.instruments.rewriting import Rewriter, is_parallel
from sparsefield.routines import touches
from sparsefield.tracing.operations import LOOPS
from sparsefield.tracing.program import Program, Subject, Touch, Traced, nested
from sparsefield.values.control import when
from sparsefield.values.parameters import context, site_of
from sparsefield.values.scalar import Scalar, bit_cast, emit, typed


class _Watched(NamedTuple):
    access: Access
    is_store: bool
    has_acquired: bool
    will_release: bool


def _reach(loop: Traced) -> tuple[dict[int, range], set[int]]:
    """By identity: the text that may run both before and after each operation; and those in a `while`."""
    operations, waiting = list(nested(loop[3][1])), set[int]()
    reach: dict[int, range] = {}
    for position, operation in enumerate(operations):
        inner = list(nested([operation])) if operation[0] in LOOPS else [operation]
        for each in inner:
            reach.setdefault(id(each), range(position, position + len(inner)))
        waiting.update(map(id, inner) if operation[0] == "while" else ())
    return reach, waiting


def _bits(value: Scalar) -> Scalar:
    return bit_cast(value, BY_NAME[f"u{value.dtype.bits}"]) if value.dtype.is_float else value  # type: ignore[no-any-return]


class RaceWatch(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.places = Places(program, self.value)
        self.watched: dict[int, _Watched] = {}
        # The table, the time before the loop, and that of the iteration once it has begun.
        self.times: list[Scalar] = []

    def visit(self, operation: Traced) -> None:
        if is_parallel(operation):
            self._loop(operation)
            return
        if len(self.times) == 2 and operation[0] not in ("coordinate", "worker"):
            self.times.append(touches.tick(None, self.times[0]))
        if watched := self.watched.get(id(operation)):
            self._watch(watched)
        self.keep(operation)

    def _loop(self, loop: Traced) -> None:
        self.watched = {id(watched.access.operation): watched for watched in self._choose(loop)}
        if self.watched:
            table = touches.table_of(None, context())
            self.times = [table, touches.tick(None, table)]
            (label, _, *details), body = loop[3]
            loop = *loop[:3], ((label, False, *details), body), loop[4]
        self.keep(loop)
        self.watched, self.times = {}, []

    def _choose(self, loop: Traced) -> list[_Watched]:
        accesses = self.places.in_loop(loop)
        contested = list(self.places.contested(loop, accesses, STORES))
        if not contested:
            return []
        reach, waiting = _reach(loop)
        used = {number for operation in nested(loop[3][1]) for number in operation[2]}
        acquires = [a for a in accesses if a.operation[0] in UPDATES and a.operation[1] in used]

        def may_precede(first: Access, second: Access) -> bool:
            return reach[id(first.operation)].start < reach[id(second.operation)].stop

        def is_release(access: Access) -> bool:
            """A plain store is one if a loop waits on its cell, or if the iteration has taken that."""
            own = [a for a in acquires if self._space(a) == self._space(access)]
            if access.operation[0] in STORES:
                return any(id(a.operation) in waiting or may_precede(a, access) for a in own)
            return bool(own) and access.operation[0] in UPDATES

        releases = {id(access.operation): access for access in accesses if is_release(access)}
        return [
            _Watched(
                access,
                access.operation[0] in STORES and id(access.operation) not in releases,
                any(may_precede(a, access) for a in acquires if a is not access),
                any(may_precede(access, a) for a in releases.values() if a is not access),
            )
            for access in contested
        ]

    def _space(self, access: Access) -> object:
        return self.places.family(access), access.axes[-1].shift

    def _changes(self, store: Traced) -> Scalar:
        code, _, arguments, about, _ = store
        *where, new = map(self.value, arguments)
        old = emit(
            {"store": "load", "set": "get", "set_at": "get_at"}[code], new.dtype, *where, attribute=about
        )
        return _bits(old) != _bits(new)  # type: ignore[return-value]

    def _watch(self, watched: _Watched) -> None:
        program, access = self.program, watched.access
        key, is_good = self.places.key(access)
        subject = len(program.subjects)
        given = [*self.times, key, typed(subject * 2 % touches.TICK + watched.will_release, i64)]
        changes = [self._changes(access.operation)] if watched.is_store else []
        with when(is_good):
            other = (touches.note_store if watched.is_store else touches.note_read)(None, *given, *changes)
            with when((other != 0) & (other & 1 == 0) if watched.has_acquired else other != 0):
                index = self.places.words(access.axes[: len(access.locator[2])]) if access.locator else []
                variables, iteration = self.iteration()
                program.subjects.append(self._subject(access)._replace(loops=variables))
                touches.tell(None, context(), site_of(subject), other, *index, *iteration)

    def _subject(self, access: Access) -> Subject:
        code, result, arguments, _, site = access.operation
        touch = Touch("assigns" if code in STORES else "updates" if code in UPDATES else "reads")
        if access.locator is None:
            callers = self.program.callers_at(max([result, *arguments]))
            return Subject(site, "", touch, callers)
        located = self.program.subjects[access.locator[3][3 if access.locator[0] == "cell" else 2]]
        # A func may return a cell, which its caller reads, or be given one.
        if site == located.site or site in located.callers:
            return located._replace(detail=touch)
        return Subject(site, located.name, touch, self.program.callers_at(max(result, *arguments)))
