"""Members of small cells that lie evenly spaced from lane to lane: one long vector, and shuffles.

Only the bytes from the first member of the lowest cell to the last of the highest are touched. A store leaves
the scalars between the members alone.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from sparsefield.dtypes import DataType
from sparsefield.numba_ext.codegen.lanes.accesses import Accesses, stored_as
from sparsefield.numba_ext.codegen.lanes.rows import joined
from sparsefield.numba_ext.codegen.module import type_of
from sparsefield.numba_ext.ir.lanes import cells_in, displacement, dtype_moved
from sparsefield.numba_ext.ir.statements import Statement


class _Long(NamedTuple):
    """A vector in memory. `places` has, for each access, where its lanes are in it."""

    pointer: str
    dtype: DataType
    length: int
    places: dict[Statement, list[int]]

    @property
    def kind(self) -> str:
        return type_of(self.dtype, self.length)

    @property
    def operand(self) -> str:
        return f"ptr {self.pointer}, align {self.dtype.size}"


class Spaced(Accesses):
    def _long(self, model: Statement, members: list[Statement], spacing: int) -> _Long:
        dtype = stored_as(dtype_moved(model))
        starts = {s: (displacement(s) - displacement(model)) // dtype.size for s in members}
        lowest = min(starts.values()) + min(spacing * (self.width - 1), 0)
        places = {s: [at + lane * spacing - lowest for lane in range(self.width)] for s, at in starts.items()}
        pointer = self._step(self._first(model), lowest * dtype.size)
        return _Long(pointer, dtype, max(map(max, places.values())) + 1, places)

    def _move_masked(self, code: str, long: _Long, mask: str, value: str) -> str:
        lanes = {place: lane for own in long.places.values() for lane, place in enumerate(own)}
        positions = [lanes.get(place, self.width) for place in range(long.length)]
        spread = self.shuffle(self.truths, mask, "zeroinitializer", positions)
        return self._masked(code, long.dtype, long.pointer, spread, value, long.length)

    def _load_long(self, long: _Long, active: str) -> str:
        def whole() -> str:
            return self.put(f"load {long.kind}, {long.operand}")

        return self.if_all(
            active, long.kind, whole, lambda: self._move_masked("load", long, active, "zeroinitializer")
        )

    def _store_long(self, long: _Long, mask: str) -> None:
        columns = [self._to_store(store, long.dtype) for store in long.places]
        count = 1 << (len(columns) - 1).bit_length()
        both = joined(self, long.dtype, columns + ["poison"] * (count - len(columns)), self.width)
        origins = {place: k for k, place in enumerate(place for own in long.places.values() for place in own)}
        positions = [origins.get(place, 0) for place in range(long.length)]
        whole = self.shuffle(type_of(long.dtype, count * self.width), both, "poison", positions)
        if len(origins) == long.length and mask == self.everywhere:
            self.host.do(f"store {long.kind} {whole}, {long.operand}")
        else:
            self._move_masked("store", long, mask, whole)

    def move_spaced(self, accesses: list[Statement], spacing: int) -> None:
        """Where that would take a mask, and the processor's masked moves are slow, they go as rows."""
        model, allowed = accesses[0], self._allowed(accesses[0])
        size, active = dtype_moved(model).size, self.both(self.mask, allowed)
        has_masks = self.host.target.vector_bits() > 256
        if model.code == "store":
            long = self._long(model, accesses, spacing)
            if not has_masks and len(accesses) * self.width < long.length:
                return self.move_rows(accesses)
            masked = (
                partial(self._store_long, long, active) if has_masks else partial(self.move_rows, accesses)
            )
            self.if_all(active, "", partial(self._store_long, long, self.everywhere), masked)
            return
        if allowed == self.everywhere and abs(spacing) * size * self.width <= model.access.margin:
            active = allowed
        if active != self.everywhere and not has_masks:
            return self.move_rows(accesses)
        for members in cells_in(accesses, abs(spacing) * size):
            whole = self._load_long(long := self._long(model, members, spacing), active)
            for load, own in long.places.items():
                self._loaded(load, self.shuffle(long.kind, whole, "poison", own), long.dtype, allowed)
