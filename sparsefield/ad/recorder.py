"""What hears of kernels, of writes from Python and of linear algebra, and keeps the steps to undo them."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from sparsefield.ad.adjoints import DEACTIVATED, TapedAdjoint
from sparsefield.ad.calls import Bound, gradient_of
from sparsefield.ad.fleeting import Fleeting
from sparsefield.ad.footprints import Marks, Part
from sparsefield.ad.history import History
from sparsefield.ad.pools import Pool
from sparsefield.ad.transform.activity import GradientError, line_of
from sparsefield.fields import derivatives
from sparsefield.fields.field import field_of
from sparsefield.frontend.access import flat_index
from sparsefield.frontend.storage import Bundle
from sparsefield.runtime import recording
from sparsefield.runtime.kernel import Kernel
from sparsefield.tracing.buffers import buffer_of
from sparsefield.tracing.program import LAUNCH


class Listener:
    """Runs what it hears of as it is. Other threads' calls always go so."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.is_recording = True

    def call(self, kernel: Kernel, arguments: Any, keywords: dict[str, Any]) -> Any:
        if threading.get_ident() != self.thread:
            return kernel.launch(arguments, keywords)
        return self.run(Bound(kernel, arguments, keywords))

    def run(self, bound: Bound) -> Any:
        return bound.run()

    def operation(self, name: str, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        return function(*arguments, **keywords)

    def custom(self, function: Callable[[], Any], backwards: Callable[[], Any] | None) -> Any:
        """Run a function whose derivative is `backwards`, or that has none."""
        with self.paused():
            return function()

    def python_writes(self, components: Sequence[Any], index: Any, is_certain: bool) -> None:
        pass

    def python_writes_array(self, array: Any, index: tuple[int, ...]) -> None:
        pass

    def python_deactivates(self, tree: Any) -> None:
        pass

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_recording, self.is_recording = self.is_recording, False
        try:
            yield
        finally:
            self.is_recording = was_recording


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    outer, recording.recorder = recording.recorder, listener
    try:
        yield
    finally:
        recording.recorder = outer


def parts_of(components: Sequence[Any], index: Any) -> Iterator[Part]:
    for component in components:
        tree, _ = component.resolve()
        at = [None] * len(component.offset)
        if index is not None:
            at = list(map(operator.sub, map(operator.index, flat_index(index)), component.offset))
        yield Part(tree, (component.node.declaration.number,), tuple(at))


class Recorder(Listener):
    """`gradients` has those of matrices' entries, and `assemblies` where each builder's will be found."""

    def __init__(self, within: Recorder | None = None) -> None:
        super().__init__()
        self.history: History = History(within.history if within else None)
        self.written = Marks()
        # The sparse trees that hold gradients, and those that checkpointed steps will read again.
        self.trees: set[int] = set()
        self.frozen: set[int] = set()
        self.gradients: dict[int, tuple[Any, Any]] = dict(within.gradients) if within else {}
        self.fleeting = Fleeting()
        self.solvers: dict[Any, Any] = dict(within.solvers) if within else {}
        self.assemblies: dict[int, list[Any]] = {}

    @functools.cached_property
    def _log(self) -> Pool:
        return Pool()

    def before_running(self, bound: Bound) -> list[Part]:
        for operand, site in bound.model.deactivates:
            if bound.owners[operand].serial in self.trees | self.frozen:
                raise GradientError(DEACTIVATED + line_of(bound.model.program, site))
        writes = [footprint.at(bound) for footprint in bound.model.writes]
        for part in writes:
            self._before_write(part)
        return writes

    def _before_write(self, part: Part) -> None:
        if self.frozen and part.is_sparse and part.owner.serial in self.frozen:
            raise GradientError(
                "checkpointed steps have read this sparse field, so the tape cannot change it"
            )
        self.history.before_write(part)

    def run(self, bound: Bound) -> Any:
        writes = self.before_running(bound)
        if not self.is_recording:
            return bound.run()
        self.fleeting.require_usable(bound.arguments, None)
        self.follow_matrices(bound.arguments)
        bound.find_gradients(self.gradients)
        adjoint = bound.derived(TapedAdjoint)
        for part in writes:
            self.written.add(part)
        return bound.run() if adjoint.compiled is None else self._record(bound, adjoint)

    def follow_matrices(self, arguments: Sequence[Any]) -> None:
        for given in arguments:
            if isinstance(given, Bundle):
                import_module("sparsefield.ad.linear").follow_argument(self, given)

    def _record(self, bound: Bound, adjoint: TapedAdjoint) -> Any:
        specials: dict[Any, Any] = {}
        log = root = None
        if adjoint.logged:
            log = self._log
            root = buffer_of(log.memory.zeros(1, np.int64), "a log")
            specials.update(log=log.address, root=root.address)
        result = adjoint.primal.run(bound, specials) if adjoint.primal else bound.run()
        specials["launch"] = int((adjoint.primal or bound).launch.frame[LAUNCH])
        operands = bound.model.program.operands
        matrices = {
            name: self.assemblies.setdefault(bound.word(operands[name[1]][1]), [0])
            for name in adjoint.specials
            if isinstance(name, tuple)
        }

        def undo(kept: Any = (log, root)) -> None:
            adjoint.run(bound, specials | {name: assembly[0] for name, assembly in matrices.items()})

        self.history.steps.append(undo)
        self.history.after_reading([footprint.at(bound) for footprint in adjoint.reads])
        self.trees.update(bound.owners[operand].serial for operand in adjoint.trees)
        return result

    def operation(self, name: str, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        if not self.is_recording or threading.get_ident() != self.thread:
            return function(*arguments, **keywords)
        self.fleeting.require_usable([*arguments[name == "factorize" :], *keywords.values()], None)
        self.fleeting.discard(arguments[: name == "factorize"])
        return import_module("sparsefield.ad.linear").record(self, name, function, arguments, keywords)

    def custom(self, function: Callable[[], Any], backwards: Callable[[], Any] | None) -> Any:
        result = super().custom(function, backwards)
        if backwards and self.is_recording:
            self.history.steps.append(backwards)
        return result

    def python_writes(self, components: Sequence[Any], index: Any, is_certain: bool) -> None:
        """What a recorded kernel had written there has no further effect, so its gradient starts at zero."""
        for part in parts_of(components, index):
            self._before_write(part)
            partner = derivatives.partner_at(part.owner, part.places[0], "grad")
            if partner and is_certain and self.is_recording and self.written.meets(part):
                field = field_of(partner.dtype, [partner])
                forget = field.fill if index is None else functools.partial(field.__setitem__, index)
                self.history.steps.append(functools.partial(forget, 0))

    def python_writes_array(self, array: Any, index: tuple[int, ...]) -> None:
        buffer = buffer_of(array, "the array")
        part, gradient = Part(buffer, (0,), index), gradient_of(buffer, self.gradients)
        if gradient is not None and self.is_recording and self.written.meets(part):
            self.history.steps.append(functools.partial(part.within(gradient).fill, 0))

    def python_deactivates(self, tree: Any) -> None:
        if tree.serial in self.trees | self.frozen:
            raise GradientError(DEACTIVATED)
