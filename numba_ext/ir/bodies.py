"""Walking and rewriting bodies of statements."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator

from sparsefield.numba_ext.ir.statements import Statement, Value


def walk(body: list[Statement]) -> Iterator[Statement]:
    """Every statement, each before those inside it."""
    pending = [iter(body)]
    while pending:
        for statement in pending[-1]:
            yield statement
            if statement.bodies:
                pending.append(itertools.chain(*statement.bodies))
                break
        else:
            pending.pop()


def results_in(body: list[Statement]) -> set[Value]:
    return {statement.result for statement in walk(body)}


def dependents(
    statements: Iterable[Statement], is_source: Callable[[Statement], bool], *given: Value
) -> set[Value]:
    """The given values, the results of the sources, and all that is computed from those."""
    found = set(given)
    for statement in statements:
        if statement.result and (not found.isdisjoint(statement.args) or is_source(statement)):
            found.add(statement.result)
    return found


def owned_axes(loop: Statement) -> list[tuple[Value, Value, Value]]:
    """Of the parallel iterations in it, if any: each coordinate, with its begin and its end."""
    return next((statement.owned_axes for statement in walk([loop]) if statement.code == "owns"), [])


def bodies_in(body: list[Statement]) -> list[list[Statement]]:
    """The bodies of its statements at every depth, listed beforehand so that each may be rewritten."""
    return [inner for statement in walk(body) for inner in statement.bodies]


def iterations_in(loops: list[Statement]) -> Iterator[list[Statement]]:
    """The bodies that are each one iteration of a parallel loop."""
    return (body for body in bodies_in(loops) if any(statement.code == "owns" for statement in body))


def is_within_size(statement: Statement, size: int) -> bool:
    """Whether it is at most so many statements, with those inside it."""
    return next(itertools.islice(walk([statement]), size, None), None) is None


def sources_among(statements: list[Statement], values: Iterable[Value]) -> list[Statement]:
    """Those of these statements that the values are computed from, in their order."""
    wanted, found = set(values), []
    for statement in reversed(statements):
        if statement.result in wanted:
            wanted.update(statement.args)
            found.append(statement)
    return found[::-1]


def rewrite(body: list[Statement], change: Callable[[Statement], list[Statement] | None]) -> None:
    """Replace each statement, inner ones first, by those that `change` gives for it, unless that is None."""
    out: list[Statement] = []
    for statement in body:
        for inner in statement.bodies:
            rewrite(inner, change)
        new = change(statement)
        out += [statement] if new is None else new
    body[:] = out


def substitute(body: list[Statement], old: Statement, new: list[Statement]) -> None:
    at = body.index(old)
    body[at : at + 1] = new


def insert_before(body: list[Statement], statement: Statement, new: list[Statement]) -> None:
    substitute(body, statement, [*new, statement])
