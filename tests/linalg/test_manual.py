"""The manual's example runs."""

import re
import runpy
from pathlib import Path

import numpy as np


def test_the_example_solves_its_system(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "linalg.md").read_text(encoding="utf-8")
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    i = np.arange(1, 1001)
    np.testing.assert_allclose(runpy.run_path(str(tmp_path / "example.py"))["x"], i * (1001 - i) / 2)
