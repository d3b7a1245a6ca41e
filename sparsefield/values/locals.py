"""A kernel's variables: arrays of scalars of one type, fixed by the first assignment."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from sparsefield.dtypes import DataType, i64, promote
from sparsefield.tracing.program import Region, active
from sparsefield.values.scalar import Reference, Scalar, dtype_of, effect, emit, inside, typed


def converted(value: Any, dtype: DataType) -> Scalar:
    """A value about to be stored, with a warning where its fraction is dropped."""
    if not dtype.is_float and dtype_of(value).is_float:
        if isinstance(value, Scalar) or not float(value).is_integer():
            active().warn(
                f"storing {dtype_of(value)} in {dtype} drops the fraction; "
                "start the variable as a float (0.0), or write int(...) if that is meant"
            )
    return typed(value, dtype)


class Variable:
    """The storage of one scalar, vector or matrix, and the values that its entries are known to hold."""

    def __init__(self, dtype: DataType, size: int) -> None:
        self.program = program = active()
        self.number = len(program.variables)
        program.variables.append((dtype.name, size))
        self.dtype = dtype
        self.iteration = program.iteration
        self.known: dict[int, tuple[Scalar, Region, int]] = {}

    def remember(self, position: int, value: Scalar) -> Scalar:
        self.known[position] = value, self.program.region, self.program.epoch
        return value

    @property
    def is_shared(self) -> bool:
        """Whether the code being traced is a parallel loop, and this was declared outside it."""
        return self.program.iteration is not self.iteration


class Local(Reference):
    """One entry of a variable."""

    __slots__ = ("variable", "position")

    def __init__(self, variable: Variable, position: int) -> None:
        self.variable, self.position = variable, position
        self.dtype, self.value = variable.dtype, None

    def read(self) -> Scalar:
        variable = self.variable
        program = variable.program
        known = variable.known.get(self.position)
        if known and known[1].open and known[1].loop is program.region.loop and known[2] == program.epoch:
            return known[0]
        value = emit("get", self.dtype, attribute=(variable.number, self.position))
        return variable.remember(self.position, value)

    def store(self, value: Any) -> None:
        value = converted(value, self.dtype)
        effect("set", value, attribute=(self.variable.number, self.position))
        self.variable.remember(self.position, value)

    def atomic(self, operator: str, value: Any) -> Scalar:
        if not self.variable.is_shared:
            return super().atomic(operator, converted(value, self.dtype))
        return _Indexed(self.variable, typed(self.position, i64), typed(True)).atomic(operator, value)

    def pick(self, entries: Sequence[Any], index: Scalar) -> Reference | None:
        if not all(isinstance(entry, Local) and entry.variable is self.variable for entry in entries):
            return None
        stride = entries[1].position - self.position if len(entries) > 1 else 1
        if any(entry.position != self.position + k * stride for k, entry in enumerate(entries)):
            return None
        position = typed(index, i64) * stride + self.position
        return _Indexed(self.variable, position, inside(index, len(entries)))


class _Indexed(Reference):
    """An entry of a variable that lives in memory: it is indexed at run time, or updated atomically."""

    __slots__ = ("variable", "arguments")

    def __init__(self, variable: Variable, position: Scalar, ok: Scalar) -> None:
        self.variable, self.arguments = variable, (position, ok)
        self.dtype, self.value = variable.dtype, None

    def read(self) -> Scalar:
        return emit("get_at", self.dtype, *self.arguments, attribute=(self.variable.number, None))

    def store(self, value: Any) -> None:
        value = converted(value, self.dtype)
        effect("set_at", *self.arguments, value, attribute=(self.variable.number, None))
        self.variable.known.clear()

    def atomic(self, operator: str, value: Any) -> Scalar:
        if not self.variable.is_shared:
            return super().atomic(operator, converted(value, self.dtype))
        operator, operand = atomic_operand(operator, value, self.dtype)
        self.variable.known.clear()
        attribute = self.variable.number, operator
        return emit("update_at", self.dtype, *self.arguments, operand, attribute=attribute)


def atomic_operand(operator: str, value: Any, dtype: DataType) -> tuple[str, Scalar]:
    """The operator and operand of an atomic update. Subtracting is adding, so that both mix."""
    if dtype.is_float and operator in ("and", "or", "xor"):
        raise TypeError(f"bit operations need integers, not {dtype}")
    operand = converted(value, dtype)
    return ("add", -operand) if operator == "sub" else (operator, operand)


def declare_entries(entries: Sequence[Any]) -> list[Any]:
    dtype = reduce(promote, map(dtype_of, entries))
    literal = all(not isinstance(entry, Scalar) for entry in entries)
    values = [typed(typed(entry) if literal and not dtype.is_float else entry, dtype) for entry in entries]
    variable = Variable(dtype, len(values))
    effect("declare", *values, attribute=(variable.number, 0))
    for position, value in enumerate(values):
        variable.remember(position, value)
    return [Local(variable, position) for position in range(len(values))]
