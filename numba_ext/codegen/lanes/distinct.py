"""Finding blocks in lanes: once for each distinct set of operands, in the order of the lanes.

Neighbouring iterations mostly want the same one or two blocks, and an activation is then paid for like a
lookup.
"""

from __future__ import annotations

from sparsefield.dtypes import i32, i64, u1
from sparsefield.numba_ext.codegen import scalars
from sparsefield.numba_ext.codegen.lanes.batches import Batches
from sparsefield.numba_ext.ir.lanes import is_narrow
from sparsefield.numba_ext.ir.statements import Statement


class Distinct(Batches):
    def for_each_distinct(self, statement: Statement) -> None:
        host, result = self.host, statement.result
        keys = {
            arg: i32 if is_narrow(arg) else arg.dtype for arg in statement.args if self.lanes.differs(arg)
        }
        vectors = {arg: self.vector(arg, dtype) for arg, dtype in keys.items()}
        arrays = {arg: self._spill(vectors[arg], dtype) for arg, dtype in keys.items()}
        top, after = host.name("b"), host.name("b")
        self.write(statement, u1, self.mask)
        self.write(result, i64, "zeroinitializer")
        host.fall_into(top)
        same = rest = self.read(statement, u1)
        lane, outer = self.first_lane(self.bits(rest)), host.fetchers
        host.fetchers = {}
        for arg, dtype in keys.items():
            own = self._take(arrays[arg], dtype, lane)
            same = self.both(same, self.arithmetic("eq", dtype, vectors[arg], self.splat(own, dtype)))
            host.fetchers[arg] = scalars.convert(host, own, dtype, arg.dtype).__str__
        host.lower(statement)
        host.fetchers = outer
        self.write(
            result, i64, self.select(same, i64, self.splat(host.use(result), i64), self.read(result, i64))
        )
        self.write(statement, u1, rest := self.without(rest, same))
        host.do(f"br i1 {self.any(rest)}, label %{top}, label %{after}{host.module.loop_hints()}")
        host.begin(after)
        self.define(result, self.read(result, i64))
