"""Gradients: reverse and forward mode through kernels, sparse fields and sparse solves."""

from sparsefield.ad.checkpoints import checkpointed
from sparsefield.ad.clearing import clear_all_gradients
from sparsefield.ad.custom import grad_for, grad_replaced, no_grad, stop_grad
from sparsefield.ad.forward_mode import FwdMode
from sparsefield.ad.funcs import gradient, hessian
from sparsefield.ad.tape import Tape
from sparsefield.ad.torch_operations import torch_op
from sparsefield.ad.transform.activity import GradientError

__all__ = [
    "FwdMode", "GradientError", "Tape", "checkpointed", "clear_all_gradients", "grad_for", "grad_replaced",
    "gradient", "hessian", "no_grad", "stop_grad", "torch_op",
]  # fmt: skip
