"""The parts of fields and arrays that a launch may touch, as far as its arguments tell.

Along each axis that is one index, such as the `t` of `x[t, i]`, or all of them.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from sparsefield.ad.transform.accesses import Access, locator
from sparsefield.fields.views import flat_view, tiled_view
from sparsefield.routines.layout import layout_of
from sparsefield.tracing.buffers import Buffer
from sparsefield.tracing.program import Program

Points = tuple[int | None, ...]
_OPERATORS: dict[str, Any] = {"min": min, "max": max, "and": operator.and_}


def evaluated(form: Iterable[tuple[Any, int]], word: Callable[[int], int]) -> int:
    total = 0
    for term, factor in form:
        if term is not None and term[0] == "word":
            factor *= word(term[1])
        elif term is not None:
            code, dtype, *operands = term
            a, b = (evaluated(operand, word) for operand in operands)
            is_defined = b or code not in ("floordiv", "mod")
            factor *= (
                dtype.convert((_OPERATORS.get(code) or getattr(operator, code))(a, b)) if is_defined else 0
            )
        total += factor
    return total


class Part(NamedTuple):
    """Some cells of an array, or of places that lie side by side in a tree. `points` count from 0."""

    owner: Any
    places: tuple[int, ...]
    points: Points

    @property
    def is_array(self) -> bool:
        return isinstance(self.owner, Buffer)

    @property
    def is_sparse(self) -> bool:
        return not self.is_array and not self.owner.layout.places[self.places[0]].level.anchor.is_root

    @property
    def storage(self) -> Any:
        owner = self.owner
        return (owner.address, owner.shape, owner.strides, owner.dtype) if self.is_array else owner.serial

    @property
    def key(self) -> Any:
        return self.storage, self.places, self.points

    def within(self, whole: Any) -> Any:
        """This part of an array that has the owner's shape."""
        slices = [slice(None) if at is None else slice(max(at, 0), max(at + 1, 0)) for at in self.points]
        return whole[(*slices, ...)]

    def view(self) -> Any:
        """An array over at least these cells."""
        if self.is_array:
            return self.within(self.owner.source)
        tree = self.owner.ready()
        first = tree.layout.places[self.places[0]]
        entries = ((len(self.places), first.dtype.size),)
        whole = flat_view(tree, first, entries)
        return tiled_view(tree, first, entries) if whole is None else self.within(whole)


class Footprint(NamedTuple):
    """A `Part`, before the arguments are known."""

    operand: int
    places: tuple[int, ...]
    forms: tuple[Any, ...]
    offset: tuple[int, ...]

    def at(self, bound: Any) -> Part:
        pairs = zip(self.forms, self.offset, strict=True)
        points = [None if form is None else evaluated(form, bound.word) - start for form, start in pairs]
        return Part(bound.owners[self.operand], self.places, tuple(points))


def side_by_side(layout: Any, places: Iterable[int]) -> list[tuple[int, ...]]:
    runs: list[list[int]] = []
    for number in sorted(places):
        place = layout.places[number]
        if runs and layout.places[runs[-1][-1]] == place._replace(offset=place.offset - place.dtype.size):
            runs[-1].append(number)
        else:
            runs.append([number])
    return [tuple(run) for run in runs]


def footprints(program: Program, accesses: Iterable[Access]) -> list[Footprint]:
    places: dict[Any, set[int]] = defaultdict(set)
    for access in accesses:
        cell = locator(access.node)[0]
        points = access.points if cell.code == "cell" else access.points[: len(cell.args)]
        forms = tuple(None if form is None else frozenset(form.items()) for form in points)
        offset = (*(cell.attribute[2] if cell.code == "cell" else ()), *[0] * len(forms))[: len(forms)]
        places[access.operand, forms, offset].add(access.place)
    found = []
    for (operand, forms, offset), numbers in places.items():
        kind, signature, *_ = program.operands[operand]
        for run in side_by_side(layout_of(signature), numbers) if kind == "tree" else [(0,)]:
            found.append(Footprint(operand, run, forms, offset))
    return found


class Marks:
    """A set of parts, which says quickly whether another part meets any of them."""

    def __init__(self) -> None:
        self.points: dict[Any, dict[tuple[bool, ...], set[Points]]] = {}

    def add(self, part: Part) -> None:
        pattern, storage = tuple([at is None for at in part.points]), part.storage
        for place in part.places:
            self.points.setdefault((storage, place), {}).setdefault(pattern, set()).add(part.points)

    def meets(self, part: Part) -> bool:
        storage, points = part.storage, part.points
        for place in part.places:
            for pattern, marked in self.points.get((storage, place), {}).items():
                if len(pattern) != len(points):
                    return True
                if all(is_whole or at is not None for at, is_whole in zip(points, pattern, strict=True)):
                    if (
                        tuple([None if whole else at for at, whole in zip(points, pattern, strict=True)])
                        in marked
                    ):
                        return True
                elif any(
                    all(a is None or b is None or a == b for a, b in zip(points, other, strict=True))
                    for other in marked
                ):
                    return True
        return False
