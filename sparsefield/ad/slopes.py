"""The derivatives of elementwise functions that Python applies to what it has read, by NumPy's names.

Each operand has a function of the result and of all the operands. At a tie the choice is the kernels'.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Slopes = tuple[Callable[..., Any], ...]
# These are constant between their steps.
STEPS = frozenset("floor ceil trunc rint round sign floor_divide heaviside".split())


def _one(*operands: Any) -> float:
    return 1.0


def _choice(takes_first: Callable[[Any, Any], Any]) -> Slopes:
    return lambda y, a, b: takes_first(a, b), lambda y, a, b: ~takes_first(a, b)


SLOPES: dict[str, Slopes] = {
    "positive": (_one,),
    "conjugate": (_one,),
    "negative": (lambda y, a: -1.0,),
    "absolute": (lambda y, a: np.sign(a),),
    "fabs": (lambda y, a: np.sign(a),),
    "add": (_one, _one),
    "subtract": (_one, lambda y, a, b: -1.0),
    "multiply": (lambda y, a, b: np.array(b), lambda y, a, b: np.array(a)),
    "divide": (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "remainder": (_one, lambda y, a, b: -(a // b)),
    "power": (
        lambda y, a, b: np.where(b == 0, 0, b * a ** (b - 1.0)),
        lambda y, a, b: np.where(y == 0, 0, y * np.log(a)),
    ),
    "square": (lambda y, a: 2 * a,),
    "reciprocal": (lambda y, a: -y * y,),
    "sqrt": (lambda y, a: 0.5 / y,),
    "rsqrt": (lambda y, a: -0.5 * y / a,),
    "exp": (lambda y, a: np.array(y),),
    "expm1": (lambda y, a: y + 1,),
    "log": (lambda y, a: 1 / a,),
    "log1p": (lambda y, a: 1 / (1 + a),),
    "sin": (lambda y, a: np.cos(a),),
    "cos": (lambda y, a: -np.sin(a),),
    "tan": (lambda y, a: 1 + y * y,),
    "tanh": (lambda y, a: 1 - y * y,),
    "arcsin": (lambda y, a: 1 / np.sqrt(1 - a * a),),
    "arccos": (lambda y, a: -1 / np.sqrt(1 - a * a),),
    "arctan": (lambda y, a: 1 / (1 + a * a),),
    "arctan2": (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    "hypot": (lambda y, a, b: a / y, lambda y, a, b: b / y),
    "minimum": _choice(np.less),
    "maximum": _choice(np.greater),
    "clip": (
        lambda y, a, low, high: y == a,
        lambda y, a, low, high: (y != a) & (y != high),
        lambda y, a, low, high: (y != a) & (y == high),
    ),
}
# The names that Python's operators and kernels have for them.
_ALIASES = {
    "pos": "positive", "neg": "negative", "abs": "absolute", "sub": "subtract", "mul": "multiply",
    "truediv": "divide", "mod": "remainder", "pow": "power", "asin": "arcsin", "acos": "arccos",
    "atan": "arctan", "atan2": "arctan2", "min": "minimum", "max": "maximum",
}  # fmt: skip
SLOPES |= {alias: SLOPES[name] for alias, name in _ALIASES.items()}
