"""The steps of the Krylov methods: all the work on vectors between two sums. See `space`.

No scalar visits Python. Each step works out its coefficients from records. `now` has the residual's square
and the sums that go with it, and `state` what a method carries along. A record is cleared for its next sum by
a step that does not read it, so every iteration is the same launches with the same arguments. Once the square
is at the goal, or the iterations at their limit, steps leave the solution and that square alone.

`inverse` says how a step preconditions the vector that it has just made: None for not at all, a pair of the
inverse diagonal and the vector for the result, or APART where another launch will do it.
"""

from __future__ import annotations

import math
from typing import Any

from sparsefield.dtypes import f64
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.linalg.iterative.space import step
from sparsefield.values.functions import sqrt

# In `now`: the residual times itself; times its preconditioned self, or its shadow; the shadow's square.
SQUARE, PRODUCT, SHADOW = range(3)
# A rotation of MINRES or GMRES. MINRES makes its next one in `now`, and moves it to `state`.
BACK, PHI, COSINE, SINE, DELTA_BAR, EPSILON = range(2, 8)
# In `state`. The residual is held in multiples of UNIT, a power of two, and GOAL is a square in those.
GOAL, LIMIT, UNIT, TAKEN, GOING, RHO, ALPHA, OMEGA, RECORD = range(8, 17)
APART = "apart"


@func
def _ratio(a: float, b: float) -> float:
    """0 where a method that has converged exactly would divide by zero."""
    return a / b if b != 0 else 0.0


@func
def _decide(state: Any, square: float) -> None:
    """Whether the iteration that begins counts."""
    is_going = state[GOAL] < square and square < math.inf and state[TAKEN] < state[LIMIT]
    state[GOING] = f64(is_going)
    state[TAKEN] += f64(is_going)


@func
def _clear(now: Any, state: Any) -> None:
    now[PRODUCT], now[SHADOW] = 0.0, 0.0
    if state[GOING] != 0:
        now[SQUARE] = 0.0


@func
def _precondition(i: int, value: Any, inverse: Any) -> float:
    """Returns the value times its preconditioned self, unless that is left to another launch."""
    if static(inverse is None):
        return f64(value) * f64(value)
    elif static(inverse is APART):
        return 0.0
    else:
        scaled = inverse[0][i] * value
        inverse[1][i] = scaled
        return f64(value) * f64(scaled)


@step()
def subtract_from(begin: int, end: int, r: Any, b: Any) -> None:
    for i in range(begin, end):
        r[i] = b[i] - r[i]


@step(sums=2)
def measure(begin: int, end: int, r: Any, inverse: Any) -> Any:
    square, product = 0.0, 0.0
    for i in range(begin, end):
        square += f64(r[i]) * f64(r[i])
        product += _precondition(i, r[i], inverse)
    return square, product


@step()
def cg_turn(begin: int, end: int, p: Any, z: Any, state: Any, now: Any, pq: Any) -> None:
    beta = p.dtype(_ratio(now[PRODUCT], state[RHO]))
    for i in range(begin, end):
        p[i] = z[i] + beta * p[i]
    if begin == 0:
        _decide(state, now[SQUARE])
        pq[0] = 0


@step(sums=1)
def cg_curvature(begin: int, end: int, p: Any, q: Any, state: Any, now: Any) -> Any:
    total = 0.0
    for i in range(begin, end):
        total += f64(p[i]) * f64(q[i])
    if begin == 0:
        state[RHO] = now[PRODUCT]
        _clear(now, state)
    return (total,)


@step(sums=2)
def cg_advance(
    begin: int, end: int, x: Any, r: Any, p: Any, q: Any, inverse: Any, state: Any, pq: Any
) -> Any:
    alpha, unit = r.dtype(_ratio(state[RHO], pq[0])), r.dtype(state[UNIT])
    square, product = 0.0, 0.0
    for i in range(begin, end if state[GOING] != 0 else begin):
        x[i] += alpha * p[i] * unit
        left = r[i] - alpha * q[i]
        r[i] = left
        square += f64(left) * f64(left)
        product += _precondition(i, left, inverse)
    return square, product


@func
def _keeps_shadow(now: Any) -> Any:
    """Once the residual is orthogonal to its shadow the recurrence is lost, and starts again from it."""
    return now[PRODUCT] * now[PRODUCT] > 1e-24 * now[SQUARE] * now[SHADOW]


