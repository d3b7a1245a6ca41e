"""Random tapes that mix kernels, Python, arrays, tensors and solves.

`python tests/support/random_tapes.py FIRST COUNT` checks reverse mode against forward mode, and both against
finite differences.
"""

import importlib.util
import random
import sys

import numpy as np
from taped_world import N, World

import sparsefield as sf


@sf.kernel
def bend(target: sf.template(), source: sf.template(), scale: float):
    for i in target:
        target[i] = sf.sin(scale * source[i]) + 0.5 * target[i]


@sf.kernel
def leapfrog(u: sf.template(), v: sf.template()):
    for i in u:
        v[i] += 0.3 * sf.sin(u[(i + 1) % N]) * u[i]
    for i in u:
        u[i] = sf.tanh(u[i] + v[i])


@sf.kernel
def export(target: sf.types.ndarray(), source: sf.template()):
    for i in target:
        target[i] = sf.sin(source[i] + target[i])


@sf.kernel
def absorb(target: sf.template(), source: sf.types.ndarray()):
    for i in source:
        target[i] += 0.5 * sf.cos(source[i] * target[i])


@sf.kernel
def through_grid(grid: sf.template(), u: sf.template(), shift: int):
    for i in u:
        grid[(3 * i + shift) % 8] += 0.5 * u[i]
    for i in u:
        u[i] = sf.sin(grid[(i + shift) % 8]) + 0.5 * u[i]


@sf.kernel
def relist(items: sf.template(), u: sf.template(), count: int):
    items.deactivate()
    sf.loop_config(serialize=True)
    for i in range(count):
        items.append(sf.sin(u[i]))


KERNELS = [
    "bend({f}, {f}, {c})",
    "bend({f}, {f}, {n})",
    "leapfrog(w.y, w.z)",
    "export({a}, {f})",
    "absorb({f}, {a})",
    "through_grid(w.s, {f}, {i})",
    "w.blocks.deactivate_all()",
    "sf.deactivate(w.blocks, {i})",
    "relist(w.l, {f}, {i})",
    "w.measure_fields()",
    "{f}[{i}] = {n}",
    "{f}[{i}] += {n}",
    "{f}[{i}] = {c}",
    "w.s[{i} * 2] += {n}",
    "w.v[{i}] = w.v[{i}].normalized() * {n}",
    "w.v[{i}].y *= {n}",
    "w.p[{i}].mass = {n}",
    "{d}[{i}] = {n}",
    "{f}.fill({n})",
    "{f}.fill({c})",
    "{d}.fill({n})",
    "w.s.fill({n})",
    "{f}.copy_from({f})",
    "{d}.copy_from({d})",
    "{f}.from_numpy({v})",
    "{d}.from_numpy({v})",
    "w.s.from_sparse([[{i}], [7]], {v}[:2])",
    "sf.algorithms.PrefixSumExecutor({i}).run({f})",
    "sf.ad.no_grad({f}.fill)({c})",
    "w.loss[None] += {n}",
    "repr({f}.to_numpy()), str({n})",
    "{d}.copy_from(w.solver({k}).solve({d}))",
    "{f}.from_numpy(sf.linalg.cg(w.matrix(), {v}, rtol=1e-13).x)",
    "{f}.from_numpy(0.2 * (w.matrix({c}).T * {n} + w.matrix()) @ {v})",
]
# A checkpointed step may not do these.
LOOSE = ["w.l.append({n}) if w.l.length() < 12 else None", "export(w.c[::-1], {f})", "absorb({f}, {v})"]
TENSORS = [
    "export(w.t[{i} % 2], {f})",
    "absorb({f}, w.t[:, {i}])",
    "absorb({f}, (w.t * w.t.sum()).sin()[1])",
    "w.t[0].mul_(w.t[1].cos())",
    "{f}.from_torch({f}.to_torch().tanh() + w.t[1])",
    "w.t[1] = {f}.to_torch()",
]
PIECES = {
    "f": ["w.y", "w.z"],
    "d": ["w.a", "w.b"],
    "a": ["w.a", "w.b", "w.c"],
    "i": list("0123"),
    "c": ["0.0", "0.5", "-1.25"],
    "k": ["'LLT'", "'LLT', 0.0", "'LU', 0.4"],
    "n": ["{f}[{i}]", "sf.sin({d}[{i}])", "(0.3 * {f}[{i}] - w.s[{i}])", "np.tanh({v}.sum())", "w.x[{i}]"],
    "v": ["{f}.to_numpy()", "{d}.to_numpy()[::-1]", "np.sin({v} + {n})", "np.roll(w.v.to_numpy()[:, 1], 1)"],
}


def spelled(rng, text):
    while "{" in text:
        before, _, rest = text.partition("{")
        text = before + rng.choice(PIECES[rest[0]]) + rest[2:]
    return text


def source_of(seed, has_torch):
    rng, lines = random.Random(seed), []
    for _ in range(rng.randint(3, 10)):
        if rng.random() < 0.1:
            steps = "".join(f"\n    {spelled(rng, rng.choice(KERNELS))}" for _ in range(rng.randint(1, 4)))
            lines += [f"def step(t):{steps}", f"sf.ad.checkpointed(step, {rng.randint(1, 4)})"]
        else:
            lines.append(spelled(rng, rng.choice(KERNELS + LOOSE + TENSORS * has_torch)))
    return "\n".join(lines)


class Scene:
    def __init__(self, has_torch):
        self.world, self.has_torch = World(), has_torch
        self.torch = importlib.import_module("torch") if has_torch else None

    def check(self, seed):
        source = source_of(seed, self.has_torch)

        def action(w):
            w.c = np.zeros(N)
            w.t = self.torch.zeros(2, N, dtype=self.torch.float64) if self.has_torch else None
            exec(source, globals() | {"w": w})
            return w.c, w.t

        try:
            self.world.check(action, np.random.default_rng(seed).standard_normal(N))
        except Exception as error:
            raise AssertionError(f"{error}\n{source}") from error


def main(first, count):
    sf.init(default_fp=sf.f64)
    scene, failed = Scene(importlib.util.find_spec("torch") is not None), []
    for seed in range(first, first + count):
        try:
            scene.check(seed)
        except AssertionError as error:
            failed.append(seed)
            print(f"seed {seed}: {error}", flush=True)
    print(f"{count} tapes; failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
