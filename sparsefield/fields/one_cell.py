"""One cell at a time from Python.

A plain dense field is seen through a `memoryview`. For any other the routines in `cells` run interpreted, so
that a few accesses need no compile, until there have been enough to repay one.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex

from sparsefield.dtypes import i64
from sparsefield.fields.component import Component
from sparsefield.fields.recorded import recorded
from sparsefield.fields.tree import Tree
from sparsefield.fields.undoing import Undoable
from sparsefield.fields.views import flat_view
from sparsefield.frontend import raw
from sparsefield.routines import cells, collection, faults
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import CAPACITY, COUNT, DIRTY
from sparsefield.runtime.backend import launching
from sparsefield.runtime.memory import host
from sparsefield.tracing.program import state

if TYPE_CHECKING:
    from sparsefield.fields.compiled_cell import Mover

# What a window raises for a key or a value that needs the general path, or a better message.
REFUSALS = (IndexError, TypeError, ValueError, OverflowError, NotImplementedError)
# A collection looks at every block, so Python starts one at most once in this share of a pool's size.
_COLLECTION_SPACING = 16
# With more blocks than this, a collection is quicker compiled, even if it has yet to be.
_INTERPRETED_BLOCKS = 4096
# Interpreting this many accesses to one tree takes about as long as a compile.
_INTERPRETED_CELLS = 5000


def window(component: Component, key: object) -> tuple[memoryview, Any] | None:
    """A `memoryview` of a dense field and what `key` is in it, if it is plain. The view may yet refuse."""
    node = component.node
    view = node and node._tree.views.get(node.declaration)
    if view is None:
        return None
    if node._tree.needs_attention:
        node._tree.check()
    if key is None:
        return view, ()
    if type(key) is not tuple:
        is_plain = type(key) is int and component.offset and (at := key - component.offset[0]) >= 0
        return (view, at) if is_plain else None
    for entry in key:
        if type(entry) is not int:
            return None
    if any(component.offset) and len(key) == len(component.offset):
        key = tuple(map(operator.sub, key, component.offset))
    for entry in key:
        if entry < 0:
            return None
    return view, key


def _open_window(component: Component) -> bool:
    """Whether it has one."""
    (tree, place), declaration = component.resolve(), component.node.declaration
    if declaration not in tree.views:
        view: Any = None if tree.memory.on_device else flat_view(tree, place)
        # Before Python 3.12 a memoryview cannot hold f16.
        is_viewable = view is not None and view.dtype.char != "e"
        tree.views[declaration] = memoryview(view) if is_viewable else None
    return tree.views[declaration] is not None


def checked(
    index: Sequence[Any], shape: Sequence[int], offset: Sequence[int] = (), name: str = ""
) -> tuple[int, ...]:
    """The coordinates of an index from Python."""
    try:
        at = given = tuple(map(operator.index, index))
    except TypeError:
        raise TypeError(f"a field takes integer indices, not {list(index)}; to_numpy gives slices") from None
    if len(given) != len(shape):
        raise IndexError(f"{len(given)} indices were given for shape {tuple(shape)}")
    if any(offset):
        at = tuple(map(operator.sub, given, offset))
    for axis, coordinate in enumerate(at):
        if not 0 <= coordinate < shape[axis]:
            raise IndexError(faults.outside(name or "the field", list(given), shape, offset))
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


def _expect_activation(tree: Tree, level: Level) -> None:
    tree.listed.clear()
    tree.changes += 1
    if (tree.needs_attention or tree.memory.on_device) and _is_time_to_collect(tree, level):
        _collect(tree)


def activating(tree: Tree, level: Level, change: Callable[[int], Any]) -> Any:
    """Run a routine that may activate cells of `level`. It is given the tree's address."""

    def attempt(address: int) -> tuple[Any, Exception | None]:
        return change(address), tree.take_fault(collects=False)

    with launching:
        address = tree.interpret()
        if level.anchor.is_root:
            return change(address)
        _expect_activation(tree, level)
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


