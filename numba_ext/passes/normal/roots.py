"""Compare a length with a constant before its root is taken, as in `d.norm() < radius`.

Sound because a correctly rounded root never falls as its argument grows, so one float parts the squares that
pass from those that fail. A sum of squares is never negative, and a NaN fails either way.
"""

from __future__ import annotations

import numpy as np

from sparsefield.numba_ext.ir.statements import Statement, Value, constant
from sparsefield.numba_ext.ir.truths import MIRRORED


def _is_sum_of_squares(value: Value, depth: int = 8) -> bool:
    if value.constant is not None:
        return bool(value.constant >= 0)
    code, args = value.source.code, value.source.args
    terms = args if code == "add" else args[2:] if code in ("mul", "fma") and args[0] is args[1] else None
    return terms is not None and depth > 0 and all(_is_sum_of_squares(term, depth - 1) for term in terms)


def without_root(test: Statement) -> tuple[str, Value, Value] | None:
    """The comparison that gives the same as this one."""
    if test.code not in MIRRORED:
        return None
    is_mirrored = test.args[0].constant is not None
    code, (root, limit) = (
        MIRRORED[test.code] if is_mirrored else test.code,
        test.args[:: 1 - 2 * is_mirrored],
    )
    if not (1e-15 < (limit.constant or 0) < 1e15 and root.source and root.source.code == "sqrt"):
        return None
    if root.dtype.bits < 32 or not _is_sum_of_squares(root.source.args[0]):
        return None
    # The greatest square whose root is at most `last`.
    given, zero, far = map(root.dtype.dtype.type, (limit.constant, 0, np.inf))
    last = np.nextafter(given, zero) if code in ("lt", "ge") else given
    square = np.nextafter(last * last, zero)
    while np.sqrt(np.nextafter(square, far)) <= last:
        square = np.nextafter(square, far)
    return "le" if code in ("lt", "le") else "gt", root.source.args[0], constant(square, root.dtype)
