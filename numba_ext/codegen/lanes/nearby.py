"""Lookups whose blocks, for all lanes, lie within two of each other along every axis.

That is usual under a stencil when particles are visited block by block. The tree is then walked once for each
block of that box, and every lane chooses among them. Otherwise each lane walks it for itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial, reduce

from sparsefield.dtypes import i32, i64, u32
from sparsefield.numba_ext.codegen import scalars
from sparsefield.numba_ext.codegen.lanes.batches import Batches
from sparsefield.numba_ext.ir.lanes import may_be_near
from sparsefield.numba_ext.ir.statements import Statement, Value, constant
from sparsefield.routines import cells


class Nearby(Batches):
    def _least(self, coordinates: Sequence[Value]) -> str:
        least = reduce(
            lambda a, b: self.arithmetic("min", i32, a, b), map(partial(self.vector, dtype=i32), coordinates)
        )
        least = self.select(self.mask, i32, least, self.vector(constant(i32.max, i32)))
        return self.host.call(f"llvm.vector.reduce.smin.v{self.width}i32", "i32", (self.kind(i32), least))

    def _from_box(
        self, lookups: list[Statement], corner: list[str], steps: list[dict[Value, str]]
    ) -> list[str]:
        host, level, sides = self.host, lookups[0].node.level, []
        for least, extent in zip(corner, level.shape, strict=True):
            low = scalars.convert(host, least, i32, i64)
            sides.append(
                (low, scalars.arithmetic(host, "min", i64, [self.put(f"add i64 {low}, 1"), str(extent - 1)]))
            )
        tree = host.use(lookups[0].args[0])
        box = [
            self.splat(host.routine(cells.find, level, tree, *at), i64) for at in itertools.product(*sides)
        ]
        found = []
        for lookup in lookups:
            blocks = box
            for coordinate, step in zip(lookup.args[2:], steps, strict=True):
                is_low, half = (
                    self.arithmetic("eq", i32, step[coordinate], "zeroinitializer"),
                    len(blocks) // 2,
                )
                blocks = [
                    self.select(is_low, i64, *pair) for pair in zip(blocks[:half], blocks[half:], strict=True)
                ]
            found += blocks
        return found

    def batch(self, statements: list[Statement]) -> set[int]:
        are_used = all(statement.result in self.users for statement in statements)
        if not (are_used and may_be_near(statements)) or self.lanes.differs(statements[0].args[0]):
            return super().batch(statements)
        host, axes = (
            self.host,
            [list(dict.fromkeys(axis)) for axis in zip(*[s.args[2:] for s in statements], strict=True)],
        )
        corner = list(map(self._least, axes))
        steps = [
            {
                value: self.arithmetic("sub", i32, self.vector(value, i32), self.splat(least, i32))
                for value in axis
            }
            for axis, least in zip(axes, corner, strict=True)
        ]
        spread = reduce(
            lambda a, b: self.arithmetic("or", i32, a, b), [name for step in steps for name in step.values()]
        )
        is_far = self.both(self.mask, self.arithmetic("gt", u32, spread, self.vector(constant(1, i32))))
        near, far, after = (host.name("b") for _ in range(3))
        host.do(f"br i1 {self.any(is_far)}, label %{far}, label %{near}")
        host.begin(near)
        chosen, last_near = self._from_box(statements, corner, steps), host.block
        host.do(f"br label %{after}")
        host.begin(far)
        known, self.known = self.known, self.known.new_child()
        super().batch(statements)
        walked, last_far = [self.vector(lookup.result) for lookup in statements], host.block
        self.known = known
        host.fall_into(after)
        for lookup, a, b in zip(statements, chosen, walked, strict=True):
            self.define(
                lookup.result, self.put(f"phi {self.kind(i64)} [{a}, %{last_near}], [{b}, %{last_far}]")
            )
        return set()
