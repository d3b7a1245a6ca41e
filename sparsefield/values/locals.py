"""A kernel's variables: arrays of scalars of one type, fixed by the first assignment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from sparsefield.dtypes import DataType, i64, promote, u1
from sparsefield.tracing.limits import require_entries
from sparsefield.tracing.program import Region, active
from sparsefield.values.control import counting
from sparsefield.values.scalar import Reference, Scalar, dtype_of, effect, emit, inside, typed

# A variable of this many entries is filled and copied by loops.
LARGE = 64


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
        require_entries((size,))
        program.spend("operations", size)
        self.number = len(program.variables)
        program.variables.append((dtype.name, size))
        self.dtype = dtype
        self.iteration = program.iteration
        self.size, self.is_in_memory = size, False
        self.known: dict[int, tuple[Scalar, Region, int]] = {}
        # For one whose type is not final: what hears of each term, and whether any code depends on the type.
        self.widen: Callable[[str, DataType], None] | None = None
        self.is_used = size >= LARGE
        # For one that is shared or may widen: the first value read from each position, or any.
        self.first_reads: dict[int | None, int] = {}
        if size >= LARGE:
            program.prepared.setdefault("large", []).append(self)

    def declare(self, entries: Sequence[Any]) -> list[Scalar]:
        """Emit the first assignment, and give the values stored."""
        dtype = self.dtype
        must_fit = not dtype.is_float and all(not isinstance(entry, Scalar) for entry in entries)
        values = [typed(typed(entry) if must_fit else entry, dtype) for entry in entries]
        if not (self.size >= LARGE and may_use_loops() and _fill_by_loop(self, values)):
            effect("declare", *values, attribute=(self.number, 0))
        return values

    def holding(self, values: Sequence[Scalar]) -> list[Local]:
        """The entries, which are known to hold these values."""
        for position, value in enumerate(values):
            self.remember(position, value)
        return [Local(self, position) for position in range(self.size)]

    def retype(self, dtype: DataType) -> None:
        self.dtype, self.program.variables[self.number] = dtype, (dtype.name, self.size)
        self.known.clear()

    def remember(self, position: int, value: Scalar) -> Scalar:
        self.known[position] = value, self.program.region, self.program.epoch
        return value

    def note_read(self, position: int | None, value: Scalar) -> Scalar:
        if self.is_shared or self.widen:
            self.first_reads.setdefault(position, value.id)
        return value

    def recall(self, position: int) -> Scalar | None:
        known, program, self.is_used = self.known.get(position), self.program, True
        is_current = (
            known and known[1].open and known[1].loop is program.region.loop and known[2] == program.epoch
        )
        return known[0] if known and is_current else None

    def at(self, position: Scalar) -> Scalar:
        """The entry at a position that is known to be inside."""
        return emit("get_at", self.dtype, position, typed(True), attribute=(self.number, None))

    def set_at(self, position: Scalar, value: Scalar) -> None:
        effect("set_at", position, typed(True), value, attribute=(self.number, None))

    def fill(self, entry: Callable[[Scalar], Scalar]) -> None:
        """Declare it with `entry(position)` at each position."""
        effect("declare", attribute=(self.number, 0))
        self.is_in_memory = True
        with counting(0, self.size) as position:
            self.set_at(position, entry(position))

    @property
    def is_shared(self) -> bool:
        """Whether the code being traced is a parallel loop, and this was declared outside it."""
        return self.program.iteration is not self.iteration


class _InVariable(Reference):
    __slots__ = ("variable",)
    variable: Variable

    @property
    def dtype(self) -> DataType:  # type: ignore[override]
        return self.variable.dtype

    def admit(self, operator: str, term: Any) -> None:
        if self.variable.widen:
            self.variable.widen(operator, dtype_of(term))


class Local(_InVariable):
    """One entry of a variable."""

    __slots__ = ("position",)

    def __init__(self, variable: Variable, position: int) -> None:
        self.variable, self.position, self.value = variable, position, None

    def read(self) -> Scalar:
        variable = self.variable
        if (known := variable.recall(self.position)) is not None:
            return known
        value = emit("get", self.dtype, attribute=(variable.number, self.position))
        return variable.remember(self.position, variable.note_read(self.position, value))

    def store(self, value: Any) -> None:
        value = converted(value, self.dtype)
        effect("set", value, attribute=(self.variable.number, self.position))
        self.variable.remember(self.position, value)
        self.variable.is_used = True

    def atomic(self, operator: str, value: Any) -> Scalar:
        self.admit(operator, value)
        if not self.variable.is_shared:
            return super().atomic(operator, converted(value, self.dtype))
        return Indexed(self.variable, self.position).atomic(operator, value)

    def pick(self, entries: Sequence[Any], index: Scalar) -> Reference | None:
        if not all(isinstance(entry, Local) and entry.variable is self.variable for entry in entries):
            # They are read to be chosen from.
            for entry in entries:
                getattr(entry, "variable", self.variable).is_used = True
            return None
        stride = entries[1].position - self.position if len(entries) > 1 else 1
        if any(entry.position != self.position + k * stride for k, entry in enumerate(entries)):
            return None
        return Indexed(self.variable, self.position, ((index, stride, len(entries)),))


class Indexed(_InVariable):
    """An entry of a variable that lives in memory: it is indexed at run time, or updated atomically."""

    __slots__ = ("start", "steps")

    def __init__(
        self, variable: Variable, start: int, steps: tuple[tuple[Scalar, int, int], ...] = ()
    ) -> None:
        """Each step is an index, its stride and its extent."""
        self.variable, self.start, self.steps, self.value = variable, start, steps, None

    @property
    def arguments(self) -> tuple[Scalar, Scalar]:
        position, ok, self.variable.is_used = typed(self.start, i64), typed(True), True
        for index, stride, extent in self.steps:
            position, ok = typed(index, i64) * stride + position, inside(index, extent) & ok
        return position, ok

    def pick(self, entries: Sequence[Any], index: Scalar) -> Reference | None:
        def describe(entry: Any) -> Any:
            return isinstance(entry, Indexed) and (
                entry.variable,
                [(i.id, *rest) for i, *rest in entry.steps],
            )

        if len(entries) < 2 or any(describe(entry) != describe(self) for entry in entries):
            return None
        stride = entries[1].start - self.start
        if any(entry.start != self.start + k * stride for k, entry in enumerate(entries)):
            return None
        return Indexed(self.variable, self.start, (*self.steps, (index, stride, len(entries))))

    def read(self) -> Scalar:
        value = emit("get_at", self.dtype, *self.arguments, attribute=(self.variable.number, None))
        return self.variable.note_read(None, value)

    def store(self, value: Any) -> None:
        value = converted(value, self.dtype)
        effect("set_at", *self.arguments, value, attribute=(self.variable.number, None))
        self.variable.known.clear()
        self.variable.is_in_memory = True

    def atomic(self, operator: str, value: Any) -> Scalar:
        self.admit(operator, value)
        if not self.variable.is_shared:
            return super().atomic(operator, converted(value, self.dtype))
        operator, operand = atomic_operand(operator, value, self.dtype)
        self.variable.known.clear()
        self.variable.is_in_memory = True
        attribute = self.variable.number, operator
        return emit("update_at", self.dtype, *self.arguments, operand, attribute=attribute)


def atomic_operand(operator: str, value: Any, dtype: DataType) -> tuple[str, Scalar]:
    """The operator and operand of an atomic update. Subtracting is adding, so that both mix."""
    if dtype.is_float and operator in ("and", "or", "xor"):
        raise TypeError(f"bit operations need integers, not {dtype}")
    operand = converted(value, dtype)
    if dtype is u1:
        # The result is stored as whether it is not zero.
        return {"add": "or", "sub": "xor", "mul": "and"}.get(operator, operator), operand
    return ("add", -operand) if operator == "sub" else (operator, operand)


def may_use_loops() -> bool:
    program = active()
    return program.settings.advanced_optimization and not program.is_routine


def holder_of(values: Sequence[Scalar]) -> Variable | None:
    """A large variable that is known to hold exactly these values."""
    for variable in reversed(active().prepared.get("large", [])[-16:]):
        if variable.size == len(values) and not variable.is_shared:
            known = map(variable.recall, range(variable.size))
            if all(
                held is not None and held.id == value.id for held, value in zip(known, values, strict=True)
            ):
                return variable  # type: ignore[no-any-return]
    return None


def _fill_by_loop(variable: Variable, values: list[Scalar]) -> bool:
    """Copy a variable that is in memory anyway. Any other is better left to registers."""
    source = holder_of(values)
    if source is not None and source.is_in_memory:
        variable.fill(source.at)
    elif len(values) >= 4 * LARGE and all(value.id == values[0].id for value in values):
        variable.fill(lambda _: values[0])
    else:
        return False
    return True


def common_type(entries: Sequence[Any]) -> DataType:
    return reduce(promote, map(dtype_of, entries))


def declare_entries(entries: Sequence[Any]) -> list[Any]:
    variable = Variable(common_type(entries), len(entries))
    return variable.holding(variable.declare(entries))
