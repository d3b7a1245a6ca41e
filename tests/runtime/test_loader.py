import functools

import numpy as np
import pytest

import sparsefield as sf
from sparsefield import platform
from sparsefield.runtime import loader
from sparsefield.tracing.operations import MATH


@pytest.mark.cpu_only
@pytest.mark.parametrize("as_image", {platform.IS_WINDOWS, platform.USES_IMAGES})
def test_code_that_uses_constants_libraries_and_threads_loads_either_way(init, monkeypatch, as_image):
    init(offline_cache=False)
    monkeypatch.setattr(platform, "USES_IMAGES", as_image)
    x = sf.field(sf.f64)
    sf.root.pointer(sf.i, 100).dense(sf.i, 100).place(x)

    @sf.jit
    def wave():
        for i in range(10_000):
            x[i] = sf.tanh(sf.sin(sf.f64(i) * 0.125)) + int(as_image)

    wave()
    np.testing.assert_allclose(
        x.to_numpy(), np.tanh(np.sin(np.arange(10_000) * 0.125)) + as_image, atol=1e-14
    )


@pytest.mark.cpu_only
def test_this_system_has_every_c_function_that_code_may_call():
    names = [name + suffix for name in (*MATH, "fmod", "exp2") for suffix in ("", "f")]
    assert all(map(platform.c_address, [*names, "memset", "memcpy", "memmove", "realloc", platform.YIELD]))
    with pytest.raises(LookupError, match="no_such_function"):
        platform.c_address("no_such_function")


@pytest.mark.cpu_only
def test_a_large_stack_frame_on_every_thread():
    """Windows wants each new page of the stack probed."""

    @sf.jit
    def pick(out, stride: int):
        for i in out:
            table = sf.Vector.zero(sf.f64, 520)
            for k in range(520):
                table[k * stride % 520] = k
            out[i] = table[i % 520]

    pick(out := np.zeros(4000), 1)
    np.testing.assert_array_equal(out, np.arange(4000) % 520)


@pytest.mark.cpu_only
def test_objects_load_where_llvm_has_only_its_older_linker(init, monkeypatch):
    import llvmlite.binding as llvm

    def as_on_windows(use_jit_link=False, create=llvm.create_lljit_compiler):
        if use_jit_link:
            raise RuntimeError("JITLink is not currently available on Windows")
        return create()

    init(offline_cache=False)
    monkeypatch.setattr(llvm, "create_lljit_compiler", as_on_windows)
    monkeypatch.setattr(loader, "_engine", functools.cache(loader._engine.__wrapped__))
    monkeypatch.setattr(platform, "USES_IMAGES", False)

    @sf.jit
    def curve(x: sf.f64) -> sf.f64:
        return sf.tan(x) + 0.375

    assert curve(0.5) == pytest.approx(np.tan(0.5) + 0.375)
