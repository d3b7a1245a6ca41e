"""Expressions of the scalar, vector and matrix library, evaluated in kernels by either package.

`python taichi_cases.py PACKAGE SEED COUNT OUTPUT` saves the results of a seeded sample of them, on seeded
inputs. Each is applied to floats `a b c`, `p > 0`, `h` in (-1, 1), integers `i j`, `n` in 1..7,
an unsigned `k`, vectors `u v w` (3), `x y` (2), `q` (4), `I J` (3 integers), and matrices `A B` (2x2),
`M N` (3x3) and `Q` (4x4).
"""

import pickle
import random
import runpy
import sys
from pathlib import Path

import numpy as np

CASES = """
a + b * c; a / b; a // b; a % b; a ** 2; p ** b; a ** n; i ** n; -a; abs(a); i + a; i / j; i // j; i % j
i * j; i & j; i | j; i ^ j; ~i; i << n; i >> n; k >> n; k + i; k * k; k // n; k % 7; k < i; k / n; a < b
i == j; not i; i and j; i or j; a if i > j else j; -1 < a < 1; int(a); float(i); bool(i); min(a, b, c)
max(i, a); ti.sqrt(p); ti.sqrt(n); ti.rsqrt(p); ti.sin(a); ti.cos(a); ti.tan(h); ti.asin(h); ti.acos(h)
ti.tanh(a); ti.exp(a); ti.log(p); ti.atan2(a, b); ti.atan2(float(i), j); ti.pow(p, h); ti.floor(a)
ti.ceil(a); ti.round(a); ti.round(i / 2); ti.floor(a, ti.i32); ti.ceil(u, ti.i64); ti.round(u, int)
ti.abs(I); ti.raw_div(i, j); ti.raw_mod(i, j); ti.raw_div(a, b); ti.bit_shr(i, n); ti.bit_cast(a, ti.i32)
ti.cast(i, ti.u8); ti.cast(i * 9, ti.i8); ti.cast(k, ti.f32); ti.cast(a, ti.f64) / 3; ti.u8(i) + ti.u8(j)
ti.i16(i) * ti.i16(j * 99); ti.u16(i) >> 2; ti.i64(i) << 35; ti.u8(i) * j; ti.i8(i) - ti.i8(n); -k; ~k
ti.select(i > 0, a, j); ti.select(u > 0, v, w); ti.zero(M); ti.one(I); ti.min(u, v); ti.max(u, 0)
ti.min(I, J, 2); ti.max(k, 7); u + v; u * v; u / v; u // v; u % v; u ** 2; 2 - u; I // n; I % n; I / n
I * a; I << n; I & J; u < v; I == J; u.dot(v); I.dot(J); u.cross(v); x.cross(y); I.cross(J)
u.outer_product(x); u.norm(); u.norm(p); I.norm(); u.norm_sqr(); u.norm_inv(); u.norm_inv(p); u.normalized()
u.normalized(p); u.sum(); I.sum(); u.min(); M.max(); (u > 0).any(); (u > 0).all(); I.any(); all(u < 1)
any(I); u.cast(int); int(u); float(I); u.zyx; q.wwxy; q.rgb; u[n % 3]; M[n % 3, 1]; M[1, :]; M[:, 2]
Q[1:3, 0:2]; q[1:3]; u.n + M.m; ti.Vector([a, i, k]); ti.Vector([i, k]); M @ N; M @ u; u @ M; M * N
A @ B @ x; M.transpose(); M.trace(); A.determinant(); M.determinant(); Q.determinant(); A.inverse()
M.inverse(); Q.inverse(); M.norm(); M.sum(); ti.sin(A); M > N; abs(M); ti.Matrix.identity(float, 3) * a
ti.Matrix.diag(2, a); ti.Matrix.zero(int, 2, 3); ti.Matrix.one(float, 2); ti.Matrix.rows([u, v])
ti.Matrix.cols([u, v]); ti.Vector.unit(3, 1); ti.Vector.unit(2, 0, ti.f32); ti.Matrix([[a, i], [j, b]])
ti.Vector([a, b], ti.i32); tm.vec3(x, a); tm.vec4(a); tm.ivec3(a, b, c); tm.mat2(x, y); tm.uvec2(k, n)
tm.mat2([[a, b], [c, 1]]); tm.vec4(x, y); ti.solve(A, x); ti.solve(M, u); ti.svd(A)[1]; ti.svd(M)[1]
ti.polar_decompose(A)[0]; ti.polar_decompose(M)[0]; ti.polar_decompose(M)[1]
ti.sym_eig(A + A.transpose())[0]; ti.eig(A)[0]; tm.clamp(a, -1, 1); tm.clamp(u, h, 1); tm.clamp(i, 0, n)
tm.mix(a, b, h); tm.mix(u, v, w); tm.mix(i, j, h); tm.step(a, b); tm.step(u, 0); tm.smoothstep(-1, p, a)
tm.smoothstep(0, 1, u); tm.sign(a); tm.sign(I); tm.fract(a); tm.fract(u); tm.mod(a, b); tm.mod(u, p)
tm.mod(i, j); tm.log2(p); tm.log2(n); tm.degrees(a); tm.radians(i); int(tm.isnan(ti.sqrt(a)))
int(tm.isinf(u)); tm.popcnt(i); tm.popcnt(k); tm.clz(n); tm.length(u); tm.distance(u, v); tm.normalize(q)
tm.dot(u, v); tm.cross(u, v); tm.reflect(u, v.normalized()); tm.eye(3)
tm.refract(u.normalized(), v.normalized(), p); tm.vdir(a); tm.determinant(M); tm.inverse(M)
tm.rotation2d(a); tm.rot_by_axis(u, a); tm.rot_yaw_pitch_roll(a, b, c); tm.rotation3d(a, b, c)
tm.translate(a, b, c); tm.scale(a, b, c); tm.cmul(x, y); tm.cdiv(x, y); tm.cconj(x); tm.cinv(x); tm.cexp(x)
tm.clog(x); tm.csqrt(x); tm.cpow(x, n); tm.cpow(x, h); tm.pi * a + tm.e
"""
CASES = [case.strip() for line in CASES.splitlines() for case in line.split(";") if case.strip()]
ROWS = 64


