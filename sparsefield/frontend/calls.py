"""What a call in a kernel means: built-ins, `math` and NumPy's scalar functions map to operations."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from sparsefield import door
from sparsefield.dtypes import BY_NUMPY, u1
from sparsefield.frontend import arrays, printing
from sparsefield.frontend.ranges import Range
from sparsefield.frontend.storage import Capturable, FieldStorage, Storage
from sparsefield.tracing.program import active, require_python
from sparsefield.values import functions
from sparsefield.values.matrix import Matrix, elementwise
from sparsefield.values.numbers import in_numpy
from sparsefield.values.scalar import NUMBERS, Scalar, binary, select, typed, unary
from sparsefield.values.struct import Struct
from sparsefield.values.types import leaves


def in_kernel(thing: Any) -> Any:
    """How a kernel sees a Python object that it names."""
    if isinstance(thing, Capturable):
        return thing._in_kernel()
    if isinstance(thing, Matrix | Struct):
        if hasattr(thing.entries if isinstance(thing, Matrix) else thing.members, "stored"):
            active().warn(
                "this element of a field or an array was taken in Python, so the kernel keeps the value that "
                "it has now; index the field in the kernel"
            )
    return thing


def is_run_time(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_run_time, value))
    return isinstance(value, Scalar | Matrix | Storage)


def _range(*bounds: Any) -> Any:
    if all(isinstance(bound, int | np.integer) for bound in bounds):
        return range(*bounds)
    known: list[Any] = [bound.value if isinstance(bound, Scalar) else bound for bound in bounds]
    return range(*known) if all(isinstance(bound, int) for bound in known) else Range(*bounds)


def _reversed(items: Any) -> Any:
    return items[::-1] if isinstance(items, range) else reversed(items)


def _unary(name: str) -> Callable[[Any], Any]:
    return partial(elementwise, partial(unary, name))


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return partial(elementwise, partial(binary, name))


def _whole(name: str) -> Callable[[Any], Any]:
    return lambda x: functions.cast(_unary(name)(x), int)


def _extreme(name: str) -> Callable[..., Any]:
    def extreme(*given: Any, **options: Any) -> Any:
        items = given if len(given) != 1 else leaves(*given) if isinstance(given[0], Matrix) else list(*given)
        if items and len(given) == 1:
            options.pop("default", None)
        if items and not options and (is_run_time(items) or all(isinstance(x, NUMBERS) for x in items)):
            return reduce(_binary(name), items)
        return getattr(builtins, name)(items, **options)

    return extreme


def _real(name: str) -> Callable[[Any, Any], Any]:
    return partial(elementwise, lambda a, b: binary(name, a * 1.0, b))


def _every(name: str, values: Any) -> Any:
    return reduce(partial(binary, name), Matrix(values).entries, name == "logical_and")


def _from_both(name: str) -> tuple[Any, Any]:
    return getattr(math, name), in_numpy(name)


_SAME_NAME = "sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log2 log10"
_SAME_NAME += " log1p cbrt isnan isinf"
_RUN_TIME: dict[Any, Callable[..., Any]] = {
    **{known: _unary(name) for name in _SAME_NAME.split() for known in _from_both(name)},
    **{getattr(math, name): _whole(name) for name in ("floor", "ceil", "trunc")},
    **{getattr(np, name): _unary(name) for name in ("floor", "ceil", "trunc", "rint", "abs")},
    **{getattr(math, name): _unary(name) for name in ("erf", "erfc", "lgamma")},
    **{known: _real(name) for name in ("atan2", "hypot", "copysign") for known in _from_both(name)},
    **{numpy.type: dtype for numpy, dtype in BY_NUMPY.items()},
    **dict.fromkeys((math.isfinite, np.isfinite), lambda x: abs(x) < math.inf),
    **dict.fromkeys((math.fabs, np.fabs), lambda x: abs(x * 1.0)),
    math.log: lambda x, base=None: functions.log(x) / (1 if base is None else functions.log(base)),
    math.gamma: _unary("tgamma"),
    math.pow: _real("pow"),
    math.fmod: _real("raw_mod"),
    math.degrees: lambda x: x * (180 / math.pi),
    math.radians: lambda x: x * (math.pi / 180),
    np.power: _binary("pow"),
    np.fmin: _binary("min"),
    np.fmax: _binary("max"),
    np.minimum: partial(elementwise, lambda a, b: select((a < b) | (a != a), a, b)),
    np.maximum: partial(elementwise, lambda a, b: select((a > b) | (a != a), a, b)),
    int: lambda x: functions.cast(x, int),
    float: lambda x: functions.cast(x, float),
    bool: lambda x: functions.cast(x, u1),
    str: lambda x: printing.Text([x]),
    round: _whole("rint"),
    divmod: lambda a, b: (a // b, a % b),
    all: partial(_every, "logical_and"),
    any: partial(_every, "logical_or"),
    len: lambda x: x.shape[0] if isinstance(x, arrays.Array | FieldStorage) else len(x),
}
_ALWAYS: dict[Any, Callable[..., Any]] = {
    builtins.print: printing.print_,
    range: _range,
    reversed: _reversed,
    min: _extreme("min"),
    max: _extreme("max"),
}
# These would act once, while the kernel is compiled.
_PYTHON_ONLY = frozenset(
    """
    build copy_from deactivate_all_snodes field from_numpy from_sparse init lengths ndarray place reset
    to_numpy to_sparse to_torch from_torch
    """.split()
)


def is_draw(function: Any) -> bool:
    """Whether this is a function of `random` or `numpy.random`, or a method of one of their generators."""
    homes = [base.__module__ for base in type(getattr(function, "__self__", None)).__mro__]
    homes += [] if isinstance(function, type) else [str(getattr(function, "__module__", ""))]
    is_random = any(home == "random" or home.startswith("numpy.random") for home in homes)
    return is_random and getattr(function, "__name__", "default_rng") != "default_rng"


def _draw(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    from sparsefield.frontend.draws import draw

    return draw(function, arguments, keywords, lambda *call: door.compiler().call_foreign(*call))


def call(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if not callable(function):
        raise TypeError(f"{function!r} cannot be called")
    is_compiled = any(base.__module__.startswith("numba") for base in type(function).__mro__)
    if is_compiled and hasattr(function, "py_func"):
        return door.compiler().call_foreign(function, arguments, keywords)
    home = str(getattr(function, "__module__", None) or type(function).__module__)
    if home.startswith("sparsefield"):
        name = getattr(function, "__name__", "")
        if name in _PYTHON_ONLY and not isinstance(getattr(function, "__self__", None), Matrix):
            require_python(name)
        return function(*arguments, **keywords)
    if is_draw(function) and not active().static_depth:
        return _draw(function, arguments, keywords)
    if home.startswith("numba.") and getattr(function, "__name__", "") == "prange":
        return _range(*arguments)
    if type(function).__hash__ is not None and not hasattr(function, "__func__"):
        if function in _ALWAYS:
            return _ALWAYS[function](*arguments, **keywords)
        is_on_array = home.startswith("numpy") and any(isinstance(a, arrays.Array) for a in arguments)
        if function in _RUN_TIME and is_run_time(arguments) and not is_on_array:
            return _RUN_TIME[function](*arguments, **keywords)
        if function in _RUN_TIME and isinstance(function, type) and issubclass(function, np.generic):
            (number,) = arguments
            return typed(number, BY_NUMPY[np.dtype(function)])
    if is_compiled or (home.split(".")[0] in ("numpy", "math") and is_run_time(arguments)):
        return door.compiler().call_foreign(function, arguments, keywords)
    return function(*arguments, **keywords)
