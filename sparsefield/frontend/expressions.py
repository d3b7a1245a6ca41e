"""Evaluating expressions: what is known at compile time stays Python, and the rest is emitted."""

from __future__ import annotations

import ast
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from sparsefield.dtypes import u1
from sparsefield.frontend import arrays, calls, printing
from sparsefield.frontend.access import flat_index
from sparsefield.frontend.captured import MISSING
from sparsefield.frontend.diagnosis import unsupported
from sparsefield.frontend.markers import static
from sparsefield.frontend.order import InOrder
from sparsefield.frontend.python_reads import PythonReads
from sparsefield.frontend.side_effects import is_plain, watched
from sparsefield.frontend.source import Source
from sparsefield.frontend.storage import Capturable, Numbering, Walkable
from sparsefield.frontend.variables import Meeting, snapshot
from sparsefield.tracing.limits import COPIES, require_entries
from sparsefield.tracing.program import LINE_BITS, Function, Region, active
from sparsefield.values.control import branch, labelled, leave, when
from sparsefield.values.matrix import Matrix, elementwise
from sparsefield.values.picking import pick
from sparsefield.values.scalar import NUMBERS, SCALARS, Scalar, binary, dtype_of, select, truth, unary
from sparsefield.values.struct import Inherited, Struct

# A chain of conditions with more arms than this is written flat.
NESTED_ARMS = 12
OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "shl", ast.RShift: "shr", ast.BitAnd: "and",
    ast.BitOr: "or", ast.BitXor: "xor", ast.MatMult: "matmul", ast.Lt: "lt", ast.LtE: "le",
    ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne", ast.Is: "is_", ast.IsNot: "is_not",
    ast.In: "in", ast.NotIn: "not_in",
}  # fmt: skip
_PYTHON: dict[str, Callable[[Any, Any], Any]] = {
    "shl": operator.lshift,
    "shr": operator.rshift,
    "and": operator.and_,
    "or": operator.or_,
    "in": lambda a, b: a in b,
    "not_in": lambda a, b: a not in b,
}
_CHANGES = frozenset("append clear extend insert pop popitem remove reverse setdefault sort update".split())
# Operations that cost little and cannot fault, so that both sides of a choice may be computed.
_CHEAP = frozenset("add sub mul neg abs min max and or xor lt le gt ge eq ne cast select get".split())


def combine(name: str, a: Any, b: Any) -> Any:
    if isinstance(a, SCALARS) and isinstance(b, SCALARS) and name not in ("is_", "is_not", "matmul"):
        return binary(name, a, b)
    if isinstance(a, str) and name == "mod":
        return printing.interpolated(a, b)
    if name == "mul" and {type(a), type(b)} in ({list, int}, {tuple, int}):
        items, count = (b, a) if type(a) is int else (a, b)
        require_entries((count, *(len(row) for row in (items, *items[:1]) if type(row) in (list, tuple))))
    if name in ("in", "not_in") and isinstance(a, Scalar):
        found = (Matrix(b) == a).any()
        return found if name == "in" else unary("not", found)
    if isinstance(a, Scalar) or isinstance(b, Scalar):
        a, b = (Matrix(x) if isinstance(x, list | tuple | np.ndarray) else x for x in (a, b))
    return (_PYTHON.get(name) or getattr(operator, name))(a, b)