def inputs(seed):
    rng = np.random.default_rng(seed)

    def real(*shape):
        return rng.normal(0, 2, (ROWS, *shape)).astype(np.float32)

    def whole(*shape):
        return (rng.integers(1, 20, (ROWS, *shape)) * rng.choice([-1, 1], (ROWS, *shape))).astype(np.int32)

    given = {name: real() for name in "abc"} | {name: real(3) for name in "uvw"}
    given |= {"x": real(2), "y": real(2), "q": real(4), "p": abs(real()) + 0.1, "h": np.tanh(real() / 3)}
    given |= {"i": whole(), "j": whole(), "I": whole(3), "J": whole(3), "n": abs(whole()) % 7 + 1}
    given["k"] = rng.integers(0, 2**32, ROWS, np.uint32)
    for name, n in zip("ABMNQ", (2, 2, 3, 3, 4), strict=True):
        given[name] = real(n, n) / 4 + 3 * np.eye(n, dtype=np.float32)
    return given


def program(package, cases, given):
    lines = [f"import {package} as ti", f"import {package}.math as tm", "ti.init(ti.cpu)"]
    lines += [f"out = ti.field(ti.f64, ({ROWS}, 16))"]
    for name, array in given.items():
        kind = ("ti.field(", "ti.Vector.field(", "ti.Matrix.field(")[array.ndim - 1]
        lines += [f"{name}_ = {kind}{''.join(f'{n}, ' for n in array.shape[1:])}ti.{array.dtype}, {ROWS})"]
    lines += [_KEEP]
    for number, case in enumerate(cases):
        names = [name for name in compile(case, "", "eval").co_names if name in given]
        lines += ["@ti.kernel", f"def case{number}():", f"    for row in range({ROWS}):"]
        lines += [f"        {name} = {name}_[row]" for name in names] + [f"        keep(row, {case})"]
    return "\n".join(lines)


_KEEP = """
types = []

def shape_of(value):
    "Also notes the type of the entries."
    if hasattr(value, "ptr"):
        kind = value.ptr.get_rvalue_type()
        types.append((kind.element_type() if value.is_tensor() else kind).to_string())
        return tuple(value.get_shape()) if value.is_tensor() else ()
    types.append(str(getattr(value, "entries", [value])[0].dtype))
    return getattr(value, "shape", ())

@ti.func
def keep(row, value):
    shape = ti.static(shape_of(value))
    if ti.static(len(shape) == 0):
        out[row, 0] = ti.cast(value, ti.f64)
    elif ti.static(len(shape) == 1):
        for r in ti.static(range(shape[0])):
            out[row, r] = ti.cast(value[r], ti.f64)
    else:
        for r, c in ti.static(ti.ndrange(*shape)):
            out[row, 4 * r + c] = ti.cast(value[r, c], ti.f64)
"""


def evaluate(package, seed, count, path):
    cases = random.Random(seed).sample(CASES, min(count, len(CASES)))
    path.write_text(program(package, cases, inputs(seed)))
    names, results = runpy.run_path(str(path)), {}
    for name, array in inputs(seed).items():
        names[f"{name}_"].from_numpy(array)
    for number, case in enumerate(cases):
        print(case, flush=True)
        names["out"].fill(-999)
        try:
            names[f"case{number}"]()
            results[case] = names["types"][-1], names["out"].to_numpy()
        except Exception as error:
            results[case] = "error", str(error)
    return results


if __name__ == "__main__":
    package, seed, count, output = sys.argv[1:]
    results = evaluate(package, int(seed), int(count), Path(output).with_suffix(".py"))
    Path(output).write_bytes(pickle.dumps(results))
