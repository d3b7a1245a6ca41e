"""Poisson's equation on the unit square by linear finite elements, on a mesh of uneven triangles.

The solution is chosen first, so the error can be measured: halving the spacing divides it by four.
"""

import sys

import numpy as np

import sparsefield as sf


def exact(x, y):
    return np.sin(np.pi * x) * np.sin(2 * np.pi * y)


@sf.func
def source(p):
    return 5 * np.pi**2 * sf.sin(np.pi * p.x) * sf.sin(2 * np.pi * p.y)


def mesh(cells):
    """The points, the triangles' corners, and each point's unknown: -1 on the boundary, where u is 0."""
    x, y = np.meshgrid(*[np.linspace(0, 1, cells + 1)] * 2, indexing="ij")
    warp = 0.06 * np.sin(2 * np.pi * x) * np.sin(2 * np.pi * y)
    ids = np.arange(x.size, dtype=np.int32).reshape(x.shape)
    a, b, c, d = ids[:-1, :-1], ids[1:, :-1], ids[1:, 1:], ids[:-1, 1:]
    triangles = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    unknown = np.full(x.shape, -1, np.int32)
    unknown[1:-1, 1:-1] = np.arange((cells - 1) ** 2).reshape(cells - 1, cells - 1)
    return np.stack([x + warp, y + warp], axis=-1).reshape(-1, 2), triangles, unknown.ravel()


@sf.jit
def assemble(K, load, points, triangles, unknown):
    for t in range(triangles.shape[0]):
        p = sf.Matrix(
            [[points[triangles[t, a], d] for d in sf.static(range(2))] for a in sf.static(range(3))]
        )
        edges = sf.Matrix.rows([p[2, :] - p[1, :], p[0, :] - p[2, :], p[1, :] - p[0, :]])
        area = edges[0, :].cross(edges[1, :]) / 2
        stiffness = edges @ edges.transpose() / (4 * area)
        for a in sf.static(range(3)):
            row = unknown[triangles[t, a]]
            if row >= 0:
                load[row] += source((p[0, :] + p[1, :] + p[2, :]) / 3) * area / 3
                for b in sf.static(range(3)):
                    if unknown[triangles[t, b]] >= 0:
                        K[row, unknown[triangles[t, b]]] += stiffness[a, b]


def solve(cells):
    """The mesh, the solution at its points, and the discrete L2 norm of the error."""
    points, triangles, unknown = mesh(cells)
    count = (cells - 1) ** 2
    builder = sf.linalg.SparseMatrixBuilder(count, count, 9 * len(triangles), dtype=sf.f64)
    load = np.zeros(count)
    assemble(builder, load, points, triangles, unknown)
    solver = sf.linalg.SparseSolver(solver_type="LLT")
    solver.compute(builder.build())
    u = np.zeros(len(points))
    u[unknown >= 0] = solver.solve(load)
    return points, triangles, u, np.linalg.norm(u - exact(*points.T)) / cells


def main(path="poisson_fem.png", sizes=(16, 32, 64, 128, 256, 512)):
    from matplotlib.figure import Figure

    sf.init(arch=sf.cpu, default_fp=sf.f64)
    errors = []
    for cells in sizes:
        errors.append(solve(cells)[3])
        order = f", order {np.log2(errors[-2] / errors[-1]):.2f}" if errors[1:] else ""
        print(f"{(cells - 1) ** 2:7} unknowns: error {errors[-1]:.2e}{order}")

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    points, triangles, u, _ = solve(sizes[0])
    left.tripcolor(*points.T, triangles, u, cmap="RdBu_r", edgecolors="gray")
    left.set(title="The solution on the coarsest mesh", aspect=1)
    cells = np.array(sizes)
    right.loglog(cells, errors, "o", label="error")
    right.loglog(cells, errors[-1] * (cells[-1] / cells) ** 2, label="second order")
    right.set(xlabel="cells a side", title="Convergence", xticks=sizes, xticklabels=sizes)
    right.minorticks_off()
    right.legend()
    figure.savefig(path, dpi=110)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
