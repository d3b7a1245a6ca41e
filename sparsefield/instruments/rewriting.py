"""Writing a traced program again, with operations added. Its values keep their numbers."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Iterator

from sparsefield.dtypes import BY_NAME, i64
from sparsefield.tracing.program import LoopVariable, Program, Region, Traced, bodies_of, writing
from sparsefield.values.scalar import Scalar, typed

# So that a fault's record has room for its own values.
_MOST_INDICES = 12


def copy_of(model: Program) -> Program:
    program = copy.copy(model)
    for name, value in vars(model).items():
        if isinstance(value, list | dict | set) and name != "subjects":
            setattr(program, name, copy.copy(value))
    program.prologue, program.top = Region(None), Region(None)
    program.prologue.operations = list(model.prologue.operations)
    program.top.operations, program.region = model.top.operations, program.top
    return program


def is_parallel(operation: Traced) -> bool:
    return operation[0] in ("box", "cells") and bool(operation[3][0][1])


def _ungrouped(operations: Iterable[Traced]) -> Iterator[Traced]:
    for operation in operations:
        yield from _ungrouped(operation[3]) if operation[0] == "group" else [operation]


class Rewriter:
    """`loop` is the parallel loop that is being written, as it was given."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.loop: Traced | None = None
        self._constants = dict(program.constants.values())
        self._visible: list[set[int]] = []
        self._indices: list[tuple[str, bool, tuple[int, ...]]] = []

    def run(self) -> None:
        with writing(self.program):
            self.program.top.operations = self.body(self.program.top.operations)

    def visit(self, operation: Traced) -> None:
        raise NotImplementedError

    def finish_body(self) -> None:
        """Called at the end of each body, which is still open."""

    def value(self, number: int) -> Scalar:
        return Scalar(number, BY_NAME[self.program.types[number]], self._constants.get(number))

    def body(self, operations: Iterable[Traced], *given: int) -> list[Traced]:
        self._visible.append(set(given))
        with self.program.inside(Region(self.program.region)) as region:
            for operation in _ungrouped(operations):
                self.program.site = operation[4]
                self.visit(operation)
            self.finish_body()
        self._visible.pop()
        return region.operations

    def keep(self, operation: Traced) -> None:
        """Write an operation, with its bodies rewritten."""
        code, result, arguments, attribute, site = operation
        if code == "if":
            attribute = tuple(self.body(arm) for arm in attribute)
        elif bodies_of(operation):
            outer = self.loop, self._indices
            self.loop = operation if is_parallel(operation) else self.loop
            self._indices = self._indices + self._indices_of(operation)
            attribute = attribute[0], self.body(attribute[1], result)
            self.loop, self._indices = outer
        self.program.region.operations.append((code, result, arguments, attribute, site))
        self.program.site = site
        self._visible[-1].add(result)

    def _indices_of(self, loop: Traced) -> list[tuple[str, bool, tuple[int, ...]]]:
        """A gradient's loops have no names."""
        about, body = loop[3]
        label = about[0] if isinstance(about, tuple) else about
        if label not in self.program.loops:
            coordinates = tuple(inner[1] for inner in body if inner[0] == "coordinate")
            return [("iteration", len(coordinates) > 1, coordinates)] * is_parallel(loop)
        target, is_grouped, numbers = self.program.loops[label]
        names = getattr(target, "elts", [target])
        if len(names) != len(numbers) or (is_grouped and names == [target]):
            return [(ast.unparse(target), True, numbers)]
        return [(ast.unparse(name), False, (n,)) for name, n in zip(names, numbers, strict=True)]

    def iteration(self) -> tuple[tuple[LoopVariable, ...], list[Scalar]]:
        """The variables of the loops round this place, outermost first, and their values as words."""
        variables, words = list[LoopVariable](), list[Scalar]()
        for name, is_vector, numbers in self._indices:
            is_visible = all(any(number in seen for seen in self._visible) for number in numbers)
            if numbers and is_visible and len(words) + len(numbers) <= _MOST_INDICES:
                variables.append(LoopVariable(name, len(numbers), is_vector))
                words += [typed(self.value(number), i64) for number in numbers]
        return tuple(variables), words
