"""The adjoints of assembly, of matrix arithmetic and of solves.

A matrix's gradient has its pattern. For x = A⁻¹b, with Aᵀλ = x̄, b̄ gains λ and Ā gains −λxᵀ. A triplet's
gradient is that of the entry that it was added to. Each rule runs its function and records a step.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsefield.ad.operands import (
    Entries,
    accumulate,
    follow,
    gradient,
    has_gradient,
    on_host,
    require_ndarray,
)
from sparsefield.ad.recorder import Recorder
from sparsefield.ad.transform.activity import GradientError
from sparsefield.fields.ndarray import Ndarray
from sparsefield.linalg import systems
from sparsefield.linalg.csr.storage import move
from sparsefield.linalg.matrix import SparseMatrix, is_sparse
from sparsefield.tracing.buffers import buffer_of

Run = Callable[[], Any]
# For each operation on matrices a and b (or a number b) with gradient g: what a and b gain.
_ARITHMETIC: dict[str, tuple[Any, ...]] = {
    "add": (lambda g, a, b: g, lambda g, a, b: g),
    "sub": (lambda g, a, b: g, lambda g, a, b: -g),
    "mul": (lambda g, a, b: g * b, lambda g, a, b: g * a),
    "matmul": (lambda g, a, b: g @ b.T, lambda g, a, b: a.T @ g),
    "div": (lambda g, a, b: g / b,),
    "neg": (lambda g, a, b: -g,),
    "copy": (lambda g, a, b: g,),
    "transpose": (lambda g, a, b: g.T,),
}


def follow_argument(tape: Recorder, given: Any) -> None:
    """A kernel may add into a matrix's entries, so they have a gradient."""
    if isinstance(given, SparseMatrix):
        follow(tape, given)


def _build(tape: Recorder, run: Run, builder: Any) -> Any:
    matrix, assembly = run(), tape.assemblies.pop(builder.address)
    follow(tape, matrix)
    entries, on_device = Entries(tape, matrix), builder.on_device

    def publish() -> None:
        """Lay the gradient out for `records.matrix_entry`. The assembly keeps the arrays alive."""
        found = entries.as_matrix()
        arrays = [found.indptr.astype(np.int64), found.indices.astype(np.int64), found.data.astype(float)]
        arrays = [move(array, on_device) for array in arrays]
        header = move(np.array([found.shape[0], *[buffer_of(a, "it").address for a in arrays]]), on_device)
        assembly[:] = buffer_of(header, "it").address, header, arrays

    tape.history.steps.append(publish)
    return matrix


def _arithmetic(tape: Recorder, run: Run, name: str, a: Any, b: Any = None) -> Any:
    result = run()
    if result is NotImplemented:
        return result
    follow(tape, result)
    operands = [Entries(tape, x) for x in (a, b) if is_sparse(x)]
    made, values = Entries(tape, result), [operands[0].values, operands[1].values if operands[1:] else b]

    def undo() -> None:
        for operand, rule in zip(operands, _ARITHMETIC[name], strict=False):
            if operand.gradient is not None:
                operand.add(rule(made.as_matrix(), *values))

    tape.history.steps.append(undo)
    return result


def _product(tape: Recorder, run: Run, A: Any, x: Any) -> Any:
    require_ndarray(x, "the right operand of @")
    result, entries, values, target = run(), Entries(tape, A), on_host(x), gradient(tape, x)
    source = follow(tape, result)

    def undo() -> None:
        change = on_host(source)
        accumulate(target, entries.values.T @ change)
        entries.add_outer(change, values)

    tape.history.steps.append(undo)
    return result


def _solved(tape: Recorder, entries: Entries | None, b: Any, x: Any, back: Any, is_mirrored: bool) -> None:
    """Record that x solves A x = b. `back` solves with the transpose."""
    values, target, source = on_host(x), gradient(tape, b), follow(tape, x)

    def undo() -> None:
        if values.size and (change := on_host(source)).any():
            multipliers = on_host(back(change))
            accumulate(target, multipliers)
            if entries is not None:
                entries.add_outer(-multipliers, values, is_mirrored)

    tape.history.steps.append(undo)


def _factorize(tape: Recorder, run: Run, solver: Any, sparse_matrix: Any) -> None:
    tape.solvers.pop(id(solver), None)
    run()
    if has_gradient(tape, sparse_matrix):
        tape.solvers[id(solver)] = solver, Entries(tape, sparse_matrix)


def _solve(tape: Recorder, run: Run, solver: Any, b: Any) -> Any:
    require_ndarray(b, "b")
    x, transposed, on_device = run(), solver._transposed(), solver._form()[2]
    entries = tape.solvers.get(id(solver), (None, None))[1]
    _solved(tape, entries, b, x, lambda g: transposed(move(g, on_device)), solver.solver_type != "LU")
    return x


def _matrix_of(tape: Recorder, A: Any) -> Entries:
    if not is_sparse(A):
        raise GradientError("a tape can follow an iterative solve only where A is a sparse matrix")
    return Entries(tape, A)


