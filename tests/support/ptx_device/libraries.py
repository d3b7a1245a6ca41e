"""What stands in for cuSPARSE and cuSOLVER as `cupyx` offers them: SciPy, on the device's memory."""

import contextlib
import functools

import scipy.linalg
import scipy.sparse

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
