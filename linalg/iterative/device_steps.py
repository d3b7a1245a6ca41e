"""The kernels of the Krylov methods on the device. Each is one launch, and no scalar visits the host.

Scalars pass from one kernel to the next in *records*: short f64 arrays that start as zeros, and that one
kernel sums into. Every thread of a later kernel works out the coefficients from them. Once the residual's
square is at the goal, steps leave the solution alone and hand that square on unchanged.

`inverse` says how a kernel preconditions the residual that it has just made: None for not at all, a pair of
the inverse diagonal and the vector for the result, or APART where another launch will do it.
"""

from __future__ import annotations

import math
from typing import Any

from sparsefield.dtypes import f64
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import parallel, static
from sparsefield.runtime.device_routine import add_to, device_routine
from sparsefield.values.functions import sqrt

# A record has the residual's square, the iterations taken, and the product of the residual with its
# preconditioned self or with its shadow. Then come BiCGSTAB's square of the shadow, or MINRES's rotation.
SQUARE, TAKEN, PRODUCT, SHADOW = range(4)
BACK, PHI, COSINE, SINE, DELTA_BAR, EPSILON, RECORD = range(3, 10)
APART = "apart"


@func
def _ratio(a: float, b: float) -> float:
    return a / b if b != 0 else 0.0


@func
def _is_going(record: Any, goal: float) -> Any:
    return goal < record[SQUARE] and record[SQUARE] < math.inf


@func
def _tally(i: int, residual: float, is_going: Any, before: Any, now: Any) -> None:
    add_to(now[SQUARE], residual * residual if is_going else before[SQUARE] if i == 0 else 0.0)
    add_to(now[TAKEN], before[TAKEN] + f64(is_going) if i == 0 else 0.0)


@func
def _scale(i: int, value: Any, inverse: Any) -> None:
    if static(isinstance(inverse, tuple)):
        inverse[1][i] = inverse[0][i] * value


@func
def _precondition(i: int, value: Any, inverse: Any, now: Any) -> None:
    _scale(i, value, inverse)
    if static(inverse is not APART):
        add_to(now[PRODUCT], f64(value) * f64(value if static(inverse is None) else inverse[1][i]))


@device_routine
def dot(x: Any, y: Any, record: Any) -> None:
    for i in parallel(len(x)):
        add_to(record[PRODUCT], f64(x[i]) * f64(y[i]))


@func
def _number(scalar: Any) -> float:
    return scalar[0] if static(hasattr(scalar, "extents")) else scalar


@device_routine
def combine(out: Any, a: Any, x: Any, b: Any, y: Any) -> None:
    """`a` and `b` are numbers, or arrays of one."""
    for i in parallel(len(out)):
        out[i] = out.dtype(_number(a)) * x[i] + out.dtype(_number(b)) * y[i]


@device_routine
def start(r: Any, inverse: Any, now: Any) -> None:
    for i in parallel(len(r)):
        add_to(now[SQUARE], f64(r[i]) * f64(r[i]))
        _precondition(i, r[i], inverse, now)


@device_routine
def cg_step(
    x: Any, r: Any, p: Any, q: Any, inverse: Any, before: Any, pq: Any, now: Any, goal: float
) -> None:
    for i in parallel(len(r)):
        is_going, alpha = _is_going(before, goal), r.dtype(_ratio(before[PRODUCT], pq[PRODUCT]))
        if is_going:
            x[i] = x[i] + alpha * p[i]
            r[i] = r[i] - alpha * q[i]
        _tally(i, r[i], is_going, before, now)
        _precondition(i, r[i], inverse, now)


@device_routine
def cg_turn(p: Any, z: Any, before: Any, now: Any) -> None:
    for i in parallel(len(p)):
        p[i] = z[i] + p.dtype(_ratio(now[PRODUCT], before[PRODUCT])) * p[i]


@func
def _keeps_shadow(record: Any) -> Any:
    """Once the residual is orthogonal to its shadow the recurrence is lost, and starts again from it."""
    return record[PRODUCT] * record[PRODUCT] > 1e-24 * record[SQUARE] * record[SHADOW]


@func
def _rho(record: Any) -> float:
    return record[PRODUCT] if _keeps_shadow(record) else record[SQUARE]


@device_routine
def bicgstab_half(x: Any, r: Any, d: Any, v: Any, inverse: Any, before: Any, sv: Any, goal: float) -> None:
    for i in parallel(len(r)):
        if _is_going(before, goal):
            alpha = r.dtype(_ratio(_rho(before), sv[PRODUCT]))
            x[i] = x[i] + alpha * d[i]
            r[i] = r[i] - alpha * v[i]
        _scale(i, r[i], inverse)


