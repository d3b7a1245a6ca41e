"""Tensors on a tape, and `torch_op`."""

import pytest

import sparsefield as sf

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.cpu_only


@sf.kernel
def multiply(out: sf.types.ndarray(), a: sf.types.ndarray(), b: sf.types.ndarray()):
    for i in a:
        out[i] = a[i] * b[i]


@sf.kernel
def add_up(total: sf.template(), a: sf.types.ndarray()):
    for i in a:
        total[None] += a[i]


def numbers(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return (1 + torch.rand(shape, dtype=torch.float64, generator=generator)).requires_grad_()


def test_views_share_their_bases_gradient_and_detached_tensors_have_none(loss):
    w, states = numbers(3), torch.zeros(2, 3, requires_grad=True)
    for _ in range(2):
        w.grad = None
        with sf.ad.Tape(loss):
            multiply(states[1], w, w.detach())
            add_up(loss, states[1])
            add_up(loss, w[:1].expand(4))
        assert torch.allclose(w.grad, w + torch.tensor([4, 0, 0]))


def test_torch_may_seed_a_tape_but_its_graph_does_not_pass_through_kernels(loss):
    w, out = numbers(3), torch.zeros(3, dtype=torch.float64, requires_grad=True)
    with sf.ad.Tape():
        multiply(out, w, w)
        (3 * out).sum().backward()
    assert torch.allclose(w.grad, 6 * w)
    with pytest.raises(sf.ad.GradientError, match="torch_op"), sf.ad.Tape(loss):
        multiply(out, w, w)
        add_up(loss, 3 * out)


def test_a_call_gives_a_gradient_to_seed_and_that_of_a_sum_will_do():
    w, out = numbers(3), torch.zeros(3, dtype=torch.float64, requires_grad=True)
    multiply(out, w, w)
    assert not out.grad.any()
    out.grad = torch.ones((), dtype=torch.float64).expand(3)
    multiply.grad(out, w, w)
    assert torch.allclose(w.grad, 2 * w)


def test_torch_learns_of_a_write_on_a_tape(loss):
    w, state = numbers(3), torch.ones(3, dtype=torch.float64)
    total = (w * state).sum()
    with sf.ad.Tape(loss):
        multiply(state, state, state)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        total.backward()


def test_an_operation_of_kernels_fields_and_torch():
    scratch, grid = sf.field(float, 3, needs_grad=True), sf.field(float, needs_grad=True)
    blocks = sf.root.pointer(sf.i, 8)
    blocks.place(grid)

    @sf.kernel
    def spread(shift: int):
        for i in scratch:
            grid[i + shift] += sf.sin(scratch[i])
        for i in scratch:
            scratch[i] *= grid[i + shift] + grid[i + shift + 1]

    @sf.ad.torch_op
    def operation(a, b, *, shift):
        out = torch.empty_like(a)
        multiply(out, a, b.sqrt())
        scratch.from_torch(out)
        blocks.deactivate_all()
        spread(shift)
        out[0] += b.sum()
        return {"out": out, "state": scratch.to_torch() * a, "shift": shift}

    def twice(a, b):
        first = operation(a[:, 1], 2 * b, shift=0)
        second = operation(first["state"], b[:1].expand(3), shift=first["shift"] + 3)
        return first["out"] + second["state"], second["out"]

    assert torch.autograd.gradcheck(twice, (numbers(3, 2), numbers(3)))
    with torch.no_grad():
        assert not twice(numbers(3, 2), numbers(3))[0].requires_grad


@pytest.mark.parametrize("method", ["direct", "cg"])
def test_an_operation_that_assembles_and_solves(method):
    builder, solver = sf.linalg.SparseMatrixBuilder(3, 3), sf.linalg.SparseSolver()

    @sf.kernel
    def fill(A: sf.types.sparse_matrix_builder(), k: sf.types.ndarray()):
        for i in range(2):
            A.add_block(i, i, k[i] * sf.Matrix([[1, -1], [-1, 1]]))

    @sf.ad.torch_op
    def solve(k, b):
        fill(builder, k)
        builder.add_triplets(range(3), range(3), k)
        A = builder.build()
        solver.compute(A)
        x = solver.solve(b) if method == "direct" else sf.linalg.cg(A, b, rtol=1e-14).x
        assert isinstance(x, torch.Tensor)
        return A @ (x * x)

    assert torch.autograd.gradcheck(lambda k, b: solve(k * k, solve(k, b)), (numbers(3), numbers(3) - 3))
    assert solve(numbers(3).detach(), numbers(3).detach()).shape == (3,)


def test_an_operation_refuses_what_would_lose_a_gradient():
    weights, bare = numbers(3), sf.field(float, 3, name="bare")

    def through_a_bare_field(a):
        bare.from_torch(a)
        return bare.to_torch()

    for function, message in (
        (lambda a: a * weights, "argument of the torch_op"),
        (lambda a: multiply(a, a, a) or a, "in place"),
        (through_a_bare_field, "`bare`"),
    ):
        with pytest.raises(sf.ad.GradientError, match=message):
            sf.ad.torch_op(function)(numbers(3) + 0).sum().backward()
