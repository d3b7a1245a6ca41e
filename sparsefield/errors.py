"""The exceptions and warnings that are sparsefield's own."""


class CompileError(Exception):
    """A kernel cannot be compiled. The message shows the line at fault and a remedy."""


class CapacityError(RuntimeError):
    """A list or a builder of fixed capacity is full. What it held is intact."""


class CompileWarning(UserWarning):
    """A kernel compiles, but one of its lines probably does not do what was meant."""


class NotOffered(NotImplementedError, AttributeError):
    """A part of Taichi that sparsefield leaves out. `hasattr` reports it as absent."""


def absent(module: str, name: str, not_offered: dict[str, str]) -> AttributeError:
    """The error for a name that a module lacks. `not_offered` maps each feature to its names."""
    for feature, names in not_offered.items():
        if name in names.split():
            return NotOffered(f"{module}.{name}: sparsefield does not offer {feature}")
    return AttributeError(f"module {module!r} has no attribute {name!r}")
