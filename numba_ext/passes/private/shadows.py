"""Send a stencil's private adds to shadows of whole blocks, which are found once for each block.

Sound as `scatter` is. It applies to all of a loop's private adds or to none, since the two kinds of shadow
stop adding in place at different times. A shadow is used only until a few more have been asked for.
"""

from __future__ import annotations

from sparsefield.dtypes import DataType, i64
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.statements import Statement, Value
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.costs import table
from sparsefield.routines import block_shadows

# So many for each of sixteen lanes fit in the ring twice over.
_MOST_OPEN = block_shadows.RING // 32


def _is_private(statement: Statement) -> bool:
    return statement.code == "atomic" and statement.access.method == "private"


class _Shadows:
    """Those that one body has open."""

    def __init__(self) -> None:
        self.writer, self.count = Writer([]), 0
        self.known: dict[tuple[Value, DataType], Value] = {}

    def forget(self) -> None:
        self.known, self.count = {}, 0

    def _leaves(self, block: Value) -> set[Value]:
        source = block.source
        is_choice = (
            source is not None and source.code == "select" and all(arg.source for arg in source.args[1:])
        )
        return self._leaves(source.args[1]) | self._leaves(source.args[2]) if is_choice else {block}

    def _of(self, block: Value, dtype: DataType, size: int) -> Value:
        if (block, dtype) not in self.known:
            if 1 < len(self._leaves(block)) <= _MOST_OPEN // 2:
                condition, *sides = block.source.args
                found = self.writer.emit(
                    "select", i64, condition, *[self._of(side, dtype, size) for side in sides]
                )
            else:
                found = self.writer.emit("shadow", i64, block, attribute=(dtype, size))
                self.count += 1
            self.known[block, dtype] = found
        return self.known[block, dtype]

    def redirect(self, add: Statement) -> None:
        block, dtype, size = add.args[0], add.args[-1].dtype, add.access.extent
        self.writer.site = add.site
        if (block, dtype) not in self.known:
            if self.count > _MOST_OPEN // 2:
                self.forget()
            self._of(block, dtype, size)
        add.args[0] = self.known[block, dtype]
        add.args[0].is_nullable |= block.is_nullable
        add.access = add.access._replace(method="shadowed")


def _shadow_in(body: list[Statement]) -> None:
    shadows = _Shadows()
    for statement in body:
        if statement.bodies and any(map(_is_private, walk([statement]))):
            shadows.forget()
            for inner in statement.bodies:
                _shadow_in(inner)
        elif _is_private(statement):
            shadows.redirect(statement)
        shadows.writer.out.append(statement)
    body[:] = shadows.writer.out


def shadow_blocks(loop: Statement) -> None:
    adds = list(filter(_is_private, walk(loop.bodies[0])))
    are_blocks = all(0 < add.access.extent == add.access.margin <= block_shadows.LARGEST for add in adds)
    if (
        len(adds) >= table.SHADOWED_ADDS
        and are_blocks
        and all(add.args[0].source.code != "parameter" for add in adds)
    ):
        _shadow_in(loop.bodies[0])
