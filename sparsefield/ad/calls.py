"""One call of a kernel, with the program that it runs and the arrays that hold its arrays' gradients."""

from __future__ import annotations

import time
import weakref
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from sparsefield.ad.footprints import Footprint, footprints
from sparsefield.ad.transform.accesses import Accesses
from sparsefield.ad.transform.activity import GradientError
from sparsefield.ad.transform.emission import Emitter, sibling
from sparsefield.ad.transform.graph import Body
from sparsefield.ad.transform.reading import Reader, traced_walk
from sparsefield.ad.transform.rules import RULES, STEPS
from sparsefield.dtypes import BY_NAME
from sparsefield.fields import derivatives
from sparsefield.frontend.captures import Captures
from sparsefield.frontend.entry import deep_recursion
from sparsefield.frontend.storage import MatrixOwner
from sparsefield.runtime import profiler
from sparsefield.runtime.arguments import Call, word_format
from sparsefield.runtime.backend import launching
from sparsefield.runtime.kernel import Kernel
from sparsefield.runtime.launch import Launch, settle_operands
from sparsefield.tracing.buffers import Buffer, buffer_of
from sparsefield.tracing.program import HEADER_WORDS, LAUNCH, Program

_READABLE = (STEPS | set(RULES)) | set(
    "cell element entry load store atomic length is_active append deactivate collect touch get set declare "
    "get_at set_at update_at if block for while leave check result group box cells coordinate worker call "
    "indirect".split()
)
_LARGEST_INDEXED = 32
# By address, arrays whose gradients are not kept with them, and those gradients.
Gradients = Mapping[int, tuple[Any, Any]]


def _is_plain(program: Program) -> bool:
    """Whether tracing has kept no func as a function, and made no loop of a matrix product."""
    return all(
        code in _READABLE and not (code == "get_at" and program.variables[attribute[0]][1] > _LARGEST_INDEXED)
        for code, _, _, attribute, _ in traced_walk(program.top.operations)
    )


def _inlined(kernel: Kernel, launch: Launch, call: Call, arguments: Any) -> Program:
    """The kernel traced again in plain operations. What it captures must be as it was at its first call."""
    settings, pinned = launch.program.settings, partial(Captures, call.binding.captures, is_pinned=True)
    if launch.frame[LAUNCH]:
        again = kernel._trace(call, arguments, settings, pinned())
        settle_operands(again)
        trees = [owner.serial for owner in again.owners if hasattr(owner, "serial")]
        if again.fingerprint() != launch.program.fingerprint() or trees != [
            tree.serial for tree in launch.trees
        ]:
            raise GradientError(
                f"a value that {again.name} captures has changed since its first call, so its gradient "
                "would be that of another kernel; pass the value as an argument"
            )
    program = kernel._trace(call, arguments, settings._replace(advanced_optimization=False), pinned())
    program.settings = settings
    settle_operands(program)
    return program


def run(launch: Launch, words: list[Any], buffers: list[Buffer]) -> Any:
    with launching:
        if not launch.program.settings.kernel_profiler:
            return launch.backend.call(launch, list(words), buffers)
        launch.backend.wait()
        start = time.perf_counter()
        result = launch.backend.call(launch, list(words), buffers)
        launch.backend.wait()
        profiler.record(launch.program.name, time.perf_counter() - start)
        return result


class Model:
    """What is known of one specialisation of a kernel. `derived` keeps what is compiled from it."""

    def __init__(self, kernel: Kernel, launch: Launch, call: Call, arguments: Any) -> None:
        self.program, self.owners = launch.program, list(launch.owners)
        if not _is_plain(self.program):
            self.program = _inlined(kernel, launch, call, arguments)
            self.owners = [None if owner in call.buffers else owner for owner in self.program.owners]
            self.program.owners = []
        program = self.program
        self.arrays = [operand for operand, about in enumerate(program.operands) if about[0] == "array"]
        self.passed = [operand for operand in self.arrays if self.owners[operand] is None]
        self.captured = dict(program.captured)
        places = [word for word in range(HEADER_WORDS, program.words) if word not in self.captured]
        self.positions = {word: position for position, word in enumerate(places)}
        self.words = {number: about[0] for _, number, _, about, _ in program.prologue.operations}
        types = {word: program.types[number] for number, word in self.words.items()}
        self.formats = [word_format(BY_NAME[types[word]]) for word in places]
        self.is_random = self._draws()
        self.derived: dict[Any, Any] = {}
        self.generation = derivatives.generation

    def _draws(self) -> bool:
        """Whether it has a random seed, the one captured word that is unsigned."""
        seeds = [
            n for n, word in self.words.items() if word in self.captured and self.program.types[n] == "u64"
        ]
        return bool(seeds)

    @cached_property
    def _accesses(self) -> Accesses:
        with deep_recursion:
            return Accesses(self.program, Reader(self.program, ()).read())

    @cached_property
    def deactivates(self) -> list[tuple[int, int]]:
        """The operand and the site of each deactivation."""
        operations = list(traced_walk(self.program.top.operations))
        cells = {number: about[0] for code, number, _, about, _ in operations if code == "cell"}
        return [(cells[args[0]], site) for code, _, args, _, site in operations if code == "deactivate"]

    @cached_property
    def writes(self) -> list[Footprint]:
        return footprints(self.program, [access for access in self._accesses.all if access.is_write])

    @cached_property
    def touches(self) -> list[Footprint]:
        return footprints(self.program, self._accesses.all)