@step()
def bicgstab_turn(
    begin: int,
    end: int,
    p: Any,
    r: Any,
    v: Any,
    shadow: Any,
    inverse: Any,
    state: Any,
    now: Any,
    sv: Any,
    tr: Any,
) -> None:
    beta = p.dtype(_ratio(now[PRODUCT], state[RHO]) * _ratio(state[ALPHA], state[OMEGA]))
    omega, keeps_shadow = p.dtype(state[OMEGA]), _keeps_shadow(now)
    for i in range(begin, end):
        if keeps_shadow:
            p[i] = r[i] + beta * (p[i] - omega * v[i])
        else:
            p[i], shadow[i] = r[i], r[i]
        _precondition(i, p[i], inverse)
    if begin == 0:
        _decide(state, now[SQUARE])
        sv[0], tr[SQUARE], tr[PRODUCT] = 0.0, 0.0, 0.0


@step(sums=1)
def bicgstab_project(begin: int, end: int, shadow: Any, v: Any, state: Any, now: Any) -> Any:
    total = 0.0
    for i in range(begin, end):
        total += f64(shadow[i]) * f64(v[i])
    if begin == 0:
        state[RHO] = now[PRODUCT] if _keeps_shadow(now) else now[SQUARE]
        _clear(now, state)
    return (total,)


@step()
def bicgstab_half(
    begin: int, end: int, x: Any, r: Any, d: Any, v: Any, inverse: Any, state: Any, sv: Any
) -> None:
    alpha, unit = _ratio(state[RHO], sv[0]), r.dtype(state[UNIT])
    for i in range(begin, end if state[GOING] != 0 else begin):
        x[i] += r.dtype(alpha) * d[i] * unit
        r[i] -= r.dtype(alpha) * v[i]
        _precondition(i, r[i], inverse)
    if begin == 0:
        state[ALPHA] = alpha


@step(sums=2)
def square_and_dot(begin: int, end: int, x: Any, y: Any) -> Any:
    square, product = 0.0, 0.0
    for i in range(begin, end):
        square += f64(x[i]) * f64(x[i])
        product += f64(x[i]) * f64(y[i])
    return square, product


@step(sums=3)
def bicgstab_advance(
    begin: int, end: int, x: Any, r: Any, d: Any, t: Any, shadow: Any, state: Any, tr: Any
) -> Any:
    omega, unit = _ratio(tr[PRODUCT], tr[SQUARE]), r.dtype(state[UNIT])
    square, product, shadows = 0.0, 0.0, 0.0
    for i in range(begin, end if state[GOING] != 0 else begin):
        x[i] += r.dtype(omega) * d[i] * unit
        left = r[i] - r.dtype(omega) * t[i]
        r[i] = left
        square += f64(left) * f64(left)
        product += f64(shadow[i]) * f64(left)
        shadows += f64(shadow[i]) * f64(shadow[i])
    if begin == 0:
        state[OMEGA] = omega
    return square, product, shadows


@step()
def minres_start(begin: int, end: int, v: Any, z: Any, sums: Any, now: Any) -> None:
    beta = sqrt(sums[PRODUCT])
    for i in range(begin, end):
        v[i] = v.dtype(_ratio(1.0, beta)) * z[i]
    if begin == 0:
        now[SQUARE], now[PRODUCT], now[PHI], now[COSINE] = sums[SQUARE], sums[PRODUCT], beta, -1.0


@step(sums=1)
def minres_project(
    begin: int, end: int, after: Any, older: Any, v: Any, state: Any, now: Any, sums: Any
) -> Any:
    back, total = v.dtype(now[BACK]), 0.0
    for i in range(begin, end):
        after[i] -= back * older[i]
        total += f64(v[i]) * f64(after[i])
    if begin == 0:
        for k in static(range(EPSILON + 1)):
            state[k] = now[k]
        _decide(state, now[SQUARE])
        sums[PRODUCT] = 0
    return (total,)


@step(sums=1)
def minres_extend(
    begin: int, end: int, after: Any, r: Any, older: Any, inverse: Any, state: Any, alpha: Any
) -> Any:
    share, product = r.dtype(_ratio(alpha[0], sqrt(state[PRODUCT]))), 0.0
    for i in range(begin, end):
        older[i] = r[i]
        r[i] = after[i] - share * r[i]
        product += _precondition(i, r[i], inverse)
    if begin == 0:
        state[ALPHA] = alpha[0]
    return (product,)


