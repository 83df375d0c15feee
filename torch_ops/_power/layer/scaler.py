"""A fitted state with its methods, as users hold it."""

import torch
from torch import Tensor
from torch.distributions import Transform

from ..._compat import add_container
from ..._registry import symbolic
from ..._registry.numbers import Real
from . import operator
from .mean import mean_of_inverse
from .state import ENTRIES, Kind, State, Tails
from .transform import ScalerTransform


class Scaler(State):
    """A fitted power transform of some windows, as `fit_windows` returns it.

    All its tensors have one shape, which broadcasts against the data. Within the fitted range,
    Box-Cox computes `(box_cox((x - offset) / scale, lambda1, lambda2) - mean) / std`.
    docs/numerics.md has the whole curve of both kinds, and the other tensors.

    Attributes:
        lambda1: The exponent.
        offset: Subtracted from the input first, which keeps the digits of a narrow window.
        scale: Divides the input next.
        lambda2: Added to the input last.
        mean: The mean of the transformed data.
        std: Its standard deviation.

    Example:
        >>> import torch, torch_ops
        >>> history = torch.tensor([[1.0, 3, 2, 9, 4], [100, 130, 90, 240, 150]])
        >>> scaler = torch_ops.fit_windows(history, dim=1)
        >>> scaler.lambda1.shape
        torch.Size([2, 1])
    """

    def __repr__(self) -> str:
        method = Kind(self.kind).operator_name.replace("_", "-")
        shape = list(self.lambda1.shape)
        return f"Scaler(method={method!r}, shape={shape}, dtype={self.offset.dtype})"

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
        return operator.forward(self, x, nan, dtype)

    def inverse(self, y: Tensor) -> Tensor:
        """Turn outputs, or predictions of them, back into raw values.

        The result is finite. It is cut at 0 only if the fit was given `nonnegative=True`.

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
        return operator.inverse(self, y)

    def inverse_mean(self, loc: Tensor, scale: Tensor | Real) -> Tensor:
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
        if symbolic.has_proxy(loc, scale, self.lambda1):
            return symbolic.record("inverse_mean", self, loc, scale)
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


def _constants(scaler: Scaler) -> list[object]:
    """An exported program stores these. One of an earlier release knows of no choice of tails."""
    is_default = scaler.tails == Tails.LOGARITHMIC
    return [scaler.kind, scaler.standardize, *([] if is_default else [scaler.tails])]


add_container(Scaler, "torch_ops.Scaler", ENTRIES, _constants)
