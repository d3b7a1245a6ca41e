"""The arrays and fields of a lifted nest, and the test that those it writes overlap no others.

The passes take different operands to be disjoint. Where they are not, Numba's own loop runs instead.
"""

from __future__ import annotations

from itertools import combinations
from typing import Any, NamedTuple

from sparsefield.dtypes import DataType
from sparsefield.numba_ext.ir.statements import Value, constant
from sparsefield.numba_ext.lifting.frame import Prologue, Unsupported
from sparsefield.numba_ext.types.handles import FieldType, dtype_of
from sparsefield.routines.layout import layout_of


class Operand:
    """`read` and `written` hold the numbers of the places that the nest touches. An array has one."""

    def __init__(self, prologue: Prologue, number: int) -> None:
        self.prologue, self.number, self.address = prologue, number, prologue.parameter()
        self.read: set[int] = set()
        self.written: set[int] = set()

    def span(self) -> tuple[Value, Value]:
        """The lowest address, and one past the highest."""
        raise NotImplementedError


class ArrayOperand(Operand):
    """Its words are its address, its extents and, unless it is contiguous, its strides."""

    def __init__(self, prologue: Prologue, number: int, kind: Any) -> None:
        super().__init__(prologue, number)
        dtype = dtype_of(kind.dtype)
        if dtype is None or not kind.aligned:
            raise Unsupported
        self.dtype: DataType = dtype
        self.is_strided = kind.layout not in "CF"
        self.shape = [prologue.parameter(limits=(0, 1 << 56)) for _ in range(kind.ndim)]
        if self.is_strided:
            self.strides = [prologue.parameter() for _ in self.shape]
            return
        order, strides = -1 if kind.layout == "C" else 1, [constant(dtype.size)]
        for extent in self.shape[::order]:
            strides.append(prologue.number("mul", strides[-1], extent))
        self.strides = strides[:-1][::order]

    def span(self) -> tuple[Value, Value]:
        number = self.prologue.number
        low, high = self.address, number("add", self.address, self.dtype.size)
        for extent, stride in zip(self.shape, self.strides, strict=True):
            reach = number("mul", number("max", number("sub", extent, 1), 0), stride)
            low, high = (
                number("add", low, number("min", reach, 0)),
                number("add", high, number("max", reach, 0)),
            )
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
    """Trees of one layout may be one tree, so they share a `group`: activating one may change them all."""

    def __init__(self, prologue: Prologue, number: int, signature: Any, group: int) -> None:
        super().__init__(prologue, number)
        self.layout, self.group = layout_of(signature), group

    def span(self) -> tuple[Value, Value]:
        return self.address, self.prologue.number("add", self.address, self.layout.size)


class ArrayView(NamedTuple):
    """An array, with the leading indices that `a[i]` has fixed."""

    operand: ArrayOperand
    fixed: tuple[Value, ...] = ()


class FieldView(NamedTuple):
    kind: FieldType
    trees: tuple[TreeOperand, ...]


class Operands:
    def __init__(self, prologue: Prologue) -> None:
        self.prologue = prologue
        self.all: list[Any] = []
        self._groups: dict[Any, int] = {}

    def array(self, kind: Any) -> ArrayView:
        self.all.append(ArrayOperand(self.prologue, len(self.all), kind))
        return ArrayView(self.all[-1])

    def field(self, kind: FieldType) -> FieldView:
        for signature in kind.trees:
            number = len(self.all)
            self.all.append(
                TreeOperand(self.prologue, number, signature, self._groups.setdefault(signature, number))
            )
        return FieldView(kind, tuple(self.all[-kind.words :]))

    def require_disjoint(self) -> None:
        prologue, used = self.prologue, [operand for operand in self.all if operand.read or operand.written]
        spans = {operand: operand.span() for operand in used}
        for operand in used:
            if isinstance(operand, ArrayOperand) and operand.is_strided and operand.written:
                operand.require_distinct_cells()
        for a, b in combinations(used, 2):
            if isinstance(a, TreeOperand) and isinstance(b, TreeOperand):
                if a.group == b.group and (a.written & (b.read | b.written) or b.written & a.read):
                    prologue.require(prologue.test("ne", a.address, b.address))
            elif a.written or b.written:
                apart = [prologue.test("le", spans[x][1], spans[y][0]) for x, y in ((a, b), (b, a))]
                prologue.require(prologue.test("or", *apart))
