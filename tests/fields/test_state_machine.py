"""Random trees and random operations, from Python, kernels and plain Numba, against a dictionary.

A longer session: `pytest tests/fields/test_state_machine.py --hypothesis-profile=long`.
"""

import copy
import functools

import numba
import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from tree_model import Model, build, cells_of

import sparsefield as sf
from sparsefield.settings import current

READ, WRITE, ADD, ACTIVATE, DEACTIVATE, IS_ACTIVE, APPEND, LENGTH = range(8)


@st.composite
def chains(draw):
    chain, cells = [], 1
    for _ in range(draw(st.integers(1, 4))):
        letters = draw(st.sampled_from(["i", "j", "ij", "k", "ik"]))
        sizes = tuple(draw(st.sampled_from([2, 3, 1, 4, 5, 9])) for _ in letters)
        if (cells := cells * np.prod(sizes)) <= 400:
            chain.append((draw(st.sampled_from(["pointer", "hash", "bitmasked", "dense"])), letters, sizes))
    if draw(st.booleans()):
        chain.append(("dynamic", "l", draw(st.integers(1, 9))))
        chain += draw(st.sampled_from([[], [], [("dense", "l", 3)], [("dense", "j", 2), ("dense", "il", 2)]]))
    return chain


@sf.func
def perform(x, node, kind: sf.template(), code, at, value):
    """One step, in a kernel or in Python. `at` starts with the field's index or the node's coordinates."""
    cell, own = [at[a] for a in range(len(x.shape))], [at[a] for a in range(len(node.shape))]
    result = 0
    if code == READ:
        result = x[cell]
    elif code == WRITE:
        x[cell] = value
    elif code == ADD:
        x[cell] += value
    elif code == ACTIVATE:
        sf.activate(node, own)
    elif code == IS_ACTIVE:
        result = sf.is_active(node, own)
    if sf.static(kind != "dense"):
        if code == DEACTIVATE:
            sf.deactivate(node, own)
    if sf.static(kind == "dynamic"):
        if code == APPEND:
            result = sf.append(node, own[:-1], value)
        elif code == LENGTH:
            result = sf.length(node, own[:-1])
    return result


def steps_in_python(x, node, kind, steps, results):
    for row, (code, value, *at) in enumerate(steps.tolist()):
        results[row] = perform(x, node, kind, code, at, value)


@sf.jit
def steps_in_kernel(x, node, kind: sf.template(), steps, results):
    sf.loop_config(serialize=True)
    for row in results:
        at = sf.Vector([steps[row, 2 + axis] for axis in range(4)])
        results[row] = perform(x, node, kind, steps[row, 0], at, steps[row, 1])


@functools.cache
def _numba_steps(field_axes, node_axes, kind):
    """Numba has no compile-time branches, so the function is written out for each case."""
    cell, own, above = (
        "(" + "".join(f"s[{2 + axis}], " for axis in range(count)) + ")"
        for count in (field_axes, node_axes, node_axes - 1)
    )
    actions = {
        READ: f"results[row] = x[{cell}]",
        WRITE: f"x[{cell}] = s[1]",
        ADD: f"x[{cell}] += s[1]",
        ACTIVATE: f"sf.activate(node, {own})",
        IS_ACTIVE: f"results[row] = sf.is_active(node, {own})",
    }
    if kind != "dense":
        actions[DEACTIVATE] = f"sf.deactivate(node, {above if kind == 'dynamic' else own})"
    if kind == "dynamic":
        actions[APPEND] = f"results[row] = sf.append(node, {above}, s[1])"
        actions[LENGTH] = f"results[row] = sf.length(node, {above})"
    branches = "".join(f"\n        if s[0] == {code}: {action}" for code, action in actions.items())
    scope = {"sf": sf}
    exec(f"def run(x, node, steps, results):\n    for row, s in enumerate(steps):{branches}", scope)
    return numba.njit(scope["run"])


def steps_in_numba(x, node, kind, steps, results):
    _numba_steps(len(x.shape), len(node.shape), kind)(x, node, steps, results)


@sf.jit
def increment_in_kernel(x):
    for I in sf.grouped(x):
        x[I] += 1


@numba.njit
def increment_in_numba(x):
    for index in x:
        x[index] += 1


