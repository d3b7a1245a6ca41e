"""The libraries under comparison, and how each is started and waited for."""

import importlib
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class Library:
    """One column of the results."""

    name: str
    title: str
    package: str
    dialect: str
    """The suffix of its files in `programs/`. Libraries that speak Taichi's language share "fields"."""
    options: dict[str, Any] = field(default_factory=dict)
    solitary: bool = False
    """It brings its own LLVM, so it never shares a process with another library."""
    arch: str = "cpu"

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(self.package)

    def init(self, default_fp: str = "f32", **options: Any) -> ModuleType:
        """Start the library afresh and return its module. The options are for the "fields" dialect."""
        module = self.module
        if self.dialect == "fields":
            options = {"enable_fallback": False, **self.options, **options}
            module.init(arch=getattr(module, self.arch), default_fp=getattr(module, default_fp), **options)
        elif self.dialect == "warp":
            module.config.enable_backward = False
            module.set_device(self.arch)
        return module

    def sync(self) -> None:
        """Wait for the work that has been launched."""
        if self.dialect == "fields":
            self.module.sync()
        elif self.dialect == "cupy":
            self.module.cuda.get_current_stream().synchronize()


LIBRARIES = {
    library.name: library
    for library in [
        Library("sparsefield", "sparsefield", "sparsefield", "fields"),
        Library("passes-off", "passes off", "sparsefield", "fields", {"advanced_optimization": False}),
        Library("sparsefield-cpu", "sparsefield on the CPU", "sparsefield", "fields"),
        Library("taichi", "Taichi", "taichi", "fields", solitary=True),
        Library("quadrants", "Quadrants", "quadrants", "fields", solitary=True),
        Library("warp", "Warp", "warp", "warp", solitary=True),
        Library("numba", "Numba", "numba", "numba"),
        Library("pyamg", "pyamg", "pyamg", "scipy"),
        Library("mumps", "MUMPS", "petsc4py", "scipy"),
        Library("scipy", "SciPy", "scipy", "scipy"),
        Library("skimage", "scikit-image", "skimage", "skimage"),
        Library("cupy", "CuPy", "cupy", "cupy"),
    ]
}
OURS = ("sparsefield", "passes-off")
FIELDS = (*OURS, "taichi", "quadrants")
COMPILERS = (*FIELDS, "warp", "numba")
