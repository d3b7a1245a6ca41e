"""A material-point engine in the usual style: structs with methods, stored shape functions, many kernels.

A column of Drucker-Prager soil slumps, in double precision.
"""

import numpy as np

import sparsefield as sf

vec3, vec6, mat3 = sf.types.vector(3, sf.f64), sf.types.vector(6, sf.f64), sf.types.matrix(3, 3, sf.f64)
NODES_EACH = 8


@sf.dataclass
class Point:
    active: sf.u8
    material: sf.u8
    mass: sf.f64
    volume: sf.f64
    plastic: sf.f64
    x: vec3
    v: vec3
    stress: vec6
    gradient: mat3

    @sf.func
    def traction(self, slope):
        s = self.stress
        rows = mat3([s[0], s[3], s[5]], [s[3], s[1], s[4]], [s[5], s[4], s[2]])
        return -self.volume * (rows @ slope)

    @sf.func
    def move(self, velocity, acceleration, dt):
        self.v = 0.05 * velocity + 0.95 * (self.v + acceleration * dt)
        self.x += velocity * dt


@sf.dataclass
class Node:
    mass: sf.f64
    force: vec3
    momentum: vec3

    @sf.func
    def clear(self):
        self.mass, self.force, self.momentum = 0.0, vec3(0), vec3(0)

    @sf.func
    def advance(self, dt):
        self.force /= self.mass
        self.momentum = self.momentum / self.mass + self.force * dt


@sf.dataclass
class Soil:
    shear: sf.f64
    bulk: sf.f64
    friction: sf.f64
    cohesion: sf.f64

    @sf.func
    def trial(self, stress, strain):
        swelling, result = strain[0] + strain[1] + strain[2], stress
        for k in range(3):
            result[k] += 2 * self.shear * (strain[k] - swelling / 3) + self.bulk * swelling
            result[k + 3] += self.shear * strain[k + 3]
        return result

    @sf.func
    def returned(self, stress, plastic):
        """The stress on or inside the yield cone, and the plastic strain that it took."""
        mean, deviator, slip = (stress[0] + stress[1] + stress[2]) / 3, stress, sf.f64(0.0)
        for k in sf.static(range(3)):
            deviator[k] -= mean
        size = sf.sqrt(0.5 * deviator[:3].norm_sqr() + deviator[3:].norm_sqr())
        slope = sf.tan(self.friction * (0.8 + 0.2 * sf.exp(-10 * plastic)))
        limit = self.cohesion - slope * mean
        if limit <= 0:
            mean, deviator, slip = self.cohesion / slope, vec6(0), size / self.shear
        elif size > limit:
            deviator *= limit / size
            slip = (size - limit) / self.shear
        return deviator + mean * vec6(1, 1, 1, 0, 0, 0), slip


@sf.func
def hat(distance):
    value, slope = sf.f64(0.0), sf.f64(0.0)
    if abs(distance) < 1:
        value, slope = 1 - abs(distance), sf.select(distance < 0, 1, -1)
    return value, slope


@sf.kernel
def clear_nodes(nodes: sf.template()):
    for n in nodes:
        if nodes[n].mass > 0:
            nodes[n].clear()


@sf.kernel
def find_shapes(
    count: int, side: int, h: sf.f64, points: sf.template(), ids: sf.template(), shapes: sf.template(),
    slopes: sf.template(), sizes: sf.template(), basis: sf.template(),
):  # fmt: skip
    for p in range(count):
        if int(points[p].active) == 1:
            position, slot = points[p].x / h, p * NODES_EACH
            corner = sf.floor(position, int)
            for i, j, k in sf.ndrange(2, 2, 2):
                node = corner + sf.Vector([i, j, k])
                if (node < 0).any() or (node >= side).any():
                    continue
                a, da = basis(position[0] - node[0])
                b, db = basis(position[1] - node[1])
                c, dc = basis(position[2] - node[2])
                if a * b * c > 1e-12:
                    ids[slot], shapes[slot] = (node[0] * side + node[1]) * side + node[2], a * b * c
                    slopes[slot] = vec3(da * b * c, a * db * c, a * b * dc) / h
                    slot += 1
            sizes[p] = sf.u8(slot - p * NODES_EACH)


