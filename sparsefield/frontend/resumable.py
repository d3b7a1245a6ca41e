"""Rewriting a traced body so that it can be left at a call to itself, and later entered again there.

The body is cut into stretches that hold no such call. A variable, `resume`, is 0 while the body runs. To go
on after call number k it is k: each stretch is then skipped, and each branch and loop leads towards that
call, which sets it back to 0. What one stretch hands to another is kept in variables, which make up a frame.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sparsefield.dtypes import BY_NAME, DataType, i64
from sparsefield.tracing.program import Region, Traced, active, bodies_of, nested
from sparsefield.values.control import branch, counting, labelled, leave, when
from sparsefield.values.locals import LARGE, Local, Variable
from sparsefield.values.scalar import Scalar, binary, effect, emit, select, typed

# The code of the operation that stands for a call until it is rewritten. Its attribute is the callee.
CALL = "recursion"
# These give a place, which a variable cannot hold, so they are repeated where it is used.
_PLACES = ("cell", "element", "entry")
_ON_VARIABLES = ("declare", "get", "set", "get_at", "set_at", "update_at")


class _Stretch(NamedTuple):
    operations: list[Traced]


class _Calling(NamedTuple):
    """A call, or a branch or loop with calls in it. `last` counts calls up to it, and to each body's end."""

    operation: Traced
    bodies: list[list[_Stretch | _Calling]]
    last: list[int]


def _dtype(value: int) -> DataType:
    return BY_NAME[active().types[value]]


def _as_counted_loop(box: Traced) -> list[Traced]:
    """A serial loop over a box, as one over the numbers of its points."""
    program, (_, _, ends, ((label, *_), body), site) = active(), box
    with program.inside(Region(program.region)) as region:
        begins = [Scalar(end, i64) for end in ends[::2]]
        extents = [binary("max", Scalar(end, i64) - b, 0) for b, end in zip(begins, ends[1::2], strict=True)]
        count = typed(1, i64)
        for extent in extents:
            count = count * extent
        with counting(0, count, label=label) as rest:
            steps: list[Scalar] = []
            for extent in reversed(extents):
                steps.insert(0, emit("raw_mod", i64, rest, extent))
                rest = emit("raw_div", i64, rest, extent)
            program.region.operations += [
                ("add", o[1], (begins[o[3]].id, steps[o[3]].id), None, site) if o[0] == "coordinate" else o
                for o in body
            ]
    return region.operations


