"""The cells that hold the derivatives of a program's cells: in a `grad` or a `dual`."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from sparsefield.ad.transform.accesses import Access, level_of, locator
from sparsefield.ad.transform.copying import special
from sparsefield.ad.transform.graph import Body, Node, Value, add, apply, cast, into, make
from sparsefield.dtypes import DataType, i32, i64
from sparsefield.fields.component import components_of
from sparsefield.frontend.arrays import Array
from sparsefield.tracing.buffers import Buffer
from sparsefield.tracing.program import Program, writing
from sparsefield.values.parameters import tree_operand


class Partner(NamedTuple):
    """`value` is what the access writes. `original` is the cell itself, if it may be inactive."""

    cell: Value
    where: tuple[int, int]
    dtype: DataType
    value: Value
    original: Value | None
    # Whether the tape has made room for the gradients of cells that are no longer active.
    is_revived: Value | None = None

    def load(self) -> Value:
        return make("load", self.dtype, self.cell, attribute=self.where)

    def store(self, value: Value) -> None:
        add("store", [self.cell, cast(value, self.dtype)], self.where)

    def update(self, operator: str, value: Value) -> Value:
        return make(
            "atomic", self.dtype, self.cell, cast(value, self.dtype), attribute=(*self.where, operator)
        )

    @contextmanager
    def if_active(self) -> Iterator[None]:
        """An inactive cell is the constant 0, and writing its gradient must not activate it."""
        if self.original is None:
            yield
            return
        is_active = apply("ne", make("is_active", i32, self.original), 0)
        is_active = is_active if self.is_revived is None else apply("or", self.is_revived, is_active)
        with into(add("if", [is_active], bodies=[Body(), Body()]).bodies[0]):
            yield


class Partners:
    """Adds their operands to `program`. `arrays` has the partner of each array operand that has one.

    With `only`, just the accesses of those origins have any. A tape may undo deactivations in the operands
    that it `revives`.
    """

    def __init__(
        self,
        program: Program,
        kind: str,
        arrays: dict[int, Buffer],
        only: Container[int] | None = None,
        revives: bool = False,
    ) -> None:
        self.program, self.kind, self.arrays = program, kind, {}
        self.owners, self.only, self.revives = list(program.owners), only, revives
        self._held = cache(lambda operand: components_of(self.owners[operand]))
        with writing(program):
            for operand, buffer in arrays.items():
                is_modest = program.operands[operand][-1] and buffer.is_modest
                array = Array(buffer, _record_type(buffer), is_captured=False, is_modest=is_modest)
                self.arrays[operand] = array.operand

    def component(self, operand: int, place: int) -> Any:
        return (held := self._held(operand)[place]) and held.placed_partner(self.kind)

    def is_revived(self, operand: int) -> Value | None:
        """A word of the launch says so. None if the tree has no derivative, or there is no tape."""
        if self.revives and any(self.component(operand, k) for k in range(len(self._held(operand)))):
            return apply("ne", special(("revived", operand)), 0)
        return None

    def exists(self, access: Access) -> bool:
        if self.only is not None and access.node.origin not in self.only:
            return False
        if self.program.operands[access.operand][0] == "tree":
            return self.component(access.operand, access.place) is not None
        node = access.node
        return access.operand in self.arrays and (node.results or node.args[1:])[0].dtype.is_float

    def of(self, node: Node, copy: Callable[[Value], Value]) -> Iterator[Partner]:
        """One for each scalar with a derivative that an access touches."""
        if self.only is not None and node.origin not in self.only:
            return
        cell, entry = locator(node)
        index, value = [copy(arg) for arg in cell.args], (node.args[1:] or node.results)[0]
        if node.code == "append":
            for place, value in zip(node.attribute[1], node.args[1:], strict=True):
                yield from self._in_tree(cell, place, index, value, copy(node.results[0]))
        elif cell.code == "cell":
            yield from self._in_tree(cell, node.attribute[0], index, value)
        elif cell.attribute[0] in self.arrays and value.dtype.is_float:
            found = make(
                "element", i64, *index, attribute=(self.arrays[cell.attribute[0]], *cell.attribute[1:])
            )
            found = make("entry", i64, found, attribute=entry) if entry else found
            yield Partner(found, node.attribute[:2], value.dtype, value, None)

    def _in_tree(
        self, cell: Node, number: int, index: list[Value], value: Value, appended: Value | None = None
    ) -> Iterator[Partner]:
        operand, level, offset, subject, _ = cell.attribute
        if (component := self.component(operand, number)) is None:
            return
        tree, place = component.resolve()
        with writing(self.program):
            own = tree_operand(tree)[0]
        original = None
        if appended:
            index, offset = [*index, appended], offset and (*offset, 0)
        elif not level_of(self.program, operand, level).anchor.is_root:
            original = make("cell", i64, *index, attribute=(operand, level, offset, subject, ()))
        found = make("cell", i64, *index, attribute=(own, place.level.number, offset, subject, ()))
        where, is_revived = (
            (component.node.declaration.number, place.offset),
            original and self.is_revived(operand),
        )
        yield Partner(found, where, place.dtype, value, original, is_revived)


def _record_type(buffer: Buffer) -> Any:
    """Only the operand is wanted of an `Array`, so any type will do for records."""
    return i64 if buffer.dtype.fields else None
