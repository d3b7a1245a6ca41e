"""The steps of one access: check the index, look up or activate the block, then load or store."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from sparsefield.dtypes import DataType, i32, i64, u1, u8
from sparsefield.frontend.access import Picking
from sparsefield.numba_ext.ir.statements import STRUCTURE, TRUE, Access, Group, Structure, Value, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import MARGIN

# The indices that an array is taken to have. See `simplify._index`.
_ARRAY_AXIS = 0, i32.max - (1 << 16)


class _Term:
    """A value with operators, so that `Level`'s address arithmetic can write statements."""

    def __init__(self, writer: Writer, value: Value) -> None:
        self.writer, self.value = writer, value

    def _apply(self, code: str, other: _Term | int) -> _Term:
        return _Term(self.writer, self.writer.emit(code, i64, self.value, _plain(other)))

    def __add__(self, other: _Term | int) -> _Term:
        return self._apply("add", other)

    def __sub__(self, other: _Term | int) -> _Term:
        return self._apply("sub", other)

    def __mul__(self, other: _Term | int) -> _Term:
        return self._apply("mul", other)

    def __floordiv__(self, other: _Term | int) -> _Term:
        return self._apply("floordiv", other)

    __radd__ = __add__


def _plain(term: _Term | int) -> Value:
    return term.value if isinstance(term, _Term) else constant(term)


def _surroundings(holder: Level) -> tuple[int, int]:
    """The size of a level's blocks, and the readable bytes on either side, where those are known."""
    if holder.is_root:
        return holder.layout.size, MARGIN
    return (holder.cell_size, holder.cell_size) if holder.kind.has_blocks else (0, 0)


class Pick(NamedTuple):
    """How many places a run-time index steps on within a cell, and whether that index is good."""

    step: Value
    ok: Value


class TreeCell(NamedTuple):
    tree: Value
    node: Structure
    at: list[Value]
    inside: list[Value]
    ok: Value
    given: list[Value]
    frozen: tuple[int, ...]
    is_sole: bool
    pick: Pick | None = None

    @property
    def is_frozen_whole(self) -> bool:
        """Whether `no_activate` leaves a write nothing to activate."""
        level = self.node.level
        return bool(self.frozen) and level.layout.levels[self.frozen[-1]].anchor is level.anchor


class ArrayCell(NamedTuple):
    data: Value
    offset: Value
    ok: Value
    at: list[Value]
    strides: list[Value]
    access: Access
    is_sole: bool


