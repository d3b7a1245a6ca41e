"""Each public name, method and keyword of Taichi is offered, or is on a short list. Needs Taichi."""

import inspect
import json
import subprocess
import sys
from functools import reduce
from importlib.util import find_spec

import pytest

import sparsefield as sf
from sparsefield.errors import Absent, NotOffered

pytestmark = [pytest.mark.cpu_only, pytest.mark.skipif(not find_spec("taichi"), reason="needs Taichi")]

# These can be named, and raise when they are used.
ABSENT = """
BitpackedFields DeviceCapability Format Mesh MeshInstance Texture aot graph mesh_local mesh_patch_idx simt
types.quant types.rw_texture types.texture
"""
# These do not exist: quantised layouts, PaddlePaddle, CUPTI and the profilers of Taichi's own compiler.
MISSING = """
quant_array from_paddle to_paddle get_type check_matched NULL
CuptiMetric clear_scoped_profiler_info collect_kernel_profiler_metrics get_predefined_cupti_metrics
print_memory_profiler_info print_scoped_profiler_info set_kernel_profiler_metrics set_kernel_profiler_toolkit
"""
# And these are helpers of Taichi's own window.
MISSING += "EventFilter cook_image get_bool_environ"
# Parameters that only Taichi's own code passes.
INTERNAL = "is_real_function include_methods include_ndim sm"
# Classes that users get from a function, and never construct.
MADE_FOR_USERS = (
    "Field MatrixField ScalarField StructField SNode Ndarray ArgPack Layout extension GUI.WidgetValue"
)

WALK = """
import inspect, json, taichi

def keywords(thing):
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return []
    named = [p for p in parameters if "VAR" not in p.kind.name and p.name[0] != "_"]
    return [[p.name, p.default is not p.empty] for p in named]

found = {}
for prefix in ("", "types.", "math.", "algorithms.", "linalg.", "profiler.", "sparse.", "experimental."):
    module = getattr(taichi, prefix[:-1]) if prefix else taichi
    for name, thing in vars(module).items():
        is_imported = prefix == "linalg." and not name.startswith(("Sparse", "Matrix", "Linear"))
        if name[0] == "_" or is_imported or (inspect.ismodule(thing) and prefix not in ("", "types.")):
            continue
        found[prefix + name] = keywords(thing)
        for member in dir(thing) if inspect.isclass(thing) and not issubclass(thing, Exception) else ():
            if member[0] != "_" and (len(member) > 4 or member.strip("xyzwrgbastpq")):
                found[f"{prefix}{name}.{member}"] = keywords(getattr(thing, member))
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def taichis():
    done = subprocess.run([sys.executable, "-c", WALK], capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def ours(path):
    """What stands for a path. Attributes that our instances set for themselves are looked up on one."""
    owner, _, member = path.rpartition(".")
    if owner.endswith("Ndarray") and member == "element_shape":
        return sf.ndarray(int, 1).element_shape
    if path == "GUI.fps_limit":
        return sf.GUI(res=2, show_gui=False).fps_limit
    if owner in ("Layout", "extension") and member in ("name", "value"):
        return getattr(next(iter(getattr(sf, owner))), member)
    try:
        return reduce(getattr, path.split("."), sf)
    except (AttributeError, NotOffered):
        return None


def test_names(taichis):
    assert len(taichis) > 500
    absent = {path for path in taichis if isinstance(ours(path), Absent)}
    assert {path for path in absent if path.rpartition(".")[0] not in absent} == set(ABSENT.split())
    missing = [path for path in taichis if ours(path) is None]
    unlisted = [path for path in missing if path.rpartition(".")[2] not in MISSING.split()]
    assert not unlisted, " ".join(unlisted)


def test_keywords(taichis):
    refused = []
    for path, keywords in taichis.items():
        thing = ours(path)
        if not keywords or not callable(thing) or isinstance(thing, Absent) or path in MADE_FOR_USERS.split():
            continue
        parameters = inspect.signature(thing).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            continue
        taken = {*parameters, *getattr(thing, "other_names", ()), *INTERNAL.split(), "self"}
        # Nobody names the only argument of a decorator, of `static` or of `grouped`.
        is_single = len([name for name, has_default in keywords if not has_default]) == 1
        refused += [
            f"{path}({name}=)"
            for name, has_default in keywords
            if name not in taken
            and not (is_single and not has_default and name in ("fn", "func", "x", "a", "cls"))
        ]
    assert not refused, " ".join(refused)


def test_the_keywords_that_are_passed_on():
    options = {
        "shape": 2,
        "name": "v",
        "offset": 1,
        "needs_grad": False,
        "needs_dual": False,
        "layout": sf.Layout.SOA,
    }
    assert sf.Vector.field(n=2, dtype=float, order="i", **options).shape == (2,)
    assert sf.Matrix.field(n=2, m=1, dtype=float, ndim=1, **options).ndim == 1
    assert sf.Struct.field(members={"a": int}, methods={}, **options).shape == (2,)
    assert (
        sf.types.ndarray(
            element_dim=1, element_shape=None, field_dim=2, needs_grad=None, boundary="unsafe"
        ).ndim
        == 2
    )
