"""The stiffest cantilever that a given amount of material makes, by topology optimisation.

Each square element has a density, and its stiffness goes as the cube of a local mean of those. A tape gives
the gradient of the compliance through that mean, the assembly and the solve; no sensitivity is written out.
"""

import sys

import numpy as np

import sparsefield as sf

SHARE, RADIUS, POISSON, VOID = 0.4, 2, 0.3, 1e-6
CORNERS = ((0, 0), (1, 0), (1, 1), (0, 1))


def element_stiffness():
    """Of a bilinear unit square in plane stress, by Gauss's rule."""
    law = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
    signs, total = 2 * np.array(CORNERS) - 1, np.zeros((8, 8))
    for point in signs / np.sqrt(3):
        slopes = signs * (1 + signs * point)[:, ::-1] / 2
        strain = np.zeros((3, 8))
        strain[0, 0::2], strain[1, 1::2] = slopes.T
        strain[2, 1::2], strain[2, 0::2] = slopes.T
        total += strain.T @ law @ strain / 4
    return total


@sf.data_oriented
class Cantilever:
    """Held along its left edge, and pulled down at the middle of its right one."""

    def __init__(self, length, height):
        self.shape, count = (length, height), 2 * length * (height + 1)
        self.design, self.density = (sf.field(float, self.shape, needs_grad=True) for _ in range(2))
        self.compliance = sf.field(float, (), needs_grad=True)
        self.element, self.corners = sf.field(float, (8, 8)), sf.Vector.field(2, int, 4)
        self.element.from_numpy(element_stiffness())
        self.corners.from_numpy(np.array(CORNERS))
        self.builder = sf.linalg.SparseMatrixBuilder(count, count, 64 * length * height, sf.f64)
        self.solver, self.load = sf.linalg.SparseSolver(), sf.ndarray(float, count)
        self.load[count - 2 * (height // 2) - 1] = -1
        self.design.fill(SHARE)

    @sf.jit
    def smooth(self):
        for i, j in self.design:
            total, weights = 0.0, 0.0
            for a, b in sf.ndrange((i - RADIUS + 1, i + RADIUS), (j - RADIUS + 1, j + RADIUS)):
                if 0 <= a < self.shape[0] and 0 <= b < self.shape[1]:
                    weight = max(0.0, RADIUS - sf.Vector([a - i, b - j]).norm())
                    total += weight * self.design[a, b]
                    weights += weight
            self.density[i, j] = total / weights

    @sf.func
    def unknown(self, i, j, k):
        """Negative on the edge that is held."""
        corner = self.corners[k // 2]
        return 2 * ((i + corner.x - 1) * (self.shape[1] + 1) + j + corner.y) + k % 2

    @sf.jit
    def assemble(self, K):
        for i, j in self.density:
            stiffness = VOID + self.density[i, j] ** 3
            for a, b in sf.ndrange(8, 8):
                row, column = self.unknown(i, j, a), self.unknown(i, j, b)
                if row >= 0 and column >= 0:
                    K[row, column] += stiffness * self.element[a, b]

    @sf.jit
    def measure(self, displacement, load):
        for k in load:
            self.compliance[None] += load[k] * displacement[k]

    def evaluate(self):
        """The compliance, with its gradient left in `design.grad`."""
        with sf.ad.Tape(self.compliance):
            self.smooth()
            self.assemble(self.builder)
            self.solver.compute(self.builder.build())
            self.measure(self.solver.solve(self.load), self.load)
        return self.compliance[None]

    def improve(self):
        """A step of the optimality criteria method, with the price of material found by bisection."""
        design, gain = self.design.to_numpy(), np.maximum(-self.design.grad.to_numpy(), 0)
        low, high = 1e-9, 1e9
        while high > 1.00001 * low:
            price = np.sqrt(low * high)
            new = np.clip(design * np.sqrt(gain / price), design - 0.2, design + 0.2).clip(1e-3, 1)
            low, high = (price, high) if new.mean() > SHARE else (low, price)
        self.design.from_numpy(new)


def optimise(length, height, steps):
    beam, history = Cantilever(length, height), []
    for _ in range(steps):
        history.append(beam.evaluate())
        beam.improve()
    return beam, history


def main(path="topology.png", length=120, height=60, steps=80):
    from matplotlib.figure import Figure

    sf.init(default_fp=sf.f64)
    beam, history = optimise(length, height, steps)
    print(f"compliance: {history[0]:.1f} at first, {history[-1]:.1f} after {steps} steps")
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    left.imshow(beam.density.to_numpy().T, origin="lower", cmap="gray_r", vmin=0, vmax=1)
    left.set(title=f"A cantilever that fills {SHARE:.0%} of its box", xticks=[], yticks=[])
    right.semilogy(history)
    right.set(xlabel="step", title="Compliance")
    figure.savefig(path, dpi=80)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
