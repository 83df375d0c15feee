"""The Yeo-Johnson transform and its inverse. Their definitions are those of Box-Cox, mirrored."""

from functools import partial

import torch
from torch import Tensor

from .._compat import Operator
from .._support import symbolic
from .._support.arithmetic import sign_where
from .._support.curves import at_compute_dtype, register_curve
from .._support.numbers import as_parameter

_myops = torch.ops.myops
_FORWARD, _INVERSE = _myops.yeo_johnson.default, _myops.inv_yeo_johnson.default


def yeo_johnson(self: Tensor, lambda1: Tensor | float) -> Tensor:
    """`box_cox(self, lambda1, 1)` from 0 upwards, and `-box_cox(-self, 2 - lambda1, 1)` below.

    `lambda1` broadcasts to `self`, whose shape and dtype the result has. It is within 4 ULP.
    """
    if symbolic.has_proxy(lambda1):
        return symbolic.record(yeo_johnson, self, lambda1)
    return _FORWARD(self, as_parameter(lambda1))


def inv_yeo_johnson(self: Tensor, lambda1: Tensor | float) -> Tensor:
    """Undo `yeo_johnson`. Past the end of the range, the result is an infinity of that sign."""
    if symbolic.has_proxy(lambda1):
        return symbolic.record(inv_yeo_johnson, self, lambda1)
    return _INVERSE(self, as_parameter(lambda1))


def _side(self: Tensor, lambda1: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Each element's sign, and the arguments for Box-Cox on its side of 0."""
    x, lambda1 = at_compute_dtype(self, lambda1)
    negative = x < 0
    sign = sign_where(negative, x.dtype)  # abs would have a slope of 0 at 0
    one = x.new_full((), 1.0, dtype=x.dtype)
    return sign, [sign * x, torch.where(negative, 2 - lambda1, lambda1), one]


def _definition(op: Operator, self: Tensor, lambda1: Tensor) -> Tensor:
    sign, arguments = _side(self, lambda1)
    return sign * op(*arguments, eps=0.0)


def _partials(backward: Operator, self: Tensor, lambda1: Tensor) -> tuple[Tensor, Tensor]:
    _, arguments = _side(self, lambda1)
    return backward(arguments[-1], *arguments, 0.0, [True, True, False])[:2]


for _prefix in ("", "inv_"):
    register_curve(
        f"{_prefix}yeo_johnson",
        partial(_definition, getattr(_myops, f"{_prefix}box_cox").default),
        partial(_partials, getattr(_myops, f"_{_prefix}box_cox_backward").default),
        differentiable_partials=True,
    )
