"""Giving each check the indices of the loops round it, after its own values."""

from __future__ import annotations

from sparsefield.instruments.rewriting import Rewriter
from sparsefield.routines.faults import VALUE_LIMIT
from sparsefield.tracing.program import Traced

# Where each of these has its subject, in its attribute.
_SUBJECTS = {"check": 1, "element": 2, "cell": 3}


class Iterations(Rewriter):
    def visit(self, operation: Traced) -> None:
        code, result, arguments, attribute, site = operation
        if code in _SUBJECTS:
            at, subjects = _SUBJECTS[code], self.program.subjects
            variables, words = self.iteration()
            # An index is recorded with the shape.
            if words and len(arguments) * (1 if code == "check" else 2) + len(words) <= VALUE_LIMIT:
                subjects.append(subjects[attribute[at]]._replace(loops=variables))
                attribute = *attribute[:at], len(subjects) - 1, *attribute[at + 1 :]
                arguments += tuple(word.id for word in words)
        self.keep((code, result, arguments, attribute, site))
