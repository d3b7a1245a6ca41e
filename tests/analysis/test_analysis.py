"""The access analysis against enumeration: random nests, small enough to visit every point."""

import itertools
import random
from collections import defaultdict
from dataclasses import dataclass
from math import prod

import pytest

from sparsefield.analysis.intervals import Box, Quotient, Range
from sparsefield.analysis.meeting import Index, never_meet, partition
from sparsefield.analysis.polynomials import Polynomial


@dataclass(eq=False)
class Unknown:
    number: int
    low: int
    high: int


# Two parameters, two counters, and a quotient of those.
ATOMS = A, N, I, J, Q = [
    Unknown(number, *ends) for number, ends in enumerate([(-3, 4), (0, 6), (-3, 5), (-3, 5), (-20, 20)])
]
a, n, i, j, q = map(Polynomial.of, ATOMS)
ONE = Polynomial(1)


def value(polynomial, point):
    terms = polynomial.terms.items()
    return polynomial.shift + sum(factor * prod(point[atom] for atom in term) for term, factor in terms)


def draw(rng, terms, most=3):
    chosen = rng.sample(terms, rng.randint(1, most))
    return sum((term * rng.choice([1, 1, 1, -1, 2, 3, -4, 8]) for term in chosen), ONE * rng.randint(-2, 2))


class Nest:
    def __init__(self, rng, trusts_types=True):
        self.period = rng.choice([1, 1, 2])
        self.motion = {
            I: Range(rng.choice([ONE * 0, a]), rng.choice([n - 1, ONE * 3])),
            J: Range(rng.choice([ONE * 0, -ONE, i]), rng.choice([n - 1, a - 1, i, ONE * 2])),
            Q: Quotient(rng.choice([i + j, i * 2 - a, -i]), rng.randint(1, 3)),
        }
        self.box = Box(self.motion, trusts_types, {I: self.period})

    def runs(self):
        """For each choice of the parameters: those, and all the points of the nest."""
        for values in itertools.product(*[range(atom.low, atom.high + 1) for atom in (A, N)]):
            points = [fixed := dict(zip((A, N), values, strict=True))]
            for atom, step in ((I, self.period), (J, 1)):
                low, high, _ = self.motion[atom]
                points = [
                    p | {atom: k} for p in points for k in range(value(low, p), value(high, p) + 1, step)
                ]
            dividend, divisor, _ = self.motion[Q]
            yield fixed, [point | {Q: value(dividend, point) // divisor} for point in points]


def place(cell, point):
    return tuple(value(p, point) % modulus if modulus else value(p, point) for p, modulus in cell)


def cells(rng, count):
    """Alike enough that they can often be told apart."""
    axes = [
        (draw(rng, [i, i, i * n, i * a, j, q, a]), rng.choice([0, 16, 64])) for _ in range(rng.randint(1, 2))
    ]
    moves = [ONE * 0, ONE * 0, ONE, -ONE, ONE * 16, a, n * 4, j, i]
    return [tuple(Index(p + rng.choice(moves), modulus) for p, modulus in axes) for _ in range(count)]


def test_polynomials_follow_the_integers():
    rng = random.Random(0)
    for _ in range(300):
        first, second = (draw(rng, [a, n, i, i * i, i * n, a * j]) for _ in range(2))
        point = {atom: rng.randint(atom.low, atom.high) for atom in ATOMS}
        x, y = value(first, point), value(second, point)
        assert [value(p, point) for p in (first + second, first - second, first * second)] == [
            x + y,
            x - y,
            x * y,
        ]
        stride, rest = first.along(I)
        assert value(stride, point) * point[I] + value(rest, point) == x and I not in rest.atoms
        low, high = (first * second).span()
        assert low <= x * y <= high and first.at(point) == x


@pytest.mark.parametrize("trusts_types", [False, True])
def test_settled_floors_hold_all_over_the_nest(trusts_types):
    rng, passed = random.Random(1), 0
    for _ in range(150):
        nest, floor = (
            Nest(rng, trusts_types),
            draw(rng, [a, n, i, j, q, i * a, i * j, i * i]) + rng.randint(0, 9),
        )
        settled = nest.box.settle([floor])
        for fixed, points in () if settled is None else nest.runs():
            if all(value(test, fixed) >= 0 for test in settled):
                assert all(value(floor, point) >= 0 for point in points), (floor, nest.motion, fixed)
                passed += bool(points)
    assert passed > 1000


def test_a_stride_of_unknown_sign_is_taken_to_be_positive():
    box = Box({I: Range(ONE * 0, n - 1)}, trusts_types=False)
    assert all(value(test, {A: 3, N: 4}) >= 0 for test in box.settle([i * a, -i * a + 9]))


def test_parts_share_no_cell():
    rng, split = random.Random(2), 0
    for _ in range(150):
        nest, found = Nest(rng), cells(rng, 3)
        parts = partition(found, nest.box)
        assert sorted(sum(parts, [])) == [0, 1, 2]
        split += len(parts) > 1
        for _, points in nest.runs() if len(parts) > 1 else ():
            reached = [{place(found[k], point) for k in part for point in points} for part in parts]
            assert sum(map(len, reached)) == len(set().union(*reached)), (found, nest.motion)
    assert split > 20


@pytest.mark.parametrize("coordinates", [[I], [I, J]], ids=["outer", "both"])
def test_iterations_that_are_said_never_to_meet_do_not(coordinates):
    rng, proved, tested = random.Random(3), 0, 0
    for _ in range(500):
        nest, found = Nest(rng), cells(rng, rng.randint(1, 3))
        writes = found[: rng.randint(1, len(found))]
        condition = never_meet(writes, found[len(writes) :], coordinates, nest.box, may_test=True)
        assert not never_meet(writes, found[len(writes) :], coordinates, nest.box, may_test=False)
        proved, tested = proved + (condition == []), tested + bool(condition)
        for fixed, points in () if condition is None else nest.runs():
            if all(any(value(floor, fixed) >= 0 for floor in clause) for clause in condition):
                visitors = defaultdict(set)
                for point, cell in itertools.product(points, found):
                    visitors[place(cell, point)].add(tuple(point[atom] for atom in coordinates))
                written = (place(cell, point) for point in points for cell in writes)
                assert all(len(visitors[at]) == 1 for at in written), (found, nest.motion, fixed)
    assert proved > 5 and tested > 5
