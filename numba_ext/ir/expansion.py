"""Statements from code in the kernel language, for passes that have more than a few to write."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sparsefield.dtypes import DataType, i64
from sparsefield.frontend.entry import routine_settings
from sparsefield.numba_ext.ir.locating import Locator
from sparsefield.numba_ext.ir.reading import Reader
from sparsefield.numba_ext.ir.statements import Statement, Value
from sparsefield.tracing.program import Function, Program, writing
from sparsefield.values.scalar import Index, effect, emit, typed

Filling = Callable[[Locator, list[Value]], object]


class _Expander(Reader):
    def __init__(self, program: Program, inputs: Sequence[Value], mode: str) -> None:
        super().__init__(program)
        self.inputs, self.mode = inputs, mode

    def _input(self, dtype: DataType, args: list[Value], number: int) -> Value:
        return self.inputs[number]

    def _hole(self, dtype: None, args: list[Value], fill: Filling) -> None:
        fill(self, args)

    methods = Reader.methods | {"input": _input, "hole": _hole}


def hole(fill: Filling, *words: Index) -> None:
    """Within `expand`, let `fill` write statements here. It is given the values of these words."""
    effect("hole", *[typed(word, i64) for word in words], attribute=fill)


def expand(
    write: Callable[..., object], inputs: Sequence[Value], site: int, on_device: bool, mode: str = "unchecked"
) -> list[Statement]:
    """What `write` traces when it is given these values: numbers for constants, and scalars for the rest."""
    program = Program("expansion", routine_settings("cuda" if on_device else "cpu"), is_routine=True)
    program.site = site
    program.functions.append(Function("expansion", "", 0))
    with writing(program):
        write(
            *[
                emit("input", value.dtype, attribute=number) if value.constant is None else value.constant
                for number, value in enumerate(inputs)
            ]
        )
    return _Expander(program, inputs, mode).read(program.prologue.operations + program.top.operations)
