"""Random kernels of smooth arithmetic under every kind of control flow, and a check of their derivatives.

Reverse mode has to agree with forward mode to rounding, and both with central differences, in f64. Run many:

    python tests/support/smooth_kernels.py FIRST_SEED COUNT
"""

import linecache
import random
import sys

import numpy as np

import sparsefield as sf

SIZE = 6
UNARY = (
    "sf.sin({})", "sf.cos({})", "sf.tanh({})", "sf.exp(sf.sin({}))", "sf.log(1 + ({}) ** 2)", "-({})",
    "sf.sqrt(1 + ({}) ** 2)", "abs({} + 0.013)", "clipped({})", "sf.asin(0.5 * sf.sin({}))", "0.7 * ({})",
)  # fmt: skip
BINARY = (
    "({} + {})", "({} - {})", "sf.sin({} * {})", "({} / (2 + sf.sin({})))", "sf.atan2({}, 3 + sf.cos({}))",
    "sf.max({} + 0.011, {})", "sf.min({}, {} + 0.017)", "(1.5 + sf.sin({})) ** sf.cos({})",
)  # fmt: skip
PRELUDE = """
@sf.func
def clipped(z):
    sf.loop_config(serialize=True)
    for m in range(3):
        if z < 0.31 * m - 0.23:
            return z * z
        z = z * 0.9
    return sf.sin(z)

@sf.kernel
def measure():
    for i in range(SIZE):
        loss[None] += sf.sin(a[i] + i) + sf.cos(b[i]) + v[i][0] * 0.3 + sf.sin(v[i][1]) + sf.sin(s[i] + 1)
"""


