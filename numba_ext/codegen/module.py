"""An LLVM module, written as text. Text is several times faster to make than `llvmlite.ir` objects."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from sparsefield.dtypes import DataType, u1
from sparsefield.numba_ext.ir.statements import Value, constant

_KEEP_ROLLED, _KEEP_SCALAR = '!"llvm.loop.unroll.disable"', '!"llvm.loop.vectorize.enable", i1 false'
_FLOATS = {16: "half", 32: "float", 64: "double"}


def type_of(dtype: DataType, width: int = 0) -> str:
    """With a `width`, a vector of that many."""
    scalar = _FLOATS[dtype.bits] if dtype.is_float else f"i{dtype.bits}"
    return f"<{width} x {scalar}>" if width else scalar


def memory_type(dtype: DataType) -> str:
    return "i8" if dtype.bits == 1 else type_of(dtype)


def literal(value: Value) -> str:
    if value.dtype.is_float:
        return "0x" + struct.pack(">d", value.constant).hex()
    half = 1 << value.dtype.bits - 1
    return str((value.constant + half) % (2 * half) - half)


class Module:
    # In a kernel, scalar code computes `sin` and its kin as lanes do, so that they have one value. In a nest
    # of a Numba function, `fastmath` lets any product fuse with a sum, as it does outside the nest.
    has_own_math = fuses_freely = is_routine = False
    # The cold routines that it leaves for the loader to supply, by their symbols. None if it may not.
    borrowed: dict[str, tuple[str, str]] | None = None

    def __init__(self, target: Any, fast_math: bool) -> None:
        self.target, self.fast_math = target, fast_math
        self.definitions: dict[Hashable, str] = {}
        self.functions: list[str] = []
        self.calls: Counter[str] = Counter()
        self.declarations: dict[str, str] = {}
        self.metadata: list[str] = []
        self._nodes: dict[Hashable, str] = {}

    def declare(self, name: str, result: str, parameters: list[str]) -> str:
        self.declarations.setdefault(name, f"declare {result} @{name}({', '.join(parameters)})")
        return f"@{name}"

    def table(self, name: str, make: Callable[[], bytes]) -> str:
        """Constant bytes."""
        if name not in self.declarations:
            data = make()
            text = "".join(f"\\{byte:02X}" for byte in data)
            self.declarations[name] = f'@{name} = private constant [{len(data)} x i8] c"{text}", align 64'
        return f"@{name}"

    def node(self, text: str) -> str:
        """A metadata node. `{self}` in it stands for the node, and makes it distinct."""
        if text not in self._nodes or "{self}" in text:
            self._nodes[text] = name = f"!{len(self.metadata)}"
            self.metadata.append(
                f"{name} = {'distinct ' * ('{self}' in text)}!{{{text.replace('{self}', name)}}}"
            )
        return self._nodes[text]

    def alias_tag(self, space: Hashable) -> str:
        """Tells LLVM that accesses to different spaces never overlap."""
        if ("tag", space) not in self._nodes:
            kind = self.node(f'!"{space}", {self.node(_ROOT)}, i64 0')
            self._nodes["tag", space] = ", !tbaa " + self.node(f"{kind}, {kind}, i64 0")
        return self._nodes["tag", space]

    def likely(self, is_first: bool = True) -> str:
        return ", !prof " + self.node(
            '!"branch_weights", i32 {}, i32 {}'.format(*(2000, 1)[:: 1 if is_first else -1])
        )

    def loop_hints(self, stays_rolled: bool = True, may_vectorise: bool = False) -> str:
        """Users' loops are vectorised by `passes.lanes` alone.

        LLVM's own vectoriser compares two cost models, and ends the process where they disagree. Given a
        width instead, it prints a remark wherever it cannot keep to that.
        """
        hints = [_KEEP_ROLLED] * stays_rolled + [_KEEP_SCALAR] * (not may_vectorise)
        return ", !llvm.loop " + self.node(", ".join(["{self}", *map(self.node, hints)])) if hints else ""

    def __str__(self) -> str:
        return "\n".join([*self.declarations.values(), *self.functions, *self.metadata, ""])


_ROOT = '!"sparsefield"'


class Text:
    """The instructions of one function. What goes to `entry` runs before all the rest."""

    # While this is set, arithmetic is written for vectors of so many lanes.
    width = 0

    def __init__(self, module: Module) -> None:
        self.module = module
        self.entry: list[str] = []
        self.lines: list[str] = ["start:"]
        self.block, self.count = "start", 0

    def name(self, prefix: str = "%t") -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def kind(self, dtype: DataType) -> str:
        return type_of(dtype, self.width)

    def number(self, number: float, dtype: DataType) -> str:
        scalar = literal(constant(number, dtype))
        return f"splat ({type_of(dtype)} {scalar})" if self.width else scalar

    def select(self, condition: str, dtype: DataType, a: str, b: str) -> str:
        return self.put(f"select {self.kind(u1)} {condition}, {self.kind(dtype)} {a}, {self.kind(dtype)} {b}")

    def intrinsic(self, name: str, dtype: DataType, *arguments: tuple[str, str]) -> str:
        """One that is overloaded on its result."""
        suffix = f"v{self.width}" * bool(self.width) + f"{'f' if dtype.is_float else 'i'}{dtype.bits}"
        return self.call(f"llvm.{name}.{suffix}", self.kind(dtype), *arguments)

    @contextmanager
    def widened(self, width: int) -> Iterator[None]:
        outer, self.width = self.width, width
        yield
        self.width = outer

    def put(self, instruction: str) -> str:
        self.count += 1
        self.lines.append(f"%t{self.count} = {instruction}")
        return f"%t{self.count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def begin(self, label: str) -> None:
        self.lines.append(label + ":")
        self.block = label

    def fall_into(self, label: str) -> None:
        self.do(f"br label %{label}")
        self.begin(label)

    def allocate(self, kind: str, initial: str = "", alignment: int = 8) -> str:
        name = self.name("%s")
        self.entry.append(f"{name} = alloca {kind}, align {alignment}")
        if initial:
            self.entry.append(f"store {kind} {initial}, ptr {name}, align {alignment}")
        return name

    def call(self, name: str, result: str, *arguments: tuple[str, str]) -> str:
        """Call a function that is declared here, not defined."""
        callee = self.module.declare(name, result, [kind for kind, _ in arguments])
        text = f"call {result} {callee}({', '.join(' '.join(argument) for argument in arguments)})"
        return self.put(text) if result != "void" else self.do(text) or ""  # type: ignore[func-returns-value]

    def finish(self, header: str) -> None:
        body = "\n".join([*self.entry, "br label %start", *self.lines])
        # An estimated reciprocal root would make 1 / sqrt(0) NaN.
        header += ' "reciprocal-estimates"="none"'
        self.module.functions.append(f"define {header} {{\nentry:\n{body}\n}}")
