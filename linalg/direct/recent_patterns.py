"""Analyses of the patterns seen lately, shared by all solvers, within a bounded memory."""

from __future__ import annotations

import numpy as np

from sparsefield.linalg.csr.storage import Csr
from sparsefield.linalg.direct.symbolic import Analysis, analyse

MAX_BYTES = 256 * 2**20
MAX_PATTERNS = 8


class Analysed:
    """An analysis with a copy of its pattern. Patterns are compared in full, never by a hash."""

    def __init__(self, a: Csr, ordering: str, mates: np.ndarray | None) -> None:
        self.analysis: Analysis = analyse(a, ordering) if mates is None else analyse(a, ordering, mates)
        self._pattern = a.with_values(np.empty(0))
        self._choices = _choices(ordering, mates)
        self.nbytes = self.analysis.nbytes + a.indptr.nbytes + a.indices.nbytes

    def describes(self, a: Csr, ordering: str, mates: np.ndarray | None) -> bool:
        return _choices(ordering, mates) == self._choices and self._pattern.same_pattern(a)


def _choices(ordering: str, mates: np.ndarray | None) -> tuple[str, bytes]:
    return ordering, b"" if mates is None else mates.tobytes()


# Latest first. It is replaced whole, so two threads can at worst make one another forget an entry.
_recent: tuple[Analysed, ...] = ()


def analysed(a: Csr, ordering: str, own: Analysed | None = None, mates: np.ndarray | None = None) -> Analysed:
    """The analysis of a's pattern. `own` is the caller's last one, which may be too large to keep here."""
    global _recent
    if own is not None and own.describes(a, ordering, mates):
        return own
    found = next((entry for entry in _recent if entry.describes(a, ordering, mates)), None)
    found = found or Analysed(a, ordering, mates)
    kept, room = [], MAX_BYTES
    for entry in (found, *(other for other in _recent if other is not found)):
        if entry.nbytes <= room:
            kept.append(entry)
            room -= entry.nbytes
    _recent = tuple(kept[:MAX_PATTERNS])
    return found


def forget() -> None:
    global _recent
    _recent = ()
