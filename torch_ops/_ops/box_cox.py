"""The Box-Cox transform."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from .._registry import checks, curves, symbolic
from .._registry.arithmetic import finite_or_zero, limit_of_power, only_where, series, two_sum
from .._registry.curves import at_element_dtype
from .._registry.numbers import Parameter, Real, as_argument, plain
from .._registry.packets import publish
from .._registry.records import Function, moved_to

DEFAULT_EPS = 1e-6

_BOX_COX = torch.ops.myops.box_cox
_BATCH_BOX_COX = torch.ops.myops.batch_box_cox


def box_cox(
    self: Tensor,
    lambda1: Parameter,
    lambda2: Parameter | None = None,
    *,
    eps: Real | None = DEFAULT_EPS,
) -> Tensor:
    """Apply the Box-Cox transform, which makes skewed positive data more nearly normal.

    With `t = max(self + lambda2, eps)`, the result is `(t**lambda1 - 1) / lambda1`, and `log(t)`
    where `lambda1` is 0. It is within 4 ULP for every `lambda1`, and differentiable by all three
    tensors, at a `lambda1` of 0 too.

    Args:
        self: The data, of any shape and real dtype.
        lambda1: The exponent. It is a number, or a tensor or NumPy array that broadcasts to the
            shape of `self`, such as `[features]` for data of shape `[rows, features]`.
        lambda2: The shift, given in the same way. None means no shift.
        eps: The least value of `t`. None turns the clamp off, as in SciPy, so that a negative `t`
            gives NaN.

    Returns:
        A tensor with the shape and dtype of `self`. Integers give the default floating dtype.

    Raises:
        RuntimeError: If an argument is complex, a lambda does not broadcast to `self`, the tensors
            are on different devices, or `eps` is negative.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> torch_ops.box_cox(torch.tensor([0.0, 1.0, 8.0]), 0.5, 1)
        tensor([0.0000, 0.8284, 4.0000])
    """
    return call(box_cox, _BOX_COX, self, lambda1, lambda2, eps)


def call(
    function: Function,
    op: Function,
    self: Tensor,
    lambda1: Parameter,
    lambda2: Parameter | None,
    eps: Real | None,
) -> Tensor:
    """Call `op`, the operator of either direction, on behalf of the public `function`."""
    checks.check_tensors(function.__name__, self=self)
    if symbolic.has_proxy(lambda1, lambda2, eps):
        return symbolic.record(function, self, lambda1, lambda2, eps=eps)
    exponent, shift = as_argument(lambda1, self), as_argument(lambda2, self)
    return op(self, exponent, shift, eps=plain(eps))


def batch_box_cox(data: Tensor, lambda1: Parameter, lambda2: Parameter) -> Tensor:
    """Apply `box_cox` with the signature of Caffe2's `BatchBoxCox`, and an `eps` of 1e-6.

    Args:
        data: A batch of shape `[N, ...]` and any real dtype.
        lambda1: The exponent. It is a number, or a tensor or NumPy array of any shape that has one
            element for each element of `data[0]`.
        lambda2: The shift, given in the same way.

    Returns:
        A tensor with the shape and dtype of `data`. Integers give the default floating dtype.

    Raises:
        RuntimeError: If `data` is 0-dim, an argument is complex, or a lambda has the wrong number
            of elements.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> data = torch.tensor([[1.0, 1.0], [8.0, 8.0]])
        >>> torch_ops.batch_box_cox(data, torch.tensor([0.5, 1.0]), 1)
        tensor([[0.8284, 1.0000],
                [4.0000, 8.0000]])
    """
    checks.check_tensors("batch_box_cox", data=data)
    if symbolic.has_proxy(lambda1, lambda2):
        return symbolic.record(batch_box_cox, data, lambda1, lambda2)
    return _BATCH_BOX_COX(data, as_argument(lambda1, data), as_argument(lambda2, data))


def fake(
    op: str,
    self: Tensor,
    lambda1: Tensor,
    lambda2: Tensor | None = None,
    eps: float | None = DEFAULT_EPS,
) -> Tensor:
    """The fake of either direction. Errors name `op`."""
    result = curves.fake(op, self, lambda1, lambda2)
    if eps is not None and not eps >= 0:
        raise RuntimeError(f"{op}: eps must be None or at least 0, got {eps:g}")
    return result


def _terms(self: Tensor, lambda2: Tensor) -> list[Tensor]:
    """Two floating tensors whose sum is `self + lambda2`."""
    x, shift = at_element_dtype(self, lambda2)
    if not curves.is_wide_integer(self) or x.dtype == torch.float64:
        return [x, shift]
    # The device has no float64, and has rounded both. Where they cancel, that loses the sum's
    # digits, so there the shift's whole part is added as an integer.
    cancels = ((x + shift).abs() < x.abs() / 2) & (shift.abs() < 2.0**63)
    whole = lambda2.detach().long()
    shifted, rest = at_element_dtype(self.long() + whole, lambda2 - whole)
    return [torch.where(cancels, shifted, x), torch.where(cancels, rest, shift)]


class _Base:
    """The base of the power, t = max(x + lambda2, eps), with the sum taken exactly.

    Attributes:
        is_clamped: Where t is eps.
        is_regular: Where t is positive and finite. The formulas hold there, and elsewhere the
            results are their limits.
        log: log(t) where t is regular, and finite elsewhere.
        edge_log: log(t) where t is not regular, which is an infinity or NaN.
    """

    def __init__(self, x: Tensor, lambda2: Tensor | None, eps: float | None) -> None:
        floor = -math.inf if eps is None else eps
        if lambda2 is None:
            (x,) = at_element_dtype(x)
            self.is_clamped = x < floor
            t = torch.where(self.is_clamped, floor, x)
        else:
            x, shift = _terms(x, lambda2)
            # The sum can overflow only if the shift is huge. Both terms are then halved, which
            # loses nothing beside such a shift.
            scale = 1 - 0.5 * (shift > math.sqrt(torch.finfo(x.dtype).max)).to(x.dtype)
            total, error = two_sum(x * scale, shift * scale)
            self.is_clamped = floor * scale - total > finite_or_zero(error)
            t = torch.where(self.is_clamped, floor * scale, total)
        self.is_regular = (t > 0) & (t < math.inf)
        self.edge_log = torch.where(t == 0, -math.inf, torch.where(t > 0, t, math.nan))

        # The exact base is _rounded * exp(_correction). Without a shift nothing has been rounded.
        self._rounded = only_where(self.is_regular, t, 1.0)
        self._correction: Tensor | None = None
        self.log = self._rounded.log()
        if lambda2 is not None:
            error = only_where(self.is_regular & ~self.is_clamped, finite_or_zero(error), 0.0)
            self._correction = error / self._rounded - scale.log()
            self.log = self.log + self._correction

    def root(self, exponent: Tensor) -> Tensor:
        """t^(exponent / 2), whose square can be scaled down before it overflows.

        This uses pow, because exp(exponent * log) would multiply the logarithm's rounding error by
        the exponent.
        """
        if self._correction is None:
            return self._rounded.pow(exponent * 0.5)
        # With a huge exponent, one factor can overflow while the other is tiny. Taking each to half
        # of the power and squaring their product keeps both in range.
        quarter, reach = exponent * 0.25, 0.9 * math.log(torch.finfo(exponent.dtype).max)
        half = self._rounded.pow(quarter) * (quarter * self._correction).clamp(-reach, reach).exp()
        return half * half


def _definition(
    self: Tensor, lambda1: Tensor, lambda2: Tensor | None = None, eps: float | None = DEFAULT_EPS
) -> Tensor:
    """With z = lambda1 log(t), the transform is (e^z - 1) / lambda1."""
    base = _Base(self, lambda2, eps)
    lambda1 = moved_to(self, lambda1.to(base.log.dtype))
    z, radius = lambda1 * base.log, 0.5
    is_far = z.abs() > radius

    # Near z = 0 that difference cancels, and so does its derivative by lambda1. The series
    # log(t) (1 + z / 2! + z^2 / 3! + ...) keeps the digits of both.
    terms = series(only_where(~is_far, z, 0.0), lambda k: 1 / math.factorial(k + 1), radius)
    near = base.log * terms

    # Dividing between the two roots keeps t^lambda1 from overflowing before the result does.
    exponent = only_where(is_far, lambda1, 1.0)
    root = base.root(exponent)
    far = root * (root / exponent) - 1 / exponent

    # Where t is 0 or infinite, t^lambda1 either vanishes or the result is as infinite as log(t).
    vanishes = lambda1 * base.edge_log < 0
    unbounded = torch.where(lambda1.isnan(), math.nan, base.edge_log)
    edge = torch.where(vanishes, -1 / only_where(vanishes, lambda1, 1.0), unbounded)
    return torch.where(base.is_regular, torch.where(is_far, far, near), edge)


def _partial_by_self(base: _Base, lambda1: Tensor) -> Tensor:
    """t^(lambda1 - 1), and 0 under the clamp."""
    exponent = lambda1 - 1
    z = exponent * base.log
    # Torch's pow has a wrong second derivative at an exponent of 0, so small powers use exp.
    is_near = z.abs() < 1
    near = only_where(is_near, z, 0.0).exp()
    far = base.root(only_where(~is_near, exponent, 1.0)).square()
    edge = limit_of_power(base.edge_log, exponent)
    slope = torch.where(base.is_regular, torch.where(is_near, near, far), edge)
    return torch.where(base.is_clamped, 0.0, slope)


def _partial_by_lambda(base: _Base, lambda1: Tensor) -> Tensor:
    """(e^z (z - 1) + 1) / lambda1^2, with z = lambda1 log(t)."""
    z, radius = lambda1 * base.log, 1.0
    is_near = z.abs() < radius
    terms = series(only_where(is_near, z, 0.0), lambda k: (k + 1) / math.factorial(k + 2), radius)
    near = base.log.square() * terms

    exponent = only_where(~is_near, lambda1, 1.0)
    root = base.root(exponent) / exponent
    # If z has overflowed to minus infinity then the root is 0, and the product must be 0 too.
    far = root * (z.clamp(min=torch.finfo(z.dtype).min) - 1) * root + exponent.reciprocal().square()

    vanishes = lambda1 * base.edge_log < 0
    unbounded = (base.edge_log.abs() + lambda1.abs()).detach()
    edge = torch.where(vanishes, only_where(vanishes, lambda1, 1.0).pow(-2), unbounded)
    return torch.where(base.is_regular, torch.where(is_near, near, far), edge)


def _partials(
    self: Tensor, lambda1: Tensor, lambda2: Tensor | None, eps: float | None, mask: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    base = _Base(self, lambda2, eps)
    lambda1 = moved_to(self, lambda1.to(base.log.dtype))
    by_sum = _partial_by_self(base, lambda1) if mask[0] or mask[2] else None
    return by_sum, _partial_by_lambda(base, lambda1) if mask[1] else None, by_sum


curves.register_curve(torch.ops.myops.box_cox.default, partial(fake, "box_cox"), _definition)
curves.register_backward(torch.ops.myops._box_cox_backward.default, _partials)
publish(_BOX_COX, box_cox)
publish(_BATCH_BOX_COX, batch_box_cox)
