"""The scalar types of fields and kernels, and how they combine."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

# The least number that rounds to infinity in f16.
_HALF_OVERFLOW = 65520


class Traced(float):
    """A number that Python has read on a tape. Whoever makes a new float from one says how."""

    @staticmethod
    def computed(name: str, value: float, *operands: object) -> float:
        """`value`, as the result of the operation of this name."""
        raise NotImplementedError


def carried(name: str, value: Any, *operands: object) -> Any:
    for operand in operands:
        if isinstance(operand, Traced):
            return operand.computed(name, value, *operands)
    return value


class DataType:
    """A scalar type such as `f32`. Calling it casts; NumPy accepts it wherever it takes a dtype."""

    # Set by `values.functions`, which knows about vectors and about tracing.
    cast: ClassVar[Callable[[Any, DataType], Any]]

    def __init__(self, name: str, numpy_name: str) -> None:
        self.name = name
        self.dtype = np.dtype(numpy_name)
        self.size = self.dtype.itemsize
        self.bits = int(name[1:])
        self.is_float = name[0] == "f"
        self.is_signed = name[0] == "i"
        self.min: int = -(1 << self.bits - 1) if self.is_signed else 0
        self.max: int = self.min + (1 << self.bits) - 1

    def convert(self, number: Any) -> Any:
        """The Python number that a cast to this type gives. Integers wrap, and floats saturate."""
        if self.is_float:
            if type(number) is not float and isinstance(number, Traced):
                return number.computed("pos", self.convert(float(number)), number)
            if self.bits == 64:
                return float(number)
            if self.bits == 32:
                return ctypes.c_float(number).value
            wide = float(number)
            return wide * math.inf if abs(wide) >= _HALF_OVERFLOW else float(np.float16(wide))
        if self.bits == 1:
            return int(bool(number))
        if type(number) is not int and isinstance(number, float | np.floating):
            return 0 if math.isnan(number) else int(max(self.min, min(self.max, float(number))))
        return (int(number) - self.min) % (1 << self.bits) + self.min

    def __call__(self, value: Any) -> Any:
        return DataType.cast(value, self)

    def to_string(self) -> str:
        """The type's name, such as "f32"."""
        return self.name

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


u1 = DataType("u1", "bool")
i8, i16, i32, i64 = (DataType(f"i{bits}", f"int{bits}") for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (DataType(f"u{bits}", f"uint{bits}") for bits in (8, 16, 32, 64))
f16, f32, f64 = (DataType(f"f{bits}", f"float{bits}") for bits in (16, 32, 64))

BY_NAME = {t.name: t for t in (u1, i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64)}
BY_NUMPY = {t.dtype: t for t in BY_NAME.values()}
# What `int` and `float` stand for. `settings.install` keeps it current.
defaults: dict[type, DataType] = {int: i32, float: f32}


def as_dtype(given: Any) -> DataType:
    """The scalar type meant by a sparsefield type, `int`, `float`, `bool` or a NumPy dtype."""
    if isinstance(given, DataType):
        return given
    if given is int or given is float:
        return defaults[given]
    if isinstance(given, str) and given in BY_NAME:
        return BY_NAME[given]
    if isinstance(given, type | np.dtype) and np.dtype(given) in BY_NUMPY:
        return BY_NUMPY[np.dtype(given)]
    if type(given).__name__ == "Absent":
        raise given._error()
    raise TypeError(f"{given!r} is not a scalar type; use one of {', '.join(BY_NAME)}, int or float")


def promote(a: DataType, b: DataType) -> DataType:
    """The type of `a + b`: a float beats an integer, then the wider wins, then the unsigned."""
    if a is b:
        return a
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.bits != b.bits:
        return a if a.bits > b.bits else b
    return b if a.is_signed else a
