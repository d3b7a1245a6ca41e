"""The exceptions and warnings that are sparsefield's own."""


class CompileError(Exception):
    """A kernel cannot be compiled. The message shows the line at fault and a remedy."""


class CapacityError(RuntimeError):
    """A list or a builder of fixed capacity is full. What it held is intact."""


class CompileWarning(UserWarning):
    """A kernel compiles, but one of its lines probably does not do what was meant."""


class NotOffered(NotImplementedError, AttributeError):
    """A part of Taichi that sparsefield leaves out. `hasattr` reports it as absent."""
