"""Each solver on one new matrix of each kind, set-up included: `python -m benchmarks.which_solver`.

It reports the processor time of one thread, which other work on the machine disturbs least. The direct solver
keeps its analysis, as it would from step to step.
"""

import time
import warnings

import numpy as np
import scipy.sparse as sp

import sparsefield as sf

WAYS = "LLT", "jacobi", "ichol", "amg"


def poisson(*sides):
    total = sp.csr_array((1, 1))
    for side in sides:
        total = sp.kronsum(total, sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side)))
    return total, None


def springs(side, mass):
    """A cube with springs between all neighbours, clamped at one face, and its rigid motions."""
    ids, unit = np.arange(side**3).reshape((side,) * 3), sp.eye_array(side**3, format="csr")
    total = mass * sp.eye_array(3 * side**3)
    for step in np.array(list(np.ndindex(3, 3, 3))[14:]) - 1:
        ends = ids[tuple(slice(max(0, -d), side - max(0, d)) for d in step)].ravel()
        stretch = sp.kron(
            unit[ends + step @ (side**2, side, 1)] - unit[ends], step[None] / np.linalg.norm(step)
        )
        total = total + stretch.T @ stretch
    points = np.indices(ids.shape).reshape(3, -1).T[side**2 :]
    motions = [np.broadcast_to(axis, points.shape) for axis in np.eye(3)]
    motions += [np.cross(axis, points) for axis in np.eye(3)]
    return sp.csr_array(total)[3 * side**2 :, 3 * side**2 :], np.reshape(motions, (6, -1)).T


CASES = {
    "Implicit step of a solid, h²k/m = 10": (lambda: springs(20, 0.1), 1e-4),
    "The same, h²k/m = 1,000": (lambda: springs(20, 0.001), 1e-4),
    "The same solid at rest": (lambda: springs(20, 0), 1e-8),
    "Pressure, 3D": (lambda: poisson(40, 40, 40), 1e-4),
    "Poisson, 2D, small": (lambda: poisson(50, 50), 1e-8),
    "Poisson, 2D": (lambda: poisson(400, 400), 1e-8),
}


def seconds(way, A, b, motions, rtol):
    solver, times = sf.linalg.SparseSolver(), []
    for _ in range(3):
        start = time.thread_time()
        if way == "LLT":
            solver.compute(A)
            solver.solve(b)
        else:
            M = sf.linalg.amg(A, motions) if way == "amg" and motions is not None else way
            sf.linalg.cg(A, b, M=M, rtol=rtol)
        times.append(time.thread_time() - start)
    return min(times)


def main():
    warnings.simplefilter("error", RuntimeWarning)
    sf.init(cpu_max_num_threads=1)
    names = " | ".join(f'`"{way}"`' for way in WAYS)
    print(f"| ms | Unknowns | `rtol` | {names} |\n|---|--:|--:|{'--:|' * len(WAYS)}")
    for name, (make, rtol) in CASES.items():
        matrix, motions = make()
        A, b = sf.linalg.SparseMatrix.from_scipy(matrix), np.random.default_rng(0).random(matrix.shape[0])
        cells = [f"{1e3 * seconds(way, A, b, motions, rtol):,.0f}" for way in WAYS]
        print(f"| {name} | {len(b):,} | {rtol:.0e} | {' | '.join(cells)} |".replace("e-0", "e-"), flush=True)


if __name__ == "__main__":
    main()
