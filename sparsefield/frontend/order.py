"""Left-to-right evaluation of arguments and items.

A variable or a cell is evaluated to a reference, and read when it is used. Where something to its right
may have changed it by then, a read is put back where the reference was evaluated.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from sparsefield.frontend.access import Cell
from sparsefield.frontend.markers import static, template
from sparsefield.frontend.variables import snapshot
from sparsefield.tracing.program import Region, active
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import Reference
from sparsefield.values.struct import Struct
from sparsefield.values.types import leaves


def _homes(value: Any) -> Iterator[int | None]:
    """The variable that each reference in a value lies in, or None for a cell."""
    if isinstance(value, Reference) and not hasattr(value, "entries"):
        yield value.variable.number if hasattr(value, "variable") else None
    elif isinstance(value, Matrix | Reference | Struct) or type(value) in (tuple, list):
        for part in value if isinstance(value, Struct | tuple | list) else value.entries:  # type: ignore[union-attr]
            yield from _homes(part)


def _is_by_reference(function: Any, key: int | str) -> bool:
    if function is static or (key == 0 and getattr(function, "__name__", "").startswith("atomic_")):
        return True
    if not hasattr(function, "__wrapped__"):
        return False
    parameters = inspect.signature(function).parameters
    parameter = parameters.get(dict(enumerate(parameters)).get(key, key))  # type: ignore[arg-type]
    annotation = parameter and parameter.annotation
    return annotation is template or isinstance(annotation, template) or "template" in str(annotation)


class InOrder:
    """Values in the order of their evaluation, each under its position or its keyword."""

    def __init__(self) -> None:
        self.program = active()
        self.values: list[tuple[int | str, Any, int, int]] = []

    def add(self, value: Any, key: int | str | None = None) -> None:
        key = len(self.values) if key is None else key
        self.values.append((key, value, self.program.clock, len(self.program.region.operations)))

    def settled(self, function: Any = None) -> dict[Any, Any]:
        """The values as they were when evaluated, but for those that `function` takes by reference."""
        program, values = self.program, {key: value for key, value, _, _ in self.values}
        if len(values) < len(self.values):
            raise TypeError("a keyword argument is given twice")
        for key, value, clock, position in reversed(self.values):
            if clock < program.clock and any(program.changed.get(home, 0) > clock for home in _homes(value)):
                # A Numba function may store into a vector that it is passed.
                is_lent = hasattr(function, "py_func") and isinstance(value, Matrix)
                if not is_lent and not _is_by_reference(function, key):
                    values[key] = self._read_at(position, value)
        return values

    def overtaken(self) -> Any:
        """For `x += f()`: the first value as it was, if `f` wrote to it and no other thread can."""
        program, (_, target, clock, position) = self.program, self.values[0]
        if clock == program.clock:
            return None
        for entry in leaves(target):
            if isinstance(entry, Cell):
                home, is_shared = (entry.operand, entry.where[0]), program.iteration is not None
            elif hasattr(entry, "variable"):
                home, is_shared = entry.variable.number, entry.variable.is_shared
            else:
                continue
            if not is_shared and program.changed.get(home, 0) > clock:
                return self._read_at(position, target)
        return None

    def _read_at(self, position: int, value: Any) -> Any:
        program = self.program
        # In an epoch of its own, nothing that is known of a variable's present value applies.
        epoch, program.epoch = program.epoch, -1
        with program.inside(Region(program.region)) as reads:
            value = snapshot(value)
        program.epoch = epoch
        program.region.operations[position:position] = reads.operations
        return value
