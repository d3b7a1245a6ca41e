"""Reading the front end's program into statements, with each step of an access made explicit."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, ClassVar, cast

from sparsefield.dtypes import BY_NAME, DataType, f32, f64, i64
from sparsefield.frontend.access import Picking
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.locating import ArrayCell, Locator, TreeCell
from sparsefield.numba_ext.ir.statements import (
    TRUE,
    Access,
    Box,
    Group,
    Region,
    Size,
    Slot,
    Statement,
    StructFor,
    Structure,
    Value,
    constant,
)
from sparsefield.routines.layout import layout_of
from sparsefield.tracing.program import LINE_BITS, Program, Traced

_BODIES = ("for", "while", "block", "parallel", "box", "cells")
_Cell = TreeCell | ArrayCell
_ABSTRACT = ("box", "cells")


def _is_parallel(code: str, attribute: Any) -> bool:
    return code in _ABSTRACT and attribute[0][1]


class _Usage:
    """How each variable is used, which decides where it lives."""

    def __init__(self, operations: Sequence[Traced]) -> None:
        self.tasks: dict[int, set[int]] = defaultdict(set)
        self.assigned: set[tuple[int, int]] = set()
        self.indexed: set[int] = set()
        self.altered: set[int] = set()
        # The operand of each cell of a tree, and the first and last places that a run-time index chooses
        # among.
        self.operands: dict[int, int] = {}
        self.picked: set[tuple[int, int, int]] = set()
        self.task = self.results = 0
        self._scan(operations)

    def _scan(self, operations: Sequence[Traced]) -> None:
        for code, result, arguments, attribute, _ in operations:
            if code in ("get", "set", "declare", "get_at", "set_at", "update_at"):
                self.tasks[attribute[0]].add(self.task)
                if code == "set":
                    self.assigned.add(attribute)
                elif code.endswith("_at"):
                    self.indexed.add(attribute[0])
                    if code != "get_at":
                        self.altered.add(attribute[0])
            elif code == "cell":
                self.operands[result] = attribute[0]
            elif code == "pick" and arguments[0] in self.operands:
                (first,), steps = attribute
                self.picked.add(
                    (self.operands[arguments[0]], first, first + sum(k * (n - 1) for (k,), n in steps))
                )
            elif code in ("if", "group") or code in _BODIES:
                self.task += _is_parallel(code, attribute)
                for body in attribute if code == "if" else [attribute] if code == "group" else attribute[1:]:
                    self._scan(body)
            self.task += code == "collect" or _is_parallel(code, attribute)
            self.results += code == "result"

    def is_fixed(self, variable: int, position: int) -> bool:
        """Whether the entry always holds what it was declared with."""
        return (variable, position) not in self.assigned and variable not in self.altered


class Reader(Locator):
    methods: ClassVar[dict[str, Callable[..., Any]]]

    def __init__(self, program: Program) -> None:
        super().__init__(program.settings.out_of_bounds)
        self.program, self.usage = program, _Usage(program.top.operations)
        self.dtypes = [BY_NAME[name] for name in program.types]
        self.values: dict[int, Any] = {n: constant(x, self.dtypes[n]) for n, x in program.constants.values()}
        self.declared: dict[tuple[int, int], Value] = {}
        self.slots: dict[tuple[int, int], Slot] = {}
        self.frame: dict[int, int] = {}
        # The products that no variable has been given, and the function that each is written in.
        self.products: dict[Value, int] = {}
        # What the checks of a subject record after their own values: under `debug`, the iteration.
        self.trailers: dict[int, list[Value]] = {}
        self.frame_words = program.words + self.usage.results
        self.groups = program.groups or range(len(program.operands))
        self.group_sizes = Counter(group for group, _ in set(zip(self.groups, program.operands, strict=True)))
        last = dict[Group, int]()
        for operand, first, final in sorted(self.usage.picked, key=lambda run: run[1]):
            group = self.groups[operand]
            start = self.runs_of_places[group, first] if first <= last.get(group, -1) else first
            self.runs_of_places.update({(group, place): start for place in range(first, final + 1)})
            last[group] = max(last.get(group, -1), final)

    def emit(self, code: str, dtype: DataType | None, *args: Value, attribute: Any = None) -> Value:
        trailer = self.trailers.get(attribute[1], ()) if code == "check" else ()
        return super().emit(code, dtype, *args, *trailer, attribute=attribute)

    def _index(self, args: list[Value], axes: int, subject: int) -> list[Value]:
        self.trailers[subject] = args[axes:]
        return args[:axes]

    def read(self, operations: Sequence[Traced]) -> list[Statement]:
        outer, self.out = self.out, []
        self._group(None, [], operations)
        body, self.out = self.out, outer
        return body

    def _group(self, _: None, given: list[Value], operations: Sequence[Traced]) -> None:
        values = self.values
        for code, result, arguments, attribute, self.site in operations:
            dtype, args = None if result < 0 else self.dtypes[result], [values[n] for n in arguments]
            if code in _BODIES:
                values[result] = self.emit(code, dtype, *args, attribute=attribute[0])
                self._finish(self.out[-1], self.read(attribute[1]))
            elif method := self.methods.get(code):
                values[result] = method(self, dtype, args, attribute)
            else:
                values[result] = self._plain(Statement(code, dtype, args, attribute, self.site))

    def _plain(self, statement: Statement) -> Value:
        """Under `fast_math` a sum is fused with a product that is written in it, and with no other.

        That depends on the expression alone, so it has one value wherever it stands.
        """
        code, args = statement.code, statement.args
        if self.program.settings.fast_math and code in ("add", "sub", "mul") and statement.attribute is None:
            sides = [side for side in (1, 0) if self.products.get(args[side]) == self.site >> LINE_BITS]
            if code == "mul" and args[0].dtype in (f32, f64):
                self.products[statement.result] = self.site >> LINE_BITS
            elif sides:
                fused = [*args[sides[0]].source.args, args[1 - sides[0]]]
                if code == "sub":
                    negated = 0 if sides[0] else 2
                    fused[negated] = self.emit("neg", args[0].dtype, fused[negated])
                statement.code, statement.args = "fma", fused
        self.out.append(statement)
        return statement.result

    def _finish(self, statement: Statement, body: list[Statement]) -> None:
        statement.holding(body)
        if statement.code == "while" and any(inner.code == "check" for inner in walk(body)):
            statement.ends_at_fault = True
        elif statement.code == "parallel":
            statement.is_heavy, statement.attribute = bool(statement.attribute), None
            statement.args.append(TRUE)
        elif statement.code == "box":
            statement.attribute = Box(*statement.box)
        elif statement.code == "cells":
            label, is_parallel, *where = cast(tuple[int, bool, int, int, int], statement.attribute)
            tree, node = self._structure(*where)
            statement.args, statement.attribute = [tree], StructFor(label, is_parallel, node)

    def _if(self, dtype: None, args: list[Value], arms: Sequence[Sequence[Traced]]) -> None:
        self.emit("if", None, *args)
        self.out[-1].holding(self.read(arms[0]), self.read(arms[1]))

    def _in_memory(self, variable: int) -> bool:
        return variable in self.usage.indexed or len(self.usage.tasks[variable]) > 1

    def _local(
        self, code: str, variable: int, position: Value, ok: Value, *value: Value, operator: str | None = ""
    ) -> Value:
        """An access to a variable in the launch's frame, or on the stack if one task owns it."""
        name, size = self.program.variables[variable]
        dtype, space = BY_NAME[name], ("variable", variable)
        if len(self.usage.tasks[variable]) == 1:
            block = self.emit("stack", i64, attribute=(variable, size * dtype.size))
        else:
            if variable not in self.frame:
                self.frame[variable] = self.frame_words
                self.frame_words += -(-size * dtype.size // 8)
            block = self.emit("frame", i64, attribute=self.frame[variable])
        if position.constant is None:
            offset = self.emit("mul", i64, position, constant(dtype.size))
        else:
            offset = constant(position.constant * dtype.size)
        access = Access(space, space, 0, 0, -1, True, operator or "")
        return self.emit(
            code, None if code == "store" else dtype, block, offset, ok, position, *value, attribute=access
        )

    def _declare(self, dtype: None, args: list[Value], entry: tuple[int, int]) -> None:
        variable = entry[0]
        if variable in self.usage.indexed:
            self.emit("fresh", None, attribute=("variable", variable))
        for position, value in enumerate(args):
            self.declared[variable, position] = value
            self.products.pop(value, None)
            if variable in self.usage.indexed or not self.usage.is_fixed(variable, position):
                self._set(None, [value], (variable, position))

    def _set(self, dtype: None, args: list[Value], entry: tuple[int, int]) -> None:
        self.products.pop(args[0], None)
        if self._in_memory(entry[0]):
            self._local("store", entry[0], constant(entry[1]), TRUE, *args)
        else:
            self.emit("set", None, *args, attribute=self.slots.setdefault(entry, Slot(args[0].dtype)))

    def _get(self, dtype: DataType, args: list[Value], entry: tuple[int, int]) -> Value:
        if self.usage.is_fixed(*entry):
            return self.declared[entry]
        if self._in_memory(entry[0]):
            return self._local("load", entry[0], constant(entry[1]), TRUE)
        return self.emit("get", dtype, attribute=self.slots.setdefault(entry, Slot(dtype)))

    def _get_at(self, dtype: DataType, args: list[Value], attribute: tuple[int, str | None]) -> Value:
        return self._local("load", attribute[0], *args)

    def _set_at(self, dtype: None, args: list[Value], attribute: tuple[int, str | None]) -> None:
        self._local("store", attribute[0], *args)

    def _update_at(self, dtype: DataType, args: list[Value], attribute: tuple[int, str | None]) -> Value:
        return self._local("atomic", attribute[0], *args, operator=attribute[1])

    def _structure(self, operand: int, level: int = 0, subject: int = -1) -> tuple[Value, Structure]:
        _, signature, address = self.program.operands[operand]
        is_checked = self.mode != "unchecked"
        node = Structure(
            operand, self.groups[operand], layout_of(signature).levels[level], subject, is_checked
        )
        return self.values[address], node

    def _is_sole(self, operand: int) -> bool:
        return self.group_sizes[self.groups[operand]] == 1

    def _cell(
        self,
        dtype: None,
        index: list[Value],
        attribute: tuple[int, int, tuple[int, ...], int, tuple[int, ...]],
    ) -> TreeCell:
        operand, level, offset, subject, frozen = attribute
        tree, node = self._structure(operand, level, subject)
        index = self._index(index, len(node.level.shape), subject)
        return self.tree_cell(tree, node, index, offset, frozen, self._is_sole(operand))

    def _element(self, dtype: None, index: list[Value], attribute: tuple[int, int, int]) -> ArrayCell:
        operand, axes, subject = attribute
        index = self._index(index, axes, subject)
        _, data, extents, strides, size, overlaps, is_modest = self.program.operands[operand]
        shape, steps = [self.values[n] for n in extents], [self.values[n] for n in strides]
        group, is_checked = self.groups[operand], self.mode != "unchecked"
        access = Access((group,), group, None if overlaps else ("array", data), 0, subject, is_checked)
        if is_modest and self._is_sole(operand):
            words = tuple(extent.source.parameter for extent in shape if extent.constant is None)
            access = access._replace(size=Size(size * prod(extent.constant or 1 for extent in shape), words))
        return self.array_cell(self.values[data], shape, steps, size, index, access, self._is_sole(operand))

    def _entry(self, dtype: None, args: list[ArrayCell], inner: tuple[int, ...]) -> ArrayCell:
        return self.entry_of(args[0], inner)

    def _pick(
        self, dtype: DataType, args: tuple[_Cell, Value, *tuple[Value, ...]], picking: Picking
    ) -> _Cell:
        return self.picked(args[0], args[1], list(args[2:]), picking)

    def _load(self, dtype: DataType, args: list[_Cell], where: tuple[int, int]) -> Value:
        return self.access("load", args[0], dtype, *where)

    def _store(self, dtype: None, args: tuple[_Cell, Value], where: tuple[int, int]) -> None:
        self.access("store", args[0], None, where[0], where[1], value=args[1])

    def _atomic(self, dtype: DataType, args: tuple[_Cell, Value], where: tuple[int, int, str]) -> Value:
        return self.access("atomic", args[0], dtype, where[0], where[1], where[2], args[1])

    def _touch(self, dtype: None, args: list[TreeCell], attribute: None) -> None:
        self.open(args[0]._replace(frozen=()))

    def _is_active(self, dtype: DataType, args: list[TreeCell], attribute: None) -> Value:
        return self.emit("cast", dtype, self.on("is_active", i64, args[0], args[0].node.level))

    def _length(self, dtype: DataType, args: list[TreeCell], level: int) -> Value:
        return self.on("length", i64, args[0], args[0].node.level.layout.levels[level])

    def _deactivate(self, dtype: None, args: list[TreeCell], level: int) -> None:
        self.on("deactivate", None, args[0], args[0].node.level.layout.levels[level])

    def _append(
        self, dtype: DataType, args: tuple[TreeCell, *tuple[Value, ...]], attribute: tuple[int, Sequence[int]]
    ) -> Value:
        return self.append(args[0], args[0].node.level.layout.levels[attribute[0]], attribute[1], args[1:])

    def _collect(self, dtype: None, args: list[Value], operand: int) -> None:
        self.emit("collect", None, attribute=self._structure(operand)[1])

    def _call(self, dtype: DataType, args: list[Value], attribute: tuple[int, int]) -> Value:
        routine, static = (None if number < 0 else self.program.statics[number] for number in attribute)
        return self.emit("call", dtype, *args, attribute=(routine, static))

    def _invoke(self, dtype: DataType, args: list[Value], attribute: tuple[int, int]) -> Value:
        return self.emit("invoke", dtype, *args, attribute=(self.program.statics[attribute[0]], attribute[1]))

    def _result(self, dtype: None, args: list[Value], number: int) -> None:
        self.emit("result", None, *args, attribute=self.program.words + number)


_CODES = "group if declare set get get_at set_at update_at cell element entry pick load store atomic touch"
_CODES += " is_active length deactivate append collect call invoke result"
Reader.methods = {code: getattr(Reader, "_" + code) for code in _CODES.split()}


def read_program(program: Program) -> Region:
    reader = Reader(program)
    body = reader.read(program.prologue.operations + program.top.operations)
    return Region(body, program.on_device, reader.frame_words, program.settings.fast_math)
