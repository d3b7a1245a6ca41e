"""Each public function and method is called on a tape, and gives the right derivative or `GradientError`.

A new name fails here until it is given a case, or is listed as one that touches no storage.
"""

import copy
import inspect
import math
import pickle
import traceback
from importlib.util import find_spec

import numba
import numpy as np
import pytest
from random_tapes import Scene
from taped_world import N, World

import sparsefield as sf
from sparsefield import algorithms, linalg


def unknowns(w):
    return linalg.Unknowns(w.s)


@sf.kernel
def _double(u: sf.template(), out: sf.template()):
    for i in u:
        out[i] = 2 * u[i]


DOUBLING = linalg.LinearOperator(_double)


@numba.njit
def largest(a):
    return max(a[0], a[1])


@numba.njit
def square(a, b):
    for i in range(N):
        b[i] = a[i] * a[i]


def factorized(w, method):
    solver, A = linalg.SparseSolver(), w.matrix()
    solver.analyze_pattern(A)
    getattr(solver, method)(A)
    A.fill(1)
    return solver.info() and solver.solve(w.a)


def changed(A, change):
    change(A)
    return A


def filled(w):
    w.assemble(w.builder, 1)
    return w.builder


def iterating(method, upper):
    return lambda w: [method(w.matrix(upper), b, rtol=1e-13) for b in (w.a, w.y, w.z.to_numpy())]


def through_numpy(w):
    values = np.concatenate([w.y.to_numpy(), w.v.to_numpy().T.ravel()])
    values[::2] *= np.sqrt(values[1::2])
    values[[0, 5]] = w.z[0], 2.0
    table = np.where(values > 1, values, np.exp(values)).reshape(3, N)
    return table.sum(0), table.mean(), table.max(1), table @ table.T, np.clip(values, 0.7, 1.5), table[1, 2]


