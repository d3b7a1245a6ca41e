"""`init(instruction_set=...)`."""

import numpy as np
import pytest

import sparsefield as sf
from sparsefield import platform

pytestmark = pytest.mark.cpu_only


def start(name, **options):
    if platform.missing_features(name):
        pytest.skip(f"this processor has no {name}")
    sf.init(instruction_set=name, **options)


@sf.jit
def fade(x):
    for i in x:
        x[i] = sf.sin(x[i]) * sf.exp(-x[i])


@pytest.mark.parametrize(("name", "widest"), [("avx512", "zmm"), ("avx2", "ymm"), ("x86-64", "xmm")])
def test_code_keeps_to_the_registers_of_its_set(name, widest):
    start(name)
    x = np.linspace(0, 3, 100, dtype=np.float32)
    expected = np.sin(x) * np.exp(-x)
    fade(x)
    np.testing.assert_allclose(x, expected, atol=1e-6)
    assembly = fade.inspect_asm()
    assert next(kind for kind in ("zmm", "ymm", "xmm") if kind in assembly) == widest


@pytest.mark.parametrize("name", platform.INSTRUCTION_SETS)
def test_halves_and_rounding_need_no_newer_instructions(name):
    @sf.jit
    def convert(wide, half, back):
        for i in wide:
            back[i] = sf.floor(wide[i]) + half[i]
            half[i] = sf.f16(wide[i]) * sf.f16(sf.f32(wide[i]))

    start(name)
    wide, back = np.linspace(-9, 9, 37), np.zeros(37)
    half = wide.astype(np.float16)
    expected = np.floor(wide) + half, half * half
    convert(wide, half, back)
    np.testing.assert_array_equal((back, half), expected)


def test_each_set_has_its_own_cache_entries(tmp_path):
    counts = []
    for name in ("x86-64", "avx2", "x86-64"):
        start(name, offline_cache_file_path=tmp_path)
        fade(np.zeros(3))
        counts.append(len(list(tmp_path.iterdir())))
    assert 0 < counts[0] < counts[1] == counts[2]


def test_a_set_that_is_unknown_or_missing_is_refused(monkeypatch):
    kept = sf.field(sf.i32, ())
    with pytest.raises(ValueError, match=r"one of \('native', .*not 'sse9'"):
        sf.init(instruction_set="sse9")
    monkeypatch.setattr(platform, "host_features", lambda: ("x86_64", "old", "+sse2,-avx2"))
    monkeypatch.setenv("SPARSEFIELD_INSTRUCTION_SET", "AVX2")
    with pytest.raises(ValueError, match=r"lacks avx, avx2.*use one of \('native', 'x86-64'\)"):
        sf.init()
    monkeypatch.undo()
    assert kept[None] == 0
