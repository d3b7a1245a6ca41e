"""What a fault or a race says: the values, the iteration, the line, and the calls that led to it."""

from __future__ import annotations

import linecache
from collections.abc import Sequence

from sparsefield.frontend.diagnosis import place
from sparsefield.frontend.printing import render
from sparsefield.routines import faults
from sparsefield.runtime.backend import name_of, subject_of
from sparsefield.tracing.program import LINE_BITS, Program, Subject

_REMEDY = (
    "Iterations run in no fixed order. Write to another field, update with += or an atomic, "
    "or put sf.loop_config(serialize=True) before the loop."
)


def _calls(program: Program, subject: Subject) -> str:
    """Innermost first, as in a `CompileError`."""
    sites, places = list(dict.fromkeys((subject.site, *subject.callers))), []
    for site in sites:
        filename, line = program.locate(site)
        name = f"kernel {program.name}" if site == sites[-1] else program.functions[site >> LINE_BITS].name
        places.append(place(filename, line, name, linecache.getline(filename, line)))
    return "\n".join(places)


def _iteration(subject: Subject, values: Sequence[int]) -> tuple[str, Sequence[int]]:
    """The words for the indices that the values end with, and the values before those."""
    start = len(values) - sum(variable.size for variable in subject.loops)
    remaining, parts = iter(values[start:]), []
    for name, count, is_vector in subject.loops:
        index = [next(remaining) for _ in range(count)]
        parts.append(f"{name} = {index if is_vector else index[0]}")
    return f" (at {', '.join(parts)})" if parts else "", values[:start]


def fault_in(program: Program, words: Sequence[int]) -> Exception:
    """The exception for a fault record."""
    subject, kind = subject_of(program, words[1]), faults.KINDS[words[0]]
    # Only a check records the iteration, and the allocator is none.
    when, values = _iteration(
        subject._replace(loops=()) if kind == "memory" else subject, words[3 : 3 + words[2]]
    )
    if kind == "nan":
        subject = program.subjects[values[0]]
        error = faults.made_nan(subject.name, subject.detail, values[1:])
    elif kind == "assert":
        error = faults.exception(words, render(subject.detail, values))
    else:
        error = faults.exception([*words[:2], len(values), *values], name_of(subject), subject.detail)
    error.args = (f"{error}{when}\n{_calls(program, subject)}",)
    return error


def race_in(program: Program, subject: Subject, other: Subject, values: Sequence[int]) -> str:
    when, index = _iteration(subject, values)
    cell = f"{name_of(subject)}{list(index) or '[None]'}" if subject.name else "a variable from outside it"
    return (
        f"race: two iterations of a parallel loop touch {cell}, and one assigns it.\n"
        f"One {subject.detail.verb} it{when}:\n{_calls(program, subject)}\n"
        f"Another {other.detail.verb} it:\n{_calls(program, other)}\n{_REMEDY}"
    )
