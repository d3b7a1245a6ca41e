"""Finding blocks in lanes: once for each run of lanes with the same operands, in the order of the lanes.

Neighbouring iterations mostly want the same one or two blocks, and an activation is then paid for like a
lookup. No run waits for the one before, so lanes that all differ cost little more than scalar code.
"""

from __future__ import annotations

from sparsefield.dtypes import i32, i64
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
        arrays, repeats = {}, self.everywhere
        for arg, dtype in keys.items():
            vector = self.vector(arg, dtype)
            earlier = self.shuffle(self.kind(dtype), vector, "poison", [0, *range(self.width - 1)])
            repeats = self.both(repeats, self.arithmetic("eq", dtype, vector, earlier))
            arrays[arg] = self._spill(vector, dtype)
        on = self.bits(self.mask)
        follows = self.put(f"and i64 {self.bits(repeats)}, {self.put(f'shl i64 {on}, 1')}")
        starts, outer = self.put(f"and i64 {on}, {self.put(f'xor i64 {follows}, -1')}"), host.fetchers
        self.write(result, i64, "zeroinitializer")
        with self._each_lane(starts) as lane:
            host.fetchers = {
                arg: scalars.convert(host, self._take(arrays[arg], dtype, lane), dtype, arg.dtype).__str__
                for arg, dtype in keys.items()
            }
            host.lower(statement)
            found = self.splat(host.use(result), i64)
            self.write(result, i64, self.select(self.first_lanes(lane), i64, self.read(result, i64), found))
        host.fetchers = outer
        self.define(result, self.read(result, i64))
