"""Compare random kernels with a plain Python model of them.

python tests/support/random_kernels.py FIRST_SEED COUNT [INSTRUCTION_SET]
"""

import argparse
import ast
import io
import linecache
import random
import re
import sys
import warnings
from contextlib import nullcontext, redirect_stdout
from functools import partial
from typing import NamedTuple
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
from forced_lanes import eager, verify_each_pass
from isolation import failure_of, failures
from kernel_model import World, for_model
from kernel_scenes import TREES, VIEWS, Forest
from kernel_terms import PARAMETER_RANGE
from kernel_writer import KernelWriter
from typed_scenes import compile_readers
from typed_writer import LONGEST, TypedWriter

import sparsefield as sf
from sparsefield.platform import INSTRUCTION_SETS
from sparsefield.settings import SWITCHES, current
from sparsefield.tracing import buffers

# Without one of these lines a kernel would race or never end.
_ESSENTIAL = re.compile(r"loop_config|lock\[|^\s*k\d+ [-+]= |# kept")


@sf.func
def divide(a, b):
    return a // b


@sf.func
def linger(i, zero):
    """0, after long enough for other threads to join a short loop."""
    state = sf.u32(i + 1)
    for _ in range(zero + 60_000):
        state ^= state << 13
        state ^= state >> 17
        state ^= state << 5
    return sf.i32(state == 0)


class Case(NamedTuple):
    """Where a fault `may_stop` the kernel early, the stores from then on can differ."""

    seed: int
    plan: tuple
    source: str
    options: dict
    lanes: tuple | None
    may_stop: bool

    def __str__(self):
        return f"{self.options}, forced lanes {self.lanes}\n{self.plan.describe(self.source)}\n{self.source}"


def _case(rng, seed, plan, source, may_stop, **options):
    options["disabled_passes"] = rng.sample(SWITCHES, rng.randrange(1, 6)) if rng.random() < 0.15 else []
    rng = random.Random(-seed)  # The rest does not depend on which switches there are.
    lanes = (
        (rng.choice([4, 8, 16, 16]), rng.random() < 0.5, rng.random() < 0.25) if rng.random() < 0.75 else None
    )
    options["cpu_max_num_threads"] = 3 if "linger" in source else rng.choice([1, 3])
    lanes = lanes and (*lanes, rng.random() < 0.4, rng.random() < 0.5, rng.random() < 0.3)
    return Case(seed, plan, source, options, lanes, may_stop)


def tree_case(seed):
    """Integers in sparse trees and overlapping arrays, under any control flow."""
    rng = random.Random(seed)
    trees, views = rng.sample(TREES, rng.choice([1, 2])), rng.choice(["apart", *VIEWS])
    mode = rng.choice(["raise", "raise", "zero", "unchecked"])
    is_careful = mode == "unchecked" or rng.random() < (0.5 if mode == "raise" else 0.1)
    source = KernelWriter(rng, trees, views, is_careful).source()
    calls = rng.sample([(rng.randint(*PARAMETER_RANGE), rng.randint(*PARAMETER_RANGE)), (0, 0), (5, 1)], 3)
    # A fault ends a `while`, and ends the kernel where the host next lists or frees blocks.
    may_stop = bool(re.search(r"while| in [xyv]\d|deactivate", source))
    return _case(
        rng, seed, Forest(trees, views, calls), source, may_stop, out_of_bounds=mode, fast_math=False
    )


def typed_case(seed):
    """Every dtype, in the shapes that the passes look for. The seed chooses the trip count."""
    rng = random.Random(seed)
    is_exact, is_wild = rng.random() < 0.6, rng.random() < 0.25
    source, plan = TypedWriter(rng, seed % (LONGEST + 1), is_exact, is_wild).written()
    mode = rng.choice(["zero", "zero", "raise"] if is_wild else ["raise"] * 4 + ["zero", "unchecked"])
    return _case(rng, seed, plan, source, True, out_of_bounds=mode, fast_math=is_exact)


def mixed_case(seed):
    return typed_case(seed) if seed % 5 else tree_case(seed)


def define(source, names, filename):
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    exec(compile(source, filename, "exec"), names)
    return names["kernel"]


def modelled(case):
    """For each call: what it returns, the faults that it may raise, and the state after it."""
    world, outcomes = World(case.options["out_of_bounds"]), []
    scene, names = case.plan.scene(case.seed, world), world.names()
    exec(for_model(case.source), names)
    for call in case.plan.calls:
        world.faults, arguments = set(), scene.arguments()
        names.update(scene.names)
        with np.errstate(all="ignore"), redirect_stdout(io.StringIO()) as printed:
            result = names["kernel"](*arguments, *map(np.int32, call))
        outcomes.append((result, world.faults, scene.state(printed.getvalue().split())))
    return outcomes


def compiled(case):
    """For each call: what it returns, the fault that it raised, and the state after it."""
    scene, outcomes = case.plan.scene(case.seed), []
    names = {"sf": sf, "divide": divide, "linger": linger} | scene.names
    kernel = define(case.source, names, f"<random kernel {case.seed}>")
    for call in case.plan.calls:
        result, faults = None, set()
        with redirect_stdout(io.StringIO()) as printed:
            try:
                result = kernel(*scene.arguments(), *map(np.int32, call))
                sf.sync()
            except (IndexError, ZeroDivisionError, sf.CapacityError) as error:
                if "in kernel" not in str(error):
                    raise
                faults.add(type(error).__name__)
        outcomes.append((result, faults, scene.state(printed.getvalue().split())))
    return outcomes


