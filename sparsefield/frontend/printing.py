"""`print`, f-strings and `assert`. Compiled code sends numbers, and Python formats them."""

from __future__ import annotations

import re
import string
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sparsefield.dtypes import DataType, f64, i64
from sparsefield.frontend.output import send
from sparsefield.tracing.program import active
from sparsefield.values.matrix import Matrix
from sparsefield.values.parameters import context, site_of
from sparsefield.values.scalar import SCALARS, Scalar, bit_cast, dtype_of, effect, truth, typed
from sparsefield.values.struct import Struct


class Slot(NamedTuple):
    """The place of a run-time number in a line."""

    dtype: DataType
    specification: str


class Text:
    """A string with run-time numbers in it."""

    def __init__(self, parts: Iterable[Any] = ()) -> None:
        self.parts: list[str | Slot] = []
        self.values: list[Scalar] = []
        for part in parts:
            self.add(part)

    def add(self, value: Any, specification: str = "") -> None:
        if not specification and isinstance(value, SCALARS) and dtype_of(value) is f64:
            specification = ".12f"
        if isinstance(value, Text):
            self.parts += value.parts
            self.values += value.values
        elif isinstance(value, Scalar):
            _number(0.0 if value.dtype.is_float else 0, specification)
            self.parts.append(Slot(value.dtype, specification))
            self.values.append(value.read())
        elif isinstance(value, SCALARS):
            self.parts.append(
                _number(float(value) if dtype_of(value).is_float else int(value), specification)
            )
        elif isinstance(value, Matrix):
            flat = list(value.entries)
            rows = [flat[start : start + value.m] for start in range(0, len(flat), value.m)]
            self.add(flat if value.ndim == 1 else rows, specification)
        elif isinstance(value, Struct):
            self._join(
                "{}", [(f"{name!r}: ", member) for name, member in value.members.items()], specification
            )
        elif isinstance(value, list | tuple):
            self._join("[]", [("", item) for item in value], specification)
        else:
            self.parts.append(format(value, specification))

    def _join(self, brackets: str, items: list[tuple[str, Any]], specification: str) -> None:
        self.parts.append(brackets[0])
        for position, (label, item) in enumerate(items):
            self.parts.append(", " * bool(position) + label)
            self.add(item, specification)
        self.parts.append(brackets[1])

    def __add__(self, other: Any) -> Text:
        return Text([self, other])

    def __radd__(self, other: Any) -> Text:
        return Text([other, self])

    def words(self) -> list[Scalar]:
        return [bit_cast(typed(v, f64), i64) if v.dtype.is_float else typed(v, i64) for v in self.values]

    def simplified(self) -> Text | str:
        return self if self.values else "".join(map(str, self.parts))


def _number(number: int | float, specification: str) -> str:
    kind = specification[-1:]
    if kind in ("i", "u"):
        specification = specification[:-1] + "d"
    elif isinstance(number, float) and not kind.isalpha() and kind != "%":
        specification += "f"
    if isinstance(number, int) and (
        digits := re.fullmatch(r"([<>^]?)([-+ ]?)0?(\d*)\.(\d+)([dxXo]?)", specification)
    ):
        # As in C, an integer's precision is its least number of digits.
        alignment, sign, width, precision, kind = digits.groups()
        has_sign = number < 0 or sign in ("+", " ")
        return format(format(number, f"{sign}0{int(precision) + has_sign}{kind}"), (alignment or ">") + width)
    return format(number, specification)


def render(parts: Sequence[str | Slot], words: Iterable[int]) -> str:
    remaining, text = iter(words), []
    for part in parts:
        if isinstance(part, Slot):
            word = next(remaining, 0)
            number = struct.unpack("d", struct.pack("q", word))[0] if part.dtype.is_float else word
            part = _number(part.dtype.convert(number), part.specification)
        text.append(part)
    return "".join(text)


def formatted(template: str, *arguments: Any, **keywords: Any) -> Text | str:
    """`template.format(...)`."""
    text, automatic = Text(), iter(range(len(arguments) + 1))
    for literal, name, specification, _ in string.Formatter().parse(template):
        text.add(literal)
        if name is not None:
            value, _ = string.Formatter().get_field(name or str(next(automatic)), arguments, keywords)
            text.add(value, specification or "")
    return text.simplified()


def interpolated(template: str, values: Any) -> Text | str:
    """`template % values`."""
    braces = template.replace("{", "{{").replace("}", "}}")
    fields = re.sub(r"%([-+0-9.]*)([a-zA-Z%])", _as_field, braces)
    return formatted(fields, *(values if isinstance(values, tuple) else [values]))


def _as_field(match: Any) -> str:
    flags, kind = match.groups()
    return "%" if kind == "%" else "{:" + flags.replace("-", "<") + kind.strip("sr") + "}"


def print_(*values: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    program = active()
    text = Text([*[part for value in values for part in (sep, value)][1:], end])
    send(None, context(), site_of(program.subject("", text.parts)), *text.words())


def assert_(condition: Any, message: Any) -> None:
    text = Text([message])
    subject = active().subject("", text.parts)
    effect("check", truth(condition), *text.words(), attribute=("assert", subject))
