"""Who is told of users' kernel calls in place of running them, as a tape of gradients is."""

from __future__ import annotations

from typing import Any

# While this is set, a call from Python becomes `recorder.call(kernel, arguments, keywords)`, which may run
# it with `kernel.launch(arguments, keywords)`. Routines, and kernels called by kernels, are not recorded.
recorder: Any = None
