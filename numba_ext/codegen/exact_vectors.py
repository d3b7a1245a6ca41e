"""Vectors, or scalars, whose operators write instructions that LLVM may not rearrange."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import TypeVar, Union

from sparsefield.dtypes import DataType, f32, f64, i32, i64, u1
from sparsefield.numba_ext.codegen import scalars
from sparsefield.numba_ext.codegen.module import Text

Operand = Union["Vector", float, Fraction]
_Number = TypeVar("_Number", int, float)


def _operator(code: str, is_reflected: bool = False) -> Callable[[Vector, Operand], Vector]:
    def method(self: Vector, other: Operand) -> Vector:
        names = [self.name, self.like(other).name]
        name = scalars.arithmetic(self.text, code, self.dtype, names[::-1] if is_reflected else names)
        return Vector(self.text, u1 if code in ("lt", "le", "gt", "eq") else self.dtype, name)

    return method


class Vector:
    """A named vector whose operators write exact instructions."""

    def __init__(self, text: Text, dtype: DataType, name: str) -> None:
        self.text, self.dtype, self.name = text, dtype, name

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "truediv"))
    __radd__, __rsub__, __rmul__ = (_operator(code, True) for code in ("add", "sub", "mul"))
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_operator, ("and", "or", "xor", "shl", "shr"))
    __lt__, __le__, __gt__, equals = map(_operator, ("lt", "le", "gt", "eq"))

    def like(self, other: Operand) -> Vector:
        if isinstance(other, Vector):
            return other
        return Vector(
            self.text,
            self.dtype,
            self.text.number(float(other) if self.dtype.is_float else int(other), self.dtype),
        )

    def call(self, name: str, *others: Operand) -> Vector:
        given = [(self.text.kind(self.dtype), self.like(x).name) for x in (self, *others)]
        return Vector(self.text, self.dtype, self.text.intrinsic(name, self.dtype, *given))

    def __neg__(self) -> Vector:
        return Vector(self.text, self.dtype, scalars.arithmetic(self.text, "neg", self.dtype, [self.name]))

    def __invert__(self) -> Vector:
        return self ^ 1

    def __abs__(self) -> Vector:
        return self.call("fabs")

    def fma(self, factor: Operand, term: Operand) -> Vector:
        return self.call("fma", factor, term)

    def unless(self, condition: Vector, other: Operand) -> Vector:
        return Vector(
            self.text,
            self.dtype,
            self.text.select(condition.name, self.dtype, self.like(other).name, self.name),
        )

    def bits(self) -> str:
        """Of a truth: an integer with a bit for each lane, after its type."""
        kind = f"i{self.text.width or 1}"
        return f"{kind} {self.text.put(f'bitcast {self.text.kind(u1)} {self.name} to {kind}')}"

    def seldom(self, compute: Callable[[], list[Vector]], usual: list[Vector]) -> list[Vector]:
        """In the lanes where this truth holds, what `compute` gives. That runs only if there are any."""
        text = self.text
        before, rare, after = text.block, text.name("b"), text.name("b")
        is_usual = text.put(f"icmp eq {self.bits()}, 0")
        text.do(f"br i1 {is_usual}, label %{after}, label %{rare}{text.module.likely()}")
        text.begin(rare)
        mixed = [old.unless(self, new) for old, new in zip(usual, compute(), strict=True)]
        text.fall_into(after)
        phis = [
            f"phi {text.kind(old.dtype)} [{old.name}, %{before}], [{new.name}, %{rare}]"
            for old, new in zip(usual, mixed, strict=True)
        ]
        return [Vector(text, old.dtype, text.put(phi)) for old, phi in zip(usual, phis, strict=True)]

    def to(self, dtype: DataType) -> Vector:
        return Vector(self.text, dtype, scalars.convert(self.text, self.name, self.dtype, dtype))

    def recast(self) -> Vector:
        """A float's bits as an integer, or the other way."""
        dtype = {f32: i32, f64: i64, i32: f32, i64: f64}[self.dtype]
        return Vector(
            self.text,
            dtype,
            self.text.put(f"bitcast {self.text.kind(self.dtype)} {self.name} to {self.text.kind(dtype)}"),
        )

    def by_size(self, single: _Number, double: _Number) -> _Number:
        return single if self.dtype.bits == 32 else double

    @property
    def digits(self) -> int:
        return int(self.by_size(23, 52))

    @property
    def bias(self) -> int:
        return int(self.by_size(127, 1023))
