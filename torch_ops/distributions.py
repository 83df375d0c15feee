"""Transforms for `torch.distributions`.

Each maps data to the normal side, so a distribution of the data takes the inverse:
`TransformedDistribution(Normal(loc, scale), BoxCoxTransform(lambda1).inv)`.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.distributions import constraints

from ._ops.box_cox import box_cox
from ._power.inv_box_cox import inv_box_cox
from ._power.layer.bijections import Increasing, Range, equal, unless_missing
from ._power.yeo_johnson import inv_yeo_johnson, yeo_johnson
from ._registry.numbers import Parameter, as_parameter

__all__ = ["BoxCoxTransform", "Range", "YeoJohnsonTransform"]

Range.__module__ = __name__  # for pickles


class _PowerTransform(Increasing):
    """What both transforms share. The slope of either is `exp((lambda1 - 1) * _log(x))`."""

    lambda1: Tensor

    def _parameters(self) -> list[Tensor]:
        raise NotImplementedError

    def _log(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            map(equal, self._parameters(), other._parameters())
        )

    def forward_shape(self, shape: Sequence[int]) -> torch.Size:
        """The shape to which the input and the lambdas broadcast, in either direction."""
        return torch.broadcast_shapes(shape, *(tensor.shape for tensor in self._parameters()))

    inverse_shape = forward_shape

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Compute the logarithm of the transform's slope at each element.

        Args:
            x: The data, of any shape that broadcasts with the lambdas.
            y: The transformed data. It is part of torch's interface, and is not read.

        Returns:
            A tensor of shape `forward_shape(x.shape)`. It is NaN where `x` is NaN or outside the
            domain, and those elements pass back no gradient.

        Example:
            >>> import torch
            >>> from torch_ops.distributions import BoxCoxTransform
            >>> transform, x = BoxCoxTransform(2.0), torch.tensor([0.5, 3.0])
            >>> transform.log_abs_det_jacobian(x, transform(x)).exp()
            tensor([0.5000, 3.0000])
        """
        log = self._log(x.expand(self.forward_shape(x.shape)))
        # A sample can land on an end of the support, where the logarithm is infinite. The
        # logarithm of the greatest float takes its place, so that the sample's score is finite.
        last = math.log(torch.finfo(log.dtype).max)
        finite = log.nan_to_num(0.0, last, -last)
        return unless_missing((self.lambda1 - 1) * finite, log.isnan()).to(log.dtype)

    def _apply(self, operator: Callable[..., Tensor], x: Tensor, **options: object) -> Tensor:
        """Call an operator with the lambdas. Where it gives NaN, no gradient passes back."""
        result = operator(x.expand(self.forward_shape(x.shape)), *self._parameters(), **options)
        return unless_missing(result, result.isnan())


class BoxCoxTransform(_PowerTransform):
    """The Box-Cox transform `y = box_cox(x, lambda1, lambda2)`, with no clamp.

    At a `lambda1` of 0, its inverse turns a normal distribution into a log-normal one. At any other
    the range is a half-line, and a sample beyond it becomes an end of the support: `-lambda2` or
    infinity.

    Args:
        lambda1: The exponent. It is a number, or a tensor or NumPy array that broadcasts with the
            data. A tensor may require a gradient.
        lambda2: The shift, given in the same way. None means no shift.
        cache_size: With 1 the transform remembers its latest input and output, and with 0 nothing.

    Raises:
        ValueError: If `cache_size` is neither 0 nor 1.

    Example:
        >>> import torch
        >>> from torch.distributions import Normal, TransformedDistribution
        >>> from torch_ops.distributions import BoxCoxTransform
        >>> prices = TransformedDistribution(Normal(3.0, 0.5), BoxCoxTransform(0.5).inv)
        >>> prices.icdf(torch.tensor(0.5))  # the median
        tensor(6.2500)
    """

    def __init__(
        self, lambda1: Parameter, lambda2: Parameter | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size=cache_size)
        self.lambda1 = as_parameter(lambda1)
        self.lambda2: Tensor = as_parameter(0.0 if lambda2 is None else lambda2)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def domain(self) -> constraints.Constraint:
        """The values from `-lambda2` upwards."""
        return Range(-self.lambda2, torch.tensor(math.inf))

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def codomain(self) -> constraints.Constraint:
        """The values above `-1 / lambda1` if `lambda1` is positive, and below it if negative."""
        end = -1 / self.lambda1.detach()
        return Range(end.where(self.lambda1 > 0, -math.inf), end.where(self.lambda1 < 0, math.inf))

    def _parameters(self) -> list[Tensor]:
        return [self.lambda1, self.lambda2]

    def _log(self, x: Tensor) -> Tensor:
        return box_cox(x, 0.0, self.lambda2, eps=None)

    def _call(self, x: Tensor) -> Tensor:
        return self._apply(box_cox, x, eps=None)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._apply(inv_box_cox, y, eps=0.0)


class YeoJohnsonTransform(_PowerTransform):
    """The Yeo-Johnson transform `y = yeo_johnson(x, lambda1)`.

    With `lambda1` from 0 to 2 it is a bijection of the real line. With any other the range is a
    half-line, and a sample beyond it becomes an infinity.

    Args:
        lambda1: The exponent. It is a number, or a tensor or NumPy array that broadcasts with the
            data. A tensor may require a gradient.
        cache_size: With 1 the transform remembers its latest input and output, and with 0 nothing.

    Raises:
        ValueError: If `cache_size` is neither 0 nor 1.

    Example:
        >>> import torch
        >>> from torch.distributions import Normal, TransformedDistribution
        >>> from torch_ops.distributions import YeoJohnsonTransform
        >>> profits = TransformedDistribution(Normal(1.0, 1.0), YeoJohnsonTransform(0.5).inv)
        >>> profits.icdf(torch.tensor(0.5))  # the median
        tensor(1.2500)
    """

    domain = constraints.real

    def __init__(self, lambda1: Parameter, cache_size: int = 0) -> None:
        super().__init__(cache_size=cache_size)
        self.lambda1 = as_parameter(lambda1)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def codomain(self) -> constraints.Constraint:
        """The real line, with an upper end if `lambda1 < 0` and a lower end if `lambda1 > 2`."""
        k = self.lambda1.detach()
        return Range((1 / (2 - k)).where(k > 2, -math.inf), (-1 / k).where(k < 0, math.inf))

    def _parameters(self) -> list[Tensor]:
        return [self.lambda1]

    def _log(self, x: Tensor) -> Tensor:
        # This is sign(x) log(1 + |x|): the transform with a lambda of 0 above 0, and of 2 below.
        return yeo_johnson(x, 2 * (x < 0))

    def _call(self, x: Tensor) -> Tensor:
        return self._apply(yeo_johnson, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._apply(inv_yeo_johnson, y)
