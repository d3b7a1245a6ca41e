"""Lookups whose blocks, for all lanes, lie within two of each other along every axis.

That is usual under a stencil when particles are visited block by block. The tree is then walked once for each
block of that box, and every lane chooses among them. Otherwise each lane walks it for itself. A box serves
later stencils and rounds too, unless the loop may change which blocks there are.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

from sparsefield.dtypes import i32, i64, u32
from sparsefield.numba_ext.codegen import scalars
from sparsefield.numba_ext.codegen.lanes.batches import Batches
from sparsefield.numba_ext.ir.lanes import Batch, Lanes, may_be_near
from sparsefield.numba_ext.ir.statements import Statement, Value, constant
from sparsefield.routines import cells

if TYPE_CHECKING:
    from sparsefield.numba_ext.codegen.lowering import Lowering

# No coordinate of an unguarded lookup lies near this.
_NOWHERE = -2


class _Box(NamedTuple):
    """Places on the stack for its least coordinates and for its blocks."""

    corner: list[str]
    blocks: list[str]
    lasts: bool


def _key(lookup: Statement) -> Hashable:
    return lookup.args[0], lookup.node.level


class Nearby(Batches):
    def __init__(self, host: Lowering, lanes: Lanes, loop: Statement) -> None:
        super().__init__(host, lanes, loop)
        self.boxes: dict[Hashable, _Box] = {}
        for step in (step for steps in lanes.steps.values() for step in steps if isinstance(step, Batch)):
            if self._may_share_box(step.statements) and _key(first := step.statements[0]) not in self.boxes:
                node, axes = first.node, len(first.args[2:])
                may_change = loop.effects.clears(node.group) or node.group in loop.effects.activates
                corner = [host.allocate("i32") for _ in range(axes)]
                for place in corner:
                    host.do(f"store i32 {_NOWHERE}, ptr {place}")
                blocks = [host.allocate("i64") for _ in range(1 << axes)]
                self.boxes[_key(first)] = _Box(corner, blocks, not may_change)

    def _may_share_box(self, statements: list[Statement]) -> bool:
        are_used = all(statement.result in self.users for statement in statements)
        return are_used and may_be_near(statements) and not self.lanes.differs(statements[0].args[0])

    def _least(self, coordinates: Sequence[Value]) -> str:
        least = reduce(partial(self.arithmetic, "min", i32), [self.vector(c, i32) for c in coordinates])
        least = self.select(self.mask, i32, least, self.vector(constant(i32.max, i32)))
        return self.host.call(f"llvm.vector.reduce.smin.v{self.width}i32", "i32", (self.kind(i32), least))

    def _corner(self, box: _Box) -> list[str]:
        return [self.put(f"load i32, ptr {place}") for place in box.corner]

    def _is_outside(self, axes: list[list[Value]], corner: list[str]) -> str:
        steps = [
            self.arithmetic("sub", i32, self.vector(value, i32), self.splat(least, i32))
            for axis, least in zip(axes, corner, strict=True)
            for value in axis
        ]
        spread = reduce(partial(self.arithmetic, "or", i32), steps)
        return self.any(
            self.both(self.mask, self.arithmetic("gt", u32, spread, self.vector(constant(1, i32))))
        )

    def _move(self, box: _Box, lookup: Statement, corner: list[str]) -> None:
        host, level, sides = self.host, lookup.node.level, []
        for least, extent, place in zip(corner, level.shape, box.corner, strict=True):
            host.do(f"store i32 {least}, ptr {place}")
            low = scalars.convert(host, least, i32, i64)
            high = scalars.arithmetic(host, "min", i64, [self.put(f"add i64 {low}, 1"), str(extent - 1)])
            sides.append((low, high))
        for at, place in zip(itertools.product(*sides), box.blocks, strict=True):
            host.do(
                f"store i64 {host.routine(cells.find, level, host.use(lookup.args[0]), *at)}, ptr {place}"
            )

    def _choose(self, box: _Box, lookups: list[Statement]) -> None:
        corner = [self.splat(least, i32) for least in self._corner(box)]
        whole = [self.splat(self.put(f"load i64, ptr {place}"), i64) for place in box.blocks]
        for lookup in lookups:
            blocks = whole
            for coordinate, least in zip(lookup.args[2:], corner, strict=True):
                is_low, half = (
                    self.arithmetic("eq", i32, self.vector(coordinate, i32), least),
                    len(blocks) // 2,
                )
                blocks = [
                    self.select(is_low, i64, *pair) for pair in zip(blocks[:half], blocks[half:], strict=True)
                ]
            self.define(lookup.result, blocks[0])

    def batch(self, statements: list[Statement]) -> set[int]:
        if not self._may_share_box(statements):
            return super().batch(statements)
        host, box = self.host, self.boxes[_key(statements[0])]
        axes = [list(dict.fromkeys(axis)) for axis in zip(*[s.args[2:] for s in statements], strict=True)]
        stale, move, after = (host.name("b") for _ in range(3))
        has_left, before = self._is_outside(axes, self._corner(box)), host.block
        host.do(f"br i1 {has_left if box.lasts else 'true'}, label %{stale}, label %{after}")
        host.begin(stale)
        corner = list(map(self._least, axes))
        host.do(f"br i1 {self._is_outside(axes, corner)}, label %{after}, label %{move}")
        host.begin(move)
        self._move(box, statements[0], corner)
        moved = host.block
        host.fall_into(after)
        is_near = self.put(f"phi i1 [true, %{before}], [false, %{stale}], [true, %{moved}]")
        walk = partial(super().batch, statements)
        self.either(is_near, partial(self._choose, box, statements), walk, [s.result for s in statements])
        return set()