# These must give the derivative.
FOLLOWED = {
    "Field.__getitem__": lambda w: (w.y[1], w.v[2], w.p[0].mass, w.s[1], w.s[7], w.l[1], w.v[1].norm()),
    "Field.__setitem__": lambda w: [
        w.y.__setitem__(0, w.z[1] ** 2 / w.z[2]),
        w.v.__setitem__(1, w.v[0] * w.y[2]),
        w.p.__setitem__(2, {"mass": max(w.y[0], 0.0), "tag": 1}),
        w.s.__setitem__(3, 1 - w.y[1]),
    ],
    "Field.__deepcopy__": lambda w: copy.deepcopy(w.y),
    "Field.append": lambda w: w.l.append(w.y[1]),
    "Field.copy_from": lambda w: w.y.copy_from(w.z),
    "Field.deactivate": lambda w: (w.measure_fields(), w.l.deactivate(), w.l.append(w.z[0])),
    "Field.fill": lambda w: (w.y.fill(w.z[1]), w.z.fill(2), w.v.fill([w.y[0], 1]), w.s.fill(w.a[0])),
    "Field.from_numpy": lambda w: [
        w.y.from_numpy(w.z.to_numpy()[::-1]),
        w.z.from_numpy([w.a[0], 1, 2, w.a[1]]),
        w.p.from_numpy({"mass": w.b.to_numpy(), "tag": np.arange(N)}),
        w.s.from_numpy(w.v.to_numpy().ravel()),
    ],
    "Field.from_sparse": lambda w: w.s.from_sparse([[7], [1], [7], [2]], w.y.to_numpy()),
    "Field.get_member_field StructField.get_member_field": lambda w: w.p.get_member_field("mass"),
    "MatrixField.get_scalar_field": lambda w: w.v.get_scalar_field(1).fill(w.y[0]),
    "Field.to_numpy": lambda w: (w.v.to_numpy(), w.s.to_numpy(), w.p.to_numpy(), through_numpy(w)),
    "Field.to_sparse": lambda w: (w.s.to_sparse(), w.l.to_sparse(), w.v.to_sparse()),
    "Ndarray.__getitem__": lambda w: (w.a[1], w.b[2]),
    "Ndarray.__setitem__": lambda w: (w.a.__setitem__(0, w.y[1]), w.b.__setitem__(1, 3.0)),
    "Ndarray.__deepcopy__": lambda w: copy.deepcopy(w.a),
    "Ndarray.copy_from": lambda w: w.a.copy_from(w.b),
    "Ndarray.fill": lambda w: (w.a.fill(w.y[0]), w.b.fill(1)),
    "Ndarray.from_numpy": lambda w: w.b.from_numpy(w.y.to_numpy()),
    "Ndarray.to_numpy": lambda w: w.a.to_numpy(),
    "SNode.deactivate_all": lambda w: (w.measure_fields(), w.blocks.deactivate_all()),
    "SNode.dilate": lambda w: (w.measure_fields(), w.blocks.dilate(), w.l.parent().dilate(2)),
    "sf.sample": lambda w: (sf.sample(w.y, 1.25), sf.sample(w.s, w.y[0]), sf.sample(w.v, 0.5)),
    "sf.deactivate_all_snodes": lambda w: (w.measure_fields(), sf.deactivate_all_snodes()),
    "sf.activate": lambda w: sf.activate(w.blocks, 3),
    "sf.deactivate": lambda w: (w.measure_fields(), sf.deactivate(w.blocks, 0), w.s.__setitem__(1, w.y[0])),
    "sf.append": lambda w: sf.append(w.l.parent(), [], w.y[2]),
    "sf.jit sf.kernel": lambda w: w.matrix(w.y[0]),
    "sf.njit": lambda w: largest(w.y) > 0,
    "algorithms.parallel_sort": lambda w: (algorithms.parallel_sort(w.y, w.a), algorithms.parallel_sort(w.l)),
    "PrefixSumExecutor.run": lambda w: [algorithms.PrefixSumExecutor(3).run(u) for u in (w.y, w.a, w.s)],
    "SparseMatrixBuilder.build": lambda w: w.matrix(0.5),
    "SparseMatrixBuilder.clear": lambda w: (filled(w).clear(), w.matrix()),
    "SparseMatrixBuilder.add_triplets": lambda w: [
        w.builder.add_triplets(np.arange(N), 1, w.a),
        w.builder.add_triplets([0, 0, 3], [2, 2, 3], w.y[1]),
        w.matrix(),
    ],
    "SparseMatrix.__add__ SparseMatrix.__sub__": lambda w: w.matrix() + w.matrix(0.5).T - w.matrix(2),
    "SparseMatrix.__iadd__": lambda w: w.matrix().__iadd__(w.matrix(0.5)),
    "SparseMatrix.__mul__": lambda w: (w.matrix() * w.matrix(0.5), w.y[0] * w.matrix()),
    "SparseMatrix.__truediv__": lambda w: w.matrix() / w.y[0],
    "SparseMatrix.__neg__ SparseMatrix.__abs__": lambda w: abs(w.matrix()) + -w.matrix(0.5),
    "SparseMatrix.__matmul__": lambda w: [w.matrix(0.5) @ u for u in (w.a, w.y, w.v.to_numpy(), w.matrix())],
    "SparseMatrix.__getitem__": lambda w: (w.matrix()[1, 0], w.matrix()[0, 3], w.matrix()[1:, :2]),
    "SparseMatrix.__setitem__": lambda w: [
        changed(w.matrix(), lambda A: A.__setitem__(at, w.y[0])) for at in ((1, 1), (3, 0))
    ],
    "SparseMatrix.copy SparseMatrix.__deepcopy__": lambda w: copy.deepcopy(w.matrix().copy()),
    "SparseMatrix.astype": lambda w: w.matrix().astype(sf.f64),
    "SparseMatrix.transpose": lambda w: w.matrix(0.5).transpose(),
    "SparseMatrix.diagonal": lambda w: w.matrix().diagonal(),
    "SparseMatrix.dot SparseMatrix.matvec": lambda w: w.matrix().dot(w.matrix().matvec(w.a)),
    "SparseMatrix.rmatvec": lambda w: w.matrix(0.5).rmatvec(w.a),
    "SparseMatrix.fill": lambda w: changed(w.matrix(), lambda A: A.fill(w.y[0])),
    "SparseMatrix.sum": lambda w: [w.matrix(0.5).sum(axis) for axis in (None, 0, 1)],
    "SparseMatrix.to_numpy SparseMatrix.toarray SparseMatrix.todense": lambda w: w.matrix().todense(),
    "SparseSolver.compute SparseSolver.analyze_pattern SparseSolver.info": lambda w: factorized(w, "compute"),
    "SparseSolver.factorize": lambda w: factorized(w, "factorize"),
    "SparseSolver.solve": lambda w: (
        w.solver("LLT", 0).solve(w.y),
        w.solver("LU", 0.3).solve(w.v.to_numpy()),
    ),
    "SparseSolver.matvec": lambda w: w.solver().matvec(w.a),
    "SparseCG.solve": lambda w: linalg.SparseCG(w.matrix(0), w.a, w.b, atol=1e-13).solve(),
    "linalg.cg": iterating(linalg.cg, 0),
    "linalg.minres": iterating(linalg.minres, 1),
    "linalg.bicgstab": iterating(linalg.bicgstab, 0.3),
    "linalg.gmres": iterating(linalg.gmres, 0.3),
    "linalg.ichol linalg.ilu linalg.amg": lambda w: [
        linalg.bicgstab(w.matrix(), w.a, M=make(w.matrix()), rtol=1e-13)
        for make in (linalg.ichol, linalg.ilu, linalg.amg)
    ],
    "linalg.dirichlet": lambda w: [
        linalg.dirichlet(w.matrix(0.5), w.a, [0, 2], w.y.to_numpy()[:2]),
        linalg.dirichlet(w.matrix(0), w.y, [1], w.z[0]),
    ],
    "LinearOperator.matvec": lambda w: DOUBLING.matvec(w.y, w.z),
    "Unknowns.gather": lambda w: unknowns(w).gather(w.s),
    "Unknowns.scatter": lambda w: unknowns(w).scatter(w.a, w.s),
}
if find_spec("torch"):
    FOLLOWED["Field.to_torch Field.from_torch"] = lambda w: w.y.from_torch(w.z.to_torch().exp())

