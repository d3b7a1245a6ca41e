"""Gradients of sparse fields."""

import pytest

import sparsefield as sf


@pytest.mark.parametrize("kind", ["pointer", "bitmasked", "hash"])
def test_the_adjoint_visits_the_cells_that_the_loop_did_and_activates_none(loss, kind):
    x = sf.field(float, needs_grad=True)
    node = getattr(sf.root, kind)(sf.i, 64)
    node.dense(sf.i, 2).place(x, offset=-8)
    x[-8] = 3

    @sf.kernel
    def run():
        for i in x:
            loss[None] += x[i] ** 2 + x[i] + x[100]

    with sf.ad.Tape(loss):
        run()
        x[50] = 1
    indices, values = x.grad.to_sparse()
    assert (indices.ravel().tolist(), values.tolist()) == ([-8, -7, 50, 51], [7, 1, 0, 0])
    assert x.grad.snode.tree is x.snode.tree


def test_deactivating_an_input_is_an_error(loss):
    x = sf.field(float)
    node = sf.root.pointer(sf.i, 4)
    node.place(x, x.grad)

    @sf.kernel
    def run():
        for i in x:
            loss[None] += x[i] ** 2

    @sf.kernel
    def drop():
        sf.deactivate(node, 1)

    for deactivate in (node.deactivate_all, drop, lambda: sf.deactivate(node, 1)):
        x[1] = 3
        with pytest.raises(sf.ad.GradientError, match="deactivated"), sf.ad.Tape(loss):
            run()
            deactivate()
        x[1] = 3
        run()
        deactivate()
        with pytest.raises(sf.ad.GradientError, match="deactivated"):
            run.grad()
    with sf.ad.Tape(loss):
        node.deactivate_all()
        x[2] = 4
        run()
    assert x.grad[2] == 8


def test_lists_carry_gradients_and_lists_of_indices_may_be_rebuilt(loss, vector):
    x, squares, chosen = vector(1, 2, 3), sf.field(float), sf.field(int)
    sf.root.dynamic(sf.i, 8).place(squares)
    sf.root.dynamic(sf.i, 8).place(chosen)
    sf.root.lazy_grad()
    sf.root.lazy_dual()

    @sf.kernel
    def choose(least: float):
        chosen.deactivate()
        for i in x:
            if x[i] > least:
                chosen.append(i)
        for k in chosen:
            squares.append(x[chosen[k]] ** 2)

    @sf.kernel
    def measure():
        for k in range(squares.length()):
            loss[None] += squares[k]

    def run():
        choose(1.5)
        choose(2.5)
        measure()

    with sf.ad.Tape(loss):
        run()
    assert x.grad.to_numpy().tolist() == [0, 4, 12]
    squares.deactivate()
    with sf.ad.FwdMode(loss, x, [1, 10, 100]):
        run()
    assert loss.dual[None] == 1240


def test_a_gradient_can_be_placed_by_hand_or_late():
    x, y = sf.field(float, needs_grad=True), sf.Vector.field(2, float, 3)
    sf.root.dense(sf.i, 3).place(x)
    node = sf.root.dense(sf.i, 3)
    node.place(x.grad)
    y[0] = 1, 2
    sf.root.lazy_grad()
    assert x.grad.parent().declaration is node.declaration
    assert y.grad.to_numpy().tolist() == [[0, 0]] * 3
    assert y.get_scalar_field(1).grad.components == y.grad.components[1:]
    assert sf.field(int, 2).grad is None


@pytest.mark.parametrize("kind", ["pointer", "bitmasked", "hash"])
@pytest.mark.parametrize("when", ["before", "after", "in the kernel", "checkpointed"])
def test_a_grid_that_is_cleared_at_each_step(loss, vector, slopes, kind, when):
    x, grid = vector(0.2, 1.1, 2.3), sf.field(float, needs_grad=True)
    blocks = getattr(sf.root, kind)(sf.i, 8)
    blocks.dense(sf.i, 2).place(grid)

    @sf.kernel
    def transfer():
        for p in x:
            grid[int(x[p])] += sf.sin(x[p])
        for i in grid:
            grid[i] *= grid[i]
        for p in x:
            x[p] += 1 + grid[int(x[p])] * grid[int(x[p]) + 1]
            loss[None] += x[p] ** 2
        if sf.static(when == "in the kernel"):
            for block in blocks:
                sf.deactivate(blocks, block)

    def step(t):
        if when in ("before", "checkpointed"):
            blocks.deactivate_all()
        transfer()
        if when == "after":
            blocks.deactivate_all()

    def run():
        sf.ad.checkpointed(step, 4) if when == "checkpointed" else [step(t) for t in range(4)]

    expected, cells = slopes(run, x), [part.tolist() for part in grid.to_sparse()]
    with sf.ad.Tape(loss):
        run()
    assert x.grad.to_numpy() == pytest.approx(expected, rel=1e-6)
    assert grid.to_sparse()[0].tolist() == cells[0] and grid.to_sparse()[1] == pytest.approx(
        cells[1], abs=1e-3
    )
