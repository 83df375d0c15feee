"""A fitted state, which is the only caller of the layers' operator."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Transform

from .bijections import unless_missing
from .forecast import ScalerTransform, mean_of_inverse
from .kind import Kind
from .operator import LAYER, LAYER_BACKWARD, Direction

_FORWARD, _INVERSE = int(Direction.FORWARD), int(Direction.INVERSE)


class Scaler(NamedTuple):
    """A fitted power transform of some features or windows, as `fit_windows` returns it.

    All its tensors have one shape, which broadcasts against the data. Within the fitted range,
    Box-Cox computes `(box_cox((x - offset) / scale, lambda1, lambda2) - mean) / std`. The whole
    curve of both kinds is in docs/numerics.md.

    Attributes:
        lambda1: The exponent.
        offset: Subtracted from the input first, which keeps the digits of a narrow column.
        scale: Divides the input next.
        lambda2: Added to the input last.
        floor: The least value of `(x - offset) / scale` that the power is applied to.
        mean: The mean of the transformed data.
        std: Its standard deviation.
        low: The least fitted value, less the offset.
        high: The greatest fitted value, less the offset.
        span: The greatest fitted output less the least, which sets the height of the tails.
        has_tails: 1 where the curve turns logarithmic beyond the data, and otherwise 0.
        nonnegative: 1 where the data had no negative value, so that `inverse` gives none.
        damping: A factor of at most 1 on the gradient of `lambda1`, which keeps training stable.
        kind: Box-Cox or Yeo-Johnson.
        standardize: Whether the output is standardized. If not, it is that of `box_cox` or
            `yeo_johnson`, to the last bit.

    Example:
        >>> import torch, torch_ops
        >>> history = torch.tensor([[1.0, 3, 2, 9, 4], [100, 130, 90, 240, 150]])
        >>> scaler = torch_ops.fit_windows(history, dim=1)
        >>> scaler.lambda1.shape
        torch.Size([2, 1])
    """

    # The fields are in the order of the operator's arguments.
    lambda1: Tensor
    offset: Tensor
    scale: Tensor
    lambda2: Tensor
    floor: Tensor
    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor
    span: Tensor
    has_tails: Tensor
    nonnegative: Tensor
    damping: Tensor
    kind: Kind
    standardize: bool

    def transform(
        self, x: Tensor, *, nan: float | None = None, dtype: torch.dtype | None = None
    ) -> Tensor:
        """Turn raw values into standardized ones.

        Args:
            x: Raw values, of any shape to which the scaler's tensors broadcast.
            nan: The output for a missing value. By default that stays NaN.
            dtype: The result's dtype. By default it is that of `x`, or the scaler's for integers.

        Returns:
            A tensor of the shape of `x`.

        Raises:
            RuntimeError: If the scaler's tensors do not broadcast to `x`.

        Example:
            >>> import torch, torch_ops
            >>> x = torch.tensor([1.0, 3, 2, 9, 4])
            >>> y = torch_ops.fit_windows(x, dim=0).transform(x)
            >>> round(y.std(correction=0).item(), 4)
            1.0
        """
        return LAYER(x, *self._arguments(), _FORWARD, nan, dtype)

    def inverse(self, y: Tensor) -> Tensor:
        """Turn outputs, or predictions of them, back into raw values.

        With tails the result is finite, and is cut at 0 where the fitted data had no negatives.

        Args:
            y: Standardized values, of any shape to which the scaler's tensors broadcast.

        Returns:
            A tensor of the shape of `y`, in float32 or wider.

        Raises:
            RuntimeError: If the scaler's tensors do not broadcast to `y`.

        Example:
            >>> import torch, torch_ops
            >>> x = torch.tensor([1.0, 3, 2, 9, 4])
            >>> scaler = torch_ops.fit_windows(x, dim=0)
            >>> torch.allclose(scaler.inverse(scaler.transform(x)), x)
            True
        """
        return LAYER(y, *self._arguments(), _INVERSE, None, None)

    def inverse_mean(self, loc: Tensor, scale: Tensor | float) -> Tensor:
        """The mean in raw units of a normal prediction. `inverse(loc)` is only its median.

        Args:
            loc: The predicted means of the outputs, of any shape that broadcasts with the scaler.
            scale: Their predicted standard deviations, which broadcast with `loc`.

        Returns:
            A tensor of the broadcast shape, in float32 or wider, that is within 1% of the integral.

        Raises:
            RuntimeError: If the shapes do not broadcast.

        Example:
            >>> import torch, torch_ops
            >>> scaler = torch_ops.fit_windows(torch.tensor([1.0, 3, 2, 9, 4]), dim=0)
            >>> loc = torch.zeros(1)
            >>> bool(scaler.inverse_mean(loc, 1.0) > scaler.inverse(loc))
            True
        """
        return mean_of_inverse(self, loc, scale)

    def as_transform(self) -> Transform:
        """The scaler as a bijection from raw to standardized values, for `torch.distributions`.

        Returns:
            A `Transform`. Its inverse is not cut at 0, so a density through it integrates to 1.

        Example:
            >>> import torch, torch_ops
            >>> from torch.distributions import Normal, TransformedDistribution
            >>> x = torch.tensor([1.0, 3, 2, 9, 4])
            >>> transform = torch_ops.fit_windows(x, dim=0).as_transform()
            >>> TransformedDistribution(Normal(0.0, 1.0), transform.inv).log_prob(x).shape
            torch.Size([5])
        """
        return ScalerTransform(self)

    def _log_slope(self, x: Tensor) -> Tensor:
        """The logarithm of the derivative of `transform`, in float32 or wider."""
        # A float16 slope would underflow, and float32 would round a large integer.
        widest = torch.float32 if x.is_mps else torch.float64
        wide = x.to(
            torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else widest
        )
        arguments = wide, *self._arguments(), _FORWARD, None, None
        slope, _ = LAYER_BACKWARD(wide.new_ones(()), *arguments, [True, False])
        return unless_missing(torch.where(x.isnan(), 1.0, slope).log(), x.isnan())

    def _tensors(self) -> tuple[Tensor, ...]:
        return self[:-2]

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Scaler":
        """A scaler with the function applied to each tensor."""
        return self._holding([function(tensor) for tensor in self._tensors()])

    def _holding(self, tensors: Sequence[Tensor]) -> "Scaler":
        return make_scaler(tensors, self.kind, self.standardize)

    def _arguments(self) -> tuple[Tensor | int, ...]:
        return *self[:-2], int(self.kind), self.standardize


def make_scaler(tensors: Sequence[Tensor], kind: Kind, standardize: bool) -> Scaler:
    """A scaler from its tensors in the order of `ENTRIES`."""
    return Scaler(*tensors, kind, standardize)  # type: ignore[call-arg, arg-type]


ENTRIES = Scaler._fields[:-2]
"""The names of the tensors, which are also those of a layer's parameter and buffers."""
