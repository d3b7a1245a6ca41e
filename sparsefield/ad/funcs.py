"""Funcs that are the derivatives of other funcs."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from sparsefield.ad.transform import energies
from sparsefield.frontend.entry import deep_recursion
from sparsefield.frontend.variables import snapshot
from sparsefield.values.indexing import Shape, describe
from sparsefield.values.locals import common_type
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import SCALARS, Scalar, dtype_of, resolve, tracing, typed

Derivative = Callable[..., Scalar | Matrix]


def _shaped(entries: list[Scalar], shape: Shape) -> Scalar | Matrix:
    return Matrix.of(entries, shape) if shape else entries[0]


def _floats(value: object, name: str) -> tuple[list[Scalar], Shape]:
    if not isinstance(value, (*SCALARS, Matrix)):
        raise TypeError(
            f"{name} is taken by the first argument, which must be a scalar, a vector or a matrix and not "
            f"a {type(value).__name__}; join the unknowns in one vector"
        )
    entries, shape = (list(value.entries), value.shape) if isinstance(value, Matrix) else ([value], ())
    dtype = common_type(entries)
    return [typed(entry, dtype if dtype.is_float else resolve(float)) for entry in entries], shape


def _scalar(result: object, name: str) -> Scalar:
    if not isinstance(result, SCALARS):
        found = describe(result.shape) if isinstance(result, Matrix) else type(result).__name__
        raise TypeError(f"{name} needs a func that returns one scalar, not {found}")
    return typed(result, None if dtype_of(result).is_float else resolve(float))


def _derivative(
    f: Callable[..., object], kind: str, finish: Callable[[energies.Trace, Shape], Scalar | Matrix]
) -> Derivative:
    if not callable(f):
        raise TypeError(f"sf.ad.{kind} takes a func, not a {type(f).__name__}")
    name, signature = f"the {kind} of {getattr(f, '__name__', 'a func')}", inspect.signature(f)
    # In a class's body, a method still has its `self`.
    position = int(list(signature.parameters)[:1] == ["self"])

    def derivative(*arguments: object, **keywords: object) -> Scalar | Matrix:
        if not tracing():
            raise RuntimeError(f"{name} can only be called in a kernel, or in a func that a kernel calls")
        bound = signature.bind(*snapshot(arguments), **{k: snapshot(v) for k, v in keywords.items()})
        given = list(bound.args)
        if len(given) <= position:
            raise TypeError(f"{name} is taken by the first argument, and none was given")
        entries, shape = _floats(given[position], name)

        def call(inputs: list[Scalar]) -> Scalar:
            given[position] = _shaped(inputs, shape)
            return _scalar(f(*given, **bound.kwargs), name)

        traced = energies.trace(entries, call)
        with deep_recursion:
            return finish(traced, shape)

    vars(derivative).update(__signature__=signature, __wrapped__=f)
    return derivative


def gradient(f: Callable[..., object]) -> Derivative:
    """A func of the same arguments as `f`, which gives the derivatives of `f`'s scalar by the first of them.

    That argument is a scalar, a vector or a matrix, and the result has its shape.
    """

    def finish(traced: energies.Trace, shape: Shape) -> Scalar | Matrix:
        return _shaped(energies.gradient(traced), shape)

    return _derivative(f, "gradient", finish)


def hessian(f: Callable[..., object]) -> Derivative:
    """As `gradient`, for the second derivatives: a scalar, or a matrix with a row for each entry."""

    def finish(traced: energies.Trace, shape: Shape) -> Scalar | Matrix:
        return _shaped(energies.hessian(traced), (len(traced.inputs),) * 2 if shape else ())

    return _derivative(f, "hessian", finish)
