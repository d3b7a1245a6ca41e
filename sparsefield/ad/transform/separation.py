"""A func's derivatives where singular values or eigenvalues meet.

Second derivatives divide twice by the gap, and their limit would take a Taylor series of them all. A gradient
may be differentiated again by a tape, so it cannot take the limit of `factorizations` either. Instead,
values that are too close are moved apart, by one step and then by two, and the results are extrapolated to
no step. In f64, rounding and extrapolation leave a relative error of about 1e-7.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection

from sparsefield.ad.transform import factorizations
from sparsefield.ad.transform.graph import (
    YES,
    Body,
    Node,
    Value,
    add,
    apply,
    constant,
    into,
    put,
    select,
    walk,
)
from sparsefield.dtypes import f64, u1
from sparsefield.tracing.program import active
from sparsefield.values.control import counting, leave, when
from sparsefield.values.locals import declare_entries
from sparsefield.values.scalar import Scalar, emit, typed, unary
from sparsefield.values.scalar import select as choose

# The least gap as a share of the values beside it, which count as at least a share of the largest.
_GAP, _SMALLEST = 1e-4, 1e-2


def _move_apart(node: Node, step: Value, flag: int) -> None:
    """Values only rise, so singular values keep their signs."""
    (kind, n), first = node.attribute, len(node.args) - len(node.results)
    places = [first + node.results.index(value) for value in factorizations.spectrum(node)]
    places = places[::-1] if kind == "svd" or n == 2 else places
    values, offset = [node.args[place] for place in places], constant(0, f64)
    scale = factorizations.largest(values)
    floor = select(apply("gt", scale, 0), scale * _SMALLEST, 1)
    for place, (low, high) in zip(places[1:], itertools.pairwise(values), strict=True):
        least = factorizations.largest([low, high, floor]) * _GAP
        offset = offset + select(apply("lt", high - low, least), least, 0)
        node.args[place] = high + step * offset
    with into(add("if", [apply("gt", offset, 0)], bodies=[Body(), Body()]).bodies[0]):
        add("set", [YES], (flag, 0))


def _separate(whole: Body, chosen: Collection[Node], step: Value, flag: int) -> None:
    for body in [whole, *[inner for node in walk(whole) for inner in node.bodies]]:
        nodes, body.nodes = body.nodes, []
        with into(body):
            for node in nodes:
                if node in chosen:
                    _move_apart(node, step, flag)
                put(node)


def extrapolated(
    body: Body, chosen: Collection[Node], count: int, derive: Callable[[], list[Scalar]]
) -> list[Scalar]:
    """The `count` results of `derive`, which emits derivatives of `body`. `chosen` are its factorizations."""
    flag = declare_entries([typed(False)])[0].variable.number
    results = declare_entries([typed(0, f64)] * count)
    with counting(1, 3, 1, label := active().new_label()) as step:
        _separate(body, chosen, Value(f64, number=typed(step, f64).id), flag)
        weight = choose(step == 1, typed(1, f64), -1)
        for result, found in zip(results, derive(), strict=True):
            result.store(result * 2 + weight * found)
        with when(unary("not", emit("get", u1, attribute=(flag, 0)))):
            leave(label)
    return [result.read() for result in results]
