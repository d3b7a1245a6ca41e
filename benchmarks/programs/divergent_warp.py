"""The loops of `divergent_fields.py`, for Warp."""

import numpy as np
import warp as wp

Matrices = wp.array(dtype=wp.mat33)
Integers = wp.array(dtype=int)


@wp.kernel
def orbits(start: wp.array(dtype=wp.vec2), out: Integers) -> None:
    p = wp.tid()
    angle = float(start[p][0])
    momentum = float(start[p][1])
    steps = wp.int32(0)
    while steps < 100 and wp.abs(momentum) < 2.0:
        momentum += 0.1 + 0.08 * wp.sin(angle)
        angle += 0.1 * momentum
        steps += 1
    out[p] = steps


@wp.kernel
def rotations(gradient: Matrices, out: Matrices) -> None:
    p = wp.tid()
    U, _, V = wp.svd3(gradient[p])
    out[p] = U @ wp.transpose(V)


@wp.kernel
def crowding(
    position: wp.array(dtype=wp.vec3),
    count: Integers,
    others: wp.array2d(dtype=int),
    out: wp.array(dtype=float),
) -> None:
    p = wp.tid()
    total = wp.float32(0.0)
    for k in range(count[p]):
        distance = wp.length(position[p] - position[others[p, k]])
        if distance < 1.0:
            total += (1.0 - distance) * (1.0 - distance) * wp.exp(-distance)
    out[p] = total


class Job:
    def __init__(self, kernel: wp.Kernel, inputs: list, dtype: type) -> None:
        self.kernel, self.inputs, self.out = kernel, inputs, wp.zeros(len(inputs[0]), dtype=dtype)

    def run(self) -> None:
        wp.launch(self.kernel, len(self.out), [*self.inputs, self.out])

    def result(self) -> np.ndarray:
        return self.out.numpy()


def Orbits(start: np.ndarray) -> Job:
    return Job(orbits, [wp.array(start, dtype=wp.vec2)], int)


def Rotations(gradient: np.ndarray) -> Job:
    return Job(rotations, [wp.array(gradient, dtype=wp.mat33)], wp.mat33)


def Crowding(position: np.ndarray, count: np.ndarray, others: np.ndarray) -> Job:
    return Job(crowding, [wp.array(position, dtype=wp.vec3), wp.array(count), wp.array(others)], float)
