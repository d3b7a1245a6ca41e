"""The first call of a large kernel, with caches off, after a small one has loaded the compiler."""

import resource
import sys

import numpy as np
import pytest

from benchmarks import generated
from benchmarks.libraries import COMPILERS, FIELDS

# A peer leaves a series where its next compile would not fit in the suite's few minutes.
UNROLLERS = (*FIELDS, "warp")
QUICKEST = ("sparsefield", "warp")
SERIES = {
    (generated.text, "statements"): {
        250: COMPILERS,
        1000: COMPILERS,
        4000: (*QUICKEST, "taichi"),
        16000: ("sparsefield",),
    },
    (generated.unrolling, "iterations"): {125: UNROLLERS, 500: UNROLLERS, 2000: QUICKEST},
    (generated.nesting, "products"): {16: COMPILERS, 64: COMPILERS, 256: QUICKEST},
}
CASES = [
    pytest.param(name, generate, unit, size, size == min(sizes), id=f"{name}-{generate.__name__}-{size}")
    for (generate, unit), sizes in SERIES.items()
    for size, names in sizes.items()
    for name in names
]


@pytest.mark.parametrize(("library", "generate", "unit", "size", "smallest"), CASES, indirect=["library"])
def test_first_call(
    library, program, load, measure, benchmark, scale, tmp_path, monkeypatch, generate, unit, size, smallest
):
    if scale > 1 and not smallest:
        pytest.skip("only the smallest kernel of a series is scaled")
    dialect = program("compile")
    if library.dialect == "fields":
        library.init(offline_cache=False)
    elif library.dialect == "warp":
        monkeypatch.setattr(library.module.config, "cache_kernels", False)
    x = np.random.default_rng(0).random((generated.ROWS, generated.COLUMNS), np.float32)

    def kernel(spelling, size, name):
        path = tmp_path / f"{name}_{generate.__name__}_{size}.py"
        path.write_text(generate(spelling, size))
        return load(path).kernel

    warm_up, _ = dialect.prepare(kernel(dialect.SPELLING, 1, "small"), x)
    warm_up()
    call, output = dialect.prepare(kernel(dialect.SPELLING, size * scale, "large"), x)
    measure(f"compile: {generate.__name__}, {size:,}", call, size=f"{size * scale:,} {unit}", once=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    benchmark.extra_info["peak_mb"] = peak // (10**6 if sys.platform == "darwin" else 10**3)

    expected = np.zeros(x.shape)
    kernel(generated.PYTHON, size * scale, "plain")(x.astype(float), expected)
    np.testing.assert_allclose(output(), expected, rtol=1e-4, atol=1e-5)
