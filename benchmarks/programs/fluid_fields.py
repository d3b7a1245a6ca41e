"""A weakly compressible SPH engine in the usual style: classes, a counting sort, and tasks as templates.

A block of water collapses in a box whose floor is made of particles. Some of those are loose, and are pushed.
"""

import numpy as np

import sparsefield as sf

FLUID, SOLID = 1, 0


@sf.data_oriented
class Particles:
    def __init__(self, side: int) -> None:
        self.diameter, self.reach = 0.02, 0.04
        water = np.indices((side,) * 3).reshape(3, -1).T + [3, 5, 3]
        floor = np.indices((2 * side, 2, side + 2)).reshape(3, -1).T + [2, 3, 2]
        points = np.concatenate([water, floor]) * self.diameter
        points[: len(water)] += np.random.default_rng(0).uniform(-0.002, 0.002, water.shape)
        self.count, self.size = len(points), points.max(0) + 4 * self.reach
        self.cells = np.ceil(self.size / self.reach).astype(int).tolist()
        self.x, self.v, self.a, self.spare = (sf.Vector.field(3, float, self.count) for _ in range(4))
        self.volume, self.density, self.pressure, self.spare_real = (
            sf.field(float, self.count) for _ in range(4)
        )
        self.material, self.is_loose, self.cell, self.place, self.spare_int = (
            sf.field(int, self.count) for _ in range(5)
        )
        self.ends, self.room = (sf.field(int, int(np.prod(self.cells))) for _ in range(2))
        self.x.from_numpy(points.astype(np.float32))
        self.material.from_numpy((np.arange(self.count) < len(water)).astype(np.int32))
        self.is_loose.from_numpy((np.arange(self.count) % 50 == 0).astype(np.int32))
        self.volume.fill(0.8 * self.diameter**3)

    @sf.func
    def cell_of(self, position):
        return (position / self.reach).cast(int)

    @sf.func
    def number_of(self, cell):
        return (cell[0] * self.cells[1] + cell[1]) * self.cells[2] + cell[2]

    @sf.kernel
    def count_cells(self):
        for c in self.ends:
            self.ends[c] = 0
        for p in self.x:
            self.cell[p] = self.number_of(self.cell_of(self.x[p]))
            sf.atomic_add(self.ends[self.cell[p]], 1)

    @sf.kernel
    def sum_counts(self):
        sf.loop_config(serialize=True)
        for c in range(1, self.ends.shape[0]):
            self.ends[c] = self.ends[c] + self.ends[c - 1]
        for c in self.ends:
            self.room[c] = self.ends[c]

    @sf.kernel
    def find_places(self):
        for p in self.x:
            self.place[p] = sf.atomic_sub(self.room[self.cell[p]], 1) - 1

    @sf.kernel
    def reorder(self, values: sf.template(), spare: sf.template()):
        for p in values:
            spare[self.place[p]] = values[p]
        for p in values:
            values[p] = spare[p]

    def sort(self) -> None:
        self.count_cells()
        self.sum_counts()
        self.find_places()
        for values in (self.x, self.v):
            self.reorder(values, self.spare)
        self.reorder(self.volume, self.spare_real)
        for values in (self.material, self.is_loose):
            self.reorder(values, self.spare_int)

    @sf.func
    def for_neighbours(self, i, task: sf.template(), result: sf.template()):
        home = self.cell_of(self.x[i])
        for shift in sf.grouped(sf.ndrange((-1, 2), (-1, 2), (-1, 2))):
            number = self.number_of(home + shift)
            for j in range(self.ends[sf.max(0, number - 1)], self.ends[number]):
                if i != j and (self.x[i] - self.x[j]).norm() < self.reach:
                    task(i, j, result)


