"""Gathers whose lanes read near each other: a few whole vectors are loaded, and each lane picks its scalar.

That takes AVX-512. The vectors begin at a cell that is read, or at the start of a table. They end within a
field's margin. For an array they end within the same page, or are masked at its end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from sparsefield.dtypes import DataType, i32, i64, u1, u32, u64
from sparsefield.numba_ext.codegen import scalars
from sparsefield.numba_ext.codegen.lanes.accesses import Accesses
from sparsefield.numba_ext.codegen.lanes.rows import joined
from sparsefield.numba_ext.ir.lanes import CLUSTER, Cluster, Lanes, displacement
from sparsefield.numba_ext.ir.statements import Statement, constant
from sparsefield.routines.offsets import HEADER

_PAGE, _REGISTER = 4096, 64


class _Register(Accesses):
    """One register of lanes, from the `first` of a round. Those past its last repeat its first."""

    def take(self, whole: Accesses, first: int, name: str, dtype: DataType) -> str:
        lanes = [(first + lane) % whole.width for lane in range(self.width)]
        return self.shuffle(whole.kind(dtype), name, "poison", lanes)

    @property
    def word(self) -> DataType:
        return i32 if self.width == 16 else i64

    def vectors(self, load: Statement, start: str, pairs: int, size: str = "") -> list[str]:
        """With a `size`, only so many bytes are read."""
        found, kind, step = [], self.kind(self.word), self.word.size
        for at in range(0, pairs * CLUSTER, _REGISTER):
            place = self._step(start, at)
            if size:
                ends = self.numbers(range(at + step, at + step + _REGISTER, step))
                limit = self.splat(scalars.convert(self.host, size, i64, i32), i32)
                is_within = self.arithmetic("le", i32, ends, limit)
                found += [self._masked("load", self.word, place, is_within, "zeroinitializer")]
            else:
                tag = self.host.module.alias_tag(load.access.space)
                found += [self.put(f"load {kind}, ptr {place}, align {step}{tag}")]
        return found

    def picked(self, vectors: list[str], steps: str, dtype: DataType) -> str:
        """Each lane's scalar, which lies so many bytes into the vectors."""
        word, kind, found = self.word, self.kind(self.word), ""
        places = self.arithmetic(
            "lshr", dtype, steps, self.vector(constant(word.size.bit_length() - 1, dtype))
        )
        places = self.convert(places, dtype, word)
        name = f"llvm.x86.avx512.vpermi2var.{'d' if word is i32 else 'q'}.512"
        for pair, (low, high) in enumerate(zip(vectors[::2], vectors[1::2], strict=True)):
            words = self.host.call(name, kind, (kind, low), (kind, places), (kind, high))
            is_here = self.arithmetic("ge", word, places, self.vector(constant(2 * pair * self.width, word)))
            found = self.select(is_here, word, words, found) if pair else words
        return found


class Clustered(Accesses):
    def _define_picked(self, load: Statement, part: _Register, pieces: list[str], allowed: str) -> None:
        name = joined(self, part.word, pieces, part.width)
        if part.width > self.width:
            name = self.shuffle(part.kind(part.word), name, "poison", range(self.width))
        self._loaded(load, name, part.word, allowed)

    def _pick_from_table(self, loads: list[Statement], part: _Register, pairs: int, size: str) -> None:
        model, header = loads[0], 0 if size else HEADER
        vectors = part.vectors(model, self._step(self._base(model), header), pairs, size)
        offsets, allowed = self.vector(model.args[1], i32), self._allowed(model)
        for load in loads:
            gap = model.access.at + displacement(load) - displacement(model) - header
            steps = self.arithmetic("add", i32, offsets, self.vector(constant(gap, i32)))
            pieces = [part.take(self, first, steps, i32) for first in range(0, self.width, part.width)]
            self._define_picked(load, part, [part.picked(vectors, piece, u32) for piece in pieces], allowed)

    def _pick_nearby(
        self, loads: list[Statement], part: _Register, pairs: int
    ) -> tuple[str, Callable[[], None]]:
        """Gives whether all lanes are in reach, and what writes their picking."""
        model, about, allowed = loads[0], loads[0].access, self._allowed(loads[0])
        signed, dtype = (i32, u32) if about.has_small_offsets else (i64, u64)
        active, tests, parts = self.both(self.mask, allowed), [], []
        for first in range(0, self.width, part.width):
            offsets = part.take(self, first, self.vector(model.args[1], signed), dtype)
            are_on = part.take(self, first, active, u1)
            read = (part.kind(dtype), part.select(are_on, dtype, offsets, part.vector(constant(-1, signed))))
            begin = self.host.call(
                f"llvm.vector.reduce.umin.v{part.width}i{dtype.bits}", f"i{dtype.bits}", read
            )
            steps = part.arithmetic("sub", dtype, offsets, part.splat(begin, dtype))
            is_far = part.arithmetic("ge", dtype, steps, part.vector(constant(pairs * CLUSTER, dtype)))
            tests.append(self.put(f"icmp eq i64 {part.bits(part.both(are_on, is_far))}, 0"))
            origin = self._step(self._base(model), scalars.convert(self.host, begin, signed, i64))
            starts = [self._step(origin, about.at + displacement(s) - displacement(model)) for s in loads]
            for start in () if about.margin else starts:
                within = self.put(f"and i64 {self.put(f'ptrtoint ptr {start} to i64')}, {_PAGE - 1}")
                tests += [self.put(f"icmp ule i64 {within}, {_PAGE - pairs * CLUSTER}"), part.any(are_on)]
            parts.append((starts, steps))

        def pick() -> None:
            for k, load in enumerate(loads):
                pieces = [part.picked(part.vectors(load, at[k], pairs), steps, dtype) for at, steps in parts]
                self._define_picked(load, part, pieces, allowed)

        return reduce(lambda a, b: self.put(f"and i1 {a}, {b}"), tests), pick

    def move_clustered(self, loads: list[Statement], cluster: Cluster, otherwise: Callable[[], None]) -> None:
        about, part = loads[0].access, _Register(self.host, Lanes(_REGISTER // loads[0].result.dtype.size))
        if not cluster.is_table:
            holds, pick = self._pick_nearby(loads, part, cluster.pairs)
        elif about.size:
            size = self.size_of(about)
            holds = self.put(f"icmp ule i64 {size}, {cluster.pairs * CLUSTER}")
            pick = partial(self._pick_from_table, loads, part, cluster.pairs, size)
        else:
            return self._pick_from_table(loads, part, cluster.pairs, "")
        self.either(holds, pick, otherwise, [load.result for load in loads], is_usual=not cluster.is_table)