class Locator(Writer):
    def __init__(self, mode: str) -> None:
        super().__init__([])
        self.mode = mode
        # Places that a run-time index chooses among are one space, with one more axis. For each: their first.
        self.runs_of_places: dict[tuple[Group, int], int] = {}

    def _inside(self, index: Sequence[Value], shape: Sequence[Value]) -> list[Value]:
        if self.mode == "unchecked":
            return [TRUE] * len(index)
        return [self.emit("inside", u1, *pair) for pair in zip(index, shape, strict=False)]

    def _check(self, ok: Value, subject: int, index: Sequence[Value], shape: Sequence[Value]) -> None:
        if self.mode == "raise" and ok is not TRUE:
            self.emit("check", None, ok, *index, *shape[: len(index)], attribute=("index", subject))

    def array_cell(
        self, data: Value, shape: list[Value], strides: list[Value], size: int, given: list[Value],
        access: Access, is_sole: bool,
    ) -> ArrayCell:  # fmt: skip
        """Without `strides` the array is in C order. Axes past the given index are an element's own."""
        index = [self.emit("index", i64, value, attribute=_ARRAY_AXIS) for value in given]
        ok = self.all(self._inside(index, shape))
        self._check(ok, access.subject, index, shape)
        if not strides:
            strides = [constant(size)]
            for extent in reversed(shape[1:]):
                strides.insert(0, self.scaled(extent, strides[0]))
        return self._stepped(ArrayCell(data, constant(0), ok, [], strides, access, is_sole), index)

    def _stepped(self, cell: ArrayCell, steps: Sequence[Value]) -> ArrayCell:
        offset = cell.offset
        for step, stride in zip(steps, cell.strides[len(cell.at) :], strict=False):
            offset = self.emit("add", i64, offset, self.scaled(step, stride))
        return cell._replace(offset=offset, at=[*cell.at, *steps])

    def entry_of(self, cell: ArrayCell, inner: Sequence[int]) -> ArrayCell:
        return self._stepped(cell, [constant(step) for step in inner])

    def picked(
        self, cell: TreeCell | ArrayCell, ok: Value, indices: list[Value], picking: Picking
    ) -> TreeCell | ArrayCell:
        start, steps = picking
        moves = [
            [(index, delta[axis]) for index, (delta, _) in zip(indices, steps, strict=True)]
            for axis in range(len(start))
        ]
        if isinstance(cell, TreeCell):
            return cell._replace(pick=Pick(self.sum(moves[0]), ok))
        return self._stepped(cell._replace(ok=self.both(cell.ok, ok)), list(map(self.sum, moves, start)))

    def tree_cell(
        self, tree: Value, node: Structure, given: list[Value], offset: tuple[int, ...],
        frozen: tuple[int, ...], is_sole: bool,
    ) -> TreeCell:  # fmt: skip
        shape, offset = node.level.shape, offset or (0,) * len(given)
        wide, index = [], []
        for value, start, extent in zip(given, offset, shape, strict=True):
            wide.append(self.emit("index", i64, value, attribute=(start, start + extent - 1)))
            index.append(self.emit("sub", i64, wide[-1], constant(start)) if start else wide[-1])
        extents = [constant(extent) for extent in shape]
        inside = self._inside(index, extents)
        ok = self.all(inside)
        self._check(ok, node.subject, wide, extents)
        return TreeCell(tree, node, index, inside, ok, wide, frozen, is_sole)

    def _terms(self, cell: TreeCell) -> list[_Term]:
        return [_Term(self, value) for value in cell.at]

    def _within(self, ancestor: Level, cell: TreeCell) -> list[Value]:
        return [_plain(term) for term in cell.node.level.within(ancestor, self._terms(cell))]

    def _block(self, code: str, cell: TreeCell, allowed: Value = TRUE) -> tuple[Value, Value]:
        """The cell's block, and the part of its bounds check that finding the block does not cover.

        The block's guard is made from the block's own coordinates, so that all its cells share it. An
        offset wraps within its block only along the axes that have several blocks.
        """
        level = cell.node.level
        holder = level.holder
        if holder.is_root:
            return cell.tree, cell.ok
        at = self._within(holder, cell)
        if holder.kind.is_list:
            at[-1] = self.emit("chunk", i64, at[-1], attribute=holder.chunk)
            guard, rest = cell.ok, TRUE
        else:
            guard = self.all(self._inside(at, [constant(extent) for extent in holder.shape]))
            split = {axis for axis, extent in zip(holder.axes, holder.shape, strict=True) if extent > 1}
            pairs = zip(level.axes, cell.inside, strict=True)
            rest = self.all([ok for axis, ok in pairs if axis not in split])
        if code == "activate":
            guard = self.all([guard, rest, allowed])
        block = self.emit(code, i64, cell.tree, guard, *at, attribute=cell.node._replace(level=holder))
        block.is_nullable = code == "activate" or holder.kind.is_list
        return block, rest

    def on(self, code: str, dtype: DataType | None, cell: TreeCell, level: Level) -> Value:
        """A structural statement on `level` at the cell's index."""
        return self.emit(code, dtype, cell.tree, cell.ok, *cell.at, attribute=cell.node._replace(level=level))

    def open(self, cell: TreeCell) -> tuple[Value, Value]:
        """The block of a cell that is about to be written, and the guard for the write."""
        level = cell.node.level
        allowed = (
            self._require_active(cell, level.layout.levels[cell.frozen[-1]].anchor) if cell.frozen else TRUE
        )
        allowed = self.both(allowed, cell.pick.ok) if cell.pick else allowed
        ok = self.both(cell.ok, allowed)
        if cell.is_frozen_whole:
            return self._existing(cell), ok
        block, _ = self._block("activate", cell, allowed)
        if level.anchor.kind.marks_cells:
            exists = TRUE if block is cell.tree else self.emit("ne", u1, block, constant(0))
            self.on("mark", None, cell._replace(ok=self.both(ok, exists)), level)
        return block, ok

    def _existing(self, cell: TreeCell) -> Value:
        """A cell's block for writing, or null. Another thread may have deactivated it since it was tested."""
        block, level = self._block("lookup", cell)[0], cell.node.level
        if level.holder.kind.has_blocks:
            blank = self.emit("add", i64, cell.tree, constant(level.holder.blank))
            block = self.emit("select", i64, self.emit("eq", u1, block, blank), constant(0), block)
            block.is_nullable = True
        return block

    def activity(self, tree: Value, node: Structure, ok: Value, at: list[Value]) -> Value:
        """What `is_active` gives, where nothing activates meanwhile. The level's anchor is no list."""
        anchor = node.level.anchor
        at = self._within(anchor, TreeCell(tree, node, at, [], ok, at, (), True))
        inside = self._inside(at, [constant(extent) for extent in anchor.shape])
        cell = TreeCell(tree, node._replace(level=anchor), at, inside, ok, at, (), True)
        block, guard = self._block("lookup", cell)
        if anchor.kind.marks_cells:
            position, (extent, margin) = anchor.position(self._terms(cell)), _surroundings(anchor.holder)
            start = anchor.offset_in_block(self._terms(cell)) - position * anchor.cell_size - anchor.header
            about = Access(STRUCTURE, node.group, None, 0, -1, node.is_checked)
            about = about._replace(is_settled=node.is_settled, extent=extent, margin=margin)
            byte = self.emit("load", u8, block, _plain(start + position // 8), guard, attribute=about)
            bit = self.emit("cast", i32, _plain(position - position // 8 * 8))
            lowest = self.emit(
                "and", i32, self.emit("shr", i32, self.emit("cast", i32, byte), bit), constant(1, i32)
            )
            return self.emit("cast", i64, lowest)
        blanks = () if anchor.is_root else sorted({anchor.blank, anchor.layout.zeros})
        tests = [self.emit("ne", u1, block, self.sum([(tree, 1)], blank)) for blank in blanks]
        return self.emit("cast", i64, self.all([guard, *tests]))

    def _require_active(self, cell: TreeCell, anchor: Level) -> Value:
        above = cell._replace(at=self._within(anchor, cell))
        is_active = self.emit("ne", u1, self.on("is_active", i64, above, anchor), constant(0))
        is_fine = self.emit("or", u1, is_active, self.negate(cell.ok))
        self.emit("check", None, is_fine, *cell.given, attribute=("inactive", cell.node.subject))
        return is_active

    def access(
        self, code: str, cell: TreeCell | ArrayCell, dtype: DataType | None, place: int, at: int,
        operator: str = "", value: Value | None = None,
    ) -> Value:  # fmt: skip
        step = None
        if isinstance(cell, ArrayCell):
            block, offset, guard, access = cell.data, cell.offset, cell.ok, cell.access
        else:
            node = cell.node
            block, guard = self._block("lookup", cell) if code == "load" else self.open(cell)
            offset = _plain(node.level.offset_in_block(self._terms(cell)))
            is_frozen = bool(cell.frozen) and not cell.is_frozen_whole and code != "load"
            identity, (extent, margin) = None if is_frozen else node.operand, _surroundings(node.level.holder)
            access = Access((node.group,), node.group, identity, 0, node.subject, node.is_checked)
            access = access._replace(extent=extent, margin=margin, slab=node.level.slab)
            if cell.pick:
                offset = self.sum([(offset, 1), (cell.pick.step, (dtype or cast(Value, value).dtype).size)])
                guard = self.both(guard, cell.pick.ok) if code == "load" else guard
                # An entry past the end of a matrix's row must not have the index of one in the next row.
                is_outside = self.emit("cast", i64, self.negate(cell.pick.ok))
                step = self.sum([(cell.pick.step, 1), (is_outside, 1 << 40)])
        where = [block, offset, guard, *cell.at]
        found = self._touch_memory(code, dtype, where, access, cell.is_sole, place, at, operator, value, step)
        return self._past_end(cell, place, found) if code == "load" and isinstance(cell, TreeCell) else found

    def _past_end(self, cell: TreeCell, place: int, loaded: Value) -> Value:
        """What a read gives. A list has no blank chunk, so past its end it is given its background here."""
        level, dtype = cell.node.level, loaded.dtype
        if not (level.holder.kind.is_list and level.has_background):
            return loaded
        layout = level.layout
        background = constant(layout.backgrounds.get(place, 0), dtype)
        for other in level.places if cell.pick else ():
            if cell.pick and other > place and layout.places[other].dtype is dtype:
                is_picked = self.emit("eq", u1, cell.pick.step, constant(other - place))
                own = constant(layout.backgrounds.get(other, 0), dtype)
                background = self.emit("select", dtype, is_picked, own, background)
        is_past = self.emit("eq", u1, self.on("is_active", i64, cell, level), constant(0))
        is_past = self.all([is_past, cell.ok, cell.pick.ok if cell.pick else TRUE])
        return self.emit("select", dtype, is_past, background, loaded)

    def _touch_memory(
        self, code: str, dtype: DataType | None, args: list[Value], access: Access, is_sole: bool, place: int,
        at: int, operator: str, value: Value | None, step: Value | None = None,
    ) -> Value:  # fmt: skip
        if (first := self.runs_of_places.get((access.group, place))) is not None:
            args, place = [*args, self.sum([(step, 1)] if step else [], place - first)], first
        identity = None if access.identity is None else (access.identity, place)
        space = (access.group, place) if is_sole else access.space
        access = access._replace(space=space, identity=identity, at=at, operator=operator)
        return self.emit(code, dtype, *args, *filter(None, [value]), attribute=access)

    def append(self, above: TreeCell, level: Level, places: Sequence[int], values: Sequence[Value]) -> Value:
        """The new element's index, or the list's capacity if nothing could be appended."""
        node = above.node._replace(level=level)
        index = self.on("append", i64, above, level)
        has_room = self.emit("ne", u1, index, constant(-1))
        self.emit(
            "check", None, has_room, constant(level.count), *above.given, attribute=("full", node.subject)
        )
        ok = self.both(above.ok, self.emit("ge", u1, index, constant(0)))
        cell = above._replace(node=node, at=[*above.at, index], ok=ok)
        block, _ = self._block("activate", cell)
        offset = self.emit("mul", i64, index, constant(level.cell_size))
        access = Access((node.group,), node.group, None, 0, node.subject, node.is_checked)
        for number, value in zip(places, values, strict=True):
            at = level.layout.places[number].offset
            self._touch_memory(
                "store", None, [block, offset, ok, *cell.at], access, cell.is_sole, number, at, "", value
            )
        return self.emit("select", i64, ok, index, constant(level.count))

    def given_active(self, tree: Value, node: Structure, args: list[Value]) -> None:
        """State that a struct-for found this cell active. For a list, the start of its run comes last."""
        level = node.level
        index = args[: len(level.shape)]
        cell = TreeCell(tree, node, index, [TRUE] * len(index), TRUE, index, (), True)
        if level.holder.kind.is_list:
            ends = self._within(level.holder, cell)[-1], args[-1]
            self.emit(
                "same", None, *[self.emit("chunk", i64, at, attribute=level.holder.chunk) for at in ends]
            )
        block = tree if level.holder.is_root else self._block("lookup", cell)[0]
        self.emit("given", None, block, *index, attribute=node)
