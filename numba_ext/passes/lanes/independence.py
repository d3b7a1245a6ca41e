"""Record on each loop what its iterations share, while the accesses still have their indices."""

from __future__ import annotations

import itertools

from sparsefield.numba_ext.ir.effects import form_of, summarise
from sparsefield.numba_ext.ir.lanes import Independence, is_fallback
from sparsefield.numba_ext.ir.statements import Region, Statement, Value, walk
from sparsefield.numba_ext.passes.ownership import accesses_by_space, are_comparable, never_meet, varying_in
from sparsefield.numba_ext.passes.reduce import only_accumulates

# Larger loops get no lanes: their code would have to stay one function.
SIZE_LIMIT = 9000


def _key(accesses: list[Statement], varying: set[Value]) -> Value | None:
    for index in accesses[0].index:
        for atom, _ in form_of(index)[0]:
            if atom in varying and atom.source.code == "load" and never_meet([atom], accesses, varying):
                return atom
    return None


def _independence(loop: Statement, inner: list[Statement]) -> Independence:
    fresh = frozenset(statement.attribute for statement in inner if statement.code == "fresh")
    apart, keys = set(), {}
    if loop.effects.writes - fresh:
        varying = varying_in(loop)
        for space, accesses in accesses_by_space(loop.bodies[0]).items():
            if space in loop.effects.writes and space not in fresh and are_comparable(accesses):
                if never_meet([loop.result], accesses, varying):
                    apart.add(space)
                elif not only_accumulates(accesses) and (key := _key(accesses, varying)):
                    keys[space] = key
    return Independence(frozenset(apart), keys, fresh)


def _visit(body: list[Statement]) -> None:
    for statement in body:
        if statement.code == "for" and not statement.effects.is_opaque:
            inner = list(itertools.islice(walk(statement.bodies[0]), SIZE_LIMIT))
            if len(inner) < SIZE_LIMIT:
                statement.independence = _independence(statement, inner)
        for arm, nested in enumerate(statement.bodies):
            if not is_fallback(statement, arm):
                _visit(nested)


def find_independence(region: Region) -> None:
    if region.vector_bits:
        summarise(region.body)
        _visit(region.body)