def _difference(found, expected):
    if isinstance(found, list) and len(found) == len(expected):
        wrong = [k for k, (a, b) in enumerate(zip(found, expected, strict=True)) if a != b][:8]
        return f"at {wrong} is {[found[k] for k in wrong]}, not {[expected[k] for k in wrong]}"
    return f"is {found}, not {expected}"


def _compare(case, outcomes, expected):
    for call, found, (result, faults, state) in zip(case.plan.calls, outcomes, expected, strict=True):
        assert bool(found[1]) == bool(faults), f"call {call} raised {found[1]}, not one of {faults}"
        assert faults or found[0] == result, f"call {call} returned {found[0]}, not {result}"
        assert found[1] <= faults, f"call {call} raised {found[1]}, not one of {faults}"
        if faults and case.may_stop and found[2] != state:
            return
        for name, contents in found[2].items():
            assert contents == state[name], f"after call {call}, {name} {_difference(contents, state[name])}"


def forcing(lanes):
    """No more lanes are forced than the chosen instruction set has."""
    widest = {"avx2": 8, "x86-64": 0}.get(current().instruction_set, 16)
    return eager(min(lanes[0], widest), *lanes[1:]) if lanes and widest else nullcontext()


def run(case, init=sf.init, passes=True):
    """Raise if the kernel differs from the model. One in four takes its arrays for large ones."""
    expected = modelled(case)
    init(advanced_optimization=passes, **case.options)
    modest = buffers.MODEST_BYTES * (case.seed % 4 != 3)
    with forcing(case.lanes if passes else None), mock.patch.object(buffers, "MODEST_BYTES", modest):
        _compare(case, compiled(case), expected)


def check(case, init=sf.init):
    """The passes are on. One kernel in sixteen also runs with them off."""
    run(case, init)
    if case.seed % 16 == 0:
        run(case, init, passes=False)


def _without_a_statement(source):
    """The source less one statement, for each of them from the last, and the line where that began."""
    lines, tree = source.splitlines(keepends=True), ast.parse(source)
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt) and node.col_offset]
    for node in sorted(statements, key=lambda node: (-node.end_lineno, node.lineno)):
        first = lines[node.lineno - 1]
        if not (_ESSENTIAL.search(first) or first.lstrip().startswith(("pass", "elif"))):
            filler = " " * node.col_offset + "pass\n"
            for kept in ([], [filler]):
                text = "".join([*lines[: node.lineno - 1], *kept, *lines[node.end_lineno :]])
                try:
                    ast.parse(text)
                except SyntaxError:
                    continue
                yield text, first
                break


def shrunk(case, failure, init):
    """Drop statements for as long as the failure stays of one sort."""

    def sort(text):
        return text and re.sub(r"(?s)after call.*|call .*|^Traceback.*\n(?=\w+:)|\W|\d", "", text)[:30]

    def attempt(smaller):
        try:
            modelled(smaller)
        except NameError:
            return
        run(smaller, init)

    needed = set()
    while True:
        for source, dropped in _without_a_statement(case.source):
            if dropped not in needed:
                found = failure_of(attempt, case._replace(source=source), 30)
                if found and sort(found) == sort(failure):
                    case, failure = case._replace(source=source), found
                    break
                needed.add(dropped)
        else:
            return case, failure


def _report(case, failure, init, shrinks):
    if shrinks:
        case, failure = shrunk(case, failure, init)
    is_right_without = not failure_of(partial(run, init=init, passes=False), case)
    passes = "right" if is_right_without else "also wrong"
    print(f"seed {case.seed}: {failure}\nwith the passes off it is {passes}\n{case}", flush=True)


def command_line(description):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("instruction_set", nargs="?", choices=["native", *INSTRUCTION_SETS])
    return parser


def _turn_llvms_optimiser_off():
    tuning, machine = llvm.create_pipeline_tuning_options, llvm.Target.create_target_machine
    llvm.create_pipeline_tuning_options = lambda **given: tuning(speed_level=0)
    llvm.Target.create_target_machine = lambda *given, **named: machine(*given, **named | {"opt": 0})


def warm_start(instruction_set):
    """`init` for this instruction set. The compiler is loaded here, once for all workers."""
    init = partial(sf.init, instruction_set=instruction_set, offline_cache=False)
    warnings.simplefilter("ignore", sf.CompileWarning)
    init()
    define("@sf.jit\ndef kernel(x):\n    for i in x:\n        x[i] += 1\n", {"sf": sf}, "<warm>")(np.zeros(9))
    return init


def main():
    kinds = {"mixed": mixed_case, "trees": tree_case, "typed": typed_case}
    parser = command_line(__doc__)
    parser.add_argument("--kind", choices=kinds, default="mixed")
    parser.add_argument("--shrink", action="store_true", help="drop the statements that a failure can spare")
    parser.add_argument(
        "--verify", action="store_true", help="verify the IR after each pass, which is slower"
    )
    parser.add_argument("--hasty", action="store_true", help="without LLVM's optimiser: over twice as fast")
    given = parser.parse_args()
    if given.hasty:
        _turn_llvms_optimiser_off()
    init, make, failed = warm_start(given.instruction_set), kinds[given.kind], []
    if given.count > 20:
        compile_readers()
    if given.verify:
        verify_each_pass()
    seeds = range(given.first, given.first + given.count)
    for seed, failure in failures(lambda seed: check(make(seed), init), seeds):
        if failure:
            failed.append(seed)
            _report(make(seed), failure, init, given.shrink)
    print(f"{given.count} kernels, {len(failed)} failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