# These must raise.
REFUSED = {
    "Field.__array__": lambda w: np.asarray(w.y).__imul__(3) is None,
    "Field.__dlpack__": lambda w: w.z.from_numpy(2 * np.from_dlpack(w.y)),
    "Field.__reduce__": lambda w: pickle.loads(pickle.dumps(w.y)),
    "Field.__getitem__": lambda w: w.z.__setitem__(0, math.sin(w.y[0])),
    "Field.to_numpy": lambda w: np.fft.fft(w.y.to_numpy()).real + np.median(w.y.to_numpy()),
    "Ndarray.__array__": lambda w: np.asarray(w.a).__iadd__(1) is None,
    "Ndarray.__dlpack__": lambda w: w.z.from_numpy(2 * np.from_dlpack(w.a)),
    "sf.njit": lambda w: square(w.y, w.z),
    "sf.restore": lambda w: sf.restore("never opened", y=w.y),
    "SparseMatrix.__reduce__": lambda w: pickle.dumps(w.matrix()),
    "SparseMatrix.__rmatmul__": lambda w: np.ones(N) @ w.matrix(),
    "SparseMatrix.build_from_ndarray": lambda w: w.matrix().build_from_ndarray(np.zeros(3)),
    "SparseMatrix.from_scipy": lambda w: linalg.SparseMatrix.from_scipy(2 * w.matrix().to_scipy()),
    "SparseMatrixBuilder.build_petsc": lambda w: filled(w).build_petsc(),
    "SparseSolver.rmatvec": lambda w: w.solver().rmatvec(np.ones(N)),
    "Preconditioner.matvec": lambda w: linalg.ilu(w.matrix()).matvec(w.a),
    "linalg.bmat": lambda w: linalg.bmat([[w.matrix()]]),
    "linalg.eigsh": lambda w: linalg.eigsh(w.matrix(), 1),
    "linalg.cg": lambda w: linalg.cg(DOUBLING, w.y),
    "linalg.MatrixFreeCG": lambda w: linalg.MatrixFreeCG(DOUBLING, w.y, w.z),
    "linalg.MatrixFreeBICGSTAB": lambda w: linalg.MatrixFreeBICGSTAB(DOUBLING, w.y, w.z),
    "tools.isosurface": lambda w: sf.tools.isosurface(
        sf.field(float, (2, 2, 2), needs_grad=True, needs_dual=True)
    ),
    "SparseCG.solve": lambda w: linalg.SparseCG(w.matrix(), w.a, max_iter=1).solve(),
} | {
    f"SparseMatrix.{name}": lambda w, name=name: getattr(w.matrix(), name)()
    for name in "to_scipy tocsr tocsc tocoo tolil todok todia tobsr".split()
}

# These show or count what storage holds. They must work, and leave the derivative as it is.
SHOWN = {
    "Field.__str__": lambda w, path: (str(w.y), repr(w.y[0]), f"{w.y[0]:.2f} %g" % w.z[1], str(w.v[0])),
    "Field.length Field.lengths sf.length": lambda w, path: (w.l.length(), w.l.lengths(), sf.length(w.l, [])),
    "sf.is_active SNode.stats sparse.usage": lambda w, path: (
        sf.is_active(w.blocks, 0),
        w.blocks.stats(),
        sf.sparse.usage(w.s),
    ),
    "SparseMatrix.mmwrite": lambda w, path: (
        w.matrix().mmwrite(path / "A.mtx"),
        str(w.matrix()),
        w.matrix().nnz,
    ),
    "SparseMatrixBuilder.print_triplets": lambda w, path: (filled(w).print_triplets(), w.builder.clear()),
    "sf.save": lambda w, path: sf.save(path / "all.npz", y=w.y, s=w.s, l=w.l, a=w.a, A=w.matrix(), z=w.z[0]),
    "tools.write_vtk": lambda w, path: sf.tools.write_vtk(w.s, path / "s.vtu"),
    "tools.write_vtk_particles": lambda w, path: sf.tools.write_vtk_particles(w.v, path / "v.vtu", mass=w.y),
    "tools.imwrite tools.imresize": lambda w, path: sf.tools.imwrite(
        sf.tools.imresize(w.v.to_numpy() / 4, 8), str(path / "v.png")
    ),
}