def _krylov(tape: Recorder, run: Run, method: Any, A: Any, b: Any, **options: Any) -> Any:
    """The second solve has the same tolerance. A preconditioner that is an object cannot be transposed."""
    entries = _matrix_of(tape, A)
    require_ndarray(b, "b")
    result, options = run(), options | {"x0": None, "callback": None}
    if method.__name__ not in ("cg", "minres") and not isinstance(options.get("M"), str | None):
        options["M"] = "ilu"

    def back(change: np.ndarray) -> Any:
        return method(SparseMatrix.from_scipy(entries.values.T), change, **options).x

    _solved(tape, entries, b, result.x, back, False)
    return result


def _sparse_cg(tape: Recorder, run: Run, solver: Any) -> Any:
    entries = _matrix_of(tape, solver.matrix)
    require_ndarray(solver.b, "b")
    result, options = run(), (None, solver.max_iter, solver.atol)

    def back(change: np.ndarray) -> Any:
        return type(solver)(SparseMatrix.from_scipy(entries.values), change, *options).solve()[0]

    _solved(tape, entries, solver.b, result[0], back, False)
    return result


def _dirichlet(tape: Recorder, run: Run, A: Any, b: Any, fixed: Any, values: Any = 0.0) -> Any:
    require_ndarray(b, "b")
    (matrix, right), given = run(), Entries(tape, A)
    follow(tape, matrix)
    made, source, targets = (
        Entries(tape, matrix),
        follow(tape, right),
        (gradient(tape, b), gradient(tape, values)),
    )
    count = given.values.shape[0]
    indices, is_free = systems._indices(fixed, count), np.ones(count, bool)
    is_free[indices] = False
    known = systems._known(indices, values, on_host(right)).reshape(count, -1)

    def undo() -> None:
        change, kept = on_host(source).reshape(count, -1), made.as_matrix()
        free, rows, columns = change * is_free[:, None], made.rows, kept.indices
        # A fixed row keeps its diagonal entry, unless that was 0, and its right side is that times the value.
        is_pivot = (rows == columns) & ~is_free[rows] & (given.values.diagonal()[rows] != 0)
        kept.data = kept.data * (is_pivot | is_free[rows] & is_free[columns])
        kept.data += is_pivot * (change * known).sum(axis=1)[rows]
        given.add(kept)
        given.add_outer(-free, known)
        accumulate(targets[0], free)
        if targets[1] is not None:
            each = made.values.diagonal()[:, None] * change - given.values.T @ free
            each = each[indices] / np.bincount(indices % count, minlength=count)[indices, None]
            accumulate(targets[1], each.reshape(targets[1].size, -1).sum(axis=1))

    tape.history.steps.append(undo)
    return matrix, right


def _fill(tape: Recorder, run: Run, matrix: Any, value: Any) -> None:
    run()
    found = gradient(tape, matrix)
    tape.history.steps.append(lambda: found.fill(0))


def _copy_array(tape: Recorder, run: Run, array: Ndarray, other: Ndarray) -> None:
    run()
    source, target = gradient(tape, array), gradient(tape, other)

    def undo() -> None:
        change = source.copy()
        source.fill(0)
        if target is not None:
            target[...] += change

    if source is not None:
        tape.history.steps.append(undo)


def _scatter(tape: Recorder, run: Run, unknowns: Any, vector: Any, field: Any) -> None:
    run()
    target = gradient(tape, vector)

    def undo() -> None:
        change = unknowns.gather(field.grad)
        unknowns.scatter(np.zeros_like(change), field.grad)
        accumulate(target, change)

    if has_gradient(tape, field):
        tape.trees.add(field.snode.tree.serial)
        tape.history.steps.append(undo)


_RULES: dict[str, Callable[..., Any]] = {
    "factorize": _factorize,
    "solve": _solve,
    "sparse_cg": _sparse_cg,
    "dirichlet": _dirichlet,
    "fill": _fill,
    "copy_array": _copy_array,
    "scatter": _scatter,
}


def record(tape: Recorder, name: str, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    def run() -> Any:
        with tape.paused():
            return function(*arguments, **keywords)

    first: Any = arguments[0] if arguments else None
    name = "scatter" if function.__name__ == "scatter" else name
    if name == "build":
        return _build(tape, run, first) if first.address in tape.assemblies else run()
    given = [first.matrix, first.b] if name == "sparse_cg" else [*arguments, *keywords.values()]
    if name == "become" or not has_gradient(tape, given):
        return run()
    if name == "matmul" and not is_sparse(given[1]):
        return _product(tape, run, *given)
    if name in _ARITHMETIC:
        return _arithmetic(tape, run, name, *given)
    if name == "krylov":
        return _krylov(
            tape, run, function, **inspect.signature(function).bind(*arguments, **keywords).arguments
        )
    if name in _RULES:
        return _RULES[name](tape, run, *arguments, **keywords)
    raise GradientError(
        f"{function.__qualname__} has no derivative, and here it takes something that has a gradient; "
        "do the same in a kernel, or call it inside an sf.ad.no_grad function"
    )