class _Run:
    """Neighbouring components of one node, which are looked up together.

    It holds neither them nor the tree's memory, so that both go as soon as they are dropped or destroyed.
    """

    def __init__(self, components: Sequence[Component], start: int, leader: Component) -> None:
        self.places = [component.resolve()[1] for component in components]
        self.tree, self.level = components[0].node.tree, self.places[0].level
        self.part = slice(start, start + len(components))
        # The members of a struct may have been placed with different shapes or offsets.
        first = components[0]
        is_alike = (first.node.shape, first.offset) == (leader.node.shape, leader.offset)
        self.own_bounds = None if is_alike else (first.node.shape, first.offset, first.name)
        self.backgrounds = [component.dtype.convert(component.background) for component in components]
        has_windows = all([_open_window(component) for component in components])
        self.windows = [component.node.declaration for component in components] if has_windows else []
        self.mover: Mover | None = None

    def _hand_over(self) -> Mover | None:
        """Count one more access, and give the compiled code once that is due."""
        self.tree.interpreted += 1
        is_due = self.tree.interpreted > _INTERPRETED_CELLS
        if is_due and state.program is None and not self.tree.memory.on_device:
            from sparsefield.fields.compiled_cell import Mover

            self.mover = Mover(self.tree.ready().address, self.places)
        return self.mover

    def read(self, at: tuple[int, ...]) -> list[float]:
        tree = self.tree
        if self.windows:
            if tree.needs_attention:
                tree.check()
            scalars = []
            for declaration in self.windows:
                scalars.append(tree.views[declaration][at])
            return scalars
        mover = self.mover or self._hand_over()
        with launching:
            if tree.needs_attention:
                tree.check()
            return (mover.read(at) if mover else self._load(at)) or self.backgrounds.copy()

    def write(self, at: tuple[int, ...], scalars: Sequence[float]) -> None:
        tree = self.tree
        if self.windows:
            if tree.needs_attention:
                tree.check()
            for position, declaration in enumerate(self.windows):
                tree.views[declaration][at] = scalars[position]
        elif not ((mover := self.mover or self._hand_over()) and self._has_moved(mover, at, scalars)):
            activating(tree, self.level, partial(self._store, at, scalars))

    def _has_moved(self, mover: Mover, at: tuple[int, ...], scalars: Sequence[float]) -> bool:
        """Where memory runs out it leaves the write to `activating`, which may yet find some."""
        tree, is_written = self.tree, False
        with launching:
            if tree.needs_attention:
                tree.check()
            if not self.level.anchor.is_root:
                _expect_activation(tree, self.level)
            try:
                is_written = mover.write(at, scalars)
            finally:
                if not is_written:
                    tree.take_fault(collects=False)
        return is_written

    def _load(self, at: tuple[int, ...]) -> list[float]:
        cell = cells.for_reading(self.level, self.tree.interpret(), at)
        return [self.tree.memory.load(place.dtype, cell + place.offset) for place in self.places if cell]

    def _store(self, at: tuple[int, ...], scalars: Sequence[float], address: int) -> None:
        if cell := cells.for_writing(self.level, address, address, 0, at):
            for place, scalar in zip(self.places, scalars, strict=True):
                raw.store(place.dtype, cell + place.offset, scalar)


class Runs(dict[tuple[int, int], list[_Run]]):
    """The runs that make up each stretch of an element's components, by its start and stop."""

    def __init__(self, components: Sequence[Component]) -> None:
        self.components = components

    def __missing__(self, stretch: tuple[int, int]) -> list[_Run]:
        runs: list[_Run] = []
        for _, group in itertools.groupby(self.components[slice(*stretch)], operator.attrgetter("home")):
            runs.append(_Run(list(group), runs[-1].part.stop if runs else 0, self.components[0]))
        return self.setdefault(stretch, runs)


class Cell:
    """The scalars of one element of a field. Making it checks the index."""

    __slots__ = ("runs", "at")

    def __init__(self, runs: Runs, index: Sequence[SupportsIndex]) -> None:
        first = runs.components[0]
        node = first.node or first.placed()
        self.runs, self.at = runs, checked(index, node._shape, first.offset, first.name)
        if node._tree.needs_attention or not node._tree.address:
            node._tree.ready()

    @property
    def components(self) -> Sequence[Component]:
        return self.runs.components

    @property
    def index(self) -> tuple[int, ...]:
        return tuple(map(operator.add, self.at, self.components[0].offset))

    def _at(self, run: _Run) -> tuple[int, ...]:
        return checked(self.index, *run.own_bounds) if run.own_bounds else self.at

    def read(self, start: int, stop: int) -> list[float]:
        runs = self.runs[start, stop]
        if len(runs) == 1 and not runs[0].own_bounds:
            return runs[0].read(self.at)
        return [scalar for run in runs for scalar in run.read(self._at(run))]

    def write(self, start: int, scalars: Sequence[float]) -> None:
        """The scalars have their final types."""
        runs = self.runs[start, start + len(scalars)]
        if len(runs) == 1 and not runs[0].own_bounds:
            return runs[0].write(self.at, scalars)
        for run, at in [(run, self._at(run)) for run in runs]:
            run.write(at, scalars[run.part])
