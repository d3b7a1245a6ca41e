"""The vectors of a loop's values, and its mask.

A uniform value is the host's scalar, and so is lane 0 of one that has a stride. A 64-bit integer may be
held as 32 bits, and a sum is written only where, and only as wide as, it is needed.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

from sparsefield.dtypes import DataType, f32, i32, i64, u1
from sparsefield.numba_ext.codegen import memory, scalars
from sparsefield.numba_ext.codegen.math_calls import call_math
from sparsefield.numba_ext.codegen.module import literal, type_of
from sparsefield.numba_ext.ir.forms import terms_of
from sparsefield.numba_ext.ir.lanes import Lanes, is_narrow
from sparsefield.numba_ext.ir.statements import Statement, Value, constant
from sparsefield.tracing.operations import MATH

if TYPE_CHECKING:
    from sparsefield.numba_ext.codegen.lowering import Lowering

# Operations that give the same in 32 bits wherever their operands and their result fit.
_NARROWED = frozenset(
    "add sub mul min max abs and or xor floordiv mod raw_div raw_mod select lt le gt ge eq ne".split()
)
_LOGIC = ("and", "or", "xor")


def _narrow_twin(value: Value) -> Value:
    if value.dtype is not i64:
        return value
    twin = Value(i32, constant=value.constant)
    twin.low, twin.high = value.low, value.high
    return twin


class Values:
    def __init__(self, host: Lowering, lanes: Lanes) -> None:
        self.host, self.lanes, self.width, self.put = host, lanes, lanes.width, host.put
        # Keyed on a value and the type that it is held in, or None for its array on the stack. Each open
        # body has a map of its own.
        self.known: ChainMap[tuple[Hashable, DataType | None], str] = ChainMap()
        self.truths = self.kind(u1)
        self.mask = self.everywhere = "splat (i1 -1)"
        # The mask of a round of a thread's share, in which only the last round has lanes that are off.
        self.mostly_full = self.everywhere
        # What each mask was `released` from.
        self.origins: dict[str, str] = {}

    def kind(self, dtype: DataType) -> str:
        return type_of(dtype, self.width)

    def numbers(self, numbers: Iterable[int], dtype: DataType = i32) -> str:
        return "<" + ", ".join(f"{type_of(dtype)} {literal(constant(n, dtype))}" for n in numbers) + ">"

    def shuffle(self, kind: str, a: str, b: str, positions: Sequence[int]) -> str:
        return self.put(
            f"shufflevector {kind} {a}, {kind} {b}, <{len(positions)} x i32> {self.numbers(positions)}"
        )

    def splat(self, scalar: str, dtype: DataType) -> str:
        kind = self.kind(dtype)
        first = self.put(f"insertelement {kind} poison, {type_of(dtype)} {scalar}, i32 0")
        return self.put(f"shufflevector {kind} {first}, {kind} poison, {self.kind(i32)} zeroinitializer")

    def convert(self, name: str, source: DataType, target: DataType) -> str:
        with self.host.widened(self.width):
            return scalars.convert(self.host, name, source, target)

    def arithmetic(self, code: str, dtype: DataType, *names: str) -> str:
        if dtype is u1 and code in _LOGIC and self._would_pack(names):
            return self.released(self.arithmetic(code, i32, *map(self.held, names)))
        with self.host.widened(self.width):
            return scalars.arithmetic(self.host, code, dtype, list(names))

    def select(self, condition: str, dtype: DataType, a: str, b: str) -> str:
        if condition == self.everywhere:
            return a
        with self.host.widened(self.width):
            return self.host.select(condition, dtype, a, b)

    def both(self, a: str, b: str) -> str:
        return a if b == self.everywhere else b if a == self.everywhere else self.arithmetic("and", u1, a, b)

    def without(self, a: str, b: str) -> str:
        return self.both(a, self.arithmetic("xor", u1, b, self.everywhere))

    def _would_pack(self, masks: Sequence[str]) -> bool:
        return self.holder is not u1 and (self.width > 8 or not self.origins.keys().isdisjoint(masks))

    def held(self, mask: str) -> str:
        """A mask as a vector that LLVM cannot see through.

        Where there are no mask registers, it would pack a mask to carry it over a branch or to combine it
        with another, and unpack it again.
        """
        if self.holder is u1 or mask in self.origins:
            return self.origins.get(mask, mask)
        wide = self.put(f"sext {self.truths} {mask} to {self.kind(i32)}")
        if not mask.startswith("%"):
            return wide
        wide = self.put(f"bitcast {self.kind(i32)} {wide} to {self.kind(f32)}")
        with self.host.widened(self.width):
            wide = self.host.intrinsic("arithmetic.fence", f32, (self.kind(f32), wide))
        return self.put(f"bitcast {self.kind(f32)} {wide} to {self.kind(i32)}")

    @property
    def holder(self) -> DataType:
        """The type of the lanes of a `held` mask."""
        return u1 if self.host.target.vector_bits() > 256 else i32

    def released(self, held: str) -> str:
        if self.holder is u1:
            return held
        self.origins[mask := self.arithmetic("lt", i32, held, "zeroinitializer")] = held
        return mask

    def pinned(self, mask: str) -> str:
        return mask if mask == self.everywhere else self.released(self.held(mask))

    def first_lanes(self, count: str) -> str:
        """The mask of so many lanes. Reading it from a table takes no vector unit and no register."""
        table = self.host.module.table("lanes.first", lambda: b"\xff" * 256 + bytes(256))
        place = self.put(f"getelementptr i32, ptr {table}, i64 {self.put(f'sub i64 64, {count}')}")
        signs = self.put(f"load {self.kind(i32)}, ptr {place}, align 4")
        return self.arithmetic("lt", i32, signs, "zeroinitializer")

    def read(self, key: object, dtype: DataType) -> str:
        if dtype is u1:
            return self.released(self._read(key, self.holder))
        return self._read(key, dtype)

    def _read(self, key: object, dtype: DataType) -> str:
        return self.put(f"load {self.kind(dtype)}, ptr {self._variable_of(key, dtype)}, align 8")

    def write(self, key: object, dtype: DataType, name: str) -> None:
        """`key` is a slot, a label for the lanes that have left it, or a loop for those still in it."""
        name, dtype = (self.held(name), self.holder) if dtype is u1 else (name, dtype)
        place = self._variable_of(key, dtype)
        self.host.do(f"store {self.kind(dtype)} {name}, ptr {place}, align 8")

    def _variable_of(self, key: object, dtype: DataType) -> str:
        host = self.host
        return host.at_entry(
            ("lanes", key, self.width), lambda: host.allocate(self.kind(dtype), "zeroinitializer")
        )

    def folded(self, operator: str, dtype: DataType, name: str) -> str:
        """All lanes combined in pairs, as a scalar."""
        kind = self.kind(dtype)
        for level in reversed(range(self.width.bit_length() - 1)):
            other = self.shuffle(kind, name, "poison", [lane ^ 1 << level for lane in range(self.width)])
            name = self.arithmetic(operator, dtype, name, other)
        return self.put(f"extractelement {kind} {name}, i32 0")

    def bits(self, mask: str) -> str:
        """One for each lane, as a 64-bit integer."""
        packed = self.put(f"bitcast {self.truths} {mask} to i{self.width}")
        return packed if self.width == 64 else self.put(f"zext i{self.width} {packed} to i64")

    def count_on(self) -> str:
        return scalars.arithmetic(self.host, "popcnt", i64, [self.bits(self.mask)])

    def first_lane(self, bits: str) -> str:
        """The number of the lowest of these bits, of which there is one."""
        return self.host.intrinsic("cttz", i64, ("i64", bits), ("i1", "true"))

    def first_lane_or_last(self, mask: str) -> str:
        return self.first_lane(self.put(f"or i64 {self.bits(mask)}, {i64.convert(1 << self.width - 1)}"))

    def any(self, mask: str) -> str:
        if mask in self.origins and self.width > 8:
            half, held = Values(self.host, Lanes(self.width // 2)), self.origins[mask]
            ends = [range(k, k + half.width) for k in (0, half.width)]
            halves = [self.shuffle(self.kind(i32), held, "poison", lanes) for lanes in ends]
            return half.any(half.released(half.arithmetic("or", i32, *halves)))
        return self.put(f"icmp ne i64 {self.bits(mask)}, 0")

    def all(self, mask: str) -> str:
        return self.put(f"icmp eq i64 {self.bits(mask)}, {i64.convert((1 << self.width) - 1)}")

    def _branch_on(
        self, holds: str, kind: str, ways: Sequence[Callable[[], object]], is_usual: bool = False
    ) -> str:
        """Write two ways. With a `kind`, both give a result of that type."""
        host, known = self.host, self.known
        (first, second, after), ends = (host.name("b") for _ in range(3)), []
        host.do(f"br i1 {holds}, label %{first}, label %{second}{host.module.likely() if is_usual else ''}")
        for label, write in zip((first, second), ways, strict=True):
            host.begin(label)
            self.known = known.new_child()
            ends.append(f"[{write()}, %{host.block}]")
            host.do(f"br label %{after}")
        host.begin(after)
        self.known = known
        return self.put(f"phi {kind} {', '.join(ends)}") if kind else ""

    def if_all(
        self, mask: str, kind: str, full: Callable[[], object], otherwise: Callable[[], object]
    ) -> str:
        """Write `full` for when every lane is on. With a `kind`, both give a result of that type."""
        if mask == self.everywhere:
            return str(full())
        return self._branch_on(self.all(mask), kind, [full, otherwise])

    def either(
        self, holds: str, usual: Callable[[], object], otherwise: Callable[[], object], results: list[Value],
        is_usual: bool = True,
    ) -> None:  # fmt: skip
        """Write two ways to define the same values."""

        def keep(write: Callable[[], object]) -> None:
            write()
            for value in results:
                self.write(value, value.dtype, self.vector(value))

        self._branch_on(holds, "", [lambda: keep(usual), lambda: keep(otherwise)], is_usual)
        for value in results:
            self.define(value, self.read(value, value.dtype))

    def define(self, value: Value, name: str, dtype: DataType | None = None) -> None:
        self.known[value, dtype or value.dtype] = name

    def vector(self, value: Value, dtype: DataType | None = None) -> str:
        """A value in every lane, converted to an integer type if one is given."""
        dtype = dtype or value.dtype
        if value.constant is not None:
            return f"splat ({type_of(dtype)} {literal(constant(value.constant, dtype))})"
        if value in self.lanes.reloaded:
            return self._reloaded(value.source)
        if (value, dtype) not in self.known:
            self.known[value, dtype] = self._derive(value, dtype)
        return self.known[value, dtype]

    def _reloaded(self, load: Statement) -> str:
        """Being volatile, it is neither hoisted again nor kept on the stack for a later use."""
        host, dtype = self.host, load.result.dtype
        block, offset = map(host.use, load.args[:2])
        place = memory.place_of(host, load, block, offset, load.access.at)
        return self.splat(self.put(f"load volatile {type_of(dtype)}, {place}, align {dtype.size}"), dtype)

    def _derive(self, value: Value, dtype: DataType) -> str:
        if value not in self.lanes.varying:
            vector = self.splat(scalars.convert(self.host, self.host.use(value), value.dtype, dtype), dtype)
            if stride := self.lanes.strides.get(value):
                steps = self.numbers([stride * lane for lane in range(self.width)], dtype)
                return self.arithmetic("add", dtype, vector, steps)
            return vector
        if value.source.code == "affine" and dtype in (i32, i64) and (value, i64) not in self.known:
            return self._sum(value.source, dtype)
        if value.source.is_stride_product and (value, i64) not in self.known:
            return self._product(value.source, dtype)
        # `compute` makes a 64-bit value in 32 bits only where its operands show that it fits.
        made_narrow = value.source.code != "affine" and (value, i64) not in self.known
        if value.dtype is i64 and (is_narrow(value) or made_narrow) and (value, i32) in self.known:
            return self.convert(self.known[value, i32], i32, dtype)
        return self.convert(
            self.known.get((value, value.dtype)) or self._sum(value.source, i64), value.dtype, dtype
        )

    def moving_part(self, statement: Statement, dtype: DataType) -> str:
        """Of a sum: its terms that differ between the lanes."""
        terms = [(self.vector(atom, dtype), k) for atom, k in terms_of(statement) if self.lanes.differs(atom)]
        with self.host.widened(self.width):
            return scalars.affine(self.host, dtype, terms, 0)

    def fixed_part(self, statement: Statement, dtype: DataType) -> str:
        """The rest of it, as a scalar."""
        host, fixed = self.host, [term for term in terms_of(statement) if not self.lanes.differs(term[0])]
        terms = [(scalars.convert(host, host.use(atom), atom.dtype, dtype), k) for atom, k in fixed]
        return scalars.affine(host, dtype, terms, statement.affine[1])

    def _sum(self, statement: Statement, dtype: DataType) -> str:
        if dtype is i64 and is_narrow(statement.result):
            return self.convert(self.vector(statement.result, i32), i32, i64)
        fixed = self.splat(self.fixed_part(statement, dtype), dtype)
        return self.arithmetic("add", dtype, self.moving_part(statement, dtype), fixed)

    def _product(self, statement: Statement, dtype: DataType) -> str:
        if dtype not in (i32, i64):
            return self.convert(self.vector(statement.result), i64, dtype)
        return self.arithmetic("mul", dtype, *[self.vector(arg, dtype) for arg in statement.args])

    def in_lane(self, value: Value, lane: str) -> str:
        """A value in the lane with this 64-bit number."""
        if value in self.lanes.varying:
            return self.put(f"extractelement {self.kind(value.dtype)} {self.vector(value)}, i64 {lane}")
        if stride := self.lanes.strides.get(value):
            return scalars.affine(self.host, i64, [(self.host.use(value), 1), (lane, stride)], 0)
        return self.host.use(value)

    def _fits_32_bits(self, statement: Statement) -> bool:
        if statement.code == "inside":
            # Truncating an index that is not too far out cannot bring it inside.
            index, extent = statement.args
            return is_narrow(extent) and extent.high - (1 << 32) <= index.low and index.high < 1 << 32
        wide = [value for value in (*statement.args, statement.result) if value.dtype is i64]
        return statement.code in _NARROWED and bool(wide) and all(map(is_narrow, wide))

    def compute(self, statement: Statement) -> None:
        """A pure statement whose result varies."""
        code, args, result = statement.code, statement.args, statement.result
        if code == "affine" or statement.is_stride_product:
            return
        if code == "invoke":
            return self.define(
                result, self.host.invoke(statement, list(map(self.vector, args)), self.width, self.mask)
            )
        if code in _LOGIC and result.dtype is u1:
            return self.define(result, self.arithmetic(code, u1, *map(self.vector, args)))
        if code in MATH:
            # What a lane that is off holds might take the slow way.
            mask = self.everywhere if self.mask == self.mostly_full else self.mask
            given = [
                self.select(mask, x.dtype, self.vector(x), self.vector(constant(1, x.dtype))) for x in args
            ]
            return self.define(result, call_math(self.host, code, result.dtype, self.width, given))
        if code in ("cast", "index", "bounded") and args[0].dtype is i64 and result.dtype is not u1:
            source = i32 if is_narrow(args[0]) or is_narrow(result) or result.dtype is i32 else i64
            target = source if result.dtype is i64 else result.dtype
            return self.define(result, self.convert(self.vector(args[0], source), source, target), target)
        if self._fits_32_bits(statement):
            statement = Statement(code, _narrow_twin(result).dtype, list(map(_narrow_twin, args)), None, 0)
        names = [self.vector(arg, twin.dtype) for arg, twin in zip(args, statement.args, strict=True)]
        with self.host.widened(self.width):
            self.define(result, scalars.pure(self.host, statement, names), statement.result.dtype)
