"""Python's reads and writes of fields."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from sparsefield.ad.books import Books
from sparsefield.ad.cells import Elements, OneScalar
from sparsefield.ad.rules.table import Call, plain_fields, rule
from sparsefield.ad.slots import Term, picked, put
from sparsefield.ad.strays import Use
from sparsefield.ad.traced import joined, traced
from sparsefield.dtypes import Traced
from sparsefield.fields import active, bulk, numbering
from sparsefield.fields.component import components_of
from sparsefield.fields.one_cell import Cell
from sparsefield.fields.protocols import FieldLike, NodeLike, members
from sparsefield.fields.tree import Tree
from sparsefield.frontend.access import flat_index
from sparsefield.values.types import conform


def _has_derivative(tape: Books, field: FieldLike) -> bool:
    return any(own.placed_partner(tape.kind) or own in tape.stained for own in field.components)


def _scalars_at(field: FieldLike, rows: np.ndarray) -> np.ndarray:
    """The positions of the scalars in some rows of a table of elements."""
    return (rows[:, None] * len(field.components) + np.arange(len(field.components))).ravel()


def store_scalars(tape: Books, call: Call, targets: Sequence[Any], scalars: Sequence[Any]) -> None:
    is_traced = any([isinstance(scalar, Traced) and tape.source(scalar) for scalar in scalars])
    terms = [tape.incoming(scalar, is_traced) for scalar in scalars]
    for target in targets:
        tape.prepare_write(target)
    call()
    for target, own in zip(targets, terms, strict=True):
        tape.define(target, own)


@rule("read_cell", only_reads=True)
def _read_cell(tape: Books, call: Call, cell: Cell, start: int, stop: int) -> list[Any]:
    found, use = [], Use()
    for component, value in zip(cell.components[start:stop], call(), strict=True):
        source = tape.source(scalar := OneScalar(component, cell.index))
        found.append(traced(tape, value, [Term(source)], use) if source and scalar.is_active else value)
    return found


@rule("write_cell")
def _write_cell(tape: Books, call: Call, cell: Cell, start: int, scalars: Sequence[Any]) -> None:
    components = cell.components[start : start + len(scalars)]
    store_scalars(tape, call, [OneScalar(component, cell.index) for component in components], scalars)


@rule("append")
def _append(
    tape: Books,
    call: Call,
    node: NodeLike,
    indices: Any,
    offset: Sequence[int],
    places: list[int],
    scalars: list[Any],
) -> int:
    held = components_of(node.tree)
    pairs = [(own, scalar) for place, scalar in zip(places, scalars, strict=True) if (own := held[place])]
    for component, _ in pairs:
        tape.before_writing(OneScalar(component, component.offset).parts())
    index = call()
    at = np.subtract([*flat_index(indices)[: len(node.level.shape) - 1], index], offset or 0)
    targets = [OneScalar(component, (at + component.offset).tolist()) for component, _ in pairs]
    store_scalars(tape, Call(int, (), {}), targets, [scalar for _, scalar in pairs])
    return index  # type: ignore[no-any-return]


@rule("deactivate")
def _deactivate(tape: Books, call: Call, tree: Tree, *where: Any) -> None:
    is_undone = tape.before_deactivating(tree)
    call()
    if is_undone:
        tape.deactivated(call.__call__)


def _by_member(field: FieldLike, result: Any, each: Any) -> Any:
    if own := members(field):
        return {name: _by_member(member, result[name], each) for name, member in own.items()}
    return each(field, result)


@rule("to_numpy", "to_torch", only_reads=True)
def _read_all(tape: Books, call: Call, whole: FieldLike, *options: Any, **named: Any) -> Any:
    def each(field: FieldLike, array: Any) -> Any:
        if bulk.is_dense(field) or not _has_derivative(tape, field):
            return traced(tape, array, [Term(tape.source(Elements(field)))], use)
        positions, count = active.positions_in(field), prod(field.shape) * len(field.components)
        term = put(tape.source(Elements(field, positions)), _scalars_at(field, positions), count)
        return traced(tape, array, [term], use)

    use = Use()
    return _by_member(whole, call(), each)


@rule("gather", only_reads=True)
def gathered(tape: Books, call: Call, whole: FieldLike, positions: np.ndarray) -> Any:
    """The positions are distinct."""

    def each(field: FieldLike, array: Any) -> Any:
        if bulk.is_dense(field) or not _has_derivative(tape, field):
            return traced(tape, array, [Term(tape.source(Elements(field, positions)))], use)
        rows = np.flatnonzero(numbering.among(positions, active.positions_in(field)))
        term = put(tape.source(Elements(field, positions[rows])), _scalars_at(field, rows), array.size)
        return traced(tape, array, [term], use)

    use = Use()
    return _by_member(whole, call(), each)


def _taking(terms: list[Term], field: FieldLike, rows: np.ndarray, count: int) -> list[Term]:
    """Of `count` elements, those in some rows."""
    return [picked(term.source, _scalars_at(field, rows), count * len(field.components)) for term in terms]


def _given(tape: Books, whole: FieldLike, given: Any) -> list[tuple[FieldLike, list[Term]]]:
    with tape.switched(tape.local.mode, is_busy=False):
        pairs = [(field, joined(data)) for field, data in bulk.by_member(whole, given)]
    is_traced = any([tape.source(data) for _, data in pairs])
    return [(field, tape.incoming(data, is_traced)) for field, data in pairs]


@rule("from_numpy", "from_torch")
def _write_all(tape: Books, call: Call, whole: FieldLike, given: Any) -> None:
    pairs = _given(tape, whole, given)
    for field, _ in pairs:
        tape.prepare_write(Elements(field))
    call()
    for field, terms in pairs:
        if terms and not bulk.is_dense(field):
            positions = active.positions_in(field)
            tape.define(Elements(field, positions), _taking(terms, field, positions, prod(field.shape)))
        else:
            tape.define(Elements(field), terms)


@rule("scatter")
def scattered(
    tape: Books,
    call: Call,
    whole: FieldLike,
    positions: np.ndarray,
    values: Any,
    rows: np.ndarray | None = None,
) -> None:
    pairs, rows = _given(tape, whole, values), np.arange(len(positions)) if rows is None else rows
    for field, _ in pairs:
        tape.prepare_write(Elements(field))
    call()
    for field, terms in pairs:
        tape.define(Elements(field, positions[rows]), _taking(terms, field, rows, len(positions)))


def filling(tape: Books, value: Any, element_type: Any) -> list[list[Term]]:
    """The terms of each scalar of an element that is given as one value."""
    with tape.switched(tape.local.mode, is_busy=False):
        scalars = conform(value, element_type)
    is_traced = any([tape.source(scalar) for scalar in scalars])
    return [tape.incoming(scalar, is_traced) for scalar in scalars]


@rule("fill")
def _fill(tape: Books, call: Call, whole: FieldLike, value: Any) -> None:
    terms, fields = iter(filling(tape, value, whole.element_type)), plain_fields(whole)
    for field in fields:
        tape.prepare_write(Elements(field))
    call()
    for field in [scalars for each in fields for scalars in each._scalars]:
        own = next(terms)
        positions = active.positions_in(field) if own and not bulk.is_dense(field) else None
        tape.define(Elements(field, positions), own, is_update=False)
