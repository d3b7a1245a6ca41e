"""Names that direct the compiler: `static`, the loop ranges, and annotations."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any, TypeVar, overload

from sparsefield.dtypes import i32
from sparsefield.errors import UsageTypeError
from sparsefield.tracing.program import active, state
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import Scalar, read, typed
from sparsefield.values.spelling import also_named

T = TypeVar("T")


def _known(value: Any) -> Any:
    if type(value) is Scalar:
        if value.value is None:
            bool(value)
        return value.value
    return value


@overload
def static(value: T) -> T: ...
@overload
def static(value: Any, second: Any, /, *more: Any) -> tuple[Any, ...]: ...
def static(value: Any, *more: Any) -> Any:
    """Evaluate at compile time: choose a branch, unroll a loop, or name a constant or a field."""
    return tuple(map(_known, (value, *more))) if more else _known(value)


@also_named(cond="condition", msg="message")
def static_assert(condition: Any, message: str = "static assertion failed") -> None:
    """Refuse to compile unless a compile-time condition holds."""
    if not _known(condition):
        raise AssertionError(message)


def static_print(*values: Any, **options: Any) -> None:
    """Print while the kernel is compiled."""
    if state.program is None or not state.program.is_repeated:
        print(*values, **options)


class ndrange:
    """A loop over a box. Each argument is an extent or a `(begin, end)` pair."""

    def __init__(self, *axes: Any) -> None:
        self.bounds: list[tuple[Any, Any]] = []
        for axis in axes:
            pair = list(axis) if isinstance(axis, tuple | list | Matrix) else [0, axis]
            if len(pair) != 2:
                raise UsageTypeError("each argument of ndrange is an extent or a (begin, end) pair")
            self.bounds.append((read(pair[0]), read(pair[1])))

    def _ranges(self) -> list[range]:
        return [range(operator.index(begin), operator.index(end)) for begin, end in self.bounds]

    def __len__(self) -> int:
        count = 1
        for axis in self._ranges():
            count *= len(axis)
        return count

    def __iter__(self) -> Iterator[Any]:
        return itertools.product(*self._ranges())

    def grouped(self) -> grouped:
        return grouped(self)


class grouped:
    """Loop over a field, an array or an `ndrange` with all the indices in one vector."""

    def __init__(self, source: Any) -> None:
        self.source = source

    def __len__(self) -> int:
        if not isinstance(self.source, ndrange):
            raise TypeError("only an ndrange can be unrolled; remove static(...)")
        return len(self.source)

    def __iter__(self) -> Iterator[Matrix]:
        len(self)
        return (Matrix.of(list(index), (len(index),)) for index in self.source)


class parallel:
    """In a routine, a loop whose `count` heavy iterations are spread over the threads."""

    def __init__(self, count: Any) -> None:
        self.count = read(count)

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.count))


def loop_config(
    *,
    block_dim: int | None = None,
    serialize: bool = False,
    parallelize: int | None = None,
    block_dim_adaptive: bool = True,
    bit_vectorize: bool = False,
) -> None:
    """Configure the next loop. `serialize=True` or `parallelize=1` runs it in order; the rest are hints."""
    if state.program is not None and (serialize or parallelize == 1):
        state.program.serialize_next, state.program.has_serialized = True, False


def hint(*arguments: Any) -> None:
    """Accepted for compatibility. The compiler makes this choice itself."""


@also_named(val="value")
def assume_in_range(value: Any, base: Any, low: Any, high: Any) -> Any:
    """Accepted as a hint; returns `value`."""
    return value


def global_thread_idx() -> Any:
    """The number of the thread that runs this iteration of a parallel loop; 0 outside one."""
    iteration = active().iteration
    # So that a large func which asks is not compiled apart from its loop.
    active().prepared["is placed"] = True
    return typed(iteration.worker if iteration else 0, i32)


class template:
    """Annotates a parameter that is passed by reference and known at compile time."""

    def __init__(self, tensor: Any = None, dim: Any = None) -> None:
        pass


class ArrayAnnotation:
    """Annotates an array parameter, optionally with its element type and its number of axes."""

    def __init__(self, dtype: Any = None, ndim: int | None = None, **hints: Any) -> None:
        if hints.get("boundary", "unsafe") not in ("unsafe", "clamp"):
            raise ValueError(f'boundary must be "unsafe" or "clamp", not {hints["boundary"]!r}')
        if unknown := set(hints) - {"needs_grad", "boundary", "element_dim", "element_shape", "field_dim"}:
            raise TypeError(f"types.ndarray() got unexpected arguments {sorted(unknown)}")
        self.dtype, self.ndim = dtype, hints.get("field_dim") if ndim is None else ndim
        self.is_constant = hints.get("needs_grad") is not None and not hints["needs_grad"]
        self.needs_grad = bool(hints.get("needs_grad"))
        self.clamps = hints.get("boundary") == "clamp"
        self.element_dim = hints.get("element_dim") or len(hints.get("element_shape") or ())

    def _for_gradient(self) -> ArrayAnnotation:
        boundary = "clamp" if self.clamps else "unsafe"
        return ArrayAnnotation(self.dtype, self.ndim, boundary=boundary, element_dim=self.element_dim)


class BuilderAnnotation:
    """Annotates a `SparseMatrixBuilder` parameter."""
