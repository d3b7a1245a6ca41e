"""Paint with ripples: the wave equation on a grid that exists only where the water moves.

Drag with the left button to stir the water, and with the right to build walls. C clears, and Escape quits.
"""

import sys

import numpy as np

import sparsefield as sf

BLOCK, COURANT_SQUARED, CALM = 16, 0.25, 2e-3


@sf.data_oriented
class Pond:
    def __init__(self, size):
        self.size = size
        self.height, self.speed = sf.field(float), sf.field(float)
        self.blocks = sf.root.pointer(sf.ij, size // BLOCK)
        self.blocks.dense(sf.ij, BLOCK).place(self.height, self.speed)
        self.wall = sf.field(sf.u8, (size, size))
        self.pixels = sf.Vector.field(3, float, (size, size))

    @sf.func
    def is_water(self, cell):
        return (0 <= cell).all() and (cell < self.size).all() and self.wall[cell] == 0

    @sf.jit
    def touch(self, x: float, y: float, builds: bool):
        for offset in sf.grouped(sf.ndrange((-10, 11), (-10, 11))):
            cell = int(sf.Vector([x, y]) * self.size) + offset
            if self.is_water(cell):
                if not builds:
                    self.height[cell] += (1 - offset.norm_sqr() / 12) * sf.exp(-offset.norm_sqr() / 12)
                elif offset.norm_sqr() < 25:
                    self.wall[cell] = 1

    @sf.jit
    def step(self, damping: float):
        for cell in sf.grouped(self.height):
            pull = 0.0
            for d in sf.static(((1, 0), (-1, 0), (0, 1), (0, -1))):
                if self.is_water(cell + sf.Vector(d)):
                    pull += self.height[cell + sf.Vector(d)] - self.height[cell]
            self.speed[cell] = (1 - damping) * self.speed[cell] + COURANT_SQUARED * pull
        for cell in sf.grouped(self.height):
            self.height[cell] = (1 - damping) * self.height[cell] + self.speed[cell]

    @sf.jit
    def follow_the_waves(self):
        """Keep a ring of blocks round each one that moves, and drop the rest."""
        for block in sf.grouped(self.blocks):
            is_calm = True
            for offset in sf.grouped(sf.ndrange((-4, BLOCK + 4), (-4, BLOCK + 4))):
                cell = block * BLOCK + offset
                if self.is_water(cell) and abs(self.height[cell]) > CALM:
                    is_calm = False
            if is_calm:
                sf.deactivate(self.blocks, block)
        for cell in sf.grouped(self.height):
            if abs(self.height[cell]) > CALM:
                for d in sf.static(((4, 0), (-4, 0), (0, 4), (0, -4))):
                    if self.is_water(cell + sf.Vector(d)):
                        sf.activate(self.blocks, (cell + sf.Vector(d)) // BLOCK)

    @sf.jit
    def shade(self):
        for cell in sf.grouped(self.pixels):
            colour = sf.Vector([0.03, 0.07, 0.12])
            if self.wall[cell]:
                colour = sf.Vector([0.85, 0.75, 0.55])
            elif sf.is_active(self.blocks, cell // BLOCK):
                colour = sf.Vector([0.07, 0.25, 0.42]) + sf.Vector([2.0, 2.6, 2.6]) * self.height[cell]
            self.pixels[cell] = colour

    def advance(self, damping):
        self.follow_the_waves()
        for _ in range(4):
            self.step(damping)


def main(frames=None, path=None, size=512):
    """With `frames`, it stops after so many, and saves the last one at `path`."""
    sf.init(arch=sf.cpu)
    pond, rain = Pond(size), np.random.default_rng(0)
    with sf.GUI("Ripples", size, show_gui=frames is None) as gui:
        damping, blocks = gui.slider("damping", 0.002, 0.02), gui.label("active blocks")
        clear = gui.button("Clear")
        while gui.running and gui.frame != frames:
            for event in gui.get_events(gui.PRESS):
                if event.key == gui.ESCAPE:
                    gui.running = False
                elif event.key in ("c", clear):
                    pond.blocks.deactivate_all()
                    pond.wall.fill(0)
            x, y = gui.get_cursor_pos()
            if gui.is_pressed(gui.LMB, gui.RMB):
                pond.touch(x, y, gui.is_pressed(gui.RMB))
            elif gui.frame % 40 == 0:
                pond.touch(*rain.uniform(0.2, 0.8, 2), False)
            pond.advance(damping.value)
            pond.shade()
            blocks.value = pond.blocks.stats().active
            gui.set_image(pond.pixels)
            gui.text("left: stir    right: build", (0.02, 0.06))
            gui.show(path if gui.frame + 1 == frames else None)


if __name__ == "__main__":
    main(*([100, sys.argv[1]] if sys.argv[1:] else []))