class Trees(RuleBasedStateMachine):
    @initialize(chain=chains(), start=st.sampled_from([0, -3, 5]), depth=st.integers(0, 4))
    def declare(self, chain, start, depth):
        self.model, self.nodes, self.x = Model(chain), build(chain), sf.field(sf.i32)
        self.offset = np.full(len(self.model.shape()), start)
        self.nodes[-1].place(self.x, sf.field(sf.u8), offset=self.offset)
        if "dynamic" in self.model.kinds[:-1]:
            self.nodes[self.model.kinds.index("dynamic")].place(sf.field(sf.i32))
        # Compiled steps keep to one node of a tree, which keeps the number of compiles down.
        self.compiled_depth = min(depth, self.model.leaf)
        self.has_numba = current().arch == "cpu"

    def expect(self, code, depth, cell, value):
        model = self.model
        if code in (WRITE, ADD):
            model.write(cell, value + (model.read(cell) if code == ADD else 0))
        elif code == ACTIVATE:
            model.activate(depth, cell)
        elif code == DEACTIVATE:
            model.deactivate(depth, cell)
        elif code == APPEND:
            end = *cell[:-1], model.length(cell[:-1])
            model.write(end, value) if depth == model.leaf else model.activate(depth, end)
            return end[-1]
        elif code == LENGTH:
            return model.length(cell[:-1])
        else:
            return model.read(cell) if code == READ else model.is_active(depth, cell)
        return 0

    def random_cell(self, rng, depth):
        """Half are cells that are active, so that operations meet each other."""
        active = self.model.active(depth) if rng.random() < 0.5 else ()
        return rng.choice(active) if active else tuple(map(rng.randrange, self.model.shape(depth)))

    def run_steps(self, runner, depth, rng):
        model, kind, steps, expected = self.model, self.model.kinds[depth], [], []
        codes = range({"dense": DEACTIVATE, "dynamic": LENGTH + 1}.get(kind, IS_ACTIVE + 1))
        for _ in range(rng.randint(1, 12)):
            code, value = rng.choice([*codes, IS_ACTIVE]), rng.randint(-9, 9)
            cell = self.random_cell(rng, model.leaf if code <= ADD else depth)
            if code != APPEND or model.length(cell[:-1]) < model.shape(depth)[-1]:
                at = self.offset + cell if code <= ADD else cell
                steps.append([code, value, *at, 0, 0, 0][:6])
                expected.append(self.expect(code, depth, cell, value))
        results = np.zeros(len(steps), np.int32)
        runner(self.x, self.nodes[depth], kind, np.array(steps, np.int32).reshape(-1, 6), results)
        assert results.tolist() == expected, steps

    @rule(depth=st.integers(0, 4), rng=st.randoms(use_true_random=True))
    def python_steps(self, depth, rng):
        self.run_steps(steps_in_python, depth % len(self.nodes), rng)

    @rule(in_numba=st.booleans(), rng=st.randoms(use_true_random=True))
    def compiled_steps(self, in_numba, rng):
        runner = steps_in_numba if in_numba and self.has_numba else steps_in_kernel
        self.run_steps(runner, self.compiled_depth, rng)

    @rule(in_numba=st.booleans())
    def increment(self, in_numba):
        (increment_in_numba if in_numba and self.has_numba else increment_in_kernel)(self.x)
        self.model.values = {cell: self.model.read(cell) + 1 for cell in self.model.active()}

    @rule()
    def deactivate_all(self):
        self.nodes[self.compiled_depth].deactivate_all()
        self.model.deactivate_all(self.compiled_depth)

    @rule(rng=st.randoms(use_true_random=True))
    def write_in_parallel(self, rng):
        cells = [self.random_cell(rng, self.model.leaf) for _ in range(20)]
        self.x.from_sparse(self.offset + cells, np.arange(20))
        for value, cell in enumerate(cells):
            self.model.write(cell, value)

    @rule()
    def continue_with_a_copy(self):
        self.x, self.nodes = copy.deepcopy((self.x, self.nodes))

    @rule()
    def compare(self):
        model = self.model
        assert cells_of(self.x) == {tuple(self.offset + cell): model.read(cell) for cell in model.active()}
        assert [node.stats().active for node in self.nodes] == [
            len(model.active(depth)) for depth in range(len(self.nodes))
        ]

    def teardown(self):
        if hasattr(self, "model"):
            self.compare()


def test_random_trees_behave_like_a_dictionary():
    # Shrinking would compile every smaller tree that it tried.
    options = settings(max_examples=settings().max_examples // 2, phases=[Phase.generate])
    run_state_machine_as_test(Trees, settings=options)
