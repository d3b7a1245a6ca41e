"""Writing a region's statements from Numba's values: the kernels' own steps of an access, on its operands.

A scalar is a `Value`, a tuple is a tuple, an array is an `ArrayView`, one of our objects is a `View`, and
what only has a type is None. An array's index wraps if it is negative and is never checked, as in Numba.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numba.core import types

from sparsefield.dtypes import DataType, i64, u1
from sparsefield.numba_ext.ir.expansion import expand
from sparsefield.numba_ext.ir.locating import Locator, TreeCell
from sparsefield.numba_ext.ir.statements import (
    TRUE,
    Access,
    Slot,
    Statement,
    StructFor,
    Structure,
    Value,
    constant,
)
from sparsefield.numba_ext.types.frame import (
    FIRST_FREE,
    NEST,
    STATUS,
    Arithmetic,
    Ending,
    Failure,
    LiftedRegion,
    Prologue,
    Subject,
    Unsupported,
    position_in,
)
from sparsefield.numba_ext.types.handles import Handle, Location, dtype_of, is_empty
from sparsefield.numba_ext.types.ndarrays import NdarrayType
from sparsefield.numba_ext.types.operands import ArrayView, Operands, View, word_of
from sparsefield.routines.level import Level
from sparsefield.values.scalar import Scalar, effect, typed


def flat(value: Any) -> list[Value]:
    """The scalars in nested tuples."""
    if type(value) is tuple:
        return [scalar for part in value for scalar in flat(part)]
    if value is not None and not isinstance(value, Value):
        raise Unsupported("a tuple of more than numbers")
    return [] if value is None else [value]


def shaped(kind: Any, scalars: Iterator[Any]) -> Any:
    """The reverse of `flat`."""
    if isinstance(kind, types.BaseTuple):
        return tuple(shaped(part, scalars) for part in kind)
    return None if is_empty(kind) else next(scalars)


class Accesses(Locator, Arithmetic):
    # Whether other threads are known to be running the same loop.
    in_prange = False

    def __init__(self) -> None:
        super().__init__("unchecked")
        self.region = LiftedRegion([], frame_words=FIRST_FREE)
        self.prologue = Prologue(self.region)
        self.operands = Operands(self.prologue)
        self.has_ended, self.fresh_labels = Slot(u1), itertools.count(NEST + 1)
        # What runs once before the region's own statements, if those are to run.
        self.setup: list[Statement] = []
        self._prepared: dict[Any, Value] = {}

    def receive(self, kind: Any, name: str) -> Any:
        """A value that the frame holds when the region begins."""
        if is_empty(kind):
            return None
        if dtype := dtype_of(kind):
            given = self.prologue.parameter(dtype)
            return constant(kind.literal_value, dtype) if isinstance(kind, types.Literal) else given
        if isinstance(kind, types.BaseTuple):
            return tuple(self.receive(part, f"{name}[{k}]") for k, part in enumerate(kind))
        if type(kind) in (types.Array, NdarrayType) and (kind.aligned or not self.region.is_nest):
            return self.operands.array(kind, name)
        if isinstance(kind, Handle):
            return self.operands.handle(kind, name)
        raise Unsupported(f"a value of type {kind}")

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, self.out = self.out, []
        yield self.out
        self.out = outer

    def traced(self, function: Callable[..., Iterable[Scalar | int]], *given: Value) -> list[Value]:
        """What a function in the kernel language makes of these scalars."""
        results: list[Value] = []

        def write(*inputs: Scalar | float) -> None:
            made = function(
                *[typed(scalar, value.dtype) for scalar, value in zip(inputs, given, strict=True)]
            )
            effect("hole", *map(typed, made), attribute=lambda _, values: results.extend(values))

        self.out += expand(write, given, self.site, on_device=False)
        return results

    def holding(self, code: str, args: list[Value], label: Any, *bodies: list[Statement]) -> None:
        self.out.append(Statement(code, None, args, label, self.site).holding(*bodies))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.nested() as body:
            yield
        self.holding("if", [condition], None, body, [])

    @contextmanager
    def counting(self, begin: Value, end: Value, label: int = 0) -> Iterator[Value]:
        counter = self.emit("for", i64, begin, end, constant(1), attribute=label or next(self.fresh_labels))
        loop = self.out[-1]
        with self.nested() as body:
            yield counter
        loop.holding(body)

    def once(self, key: Any, write: Callable[[], Value]) -> Value:
        """A value of the parameters alone, which is made before everything else."""
        if key not in self._prepared:
            with self.nested() as statements:
                self._prepared[key] = write()
            self.setup += statements
        return self._prepared[key]

    def cast(self, value: Any, dtype: DataType | None) -> Value:
        if not isinstance(value, Value) or dtype is None:
            raise Unsupported("an operation on more than real numbers")
        if value.dtype is dtype:
            return value
        if value.constant is not None and not value.dtype.is_float and abs(value.constant) < 1 << 24:
            return constant(value.constant, dtype)
        return self.emit("cast", dtype, value)

    def negative(self, value: Value) -> Value:
        if value.dtype.is_float:
            return self.emit("neg", value.dtype, value)
        return self.emit("sub", value.dtype, constant(0, value.dtype), value)

    def pick(self, choices: Sequence[Value], position: Value) -> Value:
        chosen = choices[0]
        for number, other in enumerate(choices[1:], 1):
            chosen = self.emit("select", other.dtype, self.test("eq", position, number), other, chosen)
        return chosen

    def end(self, ending: Ending, is_early: bool = True) -> None:
        self.emit("result", None, self.region.status_of(ending), attribute=STATUS)
        if is_early:
            self.emit("set", None, TRUE, attribute=self.has_ended)
            self.emit("leave", None, attribute=NEST)

    def fail_if(self, condition: Value, exception: type[BaseException], message: str) -> None:
        with self.when(condition):
            self.end(Failure(exception, (message,)))

    def fence(self) -> None:
        """Next to an atomic that may be a lock. A nest gets its fences once it is known which those are."""
        if not self.region.is_nest:
            self.emit("fence", None, attribute=frozenset())

    def index(self, given: Any) -> list[Value]:
        entries = flat(given)
        if any(value.dtype.is_float or value.dtype is u1 for value in entries):
            raise Unsupported("an index that is not an integer")
        return [self.cast(value, i64) for value in entries]

    def wrapped(self, value: Value, extent: Value) -> Value:
        (wide,) = self.index(value)
        if not value.dtype.is_signed:
            return wide
        return self.emit("select", i64, self.test("lt", wide, 0), self.number("add", wide, extent), wide)

    def narrowed(self, array: ArrayView, index: Any) -> ArrayView:
        given = index if type(index) is tuple else (index,)
        if len(given) > len(array.shape) or not all(isinstance(entry, Value) for entry in given):
            raise Unsupported("a slice of an array")
        return array._replace(fixed=(*array.fixed, *map(self.wrapped, given, array.shape)))

    def item(self, view: ArrayView, *at: Value, value: Any = None) -> Any:
        """Load the item at indices that are in range, or store `value` in it."""
        array, index, self.mode = view.operand, [*view.fixed, *at], "unchecked"
        if len(index) != len(array.shape):
            raise Unsupported("an assignment to a whole row")
        subject = position_in(self.region.subjects, Subject(word_of(array.address), view.name))
        access = Access((array.number,), array.number, array.number, 0, subject, False)
        cell = self.array_cell(
            array.address, array.shape, array.strides, array.dtype.size, index, access, True
        )
        if value is None:
            return self.access("load", cell, array.dtype, 0, 0)
        return self.access("store", cell, None, 0, 0, value=self.cast(value, array.dtype))

    def subject(self, view: View, word: int, noun: str = "the field", offset: tuple[int, ...] = ()) -> int:
        """The number of what a fault names. This word of the view has its fault record."""
        return position_in(self.region.subjects, Subject(word_of(view.words[word]), view.name, noun, offset))

    def structure(self, view: View, home: Location, level: Level) -> tuple[Value, Structure]:
        tree, subject = view.operands[home.tree], self.subject(view, home.tree, offset=home.offset)
        return tree.address, Structure(
            tree.number, tree.number, level, subject, view.kind.mode != "unchecked"
        )

    def cell(self, view: View, home: Location, level: Level, index: list[Value]) -> TreeCell:
        """A cell of `level`, checked as the field's `out_of_bounds` says."""
        self.mode, axes = view.kind.mode, len(level.shape)
        return self.tree_cell(*self.structure(view, home, level), index[:axes], home.offset[:axes], (), True)

    @contextmanager
    def each_cell(self, view: View, home: Location, level: Level, label: int = 0) -> Iterator[list[Value]]:
        """A loop whose body is given the index of each active cell of a level."""
        tree, node = self.structure(view, home, level)
        with self.nested() as body:
            at = [self.emit("coordinate", i64, attribute=axis) for axis in range(len(level.shape))]
            yield [self.number("add", c, start) for c, start in zip(at, home.offset, strict=False)]
        self.holding("cells", [tree], StructFor(label or next(self.fresh_labels), False, node), body)
