"""Checking calls against the CuPy that is installed, which imports without a driver.

Its compiled functions give their signatures in the first line of their docstrings. Modules that need CUDA's
libraries to import are read as source.
"""

import ast
import functools
import inspect
import operator
import re
from pathlib import Path

import cupy
import cupyx
import cupyx.scipy.sparse

_ROOTS = {"cupy": cupy, "cupyx": cupyx}
# In Cython's signatures. A value that does not fit raises OverflowError there.
_C_TYPES = {"int": (-(2**31), 2**31), "size_t": (0, 2**64), "intptr_t": (-(2**63), 2**63), "bytes": bytes}


def real(path):
    """The object at a dotted path. AttributeError if CuPy has none."""
    root, *names = path.split(".")
    return functools.reduce(getattr, names, _ROOTS[root])


def _parsed(parameters):
    """A signature from its text, and the C type of each parameter that has one."""
    types, plain = {}, []
    for parameter in re.split(r",\s*(?![^(\[]*[)\]])", parameters.replace("\\", "")):
        declared, has_default, _ = parameter.partition("=")
        if words := declared.partition(":")[0].split():
            types[words[-1]] = _C_TYPES.get(" ".join(words[:-1]))
            plain.append(words[-1] + "=None" * bool(has_default))
    return inspect.signature(eval(f"lambda {', '.join(plain)}: None")), types


def _from_source(path):
    folder, name = path.rsplit(".", 1)
    for file in Path(cupyx.__file__).parent.parent.joinpath(*folder.split(".")).glob("*.py"):
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.FunctionDef) and node.name == name:
                return _parsed(ast.unparse(node.args))
    raise AttributeError(f"CuPy has no {path}")


@functools.cache
def _signature(path):
    if path.startswith("cupyx.scipy.linalg."):
        return _from_source(path)
    thing = real(path)
    written = re.match(r"[\w.]+\((.*)\)(?: ->.*)?$", (thing.__doc__ or "").strip().partition("\n")[0])
    if written and not inspect.isfunction(thing):
        return _parsed(written[1])
    try:
        return inspect.signature(thing), {}
    except ValueError:
        return _parsed("*arguments, **keywords")


def check(path, arguments, keywords):
    signature, types = _signature(path)
    try:
        bound = signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{path}{signature}: {error}") from None
    for name, value in bound.arguments.items():
        wanted = types.get(name)
        if wanted is bytes and not isinstance(value, bytes):
            raise TypeError(f"{path}: {name} must be bytes")
        if isinstance(wanted, tuple) and not wanted[0] <= operator.index(value) < wanted[1]:
            raise OverflowError(f"{path}: {name} cannot hold {value}")


def checked(path):
    """Make a function refuse the arguments that CuPy's at `path` would."""

    def decorate(function):
        @functools.wraps(function)
        def call(*arguments, **keywords):
            check(path, arguments, keywords)
            return function(*arguments, **keywords)

        return call

    return decorate
