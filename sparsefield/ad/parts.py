"""Boxes of cells in fields and arrays, and sets of those."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from sparsefield.fields.component import Component
from sparsefield.fields.views import view_over
from sparsefield.tracing.buffers import Buffer, buffer_of

# The cells along each of the first axes, counted from 0. None, or no entry, stands for all of them.
Extent = tuple[range | None, ...]
T = TypeVar("T")


class Part(NamedTuple):
    """Some cells of an array, or of places that lie side by side in a tree."""

    owner: Any
    places: tuple[int, ...] = (0,)
    extent: Extent = ()

    @staticmethod
    def of(component: Component, extent: Extent = ()) -> Part:
        return Part(component.resolve()[0], (component.node.declaration.number,), extent)

    @property
    def is_array(self) -> bool:
        return type(self.owner) is Buffer

    @property
    def is_sparse(self) -> bool:
        return not self.is_array and not self.owner.layout.places[self.places[0]].level.anchor.is_root

    @property
    def may_change_unseen(self) -> bool:
        return self.is_array or bool(self.owner.is_handed_out)

    @property
    def storage(self) -> Hashable:
        owner = self.owner
        return (
            (owner.address, owner.shape, owner.strides, owner.dtype) if self.is_array else int(owner.serial)
        )

    @property
    def key(self) -> Hashable:
        return self.storage, self.places, self.extent

    def within(self, whole: Any) -> Any:
        """This part of an array that has the owner's shape."""
        slices = [slice(None) if at is None else slice(at.start, at.stop, at.step) for at in self.extent]
        return whole[(*slices, ...)]

    def view(self) -> Any:
        """An array over at least these cells."""
        if self.is_array:
            return self.within(self.owner.source)
        return view_over(self.owner.ready(), self.places, self.extent)


class Deferred(Generic[T]):
    """How to find the parts that something stands for, should they be asked for.

    `places` has the serial number and the place of all that those can lie in, if that is known.
    """

    def __init__(
        self, parts: Callable[[T], Iterable[Part]], places: set[tuple[int, int]] | None = None
    ) -> None:
        self.parts, self.places = parts, places


class _Intervals:
    """Disjoint ones in rising order, which have no step."""

    def __init__(self) -> None:
        self.starts: list[int] = []
        self.stops: list[int] = []

    def add(self, start: int, stop: int) -> None:
        if self.starts and self.starts[-1] <= start <= self.stops[-1]:
            self.stops[-1] = max(self.stops[-1], stop)
            return
        first, last = bisect_left(self.stops, start), bisect_right(self.starts, stop)
        if first < last:
            start, stop = min(start, self.starts[first]), max(stop, self.stops[last - 1])
        self.starts[first:last], self.stops[first:last] = (start,), (stop,)

    def meets(self, along: range) -> bool:
        return bisect_right(self.stops, along.start) < bisect_left(self.starts, along.stop)


class _Memory:
    serial = -1


def _in_memory(part: Part) -> Part:
    """Arrays may be views of one another, so all lie on one axis of addresses."""
    return Part(_Memory, (0,), (range(*buffer_of(part.view(), "an array").span),))


class Marks:
    """A set of parts. It keeps only their shadows on each axis, so a part may seem to meet it."""

    def __init__(self) -> None:
        self._shadows: dict[int, dict[tuple[int, ...], list[_Intervals | None]]] = {}
        self._deferred: dict[Deferred[Any], list[object]] = {}

    def add(self, part: Part) -> None:
        owner, places, extent = _in_memory(part) if type(part[0]) is Buffer else part
        if (runs := self._shadows.get(owner.serial)) is None:
            runs = self._shadows[owner.serial] = {}
        if (shadows := runs.get(places)) is None:
            shadows = runs[places] = [_Intervals() for _ in extent]
        for axis, shadow in enumerate(shadows):
            if shadow is not None:
                if axis < len(extent) and (along := extent[axis]) is not None:
                    shadow.add(along.start, along.stop)
                else:
                    shadows[axis] = None

    def defer(self, how: Deferred[T], what: T) -> None:
        """Add some parts, which are found only if they may meet one that is asked about."""
        if how in self._deferred:
            self._deferred[how].append(what)
        else:
            self._deferred[how] = [what]

    def _catch_up(self, asked: list[tuple[int, int]]) -> None:
        for how in [how for how in self._deferred if how.places is None or not how.places.isdisjoint(asked)]:
            for what in self._deferred[how]:
                for part in how.parts(what):
                    self.add(part)
            del self._deferred[how]

    def meets(self, part: Part) -> bool:
        owner, own, extent = _in_memory(part) if type(part[0]) is Buffer else part
        if self._deferred:
            self._catch_up([(owner.serial, place) for place in own])
        for places, shadows in self._shadows[owner.serial].items() if owner.serial in self._shadows else ():
            if places[0] <= own[-1] and own[0] <= places[-1]:
                for along, shadow in zip(extent, shadows, strict=False):
                    if along is not None and shadow is not None and not shadow.meets(along):
                        break
                else:
                    return True
        return False

    def meets_any(self, parts: Iterable[Part]) -> bool:
        return any(map(self.meets, parts))
