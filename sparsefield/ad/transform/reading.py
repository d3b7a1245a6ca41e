"""Reading a traced program into a graph: variables become values, and jumps become conditions.

Labels become nodes of their own. A `frozen` value has no derivative. A `triplet` is a value, a row and a
column given to a builder. `factors` takes a matrix and then its factors, and gives the latter.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from sparsefield.ad.transform import stretches
from sparsefield.ad.transform.graph import (
    NO,
    YES,
    Array,
    Body,
    Loop,
    Value,
    add,
    apply,
    at_site,
    constant,
    into,
    make,
    select,
    walk,
)
from sparsefield.dtypes import BY_NAME, DataType, i64, u1
from sparsefield.frontend.access import Picking
from sparsefield.tracing.program import Program, Traced, bodies_of
from sparsefield.tracing.program import nested as traced_walk

USES = ("get", "set", "declare", "get_at", "set_at", "update_at")
_LEFT, _KEPT, _PICKED = "left", "kept", ("picked", 0)


class _Candidate(NamedTuple):
    """An entry that a run-time index may name: when it does, its cell, and how many places it lies on."""

    is_named: Value
    cell: Value
    places: int


def _flat(operations: Sequence[Traced]) -> list[Traced]:
    return [part for whole in operations for part in (_flat(whole[3]) if whole[0] == "group" else [whole])]


def _label(operation: Traced) -> str:
    attribute = operation[3]
    return attribute[1] if operation[0] == "copy" and type(attribute) is tuple else ""  # type: ignore[no-any-return]


def _frozen(value: Value) -> Value:
    return make("frozen", value.dtype, value) if value.dtype.is_float else value


def _arrays(program: Program, operations: Sequence[Traced], most_choices: int) -> set[int]:
    """The variables that stay in memory. One that iterations add to is a set of sums instead."""
    users: dict[str, set[int]] = {code: set() for code in USES}
    for code, _, _, attribute, _ in operations:
        if code in users and program.variables[attribute[0]][1] > most_choices:
            users[code].add(attribute[0])
    return (users["get_at"] | users["set_at"]) & users["declare"] - users["update_at"]


class Reader:
    """`state` has the value of each entry of a variable, or the version of an array, and for each label
    whether it has been left. Only `operations` are read, if they are given.

    A parallel loop is read as a serial one if its label is in `serial`, or if its iterations do more to a
    shared variable than add to it. `serialised` has the sites of those, and `racing` of those among them
    whose iterations look at the variable.
    """

    # Up to this many entries, a run-time index into a variable is a choice among them.
    most_choices = 16

    def __init__(
        self, program: Program, serial: Collection[int], operations: Sequence[Traced] | None = None
    ) -> None:
        self.program, self.serial = program, serial
        self.operations = program.top.operations if operations is None else operations
        self.serialised: list[int] = []
        self.racing: list[int] = []
        self.labels: dict[Any, int] = {}
        self.values: dict[int, Any] = {n: constant(x, self.dtype(n)) for n, x in program.constants.values()}
        everything = list(traced_walk(self.operations))
        self.uses = Counter(operation[3][0] for operation in everything if operation[0] in USES)
        # The uses of each variable that are still to be read, and the open loops that carry it.
        self.wanted = self.uses.copy()
        self.used = {number for operation in everything for number in operation[2]}
        self.arrays = {
            n: Array(self.named(program.variables[n][0]), program.variables[n][1])
            for n in _arrays(program, everything, self.most_choices)
        }
        self.state: dict[Any, Value] = {}
        self.stopped: frozenset[tuple[int, int | None]] = frozenset()
        self.coordinates: list[Value] = []
        # The results of the latest node that has several. The program takes them one by one.
        self.several: list[Value] = []

    def named(self, name: str) -> DataType:
        return BY_NAME[name]

    def dtype(self, number: int) -> DataType:
        return self.named(self.program.types[number])

    def value(self, number: int) -> Value:
        """One that the operations do not define comes from outside them."""
        if number not in self.values:
            self.values[number] = Value(self.dtype(number), number=number)
        return self.values[number]  # type: ignore[no-any-return]

    def read(self) -> Body:
        with into(Body()) as body:
            self._sequence(self.operations)
        for origin, node in enumerate(walk(body)):
            node.origin = origin
        return body

    def _entry(self, key: Any) -> Value:
        if key in self.state or key[0] == _LEFT:
            return self.state.get(key, NO)
        if key[0] == _KEPT:
            return constant(0, self.dtype(key[1]))
        return constant(0, self.arrays.get(key[0]) or self.named(self.program.variables[key[0]][0]))

    def _has_left(self) -> Value:
        flags = [flag for key, flag in self.state.items() if key[0] == _LEFT and flag is not NO]
        return YES if YES in flags else reduce(lambda a, b: apply("or", a, b), flags) if flags else NO

    def _sequence(self, given: Sequence[Traced]) -> None:
        operations, stopped = _flat(given), self.stopped
        self.stopped |= {place for inner in operations if _label(inner) == "stop" for place in inner[3][2]}
        for stretch, kept in stretches.cut(operations, self.arrays):
            self._unless_left([*stretch, ("keep", -1, kept, kept, 0)] if kept else stretch)
            for number in kept:
                self.values[number] = self._entry((_KEPT, number))
                self.state.pop((_KEPT, number), None)
        self.stopped = stopped

    def _unless_left(self, operations: Sequence[Traced]) -> None:
        if (left := self._has_left()) is NO:
            self._still_here(operations)
        elif left is not YES and operations:
            self._branch(left, lambda: None, lambda: self._still_here(operations))

    def _still_here(self, operations: Sequence[Traced]) -> None:
        self.state = {key: value for key, value in self.state.items() if key[0] != _LEFT}
        for position, operation in enumerate(operations):
            code, result, arguments, attribute, site = operation
            at_site(site)
            if code in USES:
                self.wanted[attribute[0]] -= 1
            is_array = code in USES and attribute[0] in self.arrays
            method = self._in_array if is_array else getattr(self, "_read_" + code, self._read_plain)
            self.values[result] = method(operation, list(map(self.value, arguments)), attribute)
            if (code == "leave" or bodies_of(operation)) and self._has_left() is not NO:
                self._unless_left(operations[position + 1 :])
                break

    def _read_keep(self, operation: Traced, args: list[Value], numbers: tuple[int, ...]) -> None:
        self.state.update({(_KEPT, number): value for number, value in zip(numbers, args, strict=True)})

    def _live(self, state: dict[Any, Value]) -> dict[Any, Value]:
        return {key: value for key, value in state.items() if self.wanted.get(key[0], 1)}

    def _branch(self, condition: Value, *arms: Callable[[], None]) -> None:
        node, before, states = add("if", [condition], bodies=[Body(), Body()]), self._live(self.state), []
        for body, arm in zip(node.bodies, arms, strict=True):
            self.state = dict(before)
            with into(body):
                arm()
            states.append(self.state)
        self.state, merged = {}, {}
        for key in self._live(states[0] | states[1]):
            first, second = (state.get(key) or self._entry(key) for state in states)
            merged[key] = first if first is second else node.merge(first, second)
        self.state = merged

    def _read_plain(self, operation: Traced, args: list[Value], attribute: Any) -> Value | None:
        return self._node(
            operation[0], args, attribute, self.dtype(operation[1]) if operation[1] >= 0 else None
        )

    def _node(self, code: str, args: list[Value], attribute: Any, dtype: DataType | None) -> Value | None:
        """The entries of an array argument are stopped together, also where they are written."""
        cell, operand = args[0].node if args else None, None
        if cell and code in ("load", "store", "atomic"):
            operand = (cell.args[0].node if cell.code == "entry" else cell).attribute[0]
        is_constant = (operand, None) in self.stopped
        if is_constant and code != "load":
            args = [args[0], _frozen(args[1])]
        node = add(code, args, attribute)
        node.is_stopped = is_constant or (code == "load" and (operand, attribute[0]) in self.stopped)
        result = node.give(dtype) if dtype else None
        return _frozen(result) if result and node.is_stopped else result

    def _read_pick(self, operation: Traced, args: list[Value], picking: Picking) -> list[_Candidate]:
        (element, ok, *indices), (start, steps), found = args, picking, []
        for counts in itertools.product(*[range(extent) for _, extent in steps]):
            moves = [
                sum(n * step[k] for n, (step, _) in zip(counts, steps, strict=True))
                for k in range(len(start))
            ]
            tests = [apply("eq", index, count) for index, count in zip(indices, counts, strict=True)]
            is_named = reduce(partial(apply, "and"), tests, ok)
            if element.node.code == "cell":
                found.append(_Candidate(is_named, element, moves[0]))
            else:
                inner = tuple(at + move for at, move in zip(start, moves, strict=True))
                found.append(_Candidate(is_named, make("entry", i64, element, attribute=inner), 0))
        return found

    def _read_load(self, operation: Traced, args: list[Any], where: tuple[int, ...]) -> Value | None:
        """An access at a run-time index into an element becomes one to each entry, under a condition."""
        if not isinstance(args[0], list):
            return self._read_plain(operation, args, where)
        dtype = args[1].dtype if args[1:] else self.dtype(operation[1])
        self.state[_PICKED] = constant(0, dtype)

        def touch(cell: Value, places: int) -> None:
            moved = where[0] + places, where[1] + places * dtype.size, *where[2:]
            self.state[_PICKED] = self._read_plain(operation, [cell, *args[1:]], moved) or self.state[_PICKED]

        for is_named, cell, places in args[0]:
            self._branch(is_named, partial(touch, cell, places), lambda: None)
        return self.state.pop(_PICKED)

    _read_store = _read_atomic = _read_load

    def _read_copy(self, operation: Traced, args: list[Value], attribute: Any) -> Value:
        if (kind := _label(operation)) in ("", "stop"):
            return args[0]
        details, about = attribute[2], list(map(self.value, attribute[3]))
        if kind == "triplet":
            add("triplet", [args[0], *about], details[0])
            return args[0]
        if kind in ("frozen", "steep"):
            return make(kind, args[0].dtype, *(about or args))
        if about:
            node = add("factors", about, (kind, details[1]))
            self.several = [node.give(found.dtype) for found in about[details[1] ** 2 :]]
        return self.several[details[0]]  # type: ignore[no-any-return]

    def _read_invoke(self, operation: Traced, args: list[Value], attribute: tuple[int, int]) -> Value:
        if attribute[1] == 0:
            node = add("invoke", args, function := self.program.statics[attribute[0]])
            self.several = [node.give(dtype) for dtype in function.results]
        return self.several[attribute[1]]

    def _in_array(self, operation: Traced, args: list[Value], attribute: Any) -> Value | None:
        code, array, key = operation[0], self.arrays[attribute[0]], (attribute[0], 0)
        if code in ("get", "set"):
            code, args = code + "_at", [constant(attribute[1]), YES, *args]
        if code == "get_at":
            return make(code, array.entry, self._entry(key), *args, attribute=array)
        before = [] if code == "declare" else [self._entry(key)]
        self.state[key] = make(code, array, *before, *args, attribute=array)
        return None

    def _read_declare(self, operation: Traced, args: list[Value], attribute: Any) -> None:
        self.state.update({(attribute[0], position): value for position, value in enumerate(args)})

    def _read_set(self, operation: Traced, args: list[Value], key: Any) -> None:
        self.state[key] = args[0]

    def _read_get(self, operation: Traced, args: list[Value], key: Any) -> Value:
        return self._entry(key)

    def _candidates(self, variable: int, position: Value, ok: Value) -> list[tuple[Any, Value]]:
        """The entries that a position may name, and when it does."""
        if position.constant is not None:
            return [((variable, position.constant), ok)]
        positions = range(self.program.variables[variable][1])
        return [((variable, k), apply("and", ok, apply("eq", position, k))) for k in positions]

    def _read_get_at(self, operation: Traced, args: list[Value], attribute: Any) -> Value:
        value = constant(0, self.dtype(operation[1]))
        for key, is_named in self._candidates(attribute[0], *args[:2]):
            value = select(is_named, self._entry(key), value)
        return value

    def _read_set_at(self, operation: Traced, args: list[Value], attribute: Any) -> None:
        for key, is_named in self._candidates(attribute[0], *args[:2]):
            new = apply(attribute[1], self._entry(key), args[2]) if attribute[1] else args[2]
            self.state[key] = select(is_named, new, self._entry(key))

    def _read_update_at(self, operation: Traced, args: list[Value], attribute: Any) -> Value:
        old = self._read_get_at(operation, args, attribute)
        self._read_set_at(operation, args, attribute)
        return old

    def _read_coordinate(self, operation: Traced, args: list[Value], axis: int) -> Value:
        return self.coordinates[axis]

    def _read_worker(self, operation: Traced, args: list[Value], attribute: Any) -> Value:
        return make("special", i64, attribute="worker")

    def _read_leave(self, operation: Traced, args: list[Value], label: int) -> None:
        self.state[_LEFT, label] = YES

    def _read_if(self, operation: Traced, args: list[Value], arms: Any) -> None:
        self._branch(args[0], lambda: self._sequence(arms[0]), lambda: self._sequence(arms[1]))

    def _read_block(self, operation: Traced, args: list[Value], attribute: Any) -> None:
        self._sequence(attribute[1])
        self.state.pop((_LEFT, attribute[0]), None)

    def _shared(self, operations: Sequence[Traced]) -> tuple[list[Any], list[Traced]]:
        """The entries that a loop changes and that outlive it, and its uses of their variables."""
        uses = [inner for inner in traced_walk(operations) if inner[0] in USES]
        counts, keys = Counter(use[3][0] for use in uses), dict[Any, None]()
        for code, _, _, (variable, position), _ in uses:
            if not code.startswith("get") and counts[variable] < self.uses[variable]:
                whole = range(1 if variable in self.arrays else self.program.variables[variable][1])
                positions = [position] if code == "set" and variable not in self.arrays else whole
                keys.update(dict.fromkeys((variable, k) for k in positions))
        changed = {variable for variable, _ in keys}
        return list(keys), [use for use in uses if use[3][0] in changed]

    def _loop(
        self, loop: Loop, args: list[Value], axes: int, keys: list[Any], fill: Callable[[list[Value]], None]
    ) -> Any:
        node, before = add("loop", args, loop, [Body()]), dict(self.state)
        body, initial = node.bodies[0], [self._entry(key) for key in keys]
        body.index = [Value(i64) for _ in range(axes)]
        carried = [constant(0, v.dtype) if loop.is_parallel else Value(v.dtype) for v in initial]
        self.state.update(zip(keys, carried, strict=True))
        self.wanted.update(variable for variable, _ in keys)
        with into(body):
            fill(body.index)
            self.wanted.subtract(variable for variable, _ in keys)
            body.stop = None if (left := self._has_left()) is NO else left
        for key, first, current in zip(keys, initial, carried, strict=True):
            before[key] = node.carry(
                first, Value(first.dtype) if loop.is_parallel else current, self.state[key]
            )
        for key, flag in self.state.items():
            if key[0] == _LEFT and flag is not NO:
                before[key] = node.carry(NO, Value(u1), flag)
        self.state = before
        return node

    def _read_for(self, operation: Traced, args: list[Value], attribute: Any) -> None:
        def fill(index: list[Value]) -> None:
            self.values[operation[1]] = index[0] if index else NO
            self._sequence(attribute[1])

        self._loop(Loop(operation[0]), args, len(args) // 3, self._shared(attribute[1])[0], fill)
        self.state.pop((_LEFT, attribute[0]), None)

    _read_while = _read_for

    def _stays_parallel(self, label: int, uses: list[Traced], site: int) -> bool:
        if any(use[0].startswith("get") or use[1] in self.used for use in uses):
            self.racing.append(site)
        elif label not in self.serial and all(use[0] == "update_at" and use[3][1] == "add" for use in uses):
            return True
        self.serialised.append(site)
        return False

    def _read_box(self, operation: Traced, args: list[Value], attribute: Any) -> None:
        (label, is_parallel, *details), operations = attribute
        keys, uses = self._shared(operations)
        is_parallel = is_parallel and self._stays_parallel(label, uses, operation[4])
        axes = sum(inner[0] == "coordinate" for inner in operations)

        def fill(index: list[Value]) -> None:
            if len(index) == axes:
                self.coordinates = index
                self._sequence(operations)
            else:
                bounds = [*args[2 * len(index) : 2 * len(index) + 2], constant(1)]
                self._loop(Loop("for"), bounds, 1, keys, lambda more: fill(index + more))

        if is_parallel or operation[0] == "cells":
            loop = Loop(operation[0], is_parallel, tuple(details))
            self.labels[self._loop(loop, args, axes, keys, fill)] = label
        else:
            fill([])
        self.state.pop((_LEFT, label), None)

    _read_cells = _read_box
