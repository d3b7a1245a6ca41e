"""The exceptions and warnings that are sparsefield's own."""

from __future__ import annotations


class CompileError(Exception):
    """A kernel cannot be compiled. The message shows the line at fault and a remedy."""


class CapacityError(RuntimeError):
    """A list or a builder of fixed capacity is full. What it held is intact."""


class CompileWarning(UserWarning):
    """A kernel compiles, but one of its lines probably does not do what was meant."""


class _AlsoTaichis:
    """A built-in error, by whose name it goes, that a handler which was written for Taichi catches too.

    Its further bases are what Taichi's names for the same mistake stand for here.
    """

    def __init_subclass__(cls) -> None:
        cls.__name__ = cls.__bases__[1].__name__


class KernelAssertionError(_AlsoTaichis, AssertionError, RuntimeError):
    """An `assert` in a kernel failed."""


class KernelIndexError(_AlsoTaichis, IndexError, AssertionError, RuntimeError):
    """Under `debug`, a kernel used an index that is out of bounds."""


class ArgumentTypeError(_AlsoTaichis, TypeError, RuntimeError):
    """An argument is of a type that cannot be used."""


class ArgumentValueError(_AlsoTaichis, ValueError, RuntimeError):
    """An argument has a size or a value that cannot be used."""


class UsageTypeError(_AlsoTaichis, TypeError, CompileError):
    """A call in Python breaks a rule of the language, by the number or the types of its arguments."""


class UsageValueError(_AlsoTaichis, ValueError, CompileError):
    """A call in Python breaks a rule of the language, by the shapes of its arguments."""


class UsageAttributeError(_AlsoTaichis, AttributeError, CompileError):
    """A vector is too short for a swizzle."""


class NotOffered(NotImplementedError, AttributeError):
    """A part of Taichi that sparsefield leaves out."""


class Absent:
    """Stands for something that is left out, so that a program may name it. Using it raises.

    Calling an absent type constructor gives an absent type, which an annotation may hold.
    """

    def __init__(self, path: str, feature: str) -> None:
        self._path, self._feature = path, feature

    def _error(self) -> NotOffered:
        return NotOffered(f"{self._path}: sparsefield does not offer {self._feature}")

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("_"):
            # Libraries probe for such names, so this cannot wait until it is used.
            raise Absent(f"{self._path}.{name}", self._feature)._error()
        return Absent(f"{self._path}.{name}", self._feature)

    def __call__(self, *arguments: object, **keywords: object) -> Absent:
        if not self._path.startswith("sparsefield.types."):
            raise self._error()
        return self

    def __repr__(self) -> str:
        return f"<{self._path}, which is not offered>"


def stand_in(module: str, name: str, not_offered: dict[str, str]) -> Absent:
    """What stands for a name that a module lacks. `not_offered` maps each feature to its names."""
    for feature, names in not_offered.items():
        if name in names.split():
            return Absent(f"{module}.{name}", feature)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def absent(module: str, name: str, not_offered: dict[str, str]) -> AttributeError:
    """The error for a missing function, which a program has no reason to name without calling it."""
    return stand_in(module, name, not_offered)._error()
