"""A kernel's variables: arrays of scalars of one type, fixed by the first assignment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from sparsefield.dtypes import DataType, i64, promote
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
        self.number = len(program.variables)
        program.variables.append((dtype.name, size))
        self.dtype = dtype
        self.iteration = program.iteration
        self.size, self.is_in_memory = size, False
        self.known: dict[int, tuple[Scalar, Region, int]] = {}
        if size >= LARGE:
            program.prepared.setdefault("large", []).append(self)

    def remember(self, position: int, value: Scalar) -> Scalar:
        self.known[position] = value, self.program.region, self.program.epoch
        return value

    def recall(self, position: int) -> Scalar | None:
        known, program = self.known.get(position), self.program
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


class Local(Reference):
    """One entry of a variable."""

    __slots__ = ("variable", "position")

    def __init__(self, variable: Variable, position: int) -> None:
        self.variable, self.position = variable, position
        self.dtype, self.value = variable.dtype, None

    def read(self) -> Scalar:
        variable = self.variable
        if (known := variable.recall(self.position)) is not None:
            return known
        value = emit("get", self.dtype, attribute=(variable.number, self.position))
        return variable.remember(self.position, value)

    def store(self, value: Any) -> None:
        value = converted(value, self.dtype)
        effect("set", value, attribute=(self.variable.number, self.position))
        self.variable.remember(self.position, value)

    def atomic(self, operator: str, value: Any) -> Scalar:
        if not self.variable.is_shared:
            return super().atomic(operator, converted(value, self.dtype))
        return _Indexed(self.variable, self.position).atomic(operator, value)

    def pick(self, entries: Sequence[Any], index: Scalar) -> Reference | None:
        if not all(isinstance(entry, Local) and entry.variable is self.variable for entry in entries):
            return None
        stride = entries[1].position - self.position if len(entries) > 1 else 1
        if any(entry.position != self.position + k * stride for k, entry in enumerate(entries)):
            return None
        return _Indexed(self.variable, self.position, ((index, stride, len(entries)),))


class _Indexed(Reference):
    """An entry of a variable that lives in memory: it is indexed at run time, or updated atomically."""

    __slots__ = ("variable", "start", "steps")

    def __init__(
        self, variable: Variable, start: int, steps: tuple[tuple[Scalar, int, int], ...] = ()
    ) -> None:
        """Each step is an index, its stride and its extent."""
        self.variable, self.start, self.steps = variable, start, steps
        self.dtype, self.value = variable.dtype, None

    @property
    def arguments(self) -> tuple[Scalar, Scalar]:
        position, ok = typed(self.start, i64), typed(True)
        for index, stride, extent in self.steps:
            position, ok = typed(index, i64) * stride + position, inside(index, extent) & ok
        return position, ok

    def pick(self, entries: Sequence[Any], index: Scalar) -> Reference | None:
        def describe(entry: Any) -> Any:
            return isinstance(entry, _Indexed) and (
                entry.variable,
                [(i.id, *rest) for i, *rest in entry.steps],
            )

        if len(entries) < 2 or any(describe(entry) != describe(self) for entry in entries):
            return None
        stride = entries[1].start - self.start
        if any(entry.start != self.start + k * stride for k, entry in enumerate(entries)):
            return None
        return _Indexed(self.variable, self.start, (*self.steps, (index, stride, len(entries))))

    def read(self) -> Scalar:
        return emit("get_at", self.dtype, *self.arguments, attribute=(self.variable.number, None))

    def store(self, value: Any) -> None:
        value = converted(value, self.dtype)
        effect("set_at", *self.arguments, value, attribute=(self.variable.number, None))
        self.variable.known.clear()
        self.variable.is_in_memory = True

    def atomic(self, operator: str, value: Any) -> Scalar:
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


def declare_entries(entries: Sequence[Any]) -> list[Any]:
    dtype = reduce(promote, map(dtype_of, entries))
    literal = all(not isinstance(entry, Scalar) for entry in entries)
    values = [typed(typed(entry) if literal and not dtype.is_float else entry, dtype) for entry in entries]
    variable = Variable(dtype, len(values))
    if not (len(values) >= LARGE and may_use_loops() and _fill_by_loop(variable, values)):
        effect("declare", *values, attribute=(variable.number, 0))
    for position, value in enumerate(values):
        variable.remember(position, value)
    return [Local(variable, position) for position in range(len(values))]
