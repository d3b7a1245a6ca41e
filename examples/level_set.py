"""A flower shrinks by its curvature: a level set kept only in a narrow band of a sparse grid.

The curve is where `phi` is zero. Whatever its shape, it loses area at the rate 2 pi. Lengths are in cells.
"""

import sys

import numpy as np

import sparsefield as sf

BLOCK, DT = 8, 0.2
BAND = 6.0  # The band's half-width. Beyond it phi stays at -BAND inside and BAND outside.
STEPS_BETWEEN_REBUILDS = 10


@sf.data_oriented
class Curve:
    def __init__(self, size):
        self.size = size
        self.phi, self.change = sf.field(float), sf.field(float)
        self.blocks = sf.root.pointer(sf.ij, size // BLOCK)
        self.blocks.dense(sf.ij, BLOCK).place(self.phi, self.change)
        # One number a block: the value of its cells while it is inactive, or 0 while it is active.
        self.far = sf.field(float, (size // BLOCK,) * 2)
        self.near_curve = sf.field(sf.i32, (size // BLOCK,) * 2)

    @sf.func
    def at(self, I):
        inside = sf.math.clamp(I, 0, self.size - 1)
        return self.phi[inside] + self.far[inside // BLOCK]

    @sf.jit
    def draw_flower(self, radius: float, ripple: float, petals: int):
        for I in sf.grouped(sf.ndrange(self.size, self.size)):
            r = I + 0.5 - self.size / 2
            angle = petals * sf.atan2(r.y, r.x)
            edge, slope = radius + ripple * sf.cos(angle), petals * ripple * sf.sin(angle)
            self.phi[I] = sf.math.clamp((r.norm() - edge) / sf.sqrt(1 + (slope / edge) ** 2), -BAND, BAND)

    @sf.jit
    def step(self):
        for I in sf.grouped(self.phi):
            p = sf.Matrix(
                [[self.at(I + [i, j]) for j in sf.static((-1, 0, 1))] for i in sf.static((-1, 0, 1))]
            )
            x, y = (p[2, 1] - p[0, 1]) / 2, (p[1, 2] - p[1, 0]) / 2
            xx, yy = p[2, 1] - 2 * p[1, 1] + p[0, 1], p[1, 2] - 2 * p[1, 1] + p[1, 0]
            xy = (p[2, 2] - p[2, 0] - p[0, 2] + p[0, 0]) / 4
            self.change[I] = DT * (xx * y * y - 2 * xy * x * y + yy * x * x) / (x * x + y * y + 1e-6)
        for I in sf.grouped(self.phi):
            self.phi[I] = sf.math.clamp(self.phi[I] + self.change[I], -BAND, BAND)

    @sf.jit
    def rebuild_band(self):
        """Keep the blocks that the band reaches or soon will, and release the rest."""
        self.near_curve.fill(0)
        for I in sf.grouped(self.phi):
            if abs(self.phi[I]) < BAND / 2:
                for d in sf.static(sf.grouped(sf.ndrange(2, 2))):
                    self.near_curve[sf.math.clamp(I + (2 * d - 1) * 4, 0, self.size - 1) // BLOCK] = 1
        for B in sf.grouped(self.far):
            if self.near_curve[B] and self.far[B] != 0:
                for d in sf.grouped(sf.ndrange(BLOCK, BLOCK)):
                    self.phi[B * BLOCK + d] = self.far[B]
                self.far[B] = 0
            elif not self.near_curve[B] and self.far[B] == 0:
                self.far[B] = BAND * sf.math.sign(self.phi[B * BLOCK])
                sf.deactivate(self.blocks, B)

    def advance(self, duration):
        for count in range(round(duration / DT)):
            if count % STEPS_BETWEEN_REBUILDS == 0:
                self.rebuild_band()
            self.step()

    def to_numpy(self):
        return self.phi.to_numpy() + np.kron(self.far.to_numpy(), np.ones((BLOCK, BLOCK)))

    def area(self):
        return np.clip(0.5 - self.to_numpy() / 2, 0, 1).sum()


def main(path="level_set.png", size=256):
    from matplotlib.figure import Figure

    sf.init(arch=sf.cpu)
    curve, times = Curve(size), np.array([0, 0.2, 0.8, 3]) * size**2 / 100
    curve.draw_flower(0.33 * size, 0.1 * size, 5)
    curve.rebuild_band()
    start = curve.area()
    figure = Figure(figsize=(13, 3.7), layout="constrained")
    figure.suptitle("The curve, over the active blocks")
    for axes, time, interval in zip(figure.subplots(1, 4), times, np.diff(times, prepend=0), strict=True):
        curve.advance(interval)
        active = curve.far.to_numpy() == 0
        axes.imshow(active.T, origin="lower", extent=(0, size, 0, size), cmap="Blues", vmin=0, vmax=3)
        axes.contour(curve.to_numpy().T, levels=[0], colors="black", origin="lower")
        axes.set_title(f"t = {time:.0f}: {active.mean():.0%} active")
        print(f"t = {time:6.0f}: area {curve.area():7.0f}, theory {start - 2 * np.pi * time:7.0f}")
    figure.savefig(path, dpi=110)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