class Resumable:
    """`frame` lists the variables that a call must keep. A call sets `resume` and leaves `label`."""

    def __init__(self, body: list[Traced], callee: object, resume: Local, label: int) -> None:
        self.program, self.callee, self.resume, self.label = active(), callee, resume, label
        self.calls = 0
        self.stretches: list[_Stretch] = []
        self.controls: list[Traced] = []
        self.pieces = self._cut(body)
        self.places: dict[int, Traced] = {}
        self.kept: dict[int, Local] = {}
        self._keep_values()
        self.lasting = self._lasting_variables()
        self.frame = [*self.lasting, *[local.variable.number for local in self.kept.values()]]

    def _has_call(self, operation: Traced) -> bool:
        return any(inner[0] == CALL and inner[3] is self.callee for inner in nested([operation]))

    def _cut(self, operations: list[Traced]) -> list[_Stretch | _Calling]:
        pieces: list[_Stretch | _Calling] = []
        for operation in operations:
            if not self._has_call(operation):
                if not pieces or isinstance(pieces[-1], _Calling):
                    self.stretches.append(_Stretch([]))
                    pieces.append(self.stretches[-1])
                self.stretches[-1].operations.append(operation)
            elif operation[0] == "cells":
                raise TypeError("a real_func cannot call itself in a loop over a field; loop over an ndrange")
            elif operation[0] == "box":
                pieces += self._cut(_as_counted_loop(operation))
            else:
                self.calls += operation[0] == CALL
                self.controls.append(operation)
                piece = _Calling(operation, [], [self.calls])
                for body in bodies_of(operation):
                    piece.bodies.append(self._cut(body))
                    piece.last.append(self.calls)
                pieces.append(piece)
        return pieces

    def _keep_values(self) -> None:
        """Give a variable to each value that is used outside the stretch that made it."""
        groups = [list(nested(stretch.operations)) for stretch in self.stretches]
        made = {o[1]: o for group in (*groups, self.controls) for o in group}
        wanted = [value for control in self.controls for value in (*control[2], control[1]) if value >= 0]
        for group in groups:
            wanted += sorted({value for o in group for value in o[2]} - {o[1] for o in group})
        for value in wanted:
            if value in made and value not in self.kept and value not in self.places:
                if made[value][0] in _PLACES:
                    self.places[value] = made[value]
                    wanted += made[value][2]
                else:
                    self.kept[value] = Local(Variable(_dtype(value), 1), 0)

    def _lasting_variables(self) -> list[int]:
        """The body's own variables that several stretches use."""
        users, declared = defaultdict(set), set()
        for position, stretch in enumerate(self.stretches):
            for code, _, _, attribute, _ in nested(stretch.operations):
                if code in _ON_VARIABLES:
                    users[attribute[0]].add(position)
                if code == "declare":
                    declared.add(attribute[0])
        return sorted(number for number in declared if len(users[number]) > 1)

    def declare_frame(self) -> None:
        """Before the loop that repeats the body, since these variables outlive a round of it."""
        for number in self.frame:
            name, size = self.program.variables[number]
            effect(
                "declare", *[typed(0, BY_NAME[name])] * (size if size < LARGE else 0), attribute=(number, 0)
            )
            if size >= LARGE:
                with counting(0, size) as position:
                    effect("set_at", position, typed(True), typed(0, BY_NAME[name]), attribute=(number, None))

    def _load(self, value: int) -> Scalar:
        if value in self.kept:
            return emit("get", _dtype(value), attribute=(self.kept[value].variable.number, 0))
        if value in self.places:
            code, _, arguments, attribute, _ = self.places[value]
            return emit(code, i64, *map(self._load, arguments), attribute=attribute)
        return Scalar(value, _dtype(value))

    def _renamed(self, operations: list[Traced], names: dict[int, int]) -> list[Traced]:
        renamed: list[Traced] = []
        for operation in operations:
            code, result, arguments, attribute, site = operation
            arguments = tuple(names.get(value, value) for value in arguments)
            for body in bodies_of(operation):
                body[:] = self._renamed(body, names)
            if code == "declare" and attribute[0] in self.lasting:
                renamed += [
                    ("set", -1, (value,), (attribute[0], k), site) for k, value in enumerate(arguments)
                ]
            else:
                renamed.append((code, result, arguments, attribute, site))
        return renamed

    def _stretch(self, operations: list[Traced]) -> None:
        made = {operation[1] for operation in nested(operations)}
        used = {value for operation in nested(operations) for value in operation[2]} - made
        names = {value: self._load(value).id for value in sorted(used)}
        self.program.region.operations += self._renamed(operations, names)
        for value in sorted(made & self.kept.keys()):
            self.kept[value].store(Scalar(value, _dtype(value)))

    def _state(self) -> Scalar:
        return emit("get", self.resume.dtype, attribute=(self.resume.variable.number, 0))

    @contextmanager
    def _counting(self, loop: Traced) -> Iterator[None]:
        _, counter, (begin, end, step), (label, _), _ = loop
        with when(self._state() == 0):
            self.kept[counter].store(self._load(begin))
        with labelled("while", label := label or self.program.new_label()):
            with when((self._state() == 0) & (self._load(counter) >= self._load(end))):
                leave(label)
            yield
            self.kept[counter].store(self._load(counter) + self._load(step))

    def _calling(self, piece: _Calling) -> None:
        code, _, arguments, attribute, self.program.site = piece.operation
        if code == CALL:
            is_new = self._state() == 0
            self.resume.store(select(is_new, piece.last[0], 0))
            with when(is_new):
                leave(self.label)
        elif code == "if":
            state = self._state()
            arms = branch(select(state == 0, self._load(arguments[0]), state <= piece.last[1]))
            for arm, body in zip(arms, piece.bodies, strict=True):
                with self.program.inside(arm):
                    self.write(body)
        else:
            with self._counting(piece.operation) if code == "for" else labelled(code, attribute[0]):
                self.write(piece.bodies[0])

    def write(self, pieces: list[_Stretch | _Calling]) -> None:
        for piece in pieces:
            if isinstance(piece, _Stretch):
                with when(self._state() == 0):
                    self._stretch(piece.operations)
            else:
                with when(self._state() <= piece.last[-1]):
                    self._calling(piece)