@sf.data_oriented
class Solver:
    def __init__(self, side: int) -> None:
        self.ps, self.rest, self.stiffness, self.viscosity = Particles(side), 1000.0, 50_000.0, 0.01
        self.dt = sf.field(float, ())
        self.dt[None] = 2e-4

    @sf.func
    def weight(self, r):
        h, result = self.ps.reach, 0.0
        k, q = 8 / np.pi / h**3, r / h
        if q <= 1.0:
            if q <= 0.5:
                result = k * (6.0 * q * q * q - 6.0 * q * q + 1)
            else:
                result = k * 2 * sf.pow(1 - q, 3.0)
        return result

    @sf.func
    def slope(self, apart):
        h, r, result = self.ps.reach, apart.norm(), sf.Vector([0.0, 0.0, 0.0])
        k, q = 48 / np.pi / h**3, r / h
        if r > 1e-5 and q <= 1.0:
            direction = apart / (r * h)
            if q <= 0.5:
                result = k * q * (3.0 * q - 2.0) * direction
            else:
                result = -k * (1.0 - q) ** 2 * direction
        return result

    @sf.func
    def add_volume(self, i, j, total: sf.template()):
        total += self.ps.volume[j] * self.weight((self.ps.x[i] - self.ps.x[j]).norm())

    @sf.kernel
    def find_density(self):
        for i in self.ps.x:
            if self.ps.material[i] != FLUID:
                continue
            self.ps.density[i] = self.ps.volume[i] * self.weight(0.0)
            self.ps.for_neighbours(i, self.add_volume, self.ps.density[i])
            self.ps.density[i] *= self.rest

    @sf.func
    def add_drag(self, i, j, total: sf.template()):
        apart = self.ps.x[i] - self.ps.x[j]
        closing = (self.ps.v[i] - self.ps.v[j]).dot(apart) / (apart.norm() ** 2 + 0.01 * self.ps.reach**2)
        if self.ps.material[j] == FLUID:
            share = self.rest * self.ps.volume[j] / self.ps.density[j]
            total += 10 * self.viscosity * share * closing * self.slope(apart)
            total -= 0.01 * apart * self.weight(sf.max(apart.norm(), self.ps.diameter))
        elif self.ps.material[j] == SOLID:
            total += self.viscosity * self.ps.volume[j] * closing * self.slope(apart)

    @sf.kernel
    def find_drag(self):
        for i in self.ps.x:
            total = sf.Vector([0.0, -9.8, 0.0]) * self.ps.material[i]
            if self.ps.material[i] == FLUID:
                self.ps.for_neighbours(i, self.add_drag, total)
            self.ps.a[i] = total

    @sf.func
    def add_push(self, i, j, total: sf.template()):
        own, slope = self.ps.pressure[i] / self.ps.density[i] ** 2, self.slope(self.ps.x[i] - self.ps.x[j])
        if self.ps.material[j] == FLUID:
            other = self.ps.pressure[j] / self.ps.density[j] ** 2
            total -= self.rest * self.ps.volume[j] * (own + other) * slope
        else:
            push = -self.rest * self.ps.volume[j] * (own + self.ps.pressure[i] / self.rest**2) * slope
            total += push
            if self.ps.is_loose[j]:
                self.ps.a[j] -= 0.01 * push

    @sf.kernel
    def find_pressure(self):
        for i in self.ps.x:
            if self.ps.material[i] == FLUID:
                self.ps.density[i] = sf.max(self.ps.density[i], self.rest)
                self.ps.pressure[i] = self.stiffness * (sf.pow(self.ps.density[i] / self.rest, 7.15) - 1.0)
        for i in self.ps.x:
            if self.ps.material[i] == FLUID:
                total = sf.Vector([0.0, 0.0, 0.0])
                self.ps.for_neighbours(i, self.add_push, total)
                self.ps.a[i] += total

    @sf.kernel
    def advect(self):
        for i in self.ps.x:
            if self.ps.material[i] == FLUID or self.ps.is_loose[i]:
                self.ps.v[i] += self.dt[None] * self.ps.a[i]
                self.ps.x[i] += self.dt[None] * self.ps.v[i]

    @sf.kernel
    def confine(self):
        for i in self.ps.x:
            for axis in sf.static(range(3)):
                low, high = 1.05 * self.ps.reach, self.ps.size[axis] - 2 * self.ps.reach
                if not low <= self.ps.x[i][axis] <= high:
                    self.ps.x[i][axis] = sf.min(sf.max(self.ps.x[i][axis], low), high)
                    self.ps.v[i][axis] *= -0.5

    def step(self) -> None:
        self.ps.sort()
        self.find_density()
        self.find_drag()
        self.find_pressure()
        self.advect()
        self.confine()

    def summary(self) -> np.ndarray:
        """The centre of the particles, and their mean speed."""
        return np.append(
            self.ps.x.to_numpy().mean(0, float), np.linalg.norm(self.ps.v.to_numpy(), axis=1).mean()
        )
