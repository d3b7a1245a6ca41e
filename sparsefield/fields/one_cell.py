"""One cell at a time from Python, with no compilation: the routines in `cells` run interpreted."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.fields.recorded import recorded
from sparsefield.fields.tree import Tree
from sparsefield.fields.undoing import Undoable
from sparsefield.fields.views import flat_view
from sparsefield.frontend import raw
from sparsefield.frontend.access import flat_index
from sparsefield.routines import cells, collection, faults
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import CAPACITY, COUNT, DIRTY
from sparsefield.runtime.backend import launching
from sparsefield.runtime.memory import host

# What a window raises for a key or a value that needs the general path, or a better message.
REFUSALS = (IndexError, TypeError, ValueError, OverflowError, NotImplementedError)
# A collection looks at every block, so Python starts one at most once in this share of a pool's size.
_COLLECTION_SPACING = 16
# With more blocks than this, a collection is quicker compiled, even if it has yet to be.
_INTERPRETED_BLOCKS = 4096


def window(component: Any, key: Any) -> tuple[Any, Any]:
    """A `memoryview` of a dense field and what `key` is in it. Either it or the view may refuse."""
    node = component.node
    view = node and node._tree.views.get(node.declaration)
    if view is None:
        raise TypeError
    if node._tree.needs_attention:
        node._tree.check()
    if type(key) is not tuple:
        if type(key) is not int or (at := key - component.offset[0]) < 0:
            raise IndexError
        return view, at
    for entry in key:
        if type(entry) is not int:
            raise TypeError
    if any(component.offset) and len(key) == len(component.offset):
        key = tuple(map(operator.sub, key, component.offset))
    for entry in key:
        if entry < 0:
            raise IndexError
    return view, key


def _open_window(component: Any) -> None:
    tree, place = component.resolve()
    if component.node.declaration not in tree.views:
        view: Any = None if tree.memory.on_device else flat_view(tree, place)
        # Before Python 3.12 a memoryview cannot hold f16.
        is_viewable = view is not None and view.dtype.char != "e"
        tree.views[component.node.declaration] = memoryview(view) if is_viewable else None


def checked(
    index: Sequence[Any], shape: Sequence[int], offset: Sequence[int] = (), name: str = ""
) -> list[int]:
    """The coordinates of an index from Python."""
    try:
        given = [operator.index(entry) for entry in index]
    except TypeError:
        raise TypeError(f"a field takes integer indices, not {list(index)}; to_numpy gives slices") from None
    if len(given) != len(shape):
        raise IndexError(f"{len(given)} indices were given for shape {tuple(shape)}")
    at = list(map(operator.sub, given, offset)) if offset else given
    if at and (min(at) < 0 or any(map(operator.ge, at, shape))):
        raise IndexError(faults.outside(name or "the field", given, shape, offset))
    return at


def _is_time_to_collect(tree: Tree, level: Level) -> bool:
    """Whether a pool is about to double although some blocks may be free, and enough has happened since."""
    load, address = tree.memory.load, tree.address
    if not load(i64, address + DIRTY):
        return False
    for pool in (address + pool for above in level.path for pool, _ in above.pools):
        capacity = load(i64, pool + CAPACITY)
        if 0 < capacity <= load(i64, pool + COUNT):
            if tree.changes * _COLLECTION_SPACING >= capacity:
                return True
    return False


def _whole_or_not_at_all(tree: Tree, change: Callable[[int], Any]) -> Any:
    memory = Undoable(tree.memory)
    try:
        raw.using(memory)
        return change(tree.address)
    except BaseException:
        memory.undo()
        raise
    finally:
        raw.using(tree.memory)


def _collect(tree: Tree) -> None:
    pools = [tree.address + pool for level in tree.layout.pooled for pool, _ in level.pools]
    if tree.memory.on_device or sum(host.load(i64, pool + COUNT) for pool in pools) > _INTERPRETED_BLOCKS:
        tree.collect()
    else:
        _whole_or_not_at_all(tree, partial(collection.collect_serially, tree.layout.levels[0]))
    tree.changes = 0


def activating(tree: Tree, level: Level, change: Callable[[int], Any]) -> Any:
    """Run a routine that may activate cells of `level`. It is given the tree's address."""

    def attempt(address: int) -> tuple[Any, Exception | None]:
        return change(address), tree.take_fault(collects=False)

    with launching:
        address = tree.interpret()
        if level.anchor.is_root:
            return change(address)
        tree.listed.clear()
        tree.changes += 1
        if _is_time_to_collect(tree, level):
            _collect(tree)
        # Where memory runs out, a collection may yet free a block.
        for _ in range(2):
            result, error = _whole_or_not_at_all(tree, attempt)
            if error is None:
                return result
            _collect(tree)
        raise error or MemoryError


@recorded("deactivate")
def deactivate(tree: Tree, level: Level, at: Sequence[int]) -> None:
    """The blocks are collected before the next kernel, or when Python runs short of them."""
    with launching:
        address = tree.interpret()
        tree.listed.clear()
        tree.note_deactivation()
        if tree.layout.pooled:
            tree.needs_attention = True
        cells.deactivate(level, address, *at)


def _read(components: Sequence[Any], at: Sequence[int]) -> list[Any]:
    tree, places = components[0].node.tree, [component.resolve()[1] for component in components]
    with launching:
        cell = cells.for_reading(places[0].level, tree.interpret(), at)
        return [
            tree.memory.load(place.dtype, cell + place.offset)
            if cell
            else place.dtype.convert(own.background)
            for own, place in zip(components, places, strict=True)
        ]


def _write(components: Sequence[Any], at: Sequence[int], scalars: Sequence[Any]) -> None:
    tree, places = components[0].node.tree, [component.resolve()[1] for component in components]

    def store(address: int) -> None:
        if cell := cells.for_writing(places[0].level, address, address, 0, at):
            for place, scalar in zip(places, scalars, strict=True):
                raw.store(place.dtype, cell + place.offset, scalar)

    activating(tree, places[0].level, store)


class Cell:
    """The scalars of one element of a field. Making it checks the index."""

    __slots__ = ("components", "index")

    def __init__(self, components: Sequence[Any], key: Any) -> None:
        self.components, self.index = components, key
        try:
            operator.getitem(*window(components[0], key))
        except REFUSALS:
            first, index = components[0], flat_index(key)
            checked(index, first.placed().shape, first.offset, first.name)
            self.index = tuple(map(operator.index, index))
            _open_window(first)

    def _runs(self, start: int, stop: int) -> list[tuple[list[Any], list[int]]]:
        """Neighbouring components of one node, which are looked up together, and their coordinates."""
        runs = []
        for _, group in itertools.groupby(self.components[start:stop], operator.attrgetter("home")):
            run = list(group)
            for component in run:
                _open_window(component)
            runs.append((run, checked(flat_index(self.index), run[0].node.shape, run[0].offset, run[0].name)))
        return runs

    def read(self, start: int, stop: int) -> list[Any]:
        try:
            return [operator.getitem(*window(part, self.index)) for part in self.components[start:stop]]
        except REFUSALS:
            return [scalar for run, at in self._runs(start, stop) for scalar in _read(run, at)]

    def write(self, start: int, scalars: Sequence[Any]) -> None:
        try:
            for position, scalar in enumerate(scalars, start):
                view, at = window(self.components[position], self.index)
                view[at] = scalar
        except REFUSALS:
            remaining = iter(scalars)
            for run, at in self._runs(start, start + len(scalars)):
                _write(run, at, [next(remaining) for _ in run])