@step()
def minres_advance(
    begin: int,
    end: int,
    x: Any,
    v: Any,
    z: Any,
    w: Any,
    w_before: Any,
    state: Any,
    sums: Any,
    now: Any,
    alpha: Any,
) -> None:
    """The rotation, the new direction, the step along it, and the next Lanczos vector."""
    beta, real, is_going = sqrt(sums[PRODUCT]), static(v.dtype), state[GOING] != 0
    delta = state[COSINE] * state[DELTA_BAR] + state[SINE] * state[ALPHA]
    gamma_bar = state[SINE] * state[DELTA_BAR] - state[COSINE] * state[ALPHA]
    scale = _ratio(1.0, sqrt(gamma_bar * gamma_bar + beta * beta))
    cosine, sine, unit = gamma_bar * scale, beta * scale, real(state[UNIT])
    length, oldest, inverse = real(cosine * state[PHI]), real(state[EPSILON] * scale), real(_ratio(1.0, beta))
    for i in range(begin, end if is_going else begin):
        direction = real(scale) * v[i] - oldest * w_before[i] - real(delta * scale) * w[i]
        w_before[i] = w[i]
        w[i] = direction
        v[i] = inverse * z[i]
        x[i] += length * direction * unit
    if begin == 0 and is_going:
        now[SQUARE], now[PRODUCT] = state[SQUARE] * sine * sine, sums[PRODUCT]
        now[BACK], now[PHI] = _ratio(beta, sqrt(state[PRODUCT])), sine * state[PHI]
        now[EPSILON], now[DELTA_BAR] = state[SINE] * beta, -state[COSINE] * beta
        now[COSINE], now[SINE], alpha[0] = cosine, sine, 0.0


@step()
def gmres_start(begin: int, end: int, v: Any, r: Any, square: Any, state: Any) -> None:
    length = sqrt(square[0])
    for i in range(begin, end):
        v[i] = v.dtype(_ratio(1.0, length)) * r[i]
    if begin == 0:
        state[PHI] = length


@step(sums=1)
def lessen(begin: int, end: int, w: Any, amount: Any, v: Any, other: Any) -> Any:
    """w -= amount v. Returns what is left times `other`, which may be None."""
    share, total = w.dtype(amount[0]), 0.0
    for i in range(begin, end):
        w[i] -= share * v[i]
        if static(other is not None):
            total += f64(w[i]) * f64(other[i])
    return (total,)


@step()
def gmres_rotate(begin: int, end: int, k: int, column: Any, turns: Any, state: Any, now: Any) -> None:
    """Make column k of the Hessenberg matrix, whose last entry comes squared, a column of R."""
    for j in range(k):
        cosine, sine, entry = turns[2 * j], turns[2 * j + 1], column[j]
        column[j], column[j + 1] = (
            cosine * entry + sine * column[j + 1],
            cosine * column[j + 1] - sine * entry,
        )
    length = sqrt(column[k + 1])
    scale = _ratio(1.0, sqrt(column[k] * column[k] + column[k + 1]))
    turns[2 * k], turns[2 * k + 1] = column[k] * scale, length * scale
    state[COSINE], state[SINE], state[RHO], state[OMEGA] = (
        turns[2 * k],
        turns[2 * k + 1],
        _ratio(1.0, length),
        scale,
    )
    state[ALPHA], state[PHI] = state[COSINE] * state[PHI], -state[SINE] * state[PHI]
    _decide(state, now[SQUARE])
    if state[GOING] != 0:
        now[SQUARE] = state[PHI] * state[PHI]


@step()
def gmres_advance(begin: int, end: int, x: Any, r: Any, w: Any, p: Any, state: Any) -> None:
    real = static(r.dtype)
    to_basis, to_direction, length, unit = (
        real(state[RHO]),
        real(state[OMEGA]),
        real(state[ALPHA]),
        real(state[UNIT]),
    )
    kept, gained = real(state[SINE] * state[SINE]), real(state[COSINE] * state[PHI])
    for i in range(begin, end if state[GOING] != 0 else begin):
        w[i] *= to_basis
        p[i] *= to_direction
        x[i] += length * p[i] * unit
        r[i] = kept * r[i] + gained * w[i]
