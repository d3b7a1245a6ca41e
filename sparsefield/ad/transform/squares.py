"""Square matrices of a graph's values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from sparsefield.ad.transform.graph import YES, Array, Body, Loop, Value, add, apply, constant, into, make
from sparsefield.dtypes import i64

Square = list[list[Value]]
# A product of larger matrices is a loop.
_MOST_WRITTEN_OUT = 6


def square(n: int, entry: Callable[[int, int], Value]) -> Square:
    return [[entry(i, j) for j in range(n)] for i in range(n)]


def rows(values: Sequence[Value], n: int) -> Square:
    return square(n, lambda i, j: values[i * n + j])


def transposed(a: Square) -> Square:
    return square(len(a), lambda i, j: a[j][i])


def entries(*squares: Square) -> list[Value]:
    return [entry for whole in squares for row in whole for entry in row]


def _dot(pairs: list[tuple[Value, Value]]) -> Value:
    return reduce(lambda total, pair: total + pair[0] * pair[1], pairs, constant(0, pairs[0][0].dtype))


def _declared(values: list[Value], like: Square) -> Value:
    array = Array(like[0][0].dtype, len(like) ** 2)
    return make("declare", array, *values, attribute=array)


def _at(version: Value, position: Value) -> Value:
    assert isinstance(version.dtype, Array)
    return make("get_at", version.dtype.entry, version, position, YES, attribute=version.dtype)


def _by_loop(a: Square, b: Square) -> Square:
    n, left, right, blank = len(a), _declared(entries(a), a), _declared(entries(b), a), _declared([], a)
    loop = add("loop", [constant(0), constant(n * n), constant(1)], Loop("for"), [Body()])
    position, so_far = Value(i64), Value(blank.dtype)
    with into(loop.bodies[0]) as body:
        body.index, j = [position], apply("mod", position, n)
        entry = _dot([(_at(left, position - j + k), _at(right, j + k * n)) for k in range(n)])
        following = make("set_at", blank.dtype, so_far, position, YES, entry, attribute=blank.dtype)
    result = loop.carry(blank, so_far, following)
    return square(n, lambda i, j: _at(result, constant(i * n + j)))


def _product(a: Square, b: Square) -> Square:
    n = len(a)
    is_dense = all(sum(entry.constant != 0 for entry in entries(side)) > n for side in (a, b))
    if n > _MOST_WRITTEN_OUT and is_dense:
        return _by_loop(a, b)
    return square(n, lambda i, j: _dot([(a[i][k], b[k][j]) for k in range(n)]))


def product(*factors: Square) -> Square:
    return reduce(_product, factors)
