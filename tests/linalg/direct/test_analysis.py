"""Orderings, the symbolic factorization, and the reuse of both."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsefield as sf
from sparsefield.linalg.csr import storage
from sparsefield.linalg.direct import recent_patterns, symbolic
from sparsefield.linalg.direct.elimination_tree import elimination_tree
from sparsefield.linalg.ordering.amd import amd
from sparsefield.linalg.ordering.graph import lower_graph

pytestmark = pytest.mark.cpu_only


def tree_of(matrix):
    graph = lower_graph(storage.from_scipy(matrix))
    order = amd(graph)
    np.testing.assert_array_equal(np.sort(order), np.arange(matrix.shape[0]))
    return elimination_tree(graph, order)


def test_parents_and_counts_match_dense_elimination(rng):
    for _ in range(60):
        n = int(rng.integers(1, 150))
        pattern = np.tril(rng.random((n, n)) < 10 ** rng.uniform(-2.5, -0.3))
        tree = tree_of(sp.csr_array(pattern.astype(float)))
        filled = (pattern | pattern.T)[tree.order][:, tree.order]
        for j in range(n):
            below = j + 1 + np.flatnonzero(filled[j + 1 :, j])
            filled[np.ix_(below, below)] = True
            assert (tree.parent[j], tree.counts[j]) == (below[0] if len(below) else n, len(below) + 1)


def test_a_tree_is_ordered_without_fill(rng):
    n = 5000
    parents = rng.integers(0, np.arange(1, n))
    assert (
        tree_of(sp.coo_array((np.ones(n - 1), (np.arange(1, n), parents)), (n, n))).counts.sum() == 2 * n - 1
    )


def test_a_hub_goes_last(systems):
    matrix = systems.poisson(2000).tolil()
    matrix[:, 0] = 1
    assert tree_of(matrix).order[-1] == 0


@pytest.mark.parametrize("name", ["2D", "3D", "elasticity", "graph"])
def test_fill_is_as_low_as_that_of_superlus_minimum_degree(systems, name):
    matrix = {
        "2D": lambda: systems.poisson(70, 70),
        "3D": lambda: systems.poisson(14, 14, 14),
        "elasticity": lambda: systems.elasticity(8),
        "graph": lambda: systems.graph(1500),
    }[name]()
    theirs = sp.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).L.nnz
    assert tree_of(matrix).counts.sum() < 1.2 * theirs


@pytest.fixture
def analyses(monkeypatch):
    """The sizes of the matrices that get analysed."""
    sizes = []
    recent_patterns.forget()
    monkeypatch.setattr(
        recent_patterns, "analyse", lambda a, o: sizes.append(a.shape[0]) or symbolic.analyse(a, o)
    )
    return sizes


def solves(matrix, solver=None):
    solver = solver or sf.linalg.SparseSolver()
    solver.compute(matrix)
    return np.allclose(matrix @ solver.solve(np.ones(matrix.shape[0])), 1)


def test_a_new_solver_reuses_the_analysis_of_a_recent_pattern(systems, analyses):
    for scale in (1, 2, 3):
        assert solves(scale * systems.poisson(30, 30)) and solves(scale * systems.poisson(30, 31))
    assert analyses == [900, 930]


def test_a_changed_pattern_is_analysed_again(systems, analyses):
    first, solver = systems.poisson(20, 45), sf.linalg.SparseSolver()
    second = systems.poisson(45, 20)
    solver.analyze_pattern(first)
    assert solves(second, solver)
    # The same arrays, edited in place.
    second.indptr[:], second.indices[:], second.data[:] = first.indptr, first.indices, first.data
    assert solves(second, solver)
    assert analyses == [900, 900]


def test_remembered_analyses_are_bounded_but_a_solver_keeps_its_own(systems, analyses, monkeypatch):
    monkeypatch.setattr(recent_patterns, "MAX_BYTES", 1000)
    matrix, solver = systems.poisson(30, 30), sf.linalg.SparseSolver()
    assert solves(matrix, solver) and solves(matrix, solver) and solves(matrix)
    assert analyses == [900, 900]


def test_a_factor_too_large_for_memory_is_refused_after_analysis(systems, monkeypatch):
    monkeypatch.setattr(symbolic, "physical_memory", lambda: 10**6)
    with pytest.raises(MemoryError, match=r"needs 0\.00\d+ GB.*sf\.linalg\.cg"):
        sf.linalg.SparseSolver().analyze_pattern(systems.poisson(101, 103))
