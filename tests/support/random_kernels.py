"""Compare random kernels with the passes on, with them off, and in a plain Python model.

python tests/support/random_kernels.py FIRST_SEED COUNT
"""

import linecache
import random
import re
import sys
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from forced_lanes import eager, verify_each_pass
from kernel_model import World
from kernel_scenes import TREES, VIEWS, Scene
from kernel_terms import PARAMETER_RANGE
from kernel_writer import KernelWriter

import sparsefield as sf
from sparsefield.settings import SWITCHES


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
    lanes: tuple | None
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
    lanes = (rng.choice([4, 8, 8, 16]), rng.random() < 0.3, seed % 3 == 0) if rng.random() < 0.75 else None
    return Case(seed, trees, views, mode, rng.choice([1, 3]), disabled, lanes, rng.sample(calls, 3), source)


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


def compiled(case):
    """For each call: what it returns, the fault that it raised, and the state after it."""
    scene, outcomes = Scene(case.trees, case.views, case.seed), []
    scene.fill()
    kernel = _kernel(case.source, {"sf": sf, "divide": divide} | scene.names, f"<random kernel {case.seed}>")
    for call in case.calls:
        result, faults = None, set()
        try:
            result = kernel(*scene.arguments(), *map(np.int32, call))
            sf.sync()
        except (IndexError, ZeroDivisionError, sf.CapacityError) as error:
            faults.add(type(error).__name__)
        outcomes.append((result, faults, scene.state()))
    return outcomes


def _compare(case, outcomes, expected, may_stop):
    """Where a fault `may_stop` the kernel early, the stores from then on can differ."""
    for call, found, (result, faults, state) in zip(case.calls, outcomes, expected, strict=True):
        assert bool(found[1]) == bool(faults), f"call {call} raised {found[1]}, not one of {faults}"
        assert faults or found[0] == result, f"call {call} returned {found[0]}, not {result}"
        assert found[1] <= faults, f"call {call} raised {found[1]}, not one of {faults}"
        if faults and may_stop and found[2] != state:
            return
        for name, contents in found[2].items():
            assert contents == state[name], f"after call {call}, {name} is {contents}, not {state[name]}"


def check(seed, init=sf.init):
    """Raise if this seed's kernel differs between the model, the passes on and the passes off."""
    case, runs = case_for(seed), {}
    expected = modelled(case)
    options = {"out_of_bounds": case.mode, "cpu_max_num_threads": case.threads, "fast_math": False}
    # A fault ends a `while`, and ends the kernel where the host next lists or frees blocks.
    has_while, has_stages = "while" in case.source, re.search(r" in [xyv]\d|deactivate", case.source)
    try:
        for name in ("off", "on"):
            init(advanced_optimization=name == "on", disabled_passes=case.disabled, **options)
            with eager(*case.lanes) if case.lanes and name == "on" else nullcontext():
                runs[name] = compiled(case)
            _compare(case, runs[name], expected, has_while or has_stages)
        either = [
            (run[0], run[1] and run[1] | model[1], run[2])
            for run, model in zip(runs["off"], expected, strict=True)
        ]
        _compare(case, runs["on"], either, has_while)
    except Exception as error:
        raise AssertionError(f"passes {name}: {error!r}\n{case}") from error


def main(first, count):
    failures = 0
    verify_each_pass()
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
