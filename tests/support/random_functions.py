"""Random plain functions, run by stock Numba and by the exported pipeline. Results, exceptions, stored bits
and active cells must all agree. For a long run: `python tests/support/random_functions.py FIRST LAST`.
"""

import math
import random
import sys

import numba
import numpy as np
from both_pipelines import Both

import sparsefield as sf

SIZE = 12
PARAMETERS = "a, b, n, u, w, v, lists, A, m"
TREES = [
    lambda: sf.root.dense(sf.i, SIZE),
    lambda: sf.root.pointer(sf.i, 3).dense(sf.i, 4),
    lambda: sf.root.pointer(sf.i, 4).bitmasked(sf.i, 3),
    lambda: sf.root.hash(sf.i, 6).dense(sf.i, 2),
    lambda: sf.root.dynamic(sf.i, SIZE, chunk_size=2),
]


@numba.njit
def clamped(x, limit=3.0):
    if x != x or x > 1e6:
        raise ValueError("wild")
    return min(max(x, -limit), limit), x > 0


@numba.njit
def deposit(x, i, amount):
    for k in range(2):
        x[(i + k) % SIZE] += amount
    return x[i % SIZE]


class Writer:
    """`wholes` names the integers in scope that are small. The reals are `s`, `t` and `pair`."""

    def __init__(self, seed):
        self.random, self.lines, self.wholes = random.Random(seed), [], ["m"]
        self.tree, self.is_shared = self.random.randrange(len(TREES)), self.random.random() < 0.5
        self.mode = self.random.choice(["raise", "raise", "zero"])

    def choose(self, *makers):
        maker = self.random.choice(makers)
        return maker() if callable(maker) else maker

    def whole(self):
        name = self.random.choice(self.wholes[-3:])
        return self.choose(
            name, name, name, f"{name} + 1", f"{name} - 2", f"{name} // 2", "2", f"n[{name} % 5]"
        )

    def cell(self):
        """A field's index, which is sometimes outside it."""
        return self.choose(self.whole, self.whole, lambda: f"({self.whole()}) % {SIZE}")

    def place(self):
        item = self.choose(f"({self.whole()}) % 7 - 1", f"({self.whole()}) % 5", "0", "-1")
        fields = [f"{name}[{self.cell()}]" for name in "uwuw"]
        return self.choose(f"a[{item}]", f"b[{item}]", *fields, f"v[{self.cell()}, ({self.whole()}) % 2]")

    def real(self, depth=2):
        if not depth:
            return self.choose(
                self.place, self.place, "s", "t", "pair[0]", "1.5", lambda: f"float({self.whole()})"
            )
        x, y = self.real(depth - 1), self.real(self.random.randrange(depth))
        plain = [f"({x} {sign} {y})" for sign in "++--*"]
        odd = [f"({x} / {y})", f"({x} % {y})", f"({x} // 3)", f"min({x}, {y})", f"abs({x})", f"math.cos({x})"]
        odd += [f"clamped({x})[0]", f"v[{self.cell()}][m % 2]", f"float(lists[{self.whole()}].length())"]
        odd += [f"float(({self.whole()}) // ({self.whole()}))", f"np.float32({x}) ** 2", f"(-{x})"]
        return self.choose(x, *plain, lambda: self.choose(*odd), lambda: self.choose(*odd))

    def condition(self):
        return self.choose(
            f"{self.real(0)} < {self.real(0)}",
            f"{self.whole()} > {self.random.randrange(6)}",
            f"sf.is_active(u, {self.cell()})",
        )

    def simple(self):
        plain = [f"{self.place()} {sign} {self.real()}" for sign in ("=", "=", "+=", "+=", "*=")]
        odd = [f"v[{self.cell()}] = {self.real(1)}, t", f"pair = {self.real(1)}, pair[0]"]
        odd += [f"lists[({self.whole()}) % 3].append({self.real(1)})", f"t = deposit(w, {self.whole()}, s)"]
        odd += [f"A[{self.cell()}, 1] += {self.real(1)}", f"sf.atomic_add(w, {self.cell()}, {self.real(1)})"]
        odd += [f"t = sf.atomic_max(u, {self.cell()}, 2.0)", f"sf.activate(w, {self.cell()})"]
        if self.tree:
            odd += [f"sf.deactivate(u.parent({1 + self.tree % 2}), ({self.whole()}) % 3)"]
        return self.choose(
            *plain, f"s += {self.real()}", f"t = {self.real()}", *[lambda: self.choose(*odd)] * 3
        )

    def loop(self, depth):
        name, indent = f"i{len(self.lines)}", "    " * depth
        source = self.choose("u", "u", "w", "v", "range(m)", f"range(1, {SIZE - 1})", "range(5, -1, -2)")
        self.lines.append(f"{indent}for {name} in {source}:")
        self.wholes.append(name)
        self.block(depth + 1)
        self.wholes.pop()

    def block(self, depth):
        indent = "    " * depth
        for _ in range(self.random.randint(1, 3)):
            chance = self.random.random()
            if chance < 0.2 and depth < 4:
                self.loop(depth)
            elif chance < 0.35 and depth < 4:
                self.lines.append(f"{indent}if {self.condition()}:")
                self.block(depth + 1)
            elif chance < 0.42:
                self.lines.append(f"{indent}if {self.condition()}:")
                self.lines.append(f"{indent}    {self.choose('break', 'continue', 'return s, 0.0, pair')}")
            else:
                self.lines.append(indent + self.simple())

    def text(self):
        self.lines = [f"def function({PARAMETERS}):", "    s, t, pair = 0.5, -1.0, (1.0, 2.0)"]
        for _ in range(self.random.randint(1, 2)):
            self.loop(1)
        return "\n".join([*self.lines, "    return s, t, pair"])

    def arguments(self, case):
        """Later cases have arrays that overlap, and one field twice."""
        generator, (u, w) = np.random.default_rng(case), (sf.field(sf.f64), sf.field(sf.f64))
        v, lists = sf.Vector.field(2, sf.f32), sf.field(sf.f64)
        for fields in [(u, w)] if self.is_shared else [(u,), (w,)]:
            TREES[self.tree]().place(*fields)
        TREES[2]().place(v)
        sf.root.dense(sf.i, SIZE).dynamic(sf.j, 40, chunk_size=4).place(lists)
        for field in (u, w, v):
            for index in generator.integers(4 - 4 * (case % 2), 8 + 4 * (case % 2), 3).tolist():
                field[index] = int(generator.integers(1, 9)) / 2
        data = generator.integers(-8, 9, 14) / 4 + 0.125
        a, b, n = data[:7], data[7 - 3 * (case == 4) :][:7], generator.integers(1, SIZE - 1, 5)
        w = u if case == 5 and not self.is_shared else w
        return a, b, n, u, w, v, lists, sf.linalg.SparseMatrixBuilder(SIZE, 2, dtype=sf.f64), 3 + case


def check(seed):
    """How many nests were lifted, and how many of the calls raised."""
    writer = Writer(seed)
    text, scope = writer.text(), {"math": math, "np": np, "sf": sf, "clamped": clamped, "deposit": deposit}
    sf.init(arch=sf.cpu, out_of_bounds=writer.mode)
    exec(text, scope)
    both = Both(scope["function"])
    try:
        outcomes = [both.agree(lambda: writer.arguments(case)) for case in range(6)]
    except Exception as error:
        error.add_note(f"seed {seed}:\n{text}")
        raise
    return len(both.regions), sum("Error" in outcome for outcome in outcomes)


if __name__ == "__main__":
    from sparsefield.numba_ext.ir.verifier import verify
    from sparsefield.numba_ext.passes.pipeline import AFTER_EACH_PASS

    AFTER_EACH_PASS.append(verify)
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            print(seed, *check(seed), flush=True)
        except Exception as error:
            print(seed, "FAILED", repr(error)[:600], *getattr(error, "__notes__", ()), flush=True)
