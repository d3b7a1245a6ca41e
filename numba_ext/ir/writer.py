"""Writing new statements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce

from sparsefield.dtypes import DataType, i64, u1
from sparsefield.numba_ext.ir.statements import TRUE, Access, Slot, Statement, Value, constant


class Writer:
    """Appends statements to a list."""

    def __init__(self, out: list[Statement], site: int = 0) -> None:
        self.out, self.site = out, site

    def emit(self, code: str, dtype: DataType | None, *args: Value, attribute: object = None) -> Value:
        self.out.append(Statement(code, dtype, list(args), attribute, self.site))
        return self.out[-1].result

    def both(self, a: Value, b: Value) -> Value:
        return b if a is TRUE else a if b is TRUE else self.emit("and", u1, a, b)

    def all(self, conditions: Iterable[Value]) -> Value:
        return reduce(self.both, conditions, TRUE)

    def fold(self, code: str, values: Sequence[Value]) -> Value:
        return reduce(partial(self.emit, code, values[0].dtype), values)

    def define(self, value: Value, code: str, *args: Value, attribute: object = None) -> None:
        """Give a value that has users a new source."""
        self.emit(code, None, *args, attribute=attribute)
        self.out[-1].result, value.source = value, self.out[-1]

    def choose(self, condition: Value, a: Value, b: Value) -> Value:
        return a if condition is TRUE else self.emit("select", a.dtype, condition, a, b)

    def negate(self, a: Value) -> Value:
        return self.emit("xor", u1, a, TRUE)

    def sum(self, terms: Iterable[tuple[Value, int]], shift: int = 0) -> Value:
        """Of integers times constants, in 64 bits."""
        pairs = list(terms)
        factors = tuple(factor for _, factor in pairs)
        return self.emit("affine", i64, *[value for value, _ in pairs], attribute=(factors, shift))

    def scaled(self, index: Value, stride: Value) -> Value:
        """Their product, for an offset in an array."""
        product = self.emit("mul", i64, index, stride)
        product.source.is_offset = True
        return product

    def size_of(self, about: Access) -> Value:
        """The bytes of the tree or the modest array that is accessed."""
        if about.size is None:
            return constant(about.extent)
        extents = [self.emit("parameter", i64, attribute=word) for word in about.size.parameters]
        return self.fold("mul", [constant(about.size.factor), *extents])

    def get(self, slot: Slot) -> Value:
        return self.emit("get", slot.dtype, attribute=slot)

    def set(self, slot: Slot, value: Value) -> None:
        self.emit("set", None, value, attribute=slot)

    def branch(self, condition: Value, body: list[Statement]) -> Statement:
        self.emit("if", None, condition)
        return self.out[-1].holding(body, [])

    def leave_if(self, condition: Value, label: int) -> None:
        self.branch(condition, [Statement("leave", None, [], label, self.site)])

    def loop(self, begin: Value, end: Value, step: int = 1, label: int = 0) -> tuple[Statement, Writer]:
        """A `for`, and what writes its body."""
        self.emit("for", i64, begin, end, constant(step), attribute=label)
        inner = Writer([], self.site)
        return self.out[-1].holding(inner.out), inner

    def runs(self, loop: Statement) -> Value:
        """Whether a loop's body starts at least once."""
        if loop.code != "for" or loop.args[0].high < loop.args[1].low:
            return TRUE
        return self.emit("lt", u1, loop.args[0], loop.args[1])
