"""Storage of every kind, all computed from one input, and a loss that reads all of it."""

import warnings

import numpy as np
import scipy.sparse

import sparsefield as sf

N = 4


@sf.data_oriented
class World:
    def __init__(self):
        both = {"needs_grad": True, "needs_dual": True}
        self.x, self.y, self.z = (sf.field(float, N, **both) for _ in range(3))
        self.v = sf.Vector.field(2, float, N, **both)
        self.p = sf.Struct.field({"mass": float, "tag": int}, shape=N, **both)
        self.s, self.l, self.loss = (
            sf.field(float, **both),
            sf.field(float, **both),
            sf.field(float, (), **both),
        )
        self.blocks = sf.root.pointer(sf.i, N)
        self.blocks.dense(sf.i, 2).place(self.s)
        sf.root.dynamic(sf.i, 16).place(self.l)
        self.a, self.b = sf.ndarray(float, N, needs_grad=True), sf.ndarray(float, N)
        self.builder = sf.linalg.SparseMatrixBuilder(N, N, 200)
        self.start = np.array([0.9, 0.3, 1.3, 0.6])

    @sf.kernel
    def spread(self, a: sf.types.ndarray(), b: sf.types.ndarray()):
        for i in self.x:
            x = self.x[i]
            self.y[i], self.z[i], self.v[i] = x * x + 0.1, sf.sin(x), [x, 1 + x * x]
            a[i], b[i], self.p[i].mass = sf.cos(x), 2 * x, 3 * x
        sf.loop_config(serialize=True)
        for i in range(3):
            self.s[i + i // 2 * 3] = self.x[i] * self.x[i + 1]
            self.l.append(self.x[i] ** 3)

    @sf.kernel
    def assemble(self, A: sf.types.sparse_matrix_builder(), upper: float):
        for i in self.y:
            A[i, i] += 3 + self.y[i] ** 2
            if i > 0:
                A[i, i - 1] -= sf.sin(self.z[i])
                A[i - 1, i] -= upper * sf.sin(self.z[i])

    @sf.kernel
    def measure_array(self, u: sf.types.ndarray()):
        for i in u:
            self.loss[None] += sf.sin(u[i] + i)

    @sf.kernel
    def measure_fields(self):
        for i in self.x:
            self.loss[None] += sf.sin(self.y[i] + i) + self.z[i] ** 2 * (i + 1) + self.v[i].x * self.v[i].y
            self.loss[None] += self.p[i].mass ** 2
        for i in self.s:
            self.loss[None] += sf.sin(self.s[i]) * (i + 1)
        for i in self.l:
            self.loss[None] += sf.sin(self.l[i]) * (i + 1)

    def matrix(self, upper=1.0):
        self.assemble(self.builder, upper)
        return self.builder.build()

    def solver(self, kind="LLT", upper=1.0):
        solver = sf.linalg.SparseSolver(solver_type=kind)
        solver.compute(self.matrix(upper))
        return solver

    def measure(self, result):
        """Add whatever a function gave to the loss, as a user would store it."""
        if scipy.sparse.issparse(result):
            self.measure(result.toarray())
        elif isinstance(result, tuple | list | dict):
            for item in result.values() if isinstance(result, dict) else result:
                self.measure(item)
        elif isinstance(result, float):
            self.loss[None] += result * result
        elif isinstance(result, sf.Matrix):
            self.measure(result.to_list())
        elif isinstance(result, sf.linalg.IterativeResult):
            self.measure(result.x)
        elif isinstance(result, sf.linalg.SparseMatrix):
            self.measure(result @ np.arange(1.0, result.m + 1))
        elif isinstance(result, sf.Field):
            self.measure(result.to_numpy())
        elif isinstance(result, sf.Ndarray):
            self.measure_array(result)
        elif hasattr(result, "ravel") and "float" in str(result.dtype):
            self.measure_array(result.ravel())

    def run(self, action):
        self.spread(self.a, self.b)
        self.measure(action(self))
        self.measure_fields()
        self.measure((self.a, self.b))

    def reset(self, values):
        self.blocks.deactivate_all()
        self.l.deactivate()
        self.builder.clear()
        self.x.from_numpy(values)
        self.loss[None] = 0

    def state(self):
        fields = self.x, self.y, self.z, self.v, self.p.mass, self.s, self.l, self.a, self.b, self.loss
        cells = [field.to_sparse()[0] for field in (self.s, self.l)]
        return np.concatenate([part.ravel() for part in [*(field.to_numpy() for field in fields), *cells]])

    def check(self, action, direction=(0.7, -1.1, 0.4, 0.9)):
        """Both modes must give the slope that differences give, and change no value."""
        direction, ends = np.array(direction), []
        for step in (1e-6, -1e-6, 0):
            self.reset(self.start + step * direction)
            self.run(action)
            ends.append(self.loss[None])
        expected, state = (ends[0] - ends[1]) / 2e-6, self.state()
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            self.reset(self.start)
            with sf.ad.Tape(self.loss):
                self.run(action)
            np.testing.assert_allclose(self.state(), state, rtol=1e-9, atol=1e-12)
            reverse = self.x.grad.to_numpy() @ direction
            self.reset(self.start)
            with sf.ad.FwdMode(self.loss, self.x, direction):
                self.run(action)
        np.testing.assert_allclose(reverse, self.loss.dual[None], rtol=1e-7, atol=1e-8)
        np.testing.assert_allclose(reverse, expected, rtol=1e-5, atol=1e-7 * (1 + abs(ends[2])))
