"""The parts of fields and arrays that a launch may touch, as far as can be told before it runs.

Along each axis that is an interval with a step, such as the `t * n` to `t * n + n` of `x[t * n + i]`. Its
ends are polynomials of the launch's words, and of the cells that the kernel reads at such indices and leaves
alone.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

from sparsefield.ad.parts import Extent, Part
from sparsefield.ad.transform.accesses import Access, Accesses, locator
from sparsefield.ad.transform.graph import Value
from sparsefield.ad.transform.indices import Sum, Unknown
from sparsefield.analysis.intervals import Box, strongest
from sparsefield.analysis.polynomials import Polynomial
from sparsefield.routines.layout import Layout, layout_of

_OPERATORS: dict[str, Callable[[int, int], int]] = {"min": min, "max": max, "and": operator.and_}
# Boxes that lie no further apart than this become one.
_NEAR = 2
# Gives the Python expression for an atom.
NameOf = Callable[[Unknown], str]


class Launched(Protocol):
    owners: list[Any]
    # By its identity, the value of each atom that has been asked for.
    steady: dict[int, int]

    def word(self, number: int) -> int: ...


def evaluated(value: Value, launch: Launched) -> int:
    if value.constant is not None or value.number >= 0:
        return int(launch.word(value.number) if value.constant is None else value.constant)
    if (code := value.node.code) == "load":
        return _loaded(value, launch)
    operands = [evaluated(arg, launch) for arg in value.node.args]
    if code in ("cast", "bounded") or (code in ("floordiv", "mod") and not operands[1]):
        return int(value.dtype.convert(operands[0])) if code in ("cast", "bounded") else 0
    return int(value.dtype.convert((_OPERATORS.get(code) or getattr(operator, code))(*operands)))


def _loaded(value: Value, launch: Launched) -> int:
    cell = value.node.args[0].node
    tree = launch.owners[cell.attribute[0]]
    place, offset = tree.layout.places[value.node.attribute[0]], cell.attribute[2] or [0] * len(cell.args)
    at = [evaluated(arg, launch) - start for arg, start in zip(cell.args, offset, strict=True)]
    if not all(0 <= index < extent for index, extent in zip(at, place.level.shape, strict=True)):
        return 0
    return int(tree.memory.load(place.dtype, tree.address + place.level.offset_in_block(at) + place.offset))


class _Reach(NamedTuple):
    """Along one axis, provided that the floors hold."""

    low: Polynomial
    high: Polynomial
    step: Polynomial
    floors: tuple[Polynomial, ...]

    @property
    def form(self) -> Hashable:
        """Equal for those that can be joined."""
        is_dense = not self.step.terms and self.step.shift == 1
        return (
            self.low.family,
            self.high.family,
            is_dense or (self.step.family, self.step.shift, self.low.shift),
        )

    def is_near(self, other: _Reach) -> bool:
        is_wide = self.low.family != self.high.family
        if is_wide:
            return abs(self.low.shift - other.low.shift) <= 2 * _NEAR
        return self.low.shift <= other.high.shift + _NEAR and other.low.shift <= self.high.shift + _NEAR

    def joined(self, other: _Reach) -> _Reach:
        low, high = min(self.low, other.low, key=_shift), max(self.high, other.high, key=_shift)
        return _Reach(low, high, self.step, tuple(strongest(self.floors + other.floors)))


_part = partial(tuple.__new__, Part)
_shift = operator.attrgetter("shift")
_Reaches = tuple[_Reach | None, ...]


def _reach(index: Sum, start: int, box: Box) -> _Reach | None:
    polynomial, needs = index.polynomial - start, list(index.floors)
    low, high = box.least(polynomial, needs), box.greatest(polynomial, needs)
    if low is None or high is None or (floors := box.settle(needs)) is None:
        return None
    moving = set(polynomial.atoms) & box.motion.keys()
    step = polynomial.along(*moving)[0] if len(moving) == 1 else Polynomial(1)
    return _Reach(low, high, Polynomial(1) if moving & set(step.atoms) else step, tuple(floors))


def _between(low: int, high: int, step: int) -> range:
    return (
        range(low, high + 1, abs(step) or 1) if 0 <= low <= high else range(0, max(high + 1, 0) * (low < 0))
    )


def _sum(polynomial: Polynomial, name_of: NameOf) -> str:
    products = cast("dict[tuple[Unknown, ...], int]", polynomial.terms)
    terms = ["*".join([str(factor), *map(name_of, atoms)]) for atoms, factor in products.items()]
    return " + ".join([*terms, str(polynomial.shift)])


def _provided(reach: _Reach, expression: str, otherwise: str, name_of: NameOf) -> str:
    tests = " and ".join(f"{_sum(floor, name_of)} >= 0" for floor in reach.floors)
    return f"({expression} if {tests} else {otherwise})" if tests else expression


class Footprint:
    """A `Part`, before the arguments are known. It `is_bounded` if something limits each of its axes."""

    def __init__(self, operand: int, places: tuple[int, ...], reaches: _Reaches) -> None:
        self.operand, self.places, self.is_bounded = operand, places, None not in reaches
        self.atoms: list[Unknown] = []
        self._reaches = dict(enumerate(reaches))
        # A tape asks for these at every launch, so they become one Python expression.
        axes = "".join(f"{'None' if reach is None else self._spelled(reach)}, " for reach in reaches)
        names = ", ".join(f"a{position}" for position in range(len(self.atoms)))
        self._extent: Callable[..., Extent] = eval(f"lambda {names}: ({axes})", {"between": _between})
        self._fixed = None if self.atoms else self._extent()

    def _name(self, atom: Unknown) -> str:
        self.atoms += [] if atom in self.atoms else [atom]
        return f"a{self.atoms.index(atom)}"

    def _spelled(self, reach: _Reach) -> str:
        found = f"between({', '.join(_sum(polynomial, self._name) for polynomial in reach[:3])})"
        return _provided(reach, found, "None", self._name)

    def moves_along(self, axis: int) -> bool:
        """Whether its ends there depend on the launch."""
        reach = self._reaches.get(axis)
        return reach is not None and bool(reach.low.terms or reach.high.terms or reach.floors)

    def ends(self, axis: int, name_of: NameOf) -> tuple[str, str]:
        """Python expressions for where it starts there at the soonest, and stops at the latest."""
        if (reach := self._reaches.get(axis)) is None:
            return "0", "inf"
        start, stop = _sum(reach.low, name_of), _sum(reach.high + 1, name_of)
        return _provided(reach, start, "0", name_of), _provided(reach, stop, "inf", name_of)

    def at(self, launch: Launched) -> Part:
        if self._fixed is not None:
            return Part(launch.owners[self.operand], self.places, self._fixed)
        steady, values = launch.steady, []
        for atom in self.atoms:
            if (value := steady.get(id(atom))) is None:
                value = steady[id(atom)] = evaluated(atom.value, launch)
            values.append(value)
        return _part((launch.owners[self.operand], self.places, self._extent(*values)))


def side_by_side(layout: Layout, places: Iterable[int]) -> list[tuple[int, ...]]:
    runs: list[list[int]] = []
    for number in sorted(places):
        place = layout.places[number]
        if runs and layout.places[runs[-1][-1]] == place._replace(offset=place.offset - place.dtype.size):
            runs[-1].append(number)
        else:
            runs.append([number])
    return [tuple(run) for run in runs]


def _joined(boxes: Iterable[_Reaches]) -> list[_Reaches]:
    """Fewer boxes, which cover these and little else."""
    found: dict[Hashable, list[_Reaches]] = defaultdict(list)
    for box in sorted(boxes, key=lambda box: [reach.low.shift if reach else 0 for reach in box]):
        alike = found[tuple([reach and reach.form for reach in box])]
        if alike and all(a is None or b is None or a.is_near(b) for a, b in zip(alike[-1], box, strict=True)):
            alike[-1] = tuple([a and b and a.joined(b) for a, b in zip(alike[-1], box, strict=True)])
        else:
            alike.append(box)
    return [box for alike in found.values() for box in alike]


def footprints(among: Accesses, accesses: Sequence[Access]) -> list[Footprint]:
    cells: dict[tuple[int, int], dict[Hashable, Access]] = defaultdict(dict)
    for access in accesses:
        cells[access.operand, access.place].setdefault(access.index, access)
    places: dict[Hashable, list[int]] = defaultdict(list)
    for (operand, place), own in cells.items():
        cell = locator(next(iter(own.values())).node)[0]
        places[operand, cell.code == "cell" and cell.attribute[2], frozenset(own)].append(place)
    found, box = [], Box(among.indices.motion, trusts_types=False)
    for (operand, *_), numbers in places.items():  # type: ignore[misc]
        kind, signature, *_ = among.program.operands[operand]
        runs = side_by_side(layout_of(signature), numbers) if kind == "tree" else [(0,)]
        boxes = [_reaches(access, box) for access in cells[operand, numbers[0]].values()]
        found += [Footprint(operand, run, reaches) for reaches in _joined(boxes) for run in runs]
    return found


def _reaches(access: Access, box: Box) -> _Reaches:
    cell = locator(access.node)[0]
    sums = access.sums if cell.code == "cell" else access.sums[: len(cell.args)]
    offset = [*(cell.attribute[2] if cell.code == "cell" else ()), *[0] * len(sums)]
    return tuple([_reach(index, start, box) for index, start in zip(sums, offset, strict=False)])
