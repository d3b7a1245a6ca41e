"""Compare random kernels with the passes on, with them off, and in a plain Python model.

python tests/support/random_kernels.py FIRST_SEED COUNT
"""

import linecache
import random
import re
import sys
from typing import NamedTuple

import numpy as np
from kernel_model import World
from kernel_scenes import TREES, VIEWS, Scene
from kernel_terms import PARAMETER_RANGE
from kernel_writer import KernelWriter

import sparsefield as sf

SWITCHES = ("demote", "forward", "lookups", "stencil", "hoist", "promote", "dead_stores", "reduce", "version")
SWITCHES += ("scatter",)


@sf.func
def divide(a, b):
    return a // b


class Case(NamedTuple):
    seed: int
    trees: list
    views: str
    mode: str
    threads: int
    disabled: list
    calls: list
    source: str

    def __str__(self):
        return "\n".join(f"{name}: {value}" for name, value in self._asdict().items())


def case_for(seed):
    rng = random.Random(seed)
    trees, views = rng.sample(TREES, rng.choice([1, 2])), rng.choice(["apart", *VIEWS])
    mode = rng.choice(["raise", "raise", "zero", "unchecked"])
    is_careful = mode == "unchecked" or rng.random() < (0.5 if mode == "raise" else 0.1)
    source = KernelWriter(rng, trees, views, is_careful).source()
    disabled = rng.sample(SWITCHES, rng.randrange(1, 6)) if rng.random() < 0.2 else []
    calls = [(rng.randint(*PARAMETER_RANGE), rng.randint(*PARAMETER_RANGE)), (0, 0), (5, 1)]
    return Case(seed, trees, views, mode, rng.choice([1, 3]), disabled, rng.sample(calls, 3), source)


def _kernel(source, names, filename):
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    exec(compile(source, filename, "exec"), names)
    return names["kernel"]


def modelled(case):
    """For each call: what it returns, the faults that it may raise, and the state after it."""
    world = World(case.mode)
    scene = Scene(case.trees, case.views, case.seed, world)
    scene.fill()
    source = re.sub(r"sf\.atomic_(\w+)\((t\d+),", r"\2 = \1(\2,", case.source)
    source = re.sub(r"(sf\.atomic_\w+\(\w+)\[", r"\1.at[", source)
    kernel, outcomes = _kernel(source, world.names() | scene.names, "<model>"), []
    for call in case.calls:
        world.faults = set()
        with np.errstate(all="ignore"):
            result = kernel(*scene.arguments(), *map(np.int32, call))
        outcomes.append((int(result), world.faults, scene.state()))
    return outcomes


def _compare(case, expected):
    scene = Scene(case.trees, case.views, case.seed)
    scene.fill()
    kernel = _kernel(case.source, {"sf": sf, "divide": divide} | scene.names, f"<random kernel {case.seed}>")
    for call, (result, faults, state) in zip(case.calls, expected, strict=True):
        try:
            found = kernel(*scene.arguments(), *map(np.int32, call))
        except (IndexError, ZeroDivisionError, sf.CapacityError) as error:
            assert type(error).__name__ in faults, f"call {call} raised {error!r}"
            if "while" in case.source:  # After a fault it may stop early.
                return
        else:
            assert not faults, f"call {call} did not raise {faults}"
            assert found == result, f"call {call} returned {found}, not {result}"
        for name, contents in scene.state().items():
            assert contents == state[name], f"after call {call}, {name} is\n{contents}, not\n{state[name]}"


def check(seed, init=sf.init):
    """Raise if this seed's kernel differs from the model, with the passes on or off."""
    case = case_for(seed)
    expected = modelled(case)
    if case.mode == "unchecked":
        assert not any("IndexError" in faults for _, faults, _ in expected), f"not careful enough:\n{case}"
    for is_optimising in (True, False):
        init(
            advanced_optimization=is_optimising,
            disabled_passes=case.disabled,
            out_of_bounds=case.mode,
            cpu_max_num_threads=case.threads,
            fast_math=False,
        )
        try:
            _compare(case, expected)
        except Exception as error:
            raise AssertionError(f"passes {'on' if is_optimising else 'off'}: {error!r}\n{case}") from error


def main(first, count):
    failures = 0
    for seed in range(first, first + count):
        try:
            check(seed)
        except AssertionError as error:
            failures += 1
            print(error, flush=True)
    print(f"{count} kernels, {failures} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
