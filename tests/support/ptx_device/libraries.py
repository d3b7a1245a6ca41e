"""Stand-ins for cuSPARSE, cuSOLVER and cuDSS, as `cupyx` and nvmath offer them, computed by SciPy."""

import contextlib
import functools
from types import SimpleNamespace

import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from ptx_device import arrays, signatures
from ptx_device.device import device

_PATH = "cupyx.scipy.sparse.csr_matrix"


def _result(value):
    device.work(launches=1)
    if not scipy.sparse.issparse(value):
        return arrays.to_device(value)
    rows = value.tocsr()
    rows.sum_duplicates()
    return csr_matrix(arrays.to_device((rows.data, rows.indices, rows.indptr)), shape=rows.shape)


class csr_matrix:
    __array_ufunc__ = None

    def __init__(self, arg1, shape=None):
        signatures.check(_PATH, (arg1, shape), {})
        if not all(isinstance(part, arrays.ndarray) for part in arg1):
            raise ValueError("data, indices, and indptr should be 1-D arrays on the device")
        (self.data, self.indices, self.indptr), self.shape = arg1, shape
        if len(self.data) != len(self.indices) or len(self.indptr) != shape[0] + 1:
            raise ValueError("the arrays do not match the shape or each other")
        device.wait()

    def _scipy(self):
        return scipy.sparse.csr_matrix(
            (self.data.values, self.indices.values, self.indptr.values), self.shape
        )

    def _call(self, name, *arguments):
        given = [
            each._scipy() if isinstance(each, csr_matrix) else arrays.to_host(each) for each in arguments
        ]
        signatures.check(f"{_PATH}.{name}", (self, *arguments), {})
        return _result(getattr(self._scipy(), name)(*given))

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(signatures.real(f"{_PATH}.{name}")):
            return functools.partial(self._call, name)
        return _result(getattr(self._scipy(), name))

    __add__ = functools.partialmethod(_call, "__add__")
    __sub__ = functools.partialmethod(_call, "__sub__")
    __matmul__ = functools.partialmethod(_call, "__matmul__")


class coo_matrix:
    def __init__(self, arg1, shape=None):
        signatures.check("cupyx.scipy.sparse.coo_matrix", (arg1, shape), {})
        self._scipy = scipy.sparse.coo_matrix(arrays.to_host(arg1), shape)

    def tocsr(self):
        return _result(self._scipy)


def dense_solver(name):
    """`cupyx.scipy.linalg.<name>`, which unlike SciPy's lets NaN through."""

    @signatures.checked(f"cupyx.scipy.linalg.{name}")
    def call(*arguments, **keywords):
        return arrays.computed(
            name, getattr(scipy.linalg, name), arguments, keywords | {"check_finite": False}
        )

    return call


errstate = signatures.checked("cupyx.errstate")(lambda **_: contextlib.nullcontext())


class _DirectSolver:
    """Like cuDSS, it reads the operands that it was made with. No signature of nvmath's is checked."""

    def __init__(self, a, b, options):
        self._a, self._b, self._is_lower = a, b, options["sparse_system_view"] == "LOWER"
        self.plan = self.free = lambda: None

    def factorize(self):
        a = self._a._scipy()
        a = scipy.sparse.tril(a) + scipy.sparse.tril(a, -1).T if self._is_lower else a
        self._factor = scipy.sparse.linalg.splu(a.tocsc())
        return SimpleNamespace(info=0)

    def solve(self):
        return _result(self._factor.solve(self._b.values))


nvmath_sparse = SimpleNamespace(
    advanced=SimpleNamespace(
        DirectSolver=_DirectSolver,
        DirectSolverOptions=dict,
        DirectSolverMatrixType={name: name for name in ("SPD", "SYMMETRIC", "GENERAL")},
        DirectSolverMatrixViewType={name: name for name in ("FULL", "LOWER")},
    )
)
