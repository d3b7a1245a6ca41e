"""What PyTorch is told of a launch."""

from __future__ import annotations

import sys

from sparsefield.runtime.arguments import Call, gradient_of
from sparsefield.runtime.launch import Launch


def announce_tensors(call: Call, launch: Launch) -> None:
    for position, tensor in call.tensors:
        if launch.written[position] and not tensor.is_inference():
            # As after one of its own in-place operations, torch then refuses a stale saved tensor.
            sys.modules["torch"].autograd.graph.increment_version(tensor)
        gradient_of(tensor)
