"""Which cell an operation touches: as polynomials before the run, and as one word during it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import reduce
from operator import and_
from typing import NamedTuple

from sparsefield.analysis.intervals import Box
from sparsefield.analysis.meeting import Index, never_meet, partition
from sparsefield.analysis.polynomials import Polynomial
from sparsefield.dtypes import BY_NAME, i64
from sparsefield.routines.layout import layout_of
from sparsefield.tracing.program import Program, Traced, nested
from sparsefield.values.positions import ravel
from sparsefield.values.scalar import Scalar, inside, typed

STORES, UPDATES = ("store", "set", "set_at"), ("atomic", "update_at")
OF_VARIABLES = "declare", "get", "set", "get_at", "set_at", "update_at"
# An odd number whose multiples lie far apart.
SPREAD = 0x2545F4914F6CDD1D


class Axis(NamedTuple):
    """A constant, plus values times constants."""

    shift: int
    terms: tuple[tuple[int, int], ...] = ()


class Access(NamedTuple):
    """`axes` has the index as written, and then where the scalar is in its element.

    A variable has no `locator`, and its number stands for the `operand`. `guards` are truth values.
    """

    operation: Traced
    locator: Traced | None
    operand: int
    axes: tuple[Axis, ...]
    guards: tuple[int, ...]


class _Unknown:
    def __init__(self, number: int, low: int, high: int) -> None:
        self.number, self.low, self.high = number, low, high


class Places:
    def __init__(self, program: Program, value: Callable[[int], Scalar]) -> None:
        self.program, self.value = program, value
        operations = list(nested(program.top.operations))
        self.sources = {operation[1]: operation for operation in operations}
        self._mentions = Counter(about[0] for code, _, _, about, _ in operations if code in OF_VARIABLES)
        assigned = {about[0] for code, _, _, about, _ in operations if code in ("set", "set_at", "update_at")}
        self._fixed = {
            (about[0], position): number
            for code, _, arguments, about, _ in operations
            if code == "declare" and about[0] not in assigned
            for position, number in enumerate(arguments)
        }
        # For each loop's counter: the values at which it begins and ends.
        self._ranges = {result: arguments[:2] for code, result, arguments, *_ in operations if code == "for"}
        for _, _, ends, (_, body), _ in (operation for operation in operations if operation[0] == "box"):
            self._ranges |= {op[1]: ends[2 * op[3] : 2 * op[3] + 2] for op in body if op[0] == "coordinate"}
        self._polynomials: dict[int, Polynomial] = {}

    def access(self, operation: Traced) -> Access:
        code, _, arguments, about, _ = operation
        if code in ("get", "set"):
            return Access(operation, None, about[0], (Axis(about[1]),), ())
        if code in OF_VARIABLES:
            return Access(operation, None, about[0], (Axis(0, ((arguments[0], 1),)),), arguments[1:2])
        locator, inner, guards = self.sources[arguments[0]], list[Axis](), arguments[:0]
        if locator[0] == "entry":
            inner = list(map(Axis, locator[3]))
        elif locator[0] == "pick":
            (start, steps), indices, guards = locator[3], locator[2][2:], locator[2][1:2]
            inner = [
                Axis(
                    first, tuple((index, step[axis]) for index, (step, _) in zip(indices, steps, strict=True))
                )
                for axis, first in enumerate(start)
            ]
        locator = self.sources[locator[2][0]] if locator[0] in ("entry", "pick") else locator
        if locator[0] == "element" or not inner:
            inner.append(Axis(about[0]))
        index = [Axis(0, ((number, 1),)) for number in locator[2]]
        return Access(operation, locator, locator[3][0], (*index, *inner), guards)

    def family(self, access: Access) -> tuple[str, int, int]:
        """Accesses of different families never meet. The tree's is that of one level."""
        if access.locator is None:
            return "variable", access.operand, 0
        if access.locator[0] == "cell":
            return "cell", access.operand, access.locator[3][1]
        return "element", self.program.groups[access.operand], 0

    def in_loop(self, loop: Traced) -> list[Access]:
        """What a loop does to cells, and to variables from outside it, in the order written."""
        operations = list(nested(loop[3][1]))
        own = Counter(about[0] for code, _, _, about, _ in operations if code in OF_VARIABLES)
        return [
            self.access(operation)
            for operation in operations
            if operation[0] in ("load", "store", "atomic")
            or (operation[0] in OF_VARIABLES[1:] and own[operation[3][0]] < self._mentions[operation[3][0]])
        ]

    def contested(self, loop: Traced, accesses: list[Access], writes: Collection[str]) -> Iterator[Access]:
        """The accesses that may meet one of another iteration, where either has a code in `writes`."""
        families = defaultdict(list)
        for access in accesses:
            families[self.family(access)].append(access)
        for family in families.values():
            if any(access.operation[0] in writes for access in family):
                yield from family if self._is_aliased(family) else self._meeting(loop, family, writes)

    def _is_aliased(self, family: list[Access]) -> bool:
        first = family[0]
        is_array = first.locator is not None and first.locator[0] == "element"
        return is_array and (
            self.program.operands[first.operand][5] or any(other.operand != first.operand for other in family)
        )

    def _meeting(self, loop: Traced, family: list[Access], writes: Collection[str]) -> Iterator[Access]:
        cells = [tuple(Index(self._sum(axis)) for axis in access.axes) for access in family]
        coordinates = [self._polynomial(op[1]).atoms[0] for op in loop[3][1] if op[0] == "coordinate"]
        atoms = {*coordinates, *(atom for cell in cells for index in cell for atom in index.polynomial.atoms)}
        within = {operation[1] for operation in nested(loop[3][1])}
        moving = sorted((atom for atom in atoms if atom.number in within), key=lambda atom: atom.number)
        box = Box(dict.fromkeys(moving), trusts_types=True)
        for members in partition(cells, box):
            written, read = (
                [cells[k] for k in members if (family[k].operation[0] in writes) == side]
                for side in (True, False)
            )
            if written and never_meet(written, read, coordinates, box, may_test=False) is None:
                yield from (family[k] for k in members)

    def _sum(self, axis: Axis) -> Polynomial:
        return sum((self._polynomial(n) * factor for n, factor in axis.terms), Polynomial(axis.shift))

    def _polynomial(self, number: int) -> Polynomial:
        """Sums are taken not to wrap, at worst to miss a race."""
        if number not in self._polynomials:
            self._polynomials[number] = self._expand(number)
        return self._polynomials[number]

    def _expand(self, number: int) -> Polynomial:
        value = self.value(number)
        if value.value is not None:
            return Polynomial(int(value.value))
        code, _, arguments, about, _ = self.sources.get(number, ("parameter", number, (), None, 0))
        if code == "get" and about in self._fixed:
            return self._polynomial(self._fixed[about])
        low, high = value.dtype.min, value.dtype.max
        if value.dtype.bits >= 32 and not any(self.value(n).dtype.is_float for n in arguments):
            if code in ("cast", "copy", "bounded"):
                return self._polynomial(arguments[0])
            if code in ("add", "sub", "mul"):
                a, b = map(self._polynomial, arguments)
                if len(a.atoms) + len(b.atoms) <= 16:
                    return a + b if code == "add" else a - b if code == "sub" else a * b
            if number in self._ranges:
                begin, end = (self._polynomial(bound).span() for bound in self._ranges[number])
                low, high = max(begin[0], low), min(end[1] - 1, high)
        return Polynomial.of(_Unknown(number, int(low), int(max(low, high))))

    def words(self, axes: Collection[Axis]) -> list[Scalar]:
        return [
            sum((typed(self.value(n), i64) * factor for n, factor in terms), typed(shift, i64))
            for shift, terms in axes
        ]

    def key(self, access: Access) -> tuple[Scalar, Scalar]:
        """A word that names the scalar, one more for the next cell; and whether the index is good."""
        at, guards = self.words(access.axes), [typed(True), *map(self.value, access.guards)]
        kind, number, level = self.family(access)
        if access.locator is None:
            position, space = at[0], typed(-1 - number, i64)
        elif kind == "cell":
            layout, offset = layout_of(self.program.operands[number][1]), access.locator[3][2]
            shape = layout.levels[level].shape
            index = [c - typed(start, i64) for c, start in zip(at, offset or (0,) * len(shape), strict=False)]
            guards += map(inside, index, shape)
            extents = [typed(SPREAD >> 1 | 1 if layout.is_vast else extent, i64) for extent in shape]
            position, space = ravel(index, extents), at[-1] + typed(number << 32, i64)
        else:
            extents = [self.value(n) for n in self.program.operands[access.operand][2]]
            guards += map(inside, at[: len(access.locator[2])], extents)
            position, space = self._item(access, at[:-1], extents), typed(number << 32 | 1 << 31, i64)
        return typed(position, i64) + space * typed(SPREAD, i64), reduce(and_, guards)

    def _item(self, access: Access, at: list[Scalar], extents: list[Scalar]) -> Scalar:
        """An array's scalar by its address, which is the same in every view."""
        _, data, _, strides, size, *_ = self.program.operands[access.operand]
        code, result, arguments, about, _ = access.operation
        steps = (index * self.value(stride) for index, stride in zip(at, strides, strict=False))
        offset = sum(steps) if strides else ravel(at, extents[: len(at)]) * size
        scalar = BY_NAME[self.program.types[arguments[-1] if code == "store" else result]]
        return (self.value(data) + offset + about[1]) >> scalar.size.bit_length() - 1  # type: ignore[no-any-return]
