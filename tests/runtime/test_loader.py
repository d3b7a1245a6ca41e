import numpy as np
import pytest

import sparsefield as sf
from sparsefield import platform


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
