"""`sf.njit`: Numba's options, the cache, and `explain`."""

import importlib
import pickle
import sys
from types import ModuleType

import numpy as np
import pytest
from numba.core.typing.templates import builtin_registry

import sparsefield as sf
from sparsefield.numba_ext.lifting.frozen import Outline

pytestmark = pytest.mark.cpu_only


def product(v, d, out):
    for i in range(len(v)):
        for j in range(len(d)):
            out[i] += v[i] * d[j]
    for i in range(2):
        out[:i] = out[:i]


def test_signatures_options_and_explain():
    fixed = sf.njit("void(f8[::1], f8[::1], f8[::1])", fastmath=True, nogil=True)(product)
    out = np.zeros(2)
    fixed(np.array([1.0, 2.0]), np.ones(5), out)
    assert out.tolist() == [5, 10]
    with pytest.raises(TypeError, match="No matching definition"):
        fixed(np.ones(2, np.float32), np.ones(5), out)
    report = fixed.explain()
    assert "cell of out promoted" in report and "left to Numba: it has" in report
    assert "out[i] += v[i] * d[j]" in report
    assert pickle.loads(pickle.dumps(sf.njit(product))).py_func.__name__ == "product"
    with pytest.raises(RuntimeError, match="call product first"):
        sf.njit(product).explain()


def test_the_cache_follows_callees_and_constants_in_other_files(tmp_path, monkeypatch):
    (tmp_path / "cached_user.py").write_text(
        "import sparsefield as sf, cached_helper\n"
        "@sf.njit(cache=True)\n"
        "def total(x):\n"
        "    found = 0\n"
        "    for i in x:\n"
        "        found += cached_helper.weigh(x[i])\n"
        "    return found\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    x = sf.field(sf.i32)
    sf.root.pointer(sf.i, 8).place(x)
    x[3] = 5

    def run(factor):
        text = f"import numba\nK = {factor}\nweigh = numba.njit(lambda v: K * v)\n"
        (tmp_path / "cached_helper.py").write_text(text)
        total = importlib.import_module("cached_user").total
        found = total(x), len(total.stats.cache_hits), "loop is lifted" in total.explain()
        del sys.modules["cached_user"], sys.modules["cached_helper"]
        return found

    assert [run(2), run(2), run(30)] == [(10, 0, True), (10, 1, True), (150, 0, True)]


LIBRARY = """
import collections, enum, numba, numba.extending, numpy as np
K = {}
Kind = enum.IntEnum("Kind", {{"FLUID": K}})
MEMBER = Kind.FLUID
Options = collections.namedtuple("Options", "a b", defaults=[K])
ufunc = numba.vectorize(lambda v: v * K)
stencil = numba.stencil(lambda a: a[0] * K)
callback = numba.cfunc("i8()")(lambda: K)
def plain(): ...
numba.extending.overload(plain)(lambda: lambda: K)
method = numba.extending.overload_method(numba.types.Array, "cached_weight")(lambda a: lambda a: K)
@numba.extending.intrinsic
def constant(typing):
    return numba.i8(), lambda context, *_: context.get_constant(numba.i8, K)
@numba.guvectorize("(n)->(n)")
def gufunc(a, out):
    out[0] = K
@numba.experimental.jitclass
class Cell:
    def __init__(self): pass
    @property
    def weight(self): return K
"""
NAMED = "Kind MEMBER Options ufunc stencil callback plain constant gufunc Cell".split()


def test_the_key_of_the_cache_follows_all_that_numba_compiles_in(monkeypatch):
    def keys(value):
        for table in ("globals", "attributes"):
            monkeypatch.setattr(builtin_registry, table, [])
        library = ModuleType("library")
        exec(LIBRARY.format(value), vars(library))
        uses = [f"library.{name}" for name in NAMED] + ["a.cached_weight()"]
        functions = [sf.njit(eval(f"lambda a: {use}", {"library": library})) for use in uses]
        found = [repr(Outline().of(function, [])) for function in functions]
        monkeypatch.undo()
        return found

    first, again, changed = keys(2), keys(2), keys(30)
    assert first == again
    assert [name for name, a, b in zip([*NAMED, "method"], first, changed, strict=True) if a == b] == []
