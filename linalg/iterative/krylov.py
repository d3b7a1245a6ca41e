"""Conjugate gradients, BiCGSTAB, MINRES and GMRES, for any `Space` of vectors.

A method is a generator: it improves `x`, whose residual it is given in `r`, and yields the square
of the residual's norm after each iteration. It never branches on a scalar, so scalars may live on
the device. `run` decides when to look at them and when to stop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from sparsefield.linalg.iterative.spaces import HostScalars, Space

# `operator(x, out)` computes a product, and returns the vector that holds it.
Operator = Callable[[Any, Any], Any]
Method = Callable[[Space, Operator, Operator, Any, Any], Iterator[Any]]


def identity(x: Any, out: Any) -> Any:
    return x


def conjugate_gradients(space: Space, A: Operator, M: Operator, x: Any, r: Any) -> Iterator[Any]:
    p, q = space.zeros(), space.zeros()
    z = M(r, q)
    rz = space.dot(r, z)
    space.combine(p, 1.0, z, 0.0, z)
    while True:
        A(p, q)
        alpha = space.ratio(rz, space.dot(p, q))
        space.advance(x, alpha, p)
        space.combine(r, 1.0, r, -alpha, q)
        square = space.dot(r, r)
        yield square
        z = M(r, q)
        previous, rz = rz, square if z is r else space.dot(r, z)
        space.combine(p, 1.0, z, space.ratio(rz, previous), p)


def stabilised_biconjugate_gradients(space: Space, A: Operator, M: Operator, x: Any, r: Any) -> Iterator[Any]:
    shadow, p, v, t, spare = (space.zeros() for _ in range(5))
    space.combine(shadow, 1.0, r, 0.0, r)
    space.combine(p, 1.0, r, 0.0, r)
    rho = space.dot(r, r)
    while True:
        direction = M(p, spare)
        A(direction, v)
        alpha = space.ratio(rho, space.dot(shadow, v))
        space.advance(x, alpha, direction)
        space.combine(r, 1.0, r, -alpha, v)
        direction = M(r, spare)
        A(direction, t)
        omega = space.ratio(space.dot(t, r), space.dot(t, t))
        space.advance(x, omega, direction)
        space.combine(r, 1.0, r, -omega, t)
        square = space.dot(r, r)
        yield square
        previous, rho = rho, space.dot(shadow, r)
        # Once the residual is orthogonal to its shadow the recurrence is lost: start again from r.
        going = (rho * rho > 1e-24 * square * space.dot(shadow, shadow)) * 1.0
        beta = going * space.ratio(rho, previous) * space.ratio(alpha, omega)
        space.combine(shadow, going, shadow, 1.0 - going, r)
        rho = going * rho + (1.0 - going) * square
        space.combine(p, 1.0, p, -omega, v)
        space.combine(p, 1.0, r, beta, p)


def minimum_residual(space: Space, A: Operator, M: Operator, x: Any, r: Any) -> Iterator[Any]:
    """Lanczos with Givens rotations, after Paige and Saunders.

    It minimises the residual in M's norm; what it yields is that norm's fall, applied to the first residual.
    """
    v, before, after, w, w_before, spare = (space.zeros() for _ in range(6))
    square = space.dot(r, r)
    z = M(r, spare)
    beta = space.root(space.dot(r, z))
    phi, back, cosine, sine = beta, 0.0, -1.0, 0.0
    delta_bar: Any = 0.0
    epsilon: Any = 0.0
    while True:
        space.combine(v, space.ratio(1.0, beta), z, 0.0, z)
        A(v, after)
        space.combine(after, 1.0, after, -back, before)
        alpha = space.dot(v, after)
        space.combine(after, 1.0, after, -space.ratio(alpha, beta), r)
        before, r, after = r, after, before
        z = M(r, spare)
        previous, beta = beta, space.root(space.dot(r, z))
        back = space.ratio(beta, previous)

        delta, gamma_bar = cosine * delta_bar + sine * alpha, sine * delta_bar - cosine * alpha
        inverse = space.ratio(1.0, space.root(gamma_bar * gamma_bar + beta * beta))
        space.combine(w_before, inverse, v, -epsilon * inverse, w_before)
        space.combine(w_before, 1.0, w_before, -delta * inverse, w)
        w, w_before = w_before, w
        epsilon, delta_bar = sine * beta, -cosine * beta
        cosine, sine = gamma_bar * inverse, beta * inverse
        space.advance(x, cosine * phi, w)
        phi, square = sine * phi, square * sine * sine
        yield square


def generalised_minimum_residual(
    space: Space, A: Operator, M: Operator, x: Any, r: Any, restart: int
) -> Iterator[Any]:
    """Arnoldi with Givens rotations, after Saad and Schultz, preconditioned on the right.

    x moves at every step, along the columns of M V R⁻¹. So M may differ from one step to the next.
    """
    basis, directions, spare = [space.zeros()], list[Any](), space.zeros()
    while True:
        left = space.root(space.dot(r, r))
        space.combine(basis[0], space.ratio(1.0, left), r, 0.0, r)
        rotations: list[tuple[Any, Any]] = []
        for k in range(restart):
            if k == len(directions):
                basis.append(space.zeros())
                directions.append(space.zeros())
            z, w, p = M(basis[k], spare), basis[k + 1], directions[k]
            A(z, w)
            space.combine(p, 1.0, z, 0.0, z)
            column = []
            for v in basis[: k + 1]:
                column.append(space.dot(v, w))
                space.combine(w, 1.0, w, -column[-1], v)
            length, entry = space.root(space.dot(w, w)), column[0]
            space.combine(w, space.ratio(1.0, length), w, 0.0, basis[0])
            for (cosine, sine), below, earlier in zip(rotations, column[1:], directions, strict=False):
                space.combine(p, 1.0, p, -(cosine * entry + sine * below), earlier)
                entry = cosine * below - sine * entry
            inverse = space.ratio(1.0, space.root(entry * entry + length * length))
            cosine, sine = entry * inverse, length * inverse
            rotations.append((cosine, sine))
            space.combine(p, inverse, p, 0.0, basis[0])
            space.advance(x, cosine * left, p)
            left = -sine * left
            space.combine(r, sine * sine, r, cosine * left, w)
            yield left * left


def _watched(squares: Iterator[Any], callback: Callable[[Any], Any], x: Any) -> Iterator[float]:
    for square in squares:
        callback(x)
        yield float(square)


def run(
    method: Method,
    space: Space,
    A: Operator,
    M: Operator,
    b: Any,
    x: Any,
    goal: float,
    maxiter: int,
    verify: bool,
    callback: Callable[[Any], Any] | None = None,
) -> tuple[int, float]:
    """Improve x until the residual's norm is at most `goal`. Returns the iterations and that norm.

    A method's own residual drifts from the true one. With `verify` the true one is computed at
    the end, and the method starts again from it for as long as that helps.
    """
    r, iterations = space.zeros(), 0

    def true_residual() -> float:
        space.combine(r, 1.0, b, -1.0, A(x, r))
        return math.sqrt(float(space.dot(r, r)))

    norm, aim = true_residual(), goal
    while goal < norm < math.inf and iterations < maxiter:
        stop = aim * aim, maxiter - iterations
        if callback is None:
            taken, square = space.run(method, A, M, x, r, *stop)
        else:
            taken, square = HostScalars().iterate(_watched(method(space, A, M, x, r), callback, x), *stop)
        iterations += taken
        if not verify:
            return iterations, math.sqrt(square)
        before, norm = norm, true_residual()
        if not norm < 0.9 * before:
            break
        aim = goal / 2
    return iterations, norm