def choose(condition: Scalar, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """`first() if condition else second()`, for a condition known only at run time."""
    program, meeting = active(), Meeting()
    arms = branch(condition)
    for arm, evaluate in zip(arms, (first, second), strict=True):
        with program.inside(arm):
            meeting.add(evaluate())
    values = [value for _, value in meeting.arrivals]
    work = [operation for arm in arms for operation in arm.operations[:-1]]
    if (
        len(work) > 16
        or not all(o[0] in _CHEAP for o in work)
        or not all(isinstance(v, SCALARS) for v in values)
    ):
        return meeting.result()
    program.region.operations[-1:] = work
    if all(dtype_of(value) is u1 for value in values) and any(value is condition for value in values):
        return binary("or" if values[0] is condition else "and", *values)
    return select(condition, *values)


class Scope(dict[str, Any]):
    """The variables of one block, and the region that the block is written into."""

    def __init__(self, region: Region) -> None:
        self.region = region


def _counted(iterable: Any, room: int) -> tuple[Any, float]:
    """The same items, and how many there are. Those of an iterator are drawn until they pass `room`."""
    if not hasattr(type(iterable), "__len__"):
        iterable = list(itertools.islice(iterable, room + 1))
    try:
        return iterable, len(iterable)
    except OverflowError:
        return iterable, math.inf


class Expressions:
    """One call of one function, with its variables in nested scopes."""

    def __init__(self, source: Source) -> None:
        self.source, self.program = source, active()
        self.globals, self.captures = source.function.__globals__, source.captures()
        self.python = PythonReads(source, self.captures)
        self.scopes = [Scope(self.program.region)]
        self.line = source.first_line
        self.site_base = None
        if not source.is_library or not self.program.functions:
            function = Function(source.code.co_name, source.filename, self.line)
            if function not in self.program.functions:
                self.program.functions.append(function)
            self.site_base = (self.program.functions.index(function) << LINE_BITS) - self.line

    def at(self, node: Any) -> None:
        self.line = node.lineno
        if self.site_base is not None:
            self.program.site = self.site_base + node.lineno

    @contextmanager
    def scope(self, region: Region | None = None) -> Iterator[None]:
        self.scopes.append(Scope(region or self.program.region))
        if region is None:
            yield
        else:
            with self.program.inside(region):
                yield
        self.scopes.pop()

    def evaluate(self, node: Any) -> Any:
        method = getattr(self, type(node).__name__, None)
        if method is None:
            raise unsupported(node)
        return method(node)

    def value(self, node: Any) -> Any:
        return snapshot(self.evaluate(node))

    def _in_order(self, nodes: list[Any]) -> InOrder:
        items = InOrder()
        for node in nodes:
            if isinstance(node, ast.Starred):
                for item in self.evaluate(node.value):
                    items.add(calls.in_kernel(item))
            else:
                items.add(self.evaluate(node))
        return items

    def each(self, nodes: list[Any]) -> list[Any]:
        return list(self._in_order(nodes).settled().values())

    def unroll(self, iterable: Any) -> Iterator[Any]:
        """The items of a compile-time loop, unless it and the loops around it have too many."""
        outer = self.program.unrolled
        iterable, count = _counted(iterable, COPIES // outer)
        if outer * count > COPIES:
            raise ValueError(
                f"with the loops around it, this one would be unrolled into over {COPIES:,} copies; "
                "remove static(...) to make it a run-time loop"
            )
        self.program.spend("statements", int(count))
        self.program.unrolled = outer * max(int(count), 1)
        try:
            yield from iterable
        finally:
            self.program.unrolled = outer

    def bind(self, target: Any, value: Any) -> None:
        """Name `value`, or its parts, in the innermost scope."""
        if isinstance(target, ast.Name):
            self.scopes[-1][target.id] = calls.in_kernel(value)
        else:
            for part, item in self.unpack(target, value):
                self.bind(part, item)

    def unpack(self, target: Any, value: Any) -> list[tuple[Any, Any]]:
        if not isinstance(target, ast.Tuple | ast.List):
            raise TypeError("only a name, or a tuple of names, can go here")
        if isinstance(value, SCALARS):
            raise TypeError(f"cannot unpack a scalar into {len(target.elts)} names")
        items = list(value)
        for at, part in enumerate(target.elts):
            if isinstance(part, ast.Starred) and len(items) + 1 >= len(target.elts):
                end = at + len(items) + 1 - len(target.elts)
                items[at:end] = [items[at:end]]
        if len(items) != len(target.elts):
            raise ValueError(f"cannot unpack {len(items)} values into {len(target.elts)} names")
        names = [part.value if isinstance(part, ast.Starred) else part for part in target.elts]
        return list(zip(names, items, strict=True))

    def Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _owner(self, node: Any) -> Any:
        """What an expression gives, where only one part of it will be used."""
        if isinstance(node, ast.Name):
            return self._name(node)
        if isinstance(node, ast.Attribute | ast.Subscript):
            return self._attribute(node) if isinstance(node, ast.Attribute) else self._subscript(node)
        return self.evaluate(node)

    def Name(self, node: ast.Name | ast.Attribute | ast.Subscript) -> Any:
        return self.python.whole(self._owner(node), node)

    Attribute = Subscript = Name

    def _name(self, node: ast.Name) -> Any:
        name = node.id
        for scope in reversed(self.scopes):
            if name in scope:
                value = scope[name]
                return value._in_kernel() if isinstance(value, Capturable) else value
        if (value := self.python.name(node)) is not MISSING:
            return calls.in_kernel(value)
        is_local = name in self.source.code.co_varnames
        advice = "; a variable ends with its block, so assign it before the `if` or the loop" * is_local
        raise NameError(f"`{name}` is not defined here{advice}")

    def _attribute(self, node: ast.Attribute) -> Any:
        owner = self._owner(node.value)
        if isinstance(owner, str) and node.attr == "format":
            return lambda *arguments, **keywords: printing.formatted(owner, *arguments, **keywords)
        if node.attr not in _CHANGES:
            owner = self.python.whole(owner, node.value)
        if not self.source.is_library:
            self.program.naming = node.value.value if isinstance(node.value, ast.Subscript) else node.value
        return calls.in_kernel(self.python.attribute(owner, node.attr, node))

    def _subscript(self, node: ast.Subscript) -> Any:
        owner, key = self._owner(node.value), self.evaluate(node.slice)
        self.at(node)
        if not self.source.is_library:
            self.program.naming = node.value
        if isinstance(owner, list | tuple) and isinstance(key, Scalar) and key.value is None:
            return elementwise(lambda *options: pick(options, key), *self.python.whole(owner, node.value))
        if isinstance(owner, np.ndarray) and any(isinstance(entry, Scalar) for entry in flat_index(key)):
            owner = arrays.captured(owner)
        if isinstance(owner, Scalar):
            raise TypeError("a scalar cannot be indexed")
        if hasattr(type(owner), "__kernel_getitem__"):
            return owner.__kernel_getitem__(*flat_index(key))
        return calls.in_kernel(self.python.item(owner, key, node))

    def Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))

    def Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self.each(node.elts))

    def List(self, node: ast.List) -> list[Any]:
        return self.each(node.elts)

    def Dict(self, node: ast.Dict) -> dict[Any, Any]:
        items: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            items |= {self.evaluate(key): self.value(value)} if key else self.evaluate(value)
        return items

    def _comprehend(self, generators: list[ast.comprehension], emit_item: Callable[[], None]) -> None:
        if not generators:
            return emit_item()
        for item in self.unroll(self.evaluate(generators[0].iter)):
            with self.scope():
                self.bind(generators[0].target, item)
                if all(self.evaluate(test) for test in generators[0].ifs):
                    self._comprehend(generators[1:], emit_item)

    def ListComp(self, node: ast.ListComp) -> list[Any]:
        items: list[Any] = []
        self._comprehend(node.generators, lambda: items.append(self.value(node.elt)))
        return items

    GeneratorExp = ListComp

    def DictComp(self, node: ast.DictComp) -> dict[Any, Any]:
        items: dict[Any, Any] = {}
        self._comprehend(
            node.generators, lambda: items.update({self.value(node.key): self.value(node.value)})
        )
        return items

    def JoinedStr(self, node: ast.JoinedStr) -> Any:
        text = printing.Text()
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                value = self.evaluate(part.value)
                if part.conversion == ord("r") and isinstance(value, str):
                    value = repr(value)
                text.add(value, self.evaluate(part.format_spec) if part.format_spec else "")
            else:
                text.add(self.evaluate(part))
        return text.simplified()

    def BinOp(self, node: ast.BinOp) -> Any:
        left, right = self.value(node.left), self.value(node.right)
        self.at(node)
        return combine(OPERATORS[type(node.op)], left, right)

    def UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.value(node.operand)
        if isinstance(node.op, ast.Not):
            if isinstance(operand, Scalar | Matrix):
                return elementwise(lambda entry: unary("not", entry), operand)
            return not operand
        if isinstance(node.op, ast.Invert):
            return unary("invert", operand) if isinstance(operand, NUMBERS) else ~operand
        return -operand if isinstance(node.op, ast.USub) else operand

    def Compare(self, node: ast.Compare) -> Any:
        def compare(left: Any, position: int) -> Any:
            right = self.value(node.comparators[position])
            result = combine(OPERATORS[type(node.ops[position])], left, right)
            if position + 1 == len(node.ops):
                return result
            return self._logical(True, result, lambda: compare(right, position + 1))

        return compare(self.value(node.left), 0)

    def _logical(self, is_and: bool, left: Any, right: Callable[[], Any]) -> Any:
        if isinstance(left, Matrix):
            name = "logical_and" if is_and else "logical_or"
            return elementwise(lambda a, b: binary(name, a, b), left, right())
        if not isinstance(left, Scalar):
            return right() if bool(left) == is_and else left
        return (
            choose(truth(left), right, lambda: left) if is_and else choose(truth(left), lambda: left, right)
        )

    def BoolOp(self, node: ast.BoolOp) -> Any:
        result = self.value(node.values[0])
        for operand in node.values[1:]:
            result = self._logical(isinstance(node.op, ast.And), result, lambda n=operand: self.value(n))  # type: ignore[misc]
        return result

    def _long_choice(self, links: list[Any]) -> Any:
        """`a if p else b if q else ...` as one flat block, since nesting it would be slow to compile."""
        meeting, label = Meeting(), self.program.new_label()
        with labelled("block", label):
            for link in links:
                test = self.value(link.test)
                if isinstance(test, Matrix):
                    meeting.add(elementwise(select, test, self.value(link.body), self.value(link.orelse)))
                    break
                if isinstance(test, Scalar):
                    with when(test):
                        meeting.add(self.value(link.body))
                        leave(label)
                elif test:
                    meeting.add(self.value(link.body))
                    break
            else:
                meeting.add(self.value(links[-1].orelse))
        return meeting.result()

    def IfExp(self, node: ast.IfExp) -> Any:
        test = self.value(node.test)
        if isinstance(test, Matrix):
            return elementwise(select, test, self.value(node.body), self.value(node.orelse))
        if not isinstance(test, Scalar):
            return self.evaluate(node.body if test else node.orelse)
        links = [node]
        while isinstance(links[-1].orelse, ast.IfExp):
            links.append(links[-1].orelse)
        if len(links) <= NESTED_ARMS:
            return choose(truth(test), lambda: self.value(node.body), lambda: self.value(node.orelse))
        return choose(truth(test), lambda: self.value(node.body), lambda: self._long_choice(links[1:]))

    def _require_unconditional(self, method: Any) -> None:
        """A list changes while it is traced, so it must change exactly as often when the kernel runs."""
        while isinstance(method, ast.Attribute | ast.Subscript):
            method = method.value
        name = getattr(method, "id", "")
        home = next((scope.region for scope in reversed(self.scopes) if name in scope), self.program.top)
        if home is not self.program.region:
            raise TypeError(
                "the length of a list is fixed at compile time, so a run-time `if` or loop cannot change it; "
                "use static(...), or a field under a dynamic node"
            )

    def _arguments(self, node: ast.Call, function: Any) -> tuple[list[Any], dict[str, Any]]:
        self.program.static_depth += function is static
        items = self._in_order(node.args)
        for keyword in node.keywords:
            given = self.evaluate(keyword.value)
            for name, value in ({keyword.arg: given} if keyword.arg else given).items():
                items.add(value, name)
        self.program.static_depth -= function is static
        settled = items.settled(function).items()
        return [v for k, v in settled if isinstance(k, int)], {k: v for k, v in settled if isinstance(k, str)}

    def _super(self) -> Any:
        owner, receiver = self.captures["__class__"], self.scopes[0][self.source.code.co_varnames[0]]
        return Inherited(owner, receiver) if isinstance(receiver, Struct) else super(owner, receiver)

    def Call(self, node: ast.Call) -> Any:
        function = self.evaluate(node.func)
        naming, receiver = self.program.naming, getattr(function, "__self__", None)
        if isinstance(receiver, Matrix) and function.__name__ in ("dot", "cross", "outer_product"):
            function = getattr(snapshot(receiver), function.__name__)
        arguments, keywords = self._arguments(node, function)
        self.at(node)
        is_about_first = (
            node.args and arguments and not self.source.is_library and isinstance(arguments[0], Walkable)
        )
        self.program.naming = node.args[0] if is_about_first and receiver is None else naming
        if function is super and not arguments:
            return self._super()
        if (
            function is len
            and arguments
            and isinstance(arguments[0], Numbering)
            and not self.program.static_depth
        ):
            return arguments[0].__kernel_len__()
        is_watched = not self.source.is_library and not self.program.static_depth and is_plain(function)
        is_watched = is_watched and not calls.is_draw(function)
        if isinstance(receiver, list | dict) and function.__name__ in _CHANGES:
            self._require_unconditional(node.func)
            arguments, is_watched = snapshot(arguments), False
        call = partial(calls.call, function, arguments, keywords)
        result = watched(function, arguments, call) if is_watched else call()
        self.python.called(function, [*arguments, *keywords.values()], node)
        self.at(node)
        return calls.in_kernel(self.python.whole(result, node))
