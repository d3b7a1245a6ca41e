"""A CUDA device on the host, which executes the PTX itself: `pytest --arch=ptx`.

`machine.c` runs real warps and blocks in a seeded order, and checks every access. A stand-in for CuPy sits in
front of it, so the package runs unchanged, down to its calls of the driver. It needs a C compiler, and CuPy
for its signatures. It cannot show what `ptxas` makes of the PTX, a weak memory order, or any timing.
"""

import sys
from types import ModuleType

import numpy as np

from ptx_device import arrays, libraries, runtime, signatures
from ptx_device.assembler import PtxError
from ptx_device.device import device
from sparsefield.runtime import cuda
from sparsefield.runtime.backend import backends

__all__ = ["PtxError", "device", "install"]


def _from_numpy(name):
    if name.startswith("__"):
        raise AttributeError(name)
    signatures.real(f"cupy.{name}")
    thing = getattr(np, name)
    return thing if isinstance(thing, type | float | None) else arrays.Function(name)


def _modules():
    solvers = {name: libraries.dense_solver(name) for name in ("solve_triangular", "lu_factor", "lu_solve")}
    members = {
        "cupy": {
            "__version__": signatures.real("cupy.__version__"),
            "__getattr__": _from_numpy,
            "cuda": runtime.cuda,
            **{name: getattr(arrays, name) for name in ("ndarray", "zeros", "from_dlpack")},
            "asnumpy": lambda array: array.get() if isinstance(array, arrays.ndarray) else np.asarray(array),
        },
        "cupyx": {"errstate": libraries.errstate},
        "cupyx.scipy": {},
        "cupyx.scipy.sparse": {"csr_matrix": libraries.csr_matrix, "coo_matrix": libraries.coo_matrix},
        "cupyx.scipy.linalg": solvers,
    }
    modules = {name: ModuleType(name) for name in members}
    for name, module in modules.items():
        vars(module).update(members[name])
        if "." in name:
            setattr(modules[name.rpartition(".")[0]], name.rpartition(".")[2], module)
    return modules


_STAND_INS = _modules()


def install(seed=0):
    """Make `import cupy` give the stand-in, and so `sf.init(arch=sf.cuda)` use this device."""
    device.seed = seed
    # Idle blocks are slow to interpret, and with few of them even short loops stride by the grid.
    cuda.BLOCKS_EACH = 3
    if type(backends.get("cuda")) is not cuda.CudaBackend or sys.modules["cupy"] is not _STAND_INS["cupy"]:
        backends.pop("cuda", None)
    sys.modules.update(_STAND_INS)