_models: weakref.WeakKeyDictionary[Launch, Model] = weakref.WeakKeyDictionary()


def _torch_gradients(arguments: Any) -> dict[int, tuple[Any, Any]]:
    found: dict[int, tuple[Any, Any]] = {}
    for given in arguments:
        if isinstance(given, tuple):
            found |= _torch_gradients(given)
        elif getattr(type(given), "requires_grad", None) and given.requires_grad:
            if not given.is_leaf:
                given.retain_grad()
            if given.grad is None:
                given.grad = given.new_zeros(given.shape)
            found[given.data_ptr()] = buffer_of(given, "a tensor").source, given.grad
    return found


def gradient_of(buffer: Buffer, others: Gradients) -> Any:
    """The array that holds the gradient of an array, or None."""
    owner = derivatives.arrays.get(buffer.address)
    array, gradient = (owner.array, owner.grad.array) if owner else others.get(buffer.address, (None, None))
    is_whole = array is not None and (array.shape, array.dtype) == (buffer.shape, buffer.dtype)
    return gradient if is_whole and (not buffer.strides or buffer.strides == array.strides) else None


class Bound:
    """A kernel with its arguments."""

    def __init__(
        self, kernel: Kernel, arguments: Any, keywords: dict[str, Any], is_backwards: bool = False
    ) -> None:
        key, self.call, self.arguments = kernel._bind(arguments, keywords)
        self.kernel, self.launch = kernel, kernel._find(key, self.call, self.arguments, is_backwards)
        if self.launch not in _models:
            _models[self.launch] = Model(kernel, self.launch, self.call, self.arguments)
        # A captured matrix takes part in a tape as one that is passed does.
        self.arguments = (*self.arguments, *[m for m in self.call.captured if isinstance(m, MatrixOwner)])
        self.model = model = _models[self.launch]
        self.owners = list(model.owners)
        for operand, buffer in zip(model.passed, self.call.buffers, strict=True):
            self.owners[operand] = buffer
        self.gradients: dict[int, Buffer] = {}

    def word(self, number: int) -> int:
        """What the launch passes for a parameter of the program."""
        model = self.model
        word = model.words[number]
        return model.captured[word] if word in model.captured else self.call.words[model.positions[word]]  # type: ignore[no-any-return]

    def builders(self) -> list[int]:
        """The address of each matrix builder that the kernel takes or captures."""
        return [self.word(about[1]) for about in self.model.program.operands if about[0] == "builder"]

    def find_gradients(self, others: Gradients) -> None:
        if self.model.arrays:
            others = {**others, **_torch_gradients(self.arguments)}
            found = {operand: gradient_of(self.owners[operand], others) for operand in self.model.arrays}
            self.gradients = {k: buffer_of(v, "a gradient") for k, v in found.items() if v is not None}

    def derived(self, make: Any) -> Any:
        """`make(self)`, kept for as long as the same things have derivatives."""
        arrays = [(operand, bool(buffer.strides)) for operand, buffer in self.gradients.items()]
        if self.model.generation != derivatives.generation:
            self.model.derived, self.model.generation = {}, derivatives.generation
        key = make, *arrays
        if key not in self.model.derived:
            with deep_recursion:
                self.model.derived[key] = make(self)
        return self.model.derived[key]

    def blank(self, suffix: str) -> Program:
        return sibling(self.model.program, self.owners, suffix)

    def run(self) -> Any:
        return run(self.launch, self.call.words, self.call.buffers)


class Compiled:
    """A program made from a kernel's. It takes the kernel's words, then gradients, then `specials`."""

    def __init__(self, bound: Bound, program: Program, body: Body, is_primal: bool) -> None:
        self.takes_gradients = bool(set(map(id, program.owners)) & set(map(id, bound.gradients.values())))
        emitter = Emitter(program, is_replay=not is_primal)
        emitter.run(body)
        program.result = program.result if is_primal else None
        self.specials = list(emitter.specials)
        call = Call()
        call.words, call.buffers = self._passed(bound, dict.fromkeys(self.specials, 0))
        call.formats = bound.model.formats + ["q"] * (len(call.words) - len(bound.call.words))
        self.launch = Launch(program, call, bound.launch.backend, False)

    def _passed(self, bound: Bound, specials: Mapping[Any, int]) -> tuple[list[Any], list[Buffer]]:
        words, buffers = list(bound.call.words), list(bound.call.buffers)
        for buffer in bound.gradients.values() if self.takes_gradients else ():
            buffer.position = len(words)
            words += buffer.words()
            buffers.append(buffer)
        return words + [specials[name] for name in self.specials], buffers

    def run(self, bound: Bound, specials: Mapping[Any, int]) -> Any:
        return run(self.launch, *self._passed(bound, specials))