# All of these only draw or save what they are given, through the functions above.
DRAWING = "GUI ui plot PLYWriter VideoManager VTKSeries Camera Canvas Gui Scene Window tools".split()
# These are functions of values, or are only for kernels, whose derivatives other tests cover.
OF_VALUES = "ArgPack ArrayAnnotation ndrange Matrix Vector Struct math types profiler".split()
NO_STORAGE = """
    ad.checkpointed ad.clear_all_gradients ad.grad_for ad.grad_replaced ad.no_grad ad.stop_grad ad.torch_op
    ad.gradient ad.hessian Tape.grad Tape.insert Field.like Field.parent FieldsBuilder.destroy
    FieldsBuilder.finalize SNode.bitmasked SNode.dense SNode.dynamic SNode.hash SNode.lazy_dual
    SNode.lazy_grad SNode.parent SNode.place SNode.pointer sparse.grid linalg.mmread SparseMatrix.from_petsc
    sf.argpack sf.axes sf.data_oriented sf.dataclass sf.field sf.func sf.pyfunc sf.real_func sf.init sf.reset
    sf.sync sf.ndarray sf.hex_to_rgb sf.rgb_to_hex sf.is_extension_supported sf.is_logging_effective
    sf.set_logging_level sf.rescale_index sf.stop_grad sf.get_addr sf.no_activate
""".split()
# These need a library that may be missing, and share the rule of `to_scipy` or of `to_numpy`.
ALIKE = "SparseMatrix.to_cupy SparseMatrix.to_petsc Field.to_torch Field.from_torch".split()


def public_names():
    for title in "sf linalg ad algorithms sparse tools ui math types profiler plot".split():
        module = sf if title == "sf" else getattr(sf, title)
        for name, thing in [(name, getattr(module, name)) for name in module.__all__]:
            if inspect.isfunction(thing):
                if not thing.__module__.startswith(("sparsefield.values", "sparsefield.frontend")):
                    yield f"{title}.{name}", thing
            elif inspect.isclass(thing):
                for member, method in inspect.getmembers(thing, inspect.isroutine):
                    homes = [kind for kind in thing.__mro__ if hasattr(kind, member)]
                    home = [kind for kind in homes if getattr(module, kind.__name__, None) is kind][-1:]
                    if not member.startswith("_") and (getattr(method, "__module__", "") or "").startswith(
                        "sparsefield"
                    ):
                        yield f"{(home or [thing])[0].__name__}.{member}", method


def test_every_public_name_has_a_case():
    covered = {name for table in (FOLLOWED, REFUSED, SHOWN) for names in table for name in names.split()}
    missing = {
        name
        for name, thing in public_names()
        if name not in covered
        and name not in NO_STORAGE + ALIKE
        and name.split(".")[0] not in DRAWING + OF_VALUES
        # Those that a builder has as a store of triplets, and the small decompositions, are not for Python's
        # data.
        if not thing.__module__.endswith(("fields.triplets", "decompositions"))
    }
    assert not missing


@pytest.mark.parametrize(
    "group", ["Field", "Ndarray sf algorithms Prefix SNode", "Sparse", "linalg Linear Unknowns"]
)
def test_what_has_a_rule_agrees_with_differences(group, arch):
    world, wrong = World(), {}
    for name, action in FOLLOWED.items():
        if name == "sf.njit" and arch != "cpu":
            continue
        if name.replace("MatrixField", "Field").startswith(tuple(group.split())):
            try:
                world.check(action)
            except Exception:
                wrong[name] = f"{name}: {traceback.format_exc(-3)}"
    assert not wrong, "\n".join(wrong.values())


@pytest.mark.cpu_only
@pytest.mark.parametrize("is_forward", [False, True])
def test_what_has_no_rule_raises(is_forward):
    world, unrefused = World(), []
    for name, action in REFUSED.items():
        world.reset(world.start)
        try:
            with sf.ad.FwdMode(world.loss, world.x, [1] * N) if is_forward else sf.ad.Tape(world.loss):
                world.run(action)
            unrefused.append(name)
        except sf.ad.GradientError:
            pass
    assert not unrefused


def test_what_is_only_shown_changes_no_derivative(tmp_path):
    def show(world):
        for action in SHOWN.values():
            action(world, tmp_path)

    World().check(show)


def test_random_tapes(arch):
    scene = Scene(has_torch=arch == "cpu" and find_spec("torch") is not None)
    for seed in range(25):
        scene.check(seed)