class Writer:
    """In a parallel loop, each field is read anywhere, or touched only at `i`, or only updated."""

    def __init__(self, seed):
        self.random, self.lines, self.names = random.Random(seed), [], 0

    def name(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def index(self, scope):
        base = self.random.choice([*scope["counters"], "t", "0"])
        return f"({base} + {self.random.randrange(SIZE)}) % SIZE"

    def cell(self, scope, roles):
        fields = [name for name, role in scope["roles"].items() if role in roles]
        if not fields:
            return None
        field = self.random.choice(fields)
        index = "i" if scope["roles"][field] == "own" else self.index(scope)
        return f"{field}[{index}]" + (f"[{self.random.randrange(2)}]" if field == "v" else "")

    def entry(self, scope):
        return f"{self.random.choice(scope['vectors'])}[{self.index(scope)} % 3]"

    def value(self, scope, depth=2):
        choice = self.random.random()
        if depth and choice < 0.25:
            return self.random.choice(UNARY).format(self.value(scope, depth - 1))
        if depth and choice < 0.6:
            return self.random.choice(BINARY).format(*[self.value(scope, depth - 1) for _ in range(2)])
        if depth and choice < 0.65:
            return f"({self.value(scope, 1)} if {self.test(scope)} else {self.value(scope, 1)})"
        leaves = [self.cell(scope, ("read", "own", "any")), f"x[{self.index(scope)}]", *scope["locals"][-3:]]
        leaves += scope["outer"][-1:] + ([self.entry(scope)] if scope["vectors"] else [])
        return self.random.choice([leaf for leaf in leaves if leaf])

    def test(self, scope):
        if self.random.random() < 0.4:
            return f"{self.index(scope)} < 3"
        return f"{self.value(scope, 0)} > {self.random.uniform(-0.5, 0.5):.5f}"

    def put(self, scope, text):
        self.lines.append("    " * scope["depth"] + text)

    def block(self, scope, count, **changes):
        inner = {key: list(item) if isinstance(item, list) else item for key, item in scope.items()}
        inner |= {"depth": scope["depth"] + 1, **changes}
        for _ in range(count):
            self.statement(inner)

    def statement(self, scope):
        kinds = ["declare", "assign", "assign", "write", "write", "write", "vector"]
        kinds += ["branch", "loop", "loop"] * (scope["depth"] < 4) + ["jump"] * bool(scope["jumps"])
        kinds += ["parallel"] * 6 * (scope["depth"] == 1)
        getattr(self, self.random.choice(kinds))(scope)

    def declare(self, scope):
        self.put(scope, f"{(name := self.name('u'))} = {self.value(scope)}")
        scope["locals"].append(name)

    def vector(self, scope):
        entries = ", ".join(self.value(scope, 0) for _ in range(3))
        # A long one stays in memory.
        padding = ", 0.5" * self.random.choice([0, 15])
        self.put(scope, f"{(name := self.name('w'))} = sf.Vector([{entries}{padding}])")
        scope["vectors"].append(name)

    def assign(self, scope):
        targets = scope["locals"] + ([self.entry(scope)] if scope["vectors"] else [])
        if scope["total"] and self.random.random() < 0.5:
            self.put(scope, self.update(scope["total"], scope["operator"], scope))
        elif targets:
            operator = self.random.choice(["=", "+", "*"])
            self.put(scope, self.update(self.random.choice(targets), operator, scope))
        else:
            self.declare(scope)

    def update(self, target, operator, scope):
        value = self.value(scope)
        if operator in ("min", "max"):
            return f"sf.atomic_{operator}({target}, {value} + 0.019)"
        return (
            f"{target} *= 1 + sf.sin({value}) / 2"
            if operator == "*"
            else f"{target} {operator.strip('=')}= {value}"
        )

    def write(self, scope):
        if self.random.random() < 0.5 and (target := self.cell(scope, ("update",))):
            self.put(scope, self.update(target, scope["operator"], scope))
        elif target := self.cell(scope, ("own", "any")):
            self.put(scope, self.update(target, self.random.choice(["=", "=", "+", "*", "max"]), scope))
        else:
            self.declare(scope)

    def branch(self, scope):
        self.put(scope, f"if {self.test(scope)}:")
        self.block(scope, self.random.randint(1, 2))
        if self.random.random() < 0.4:
            self.put(scope, "else:")
            self.block(scope, 1)

    def jump(self, scope):
        self.put(scope, f"if {self.test(scope)}:")
        self.put(scope, "    " + self.random.choice(scope["jumps"]))

    def loop(self, scope):
        counter, kind = (
            self.name("k"),
            self.random.choice(["range", "range", "while", "box", "cells", "static"]),
        )
        if kind == "cells" and scope["roles"]["s"] not in ("read", "any"):
            kind = "range"
        if kind == "static":
            self.put(scope, f"for {counter} in sf.static(range(10)):")
            inner = scope | {"depth": scope["depth"] + 1, "counters": [*scope["counters"], counter]}
            self.assign(inner | {"locals": list(scope["locals"])})
            return self.jump(inner | {"jumps": ["break"]})
        if kind == "while":
            self.put(scope, f"{counter} = 0")
            self.put(scope, f"while {counter} < {self.index(scope)}:")
            self.put(scope, f"    {counter} += 1")
        else:
            if scope["depth"] == 1:
                self.put(scope, "sf.loop_config(serialize=True)")
            head = {
                "range": f"{counter} in range({self.random.randrange(2)}, {self.index(scope)})",
                "box": f"{counter}, {self.name('k')} in sf.ndrange({self.index(scope)} // 2, 2)",
                "cells": f"{counter} in s",
            }
            self.put(scope, f"for {head[kind]}:")
        counters = [*scope["counters"], counter]
        self.block(scope, self.random.randint(1, 3), counters=counters, jumps=["break", "continue"])

    def parallel(self, scope):
        roles = {name: self.random.choice(["read", "own", "own", "update"]) for name in scope["roles"]}
        self.put(scope, f"{(total := self.name('r'))} = {self.value(scope, 0)}")
        self.put(scope, f"for i in {self.random.choice(['range(SIZE)', 'range(t, SIZE)', 'a', 's'])}:")
        changes = {"roles": roles, "counters": ["i"], "jumps": ["continue"], "locals": [], "vectors": []}
        operator = self.random.choice(["+", "+", "+", "*", "min", "max"])
        self.block(
            scope, self.random.randint(2, 4), **changes, outer=scope["locals"], total=total, operator=operator
        )
        scope["locals"].append(total)

    def source(self):
        self.lines += ["@sf.kernel", "def step(t: int):"]
        scope = {"depth": 1, "roles": dict.fromkeys("abvs", "any"), "total": None, "jumps": []}
        scope |= {"counters": [], "locals": [], "vectors": [], "outer": []}
        for _ in range(self.random.randint(1, 3)):
            self.statement(scope)
        self.put(scope, f"loss[None] += {self.value(scope, 1)} + {' + '.join(scope['locals']) or 0}")
        return PRELUDE + "\n" + "\n".join(self.lines) + "\n"


class Scene:
    """`x` is only read. `s` is sparse, and starts with one block of three active."""

    def __init__(self):
        options = {"needs_grad": True, "needs_dual": True}
        self.dense = {name: sf.field(sf.f64, SIZE, **options) for name in "xab"}
        self.dense["v"] = sf.Vector.field(2, sf.f64, SIZE, **options)
        self.s, self.loss = sf.field(sf.f64, **options), sf.field(sf.f64, (), **options)
        self.blocks = sf.root.pointer(sf.i, SIZE // 2)
        self.blocks.dense(sf.i, 2).place(self.s)

    def load(self, seed):
        source, name = Writer(seed).source(), f"<smooth kernel {seed}>"
        linecache.cache[name] = len(source), None, source.splitlines(True), name
        names = {"sf": sf, "SIZE": SIZE, "s": self.s, "loss": self.loss, **self.dense}
        exec(compile(source, name, "exec"), names)
        self.step, self.measure = names["step"], names["measure"]
        return source

    def run(self):
        self.step(1)
        self.step(2)
        self.measure()

    def set(self, numbers, kind=None):
        rest = numbers
        for field in self.dense.values():
            mine, rest = np.split(rest, [SIZE * len(field.components)])
            (getattr(field, kind) if kind else field).from_numpy(mine.reshape(SIZE, -1).squeeze())
        if not kind:
            self.blocks.deactivate_all()
            self.loss[None] = 0
        for index, number in enumerate(rest, 2):
            (getattr(self.s, kind) if kind else self.s)[index] = number

    def get(self, kind=None):
        fields = [getattr(field, kind) if kind else field for field in (*self.dense.values(), self.s)]
        return np.concatenate(
            [*[field.to_numpy().ravel() for field in fields[:-1]], fields[-1].to_numpy()[2:4]]
        )

    def loss_at(self, numbers):
        self.set(numbers)
        self.run()
        return self.loss[None]

    def check(self, seed):
        source = self.load(seed)
        start, direction = np.random.default_rng(seed).uniform(-1, 1, (2, 5 * SIZE + 2))
        loss, end = self.loss_at(start), self.get()
        self.set(start)
        with sf.ad.Tape(self.loss):
            self.run()
        reverse = self.get("grad") @ direction
        assert np.allclose([self.loss[None], *self.get()], [loss, *end], rtol=1e-9), (
            f"the tape's values\n{source}"
        )
        self.set(start)
        self.set(direction, "dual")
        self.loss.dual[None] = 0
        with sf.ad.FwdMode(self.loss, self.dense["x"], direction[:SIZE], clear_gradients=False):
            self.run()
        forward = self.loss.dual[None]
        assert np.isclose(reverse, forward, rtol=1e-8, atol=1e-9), f"{reverse} and {forward}\n{source}"
        slopes = [
            (self.loss_at(start + h * direction) - self.loss_at(start - h * direction)) / (2 * h)
            for h in (1e-5, 1e-6, 1e-7, 1e-8)
        ]
        assert np.isclose(slopes, reverse, rtol=1e-5, atol=1e-6).any(), f"{reverse} and {slopes}\n{source}"


def main(first, count):
    sf.init(default_fp=sf.f64, offline_cache=False)
    scene, failed = Scene(), []
    for seed in range(first, first + count):
        try:
            scene.check(seed)
        except Exception as error:
            failed.append(seed)
            print(f"seed {seed}: {error!r}".replace("\\n", "\n").replace(PRELUDE, ""), flush=True)
        if (seed + 1) % 25 == 0:
            print(f"up to seed {seed}: {len(failed)} failed", flush=True)
    print(f"{count} kernels; failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
