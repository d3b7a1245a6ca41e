"""The arrays and trees of a region, and the test that those it changes overlap no others.

The passes take different operands to be disjoint. Fields of one layout that fill different places of it are
taken to share a tree, as they nearly always do. Where either is not so, Numba's own loop runs instead.
"""

from __future__ import annotations

from itertools import combinations
from typing import Any, NamedTuple

from sparsefield.dtypes import DataType, i32
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.statements import Statement, Value, constant
from sparsefield.numba_ext.types.frame import Prologue, Unsupported
from sparsefield.numba_ext.types.handles import Handle, dtype_of
from sparsefield.routines.layout import layout_of
from sparsefield.tracing.operations import Effect, having

_CHANGES = having(Effect.WRITES | Effect.ACTIVATES | Effect.DEACTIVATES)


class Operand:
    def __init__(self, prologue: Prologue, number: int, address: Value) -> None:
        self.prologue, self.number, self.address = prologue, number, address

    def span(self) -> tuple[Value, Value]:
        """The lowest address, and one past the highest."""
        raise NotImplementedError


class ArrayOperand(Operand):
    """`layout` is Numba's letter for it. Only an array that is not contiguous is given `strides`."""

    def __init__(
        self, prologue: Prologue, number: int, address: Value, dtype: DataType, shape: list[Value],
        layout: str, strides: list[Value],
    ) -> None:  # fmt: skip
        super().__init__(prologue, number, address)
        self.dtype, self.shape, self.strides, self.is_strided = dtype, shape, strides, layout not in "CF"
        if not self.is_strided:
            order, steps = -1 if layout == "C" else 1, [constant(dtype.size)]
            for extent in shape[::order]:
                steps.append(prologue.number("mul", steps[-1], extent))
            self.strides = steps[:-1][::order]

    def span(self) -> tuple[Value, Value]:
        number = self.prologue.number
        low, high = self.address, number("add", self.address, self.dtype.size)
        for extent, stride in zip(self.shape, self.strides, strict=True):
            reach = number("mul", number("max", number("sub", extent, 1), 0), stride)
            low = number("add", low, number("min", reach, 0))
            high = number("add", high, number("max", reach, 0))
        return low, high

    def require_distinct_cells(self) -> None:
        """Each axis must step over an item, and of any two, one must step over the whole of the other."""
        number, test = self.prologue.number, self.prologue.test
        axes = [
            (test("le", n, 1), n, number("abs", s)) for n, s in zip(self.shape, self.strides, strict=True)
        ]
        for is_flat, _, step in axes:
            self.prologue.require(test("or", is_flat, test("ge", step, self.dtype.size)))
        for a, b in combinations(axes, 2):
            nested = [test("ge", x[2], number("mul", y[2], y[1])) for x, y in ((a, b), (b, a))]
            self.prologue.require(test("or", test("or", a[0], b[0]), test("or", *nested)))


class TreeOperand(Operand):
    """`places` holds those that its fields fill."""

    def __init__(self, prologue: Prologue, number: int, address: Value, signature: Any) -> None:
        super().__init__(prologue, number, address)
        self.layout, self.places = layout_of(signature), set[int]()

    def span(self) -> tuple[Value, Value]:
        return self.address, self.prologue.number("add", self.address, self.layout.size)


class ArrayView(NamedTuple):
    """An array, with the leading indices that `a[i]` has fixed."""

    operand: ArrayOperand
    name: str
    fixed: tuple[Value, ...] = ()

    @property
    def shape(self) -> tuple[Value, ...]:
        return tuple(self.operand.shape[len(self.fixed) :])


class View(NamedTuple):
    """The value of a `Handle`: its words, and the operands that they describe."""

    kind: Any
    name: str
    words: tuple[Value, ...]
    operands: tuple[Any, ...]


def word_of(parameter: Value) -> int:
    return parameter.source.parameter[0]


class Operands:
    def __init__(self, prologue: Prologue) -> None:
        self.prologue = prologue
        self.all: list[Any] = []

    def _add(self, maker: type, *description: Any) -> Any:
        self.all.append(maker(self.prologue, len(self.all), *description))
        return self.all[-1]

    def array(self, kind: Any, name: str) -> ArrayView:
        """Its words are its address, its extents and, unless it is contiguous, its strides."""
        if (dtype := dtype_of(kind.dtype)) is None:
            raise Unsupported(f"an array of {kind.dtype}")
        parameter = self.prologue.parameter
        address, shape = parameter(), [parameter(limits=(0, 1 << 56)) for _ in range(kind.ndim)]
        strides = [] if kind.layout in "CF" else [parameter() for _ in shape]
        return ArrayView(self._add(ArrayOperand, address, dtype, shape, kind.layout, strides), name)

    def _tree(self, address: Value, signature: Any, places: set[int]) -> TreeOperand:
        for tree in self.all:
            if isinstance(tree, TreeOperand) and tree.layout.signature == signature:
                if tree.places.isdisjoint(places):
                    self.prologue.require(self.prologue.test("eq", tree.address, address))
                    break
        else:
            tree = self._add(TreeOperand, address, signature)
        tree.places |= places
        return tree  # type: ignore[no-any-return]

    def handle(self, kind: Handle, name: str) -> View:
        limits = [(0, i32.max) if word in kind.counts else None for word in range(kind.words)]
        words = [self.prologue.parameter(limits=limit) for limit in limits]
        operands = [self._tree(words[k], tree, kind.places_in(k)) for k, tree in enumerate(kind.trees)]
        for address, dtype, extent in kind.arrays:
            operands.append(self._add(ArrayOperand, words[address], dtype, [words[extent]], "C", []))
        self.prologue.region.has_handles = True
        return View(kind, name, tuple(words), tuple(operands))

    def changes_in(self, body: list[Statement]) -> dict[int, bool]:
        """Whether each operand that is used is changed. The region takes note of those that are."""
        is_changed: dict[int, bool] = {}
        for statement in walk(body):
            about = statement.cells.node if statement.code == "cells" else statement.attribute
            if (group := getattr(about, "group", None)) is not None:
                is_changed[group] = is_changed.get(group, False) or statement.code in _CHANGES
        for operand in [self.all[number] for number in is_changed if is_changed[number]]:
            self.prologue.region.changed.add(
                operand.layout.signature if isinstance(operand, TreeOperand) else None
            )
        return is_changed

    def require_disjoint(self, body: list[Statement]) -> None:
        prologue, is_changed = self.prologue, self.changes_in(body)
        used = [self.all[number] for number in sorted(is_changed)]
        spans = {operand: operand.span() for operand in used}
        for operand in used:
            if isinstance(operand, ArrayOperand) and operand.is_strided and is_changed[operand.number]:
                operand.require_distinct_cells()
        for a, b in combinations(used, 2):
            if not is_changed[a.number] and not is_changed[b.number]:
                continue
            if isinstance(a, TreeOperand) and isinstance(b, TreeOperand):
                prologue.require(prologue.test("ne", a.address, b.address))
            else:
                apart = [prologue.test("le", spans[x][1], spans[y][0]) for x, y in ((a, b), (b, a))]
                prologue.require(prologue.test("or", *apart))
