"""Gathers whose lanes read near each other: a few whole vectors are loaded, and each lane picks its scalar.

That takes AVX-512. The vectors begin at a cell that is read, or at the start of a table. They end within a
field's margin, or for an array within the same page.
"""

from __future__ import annotations

from functools import partial, reduce
from typing import NamedTuple

from sparsefield.dtypes import i32, i64, u32, u64
from sparsefield.numba_ext.codegen import scalars
from sparsefield.numba_ext.codegen.lanes.accesses import Accesses
from sparsefield.numba_ext.codegen.lanes.rows import joined
from sparsefield.numba_ext.codegen.lanes.values import Values
from sparsefield.numba_ext.ir.lanes import CLUSTER, Cluster, Lanes, displacement
from sparsefield.numba_ext.ir.statements import Statement, constant
from sparsefield.routines.offsets import HEADER

_PAGE = 4096


class _Part(NamedTuple):
    """Of a register's worth of lanes: where each load's vectors begin, and each lane's scalar in them."""

    starts: list[str]
    places: str


class Clustered(Accesses):
    def _part(
        self, loads: list[Statement], cluster: Cluster, active: str, first: int
    ) -> tuple[_Part, list[str]]:
        """Also gives what must hold for it to serve. Lanes past the round's last repeat its first."""
        model, about, size = loads[0], loads[0].access, loads[0].result.dtype.size
        part, dtype = Values(self.host, Lanes(64 // size)), u32 if about.has_small_offsets else u64
        own = [(first + lane) % self.width for lane in range(part.width)]
        signed, kind = i32 if dtype is u32 else i64, part.kind(dtype)
        offsets = self.shuffle(self.kind(dtype), self.vector(model.args[1], signed), "poison", own)
        are_on, begin = self.shuffle(self.truths, active, "poison", own), str(HEADER - about.at)
        if not cluster.is_table:
            read = part.select(are_on, dtype, offsets, part.vector(constant(-1, signed)))
            begin = self.host.call(
                f"llvm.vector.reduce.umin.v{part.width}i{dtype.bits}", f"i{dtype.bits}", (kind, read)
            )
        steps = part.arithmetic("sub", dtype, offsets, part.splat(begin, dtype))
        is_far = part.arithmetic("ge", dtype, steps, part.vector(constant(cluster.pairs * CLUSTER, dtype)))
        begin = scalars.convert(self.host, begin, signed, i64)
        origin, tests = (
            self._step(self._base(model), begin),
            [self.put(f"icmp eq i64 {part.bits(part.both(are_on, is_far))}, 0")],
        )
        starts = [self._step(origin, about.at + displacement(load) - displacement(model)) for load in loads]
        for start in () if about.margin else starts:
            within = self.put(f"and i64 {self.put(f'ptrtoint ptr {start} to i64')}, {_PAGE - 1}")
            tests += [self.put(f"icmp ule i64 {within}, {_PAGE - cluster.pairs * CLUSTER}"), part.any(are_on)]
        places = part.arithmetic("lshr", dtype, steps, part.vector(constant(size.bit_length() - 1, dtype)))
        return _Part(starts, part.convert(places, dtype, i32 if size == 4 else i64)), tests

    def _picked(self, load: Statement, start: str, places: str, pairs: int) -> str:
        size, tag = load.result.dtype.size, self.host.module.alias_tag(load.access.space)
        part, word, found = Values(self.host, Lanes(64 // size)), i32 if size == 4 else i64, ""
        kind, name = part.kind(word), f"llvm.x86.avx512.vpermi2var.{'d' if size == 4 else 'q'}.512"
        for pair in range(pairs):
            halves = [self._step(start, pair * CLUSTER + half) for half in (0, CLUSTER // 2)]
            low, high = (self.put(f"load {kind}, ptr {at}, align {size}{tag}") for at in halves)
            words = self.host.call(name, kind, (kind, low), (kind, places), (kind, high))
            is_here = part.arithmetic("ge", word, places, part.vector(constant(pair * CLUSTER // size, word)))
            found = part.select(is_here, word, words, found) if pair else words
        return found if part.width <= self.width else self.shuffle(kind, found, "poison", range(self.width))

    def move_clustered(self, loads: list[Statement], cluster: Cluster) -> None:
        allowed, size = self._allowed(loads[0]), loads[0].result.dtype.size
        active, word, length = self.both(self.mask, allowed), i32 if size == 4 else i64, 64 // size
        parts = [self._part(loads, cluster, active, first) for first in range(0, self.width, length)]

        def pick() -> None:
            for k, load in enumerate(loads):
                pieces = [self._picked(load, part.starts[k], part.places, cluster.pairs) for part, _ in parts]
                self._loaded(load, joined(self, word, pieces, length), word, allowed)

        if cluster.is_table:
            return pick()
        holds = reduce(
            lambda a, b: self.put(f"and i1 {a}, {b}"), [test for _, tests in parts for test in tests]
        )
        self.either(holds, pick, partial(self.move_rows, loads), [load.result for load in loads])
