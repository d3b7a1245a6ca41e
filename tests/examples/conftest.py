"""Loads the scripts in examples/, which are not a package."""

import importlib.util
import sys
from pathlib import Path

import pytest


@pytest.fixture
def example(request):
    """The example that the test file is named after, as a module."""
    name = request.path.stem.removeprefix("test_")
    spec = importlib.util.spec_from_file_location(
        f"example_{name}", Path(__file__).parents[2] / "examples" / f"{name}.py"
    )
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def picture(tmp_path):
    """A path at which the test must save a picture that is not blank."""
    image = pytest.importorskip("matplotlib.image")
    yield tmp_path / "picture.png"
    assert image.imread(tmp_path / "picture.png")[..., :3].std() > 0.05