@sf.data_oriented
class Solver:
    def __init__(self, side: int) -> None:
        grid = np.indices((side, side, side)).reshape(3, -1).T
        self.h, self.side, self.count, self.dt = 0.1, side + 4, len(grid), 5e-4
        self.points, self.nodes = Point.field(shape=self.count), Node.field(shape=self.side**3)
        self.soils = Soil.field(shape=2)
        self.soils[1] = Soil(shear=4e5, bulk=8e5, friction=0.5, cohesion=50)
        self.ids, self.sizes = sf.field(int, NODES_EACH * self.count), sf.field(sf.u8, self.count)
        self.shapes, self.slopes = sf.field(sf.f64, self.ids.shape), vec3.field(shape=self.ids.shape)
        self.points.x.from_numpy((grid + 0.5) * self.h / 2 + [1, 0.1, 1])
        for member, value in {"active": 1, "material": 1, "volume": self.h**3 / 8, "mass": 0.25}.items():
            getattr(self.points, member).fill(value)

    @sf.kernel
    def spread_mass(self):
        for p in range(self.count):
            if int(self.points[p].active) == 1:
                mass, velocity = self.points[p].mass, self.points[p].v
                for slot in range(p * NODES_EACH, p * NODES_EACH + int(self.sizes[p])):
                    self.nodes[self.ids[slot]].mass += self.shapes[slot] * mass
                    self.nodes[self.ids[slot]].momentum += self.shapes[slot] * mass * velocity

    @sf.kernel
    def spread_force(self):
        for p in range(self.count):
            if int(self.points[p].active) == 1:
                weight = self.points[p].mass * vec3(0, -9.8, 0)
                for slot in range(p * NODES_EACH, p * NODES_EACH + int(self.sizes[p])):
                    force = self.shapes[slot] * weight + self.points[p].traction(self.slopes[slot])
                    self.nodes[self.ids[slot]].force += force

    @sf.kernel
    def advance_nodes(self):
        for n in self.nodes:
            if self.nodes[n].mass > 1e-12:
                self.nodes[n].advance(self.dt)

    @sf.kernel
    def hold_floor(self):
        for i, j, k in sf.ndrange(self.side, 2, self.side):
            n = (i * self.side + j) * self.side + k
            self.nodes[n].momentum, self.nodes[n].force = vec3(0), vec3(0)

    @sf.kernel
    def move_points(self):
        for p in range(self.count):
            if int(self.points[p].active) == 1:
                velocity, acceleration = vec3(0), vec3(0)
                for slot in range(p * NODES_EACH, p * NODES_EACH + int(self.sizes[p])):
                    velocity += self.shapes[slot] * self.nodes[self.ids[slot]].momentum
                    acceleration += self.shapes[slot] * self.nodes[self.ids[slot]].force
                self.points[p].move(velocity, acceleration, self.dt)

    @sf.kernel
    def find_gradients(self):
        for p in range(self.count):
            if int(self.points[p].active) == 1:
                gradient = mat3(0)
                for slot in range(p * NODES_EACH, p * NODES_EACH + int(self.sizes[p])):
                    gradient += self.nodes[self.ids[slot]].momentum.outer_product(self.slopes[slot])
                self.points[p].gradient = gradient
                self.points[p].volume *= (sf.Matrix.identity(sf.f64, 3) + gradient * self.dt).determinant()

    @sf.kernel
    def update_stress(self):
        for p in range(self.count):
            material = int(self.points[p].material)
            if material > 0 and int(self.points[p].active) == 1:
                g = self.points[p].gradient * self.dt
                strain = vec6(
                    g[0, 0], g[1, 1], g[2, 2], g[0, 1] + g[1, 0], g[1, 2] + g[2, 1], g[0, 2] + g[2, 0]
                )
                trial = self.soils[material].trial(self.points[p].stress, strain)
                self.points[p].stress, slip = self.soils[material].returned(trial, self.points[p].plastic)
                self.points[p].plastic += slip

    @sf.kernel
    def fastest(self) -> sf.f64:
        speed = sf.f64(0.0)
        for p in range(self.count):
            sf.atomic_max(speed, self.points[p].v.norm())
        return speed

    def step(self) -> None:
        clear_nodes(self.nodes)
        find_shapes(
            self.count, self.side, self.h, self.points, self.ids, self.shapes, self.slopes, self.sizes, hat
        )
        self.spread_mass()
        self.spread_force()
        self.advance_nodes()
        self.hold_floor()
        self.move_points()
        self.find_gradients()
        self.update_stress()
        assert self.fastest() * self.dt < self.h

    def summary(self) -> np.ndarray:
        """The centre of the points, and the greatest speed."""
        return np.append(self.points.x.to_numpy().mean(0), self.fastest())