@device_routine
def square_and_dot(x: Any, y: Any, record: Any) -> None:
    for i in parallel(len(x)):
        add_to(record[SQUARE], f64(x[i]) * f64(x[i]))
        add_to(record[PRODUCT], f64(x[i]) * f64(y[i]))


@device_routine
def bicgstab_step(
    x: Any, r: Any, d: Any, t: Any, shadow: Any, before: Any, tr: Any, now: Any, goal: float
) -> None:
    for i in parallel(len(r)):
        is_going, omega = _is_going(before, goal), r.dtype(_ratio(tr[PRODUCT], tr[SQUARE]))
        if is_going:
            x[i] = x[i] + omega * d[i]
            r[i] = r[i] - omega * t[i]
        _tally(i, r[i], is_going, before, now)
        add_to(now[PRODUCT], f64(shadow[i]) * f64(r[i]))
        add_to(now[SHADOW], f64(shadow[i]) * f64(shadow[i]))


@device_routine
def bicgstab_turn(
    p: Any, r: Any, v: Any, shadow: Any, inverse: Any, before: Any, sv: Any, tr: Any, now: Any
) -> None:
    for i in parallel(len(r)):
        if _keeps_shadow(now):
            alpha, omega = _ratio(_rho(before), sv[PRODUCT]), _ratio(tr[PRODUCT], tr[SQUARE])
            beta = _ratio(now[PRODUCT], _rho(before)) * _ratio(alpha, omega)
            p[i] = r[i] + r.dtype(beta) * (p[i] - r.dtype(omega) * v[i])
        else:
            p[i], shadow[i] = r[i], r[i]
        _scale(i, p[i], inverse)


@device_routine
def minres_start(v: Any, z: Any, sums: Any, now: Any) -> None:
    for i in parallel(len(v)):
        beta = sqrt(sums[PRODUCT])
        v[i] = v.dtype(_ratio(1.0, beta)) * z[i]
        if i == 0:
            now[SQUARE], now[PRODUCT], now[PHI], now[COSINE] = sums[SQUARE], sums[PRODUCT], beta, -1.0


@device_routine
def minres_project(after: Any, older: Any, v: Any, before: Any, alpha: Any) -> None:
    for i in parallel(len(v)):
        after[i] = after[i] - v.dtype(before[BACK]) * older[i]
        add_to(alpha[PRODUCT], f64(v[i]) * f64(after[i]))


@device_routine
def minres_extend(after: Any, r: Any, inverse: Any, before: Any, alpha: Any, sums: Any) -> None:
    for i in parallel(len(r)):
        after[i] = after[i] - r.dtype(_ratio(alpha[PRODUCT], sqrt(before[PRODUCT]))) * r[i]
        _precondition(i, after[i], inverse, sums)


@device_routine
def minres_step(
    x: Any, v: Any, z: Any, w: Any, w_before: Any, before: Any, alpha: Any, sums: Any, now: Any, goal: float
) -> None:
    """The rotation, the new direction in `w_before`, the step along it, and the next Lanczos vector."""
    for i in parallel(len(v)):
        is_going, beta, real = _is_going(before, goal), sqrt(sums[PRODUCT]), static(v.dtype)
        delta = before[COSINE] * before[DELTA_BAR] + before[SINE] * alpha[PRODUCT]
        gamma_bar = before[SINE] * before[DELTA_BAR] - before[COSINE] * alpha[PRODUCT]
        scale = _ratio(1.0, sqrt(gamma_bar * gamma_bar + beta * beta))
        cosine, sine = gamma_bar * scale, beta * scale
        w_before[i] = (
            real(scale) * v[i] - real(before[EPSILON] * scale) * w_before[i] - real(delta * scale) * w[i]
        )
        v[i] = real(_ratio(1.0, beta)) * z[i]
        if is_going:
            x[i] = x[i] + real(cosine * before[PHI]) * w_before[i]
        if i == 0:
            now[SQUARE] = before[SQUARE] * sine * sine if is_going else before[SQUARE]
            now[TAKEN], now[PRODUCT] = before[TAKEN] + f64(is_going), sums[PRODUCT]
            now[BACK], now[PHI] = _ratio(beta, sqrt(before[PRODUCT])), sine * before[PHI]
            now[EPSILON], now[DELTA_BAR] = before[SINE] * beta, -before[COSINE] * beta
            now[COSINE], now[SINE] = cosine, sine
