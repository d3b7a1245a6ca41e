"""Grains pour over a ball: the discrete element method, with neighbours found through lists in a sparse grid.

The arrow keys move the ball. Hold the right button to look round, and move with W, A, S and D.
"""

import sys

import numpy as np

import sparsefield as sf

RADIUS, BALL, DT = 0.008, 0.13, 2e-4
STIFFNESS, DAMPING, FRICTION = 1.5e6, 600.0, 0.5  # for a grain of unit mass
CELLS, BLOCK = 64, 4  # the grid spans a cube of side 2 * RADIUS * CELLS
SIDE = 2 * RADIUS * CELLS


@sf.func
def contact(normal, overlap, velocity):
    """A damped spring along the normal, and friction that it limits across it."""
    push = max(0.0, STIFFNESS * overlap - DAMPING * velocity.dot(normal))
    slip = velocity - velocity.dot(normal) * normal
    return push * normal - slip * min(DAMPING, FRICTION * push / (slip.norm() + 1e-9))


@sf.data_oriented
class Sand:
    def __init__(self, across, layers):
        lattice = np.indices((across, layers, across)).reshape(3, -1).T - (across / 2, 0, across / 2)
        jitter = np.random.default_rng(0).uniform(-0.1, 0.1, lattice.shape)
        self.start = np.float32(RADIUS * (2.25 * lattice + jitter) + (SIDE / 2, 0.34, SIDE / 2))
        self.x, self.v, self.a = (sf.Vector.field(3, float, len(lattice)) for _ in range(3))
        self.ball = sf.Vector.field(3, float, 1)
        self.grains = sf.field(int)
        self.blocks = sf.root.pointer(sf.ijk, CELLS // BLOCK)
        self.blocks.dense(sf.ijk, BLOCK).dynamic(sf.l, 32, chunk_size=4).place(self.grains)
        self.ball[0] = SIDE / 2, BALL, SIDE / 2
        self.restart()

    def restart(self):
        self.x.from_numpy(self.start)
        self.v.fill(0)

    @sf.func
    def cell(self, p):
        return sf.math.clamp(int(self.x[p] / (2 * RADIUS)), 1, CELLS - 2)

    @sf.jit
    def step(self, gravity: float):
        for p in self.x:
            self.grains[self.cell(p)].append(p)
        for p in self.x:
            x, v, a = self.x[p], self.v[p], sf.Vector([0.0, -gravity, 0.0])
            for d in sf.grouped(sf.ndrange((-1, 2), (-1, 2), (-1, 2))):
                cell = self.cell(p) + d
                for n in range(self.grains[cell].length()):
                    q = self.grains[cell, n]
                    gap = x - self.x[q]
                    if 0 < gap.norm_sqr() < (2 * RADIUS) ** 2:
                        a += contact(gap.normalized(), 2 * RADIUS - gap.norm(), v - self.v[q])
            gap = x - self.ball[0]
            if gap.norm() < BALL + RADIUS:
                a += contact(gap.normalized(1e-9), min(BALL + RADIUS - gap.norm(), RADIUS / 2), v)
            for axis in sf.static(range(3)):
                if x[axis] < RADIUS:
                    a += contact(sf.Vector.unit(3, axis, float), RADIUS - x[axis], v)
                if x[axis] > SIDE - RADIUS:
                    a += contact(-sf.Vector.unit(3, axis, float), x[axis] - SIDE + RADIUS, v)
            self.a[p] = a
        for p in self.x:
            self.v[p] += DT * self.a[p]
            self.x[p] += DT * self.v[p]

    def advance(self, steps, gravity):
        for _ in range(steps):
            self.blocks.deactivate_all()
            self.step(gravity)


def draw(window, camera, sand):
    scene, canvas = window.get_scene(), window.get_canvas()
    scene.set_camera(camera)
    scene.ambient_light((0.35, 0.35, 0.4))
    scene.point_light((1.6, 1.8, 1.2), (0.8, 0.75, 0.65))
    floor = np.array([(0, 0, 0), (0, 0, 1), (1, 0, 1), (1, 0, 0)]) * SIDE
    scene.mesh(floor, np.array([0, 1, 2, 0, 2, 3]), color=(0.22, 0.26, 0.32))
    scene.particles(sand.ball, BALL, color=(0.3, 0.55, 0.85))
    bands = (np.sin(sand.start[:, 1:2] * 45) + 1) / 2
    colours = bands * (0.98, 0.85, 0.5) + (1 - bands) * (0.85, 0.35, 0.2)
    scene.particles(sand.x, RADIUS, per_vertex_color=colours)
    canvas.set_background_color((0.05, 0.06, 0.09))
    canvas.scene(scene)


def main(frames=None, path=None, across=14, layers=26):
    """With `frames`, it stops after so many, and saves the last one at `path`."""
    sf.init(arch=sf.cpu)
    sand, gravity, frame = Sand(across, layers), 9.8, 0
    window, camera = sf.ui.Window("Sandpile", (800, 500), True, frames is None), sf.ui.Camera()
    camera.position(0.75, 0.55, 1.4)
    camera.lookat(SIDE / 2, 0.2, SIDE / 2)
    ways = {sf.ui.LEFT: (-1, 0, 0), sf.ui.RIGHT: (1, 0, 0), sf.ui.UP: (0, 0, -1), sf.ui.DOWN: (0, 0, 1)}
    while window.running and frame != frames and not window.is_pressed(sf.ui.ESCAPE):
        for key, way in ways.items():
            if window.is_pressed(key):
                sand.ball[0] += sf.Vector(way) * 0.003
        with window.get_gui().sub_window("Sand", 0.02, 0.03, 0.27, 0.21) as panel:
            panel.text(f"{len(sand.start)} grains")
            gravity = panel.slider_float("gravity", gravity, 0, 20)
            if panel.button("Pour again"):
                sand.restart()
        sand.advance(25, gravity)
        camera.track_user_inputs(window, movement_speed=0.01, hold_key=sf.ui.RMB)
        draw(window, camera, sand)
        frame += 1
        if frame == frames:
            window.save_image(path)
        window.show()


if __name__ == "__main__":
    main(*([80, sys.argv[1]] if sys.argv[1:] else []))
