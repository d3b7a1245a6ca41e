"""One frame for ParaView, beside writing as many bytes."""

from pathlib import Path

import numpy as np
import pytest

pytestmark = [pytest.mark.libraries("sparsefield"), pytest.mark.parametrize("form", ["vtu", "raw bytes"])]


def written(measure, case, size, form, write):
    path = Path(write())
    content = path.read_bytes()
    step = write if form == "vtu" else lambda: path.write_bytes(content)
    measure(f"frames: {case}, {form}", step, size=f"{size:,}")
    assert path.read_bytes() == content


def test_particles(sf, measure, scale, tmp_path, form):
    x, v = np.random.default_rng(0).random((2, 1_000_000 * scale, 3), np.float32)
    written(measure, "particles", len(x), form, lambda: sf.tools.write_vtk_particles(x, tmp_path / "a", v=v))


def test_narrow_band(sf, measure, scale, tmp_path, form):
    phi, radius = sf.field(sf.f32), 50 * scale**0.5
    sf.root.pointer(sf.ijk, 64).dense(sf.ijk, 8).place(phi)
    directions = np.random.default_rng(0).normal(size=(100_000 * scale, 3))
    cells = (256 + radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(int)
    phi.from_sparse(cells, np.ones(len(cells)))
    written(
        measure, "narrow band", len(phi.to_sparse()[1]), form, lambda: sf.tools.write_vtk(phi, tmp_path / "a")
    )
