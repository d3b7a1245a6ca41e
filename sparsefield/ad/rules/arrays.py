"""Python's reads and writes of an `sf.ndarray`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sparsefield.ad.books import Books
from sparsefield.ad.rules.fields import filling, store_scalars
from sparsefield.ad.rules.table import Call, rule
from sparsefield.ad.slots import Term
from sparsefield.ad.strays import Use
from sparsefield.ad.traced import TracedArray, joined, traced
from sparsefield.fields.ndarray import Ndarray


def _scalars(view: Any, axes: int) -> Iterator[Any]:
    """A view for each scalar of an element, whose axes come after the first `axes`."""
    for name in view.dtype.names or ():
        yield from _scalars(view[name], axes)
    for entry in () if view.dtype.names else np.ndindex(view.shape[axes:]):
        yield view[(..., *entry)]


@rule("read_item", only_reads=True)
def _read_item(tape: Books, call: Call, item: Any, start: int, stop: int | None) -> list[Any]:
    pairs, use = zip(call(), list(_scalars(item.view, 0))[start:stop], strict=True), Use()
    return [traced(tape, value, [Term(tape.source(view))], use) for value, view in pairs]


@rule("write_item")
def _write_item(tape: Books, call: Call, item: Any, start: int, scalars: Sequence[Any]) -> None:
    store_scalars(tape, call, list(_scalars(item.view, 0))[start : start + len(scalars)], scalars)


@rule("read_array", only_reads=True)
def _read(tape: Books, call: Call, array: Ndarray) -> Any:
    return traced(tape, call(), [Term(tape.source(array))], Use())


@rule("write_array")
def _write(tape: Books, call: Call, array: Ndarray, given: Any) -> None:
    with tape.switched(tape.local.mode, is_busy=False):
        given = joined(given)
    terms = tape.incoming(given)
    tape.prepare_write(array)
    call()
    tape.define(array, terms)


@rule("fill_array")
def _fill(tape: Books, call: Call, array: Ndarray, value: Any) -> None:
    terms = filling(tape, value, array.element_type)
    tape.prepare_write(array)
    call()
    if not any(terms):
        tape.define(array, is_update=False)
        return
    for view, own in zip(_scalars(array.array, len(array.shape)), terms, strict=True):
        tape.define(view, own, is_update=False)


@rule("view", only_reads=True)
def _view(tape: Books, call: Call, array: np.ndarray) -> Any:
    """A NumPy array of the user's, as one that says what is done to it."""
    return array.view(TracedArray)
