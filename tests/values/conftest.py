"""Runs one expression both in Python and in a kernel, where its arguments are run-time values."""

import numpy as np
import pytest

import sparsefield as sf


def as_numpy(result):
    return tuple(map(as_numpy, result)) if isinstance(result, tuple) else np.asarray(result)


def holding(argument):
    """A field whose one element is `argument`: of default_ip or default_fp, unless it is NumPy's."""
    array = np.asarray(argument)
    dtype = array.dtype if hasattr(argument, "dtype") else {"f": float, "i": int}[array.dtype.kind]
    field = (sf.field, sf.Vector.field, sf.Matrix.field)[array.ndim](*array.shape, dtype, shape=())
    field[None] = array.tolist()
    return field


def in_python(function, *arguments):
    return as_numpy(function(*(sf.Matrix(a) if np.ndim(a) else np.asarray(a).item() for a in arguments)))


def in_kernel(function, *arguments):
    fields = [holding(argument) for argument in arguments]

    @sf.jit
    def run():
        return function(*[field[None] for field in sf.static(fields)])

    return as_numpy(run())


@pytest.fixture(params=[in_python, in_kernel], ids=["python", "kernel"])
def evaluate(request):
    return request.param


@pytest.fixture
def evaluate_in_kernel():
    return in_kernel
