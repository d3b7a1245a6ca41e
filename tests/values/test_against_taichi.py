"""The scalar, vector and matrix library gives Taichi's values and types. Skipped without Taichi.

A seeded sample runs by default, and every case under `SPARSEFIELD_LONG_TESTS=1`.
"""

import os
import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

pytestmark = [pytest.mark.cpu_only, pytest.mark.skipif(not find_spec("taichi"), reason="needs Taichi")]
COUNT = 1000 if os.environ.get("SPARSEFIELD_LONG_TESTS") else 20


def results_of(package, folder):
    output = folder / f"by_{package}.pickle"
    command = [sys.executable, Path(__file__).with_name("taichi_cases.py"), package, "0", str(COUNT), output]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TI_OFFLINE_CACHE": "0"})
    assert done.returncode == 0, done.stdout[-100:] + done.stderr
    return pickle.loads(output.read_bytes())


def test_values_and_types(tmp_path):
    theirs, ours = results_of("taichi", tmp_path), results_of("sparsefield", tmp_path)
    differences = []
    for case, (kind, expected) in theirs.items():
        our_kind, found = ours[case]
        if "error" in (kind, our_kind):
            differences.append(f"{case}: {expected if kind == 'error' else found}")
        elif kind != our_kind:
            differences.append(f"{case}: {our_kind}, and Taichi's is {kind}")
        elif not np.allclose(found, expected, *[1e-4 * kind.startswith("f")] * 2, equal_nan=True):
            differences.append(f"{case}: off by up to {np.nanmax(abs(found - expected))}")
    assert len(theirs) >= 20 and not differences, "\n".join(differences)
