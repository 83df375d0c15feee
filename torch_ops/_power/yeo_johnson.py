"""The Yeo-Johnson transform and its inverse. Their definitions are those of Box-Cox, mirrored."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from .._compat import Operator
from .._registry import checks, symbolic
from .._registry.arithmetic import sign_where
from .._registry.curves import at_element_dtype, fake, register_backward, register_curve
from .._registry.numbers import Parameter, as_argument
from .._registry.packets import publish

_myops = torch.ops.myops
_FORWARD = _myops.yeo_johnson
_INVERSE = _myops.inv_yeo_johnson


def yeo_johnson(self: Tensor, lambda1: Parameter) -> Tensor:
    """Apply the Yeo-Johnson transform, which makes skewed data of any sign more nearly normal.

    The result is `box_cox(self, lambda1, 1)` from 0 upwards, and `-box_cox(-self, 2 - lambda1, 1)`
    below 0. It is within 4 ULP, and differentiable by both arguments.

    Args:
        self: The data, of any shape and real dtype.
        lambda1: The exponent. It is a number, or a tensor or NumPy array that broadcasts to the
            shape of `self`, such as `[features]` for data of shape `[rows, features]`.

    Returns:
        A tensor with the shape and dtype of `self`. Integers give the default floating dtype.

    Raises:
        RuntimeError: If an argument is complex, `lambda1` does not broadcast to `self`, or the
            tensors are on different devices.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> torch_ops.yeo_johnson(torch.tensor([-3.0, 0.0, 3.0]), 0.5)
        tensor([-4.6667,  0.0000,  2.0000])
    """
    checks.check_tensors("yeo_johnson", self=self)
    if symbolic.has_proxy(lambda1):
        return symbolic.record(yeo_johnson, self, lambda1)
    return _FORWARD(self, as_argument(lambda1, self))


def inv_yeo_johnson(self: Tensor, lambda1: Parameter) -> Tensor:
    """Undo `yeo_johnson`, for instance to turn a model's prediction back into the data's units.

    With `lambda1` below 0 or above 2, the range of `yeo_johnson` is bounded on one side. A value
    past that bound gives an infinity of its own sign, with gradients of 0.

    Args:
        self: The transformed values, of any shape and real dtype.
        lambda1: The exponent. It is a number, or a tensor or NumPy array that broadcasts to the
            shape of `self`.

    Returns:
        A tensor with the shape and dtype of `self`. Integers give the default floating dtype.

    Raises:
        RuntimeError: If an argument is complex, `lambda1` does not broadcast to `self`, or the
            tensors are on different devices.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> torch_ops.inv_yeo_johnson(torch.tensor([0.2, 2.0]), -1)
        tensor([0.2500,    inf])
    """
    checks.check_tensors("inv_yeo_johnson", self=self)
    if symbolic.has_proxy(lambda1):
        return symbolic.record(inv_yeo_johnson, self, lambda1)
    return _INVERSE(self, as_argument(lambda1, self))


def _side(self: Tensor, lambda1: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Each element's sign, and the arguments for Box-Cox on its side of 0."""
    x, lambda1 = at_element_dtype(self, lambda1)
    negative = x < 0
    # The magnitude is sign * x, because autograd gives abs a slope of 0 at 0.
    sign = sign_where(negative, x.dtype)
    one = x.new_full((), 1.0, dtype=x.dtype)
    return sign, [sign * x, torch.where(negative, 2 - lambda1, lambda1), one]


def _definition(op: Operator, self: Tensor, lambda1: Tensor) -> Tensor:
    sign, arguments = _side(self, lambda1)
    return sign * op(*arguments, eps=0.0)


def _partials(
    backward: Operator, self: Tensor, lambda1: Tensor, mask: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    """Below 0 the result and both arguments are negated, so the signs cancel in each derivative."""
    _, (magnitude, exponent, one) = _side(self, lambda1)
    grad, shift, eps = one, one, 0.0
    return backward(grad, magnitude, exponent, shift, eps, [*mask, False])[:2]


register_curve(
    _myops.yeo_johnson.default,
    partial(fake, "yeo_johnson"),
    partial(_definition, _myops.box_cox.default),
)
register_curve(
    _myops.inv_yeo_johnson.default,
    partial(fake, "inv_yeo_johnson"),
    partial(_definition, _myops.inv_box_cox.default),
)
register_backward(
    _myops._yeo_johnson_backward.default, partial(_partials, _myops._box_cox_backward.default)
)
register_backward(
    _myops._inv_yeo_johnson_backward.default,
    partial(_partials, _myops._inv_box_cox_backward.default),
)
publish(_FORWARD, yeo_johnson)
publish(_INVERSE, inv_yeo_johnson)
