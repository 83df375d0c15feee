"""Typical inputs, which a fitted state itself provides, and the damping that follows from them.

The fitted data is gone by the time that a layer asks how sensitive its output is.
"""

from statistics import NormalDist

import torch
from torch import Tensor

from .scaler import Scaler

_QUANTILES = [NormalDist().inv_cdf((k + 0.5) / 9) for k in range(9)]
# An output that moves by up to this much for each unit of lambda trains well under plain SGD.
_HARMLESS_SENSITIVITY = 2.0


def in_float64(scaler: Scaler) -> Scaler:
    """A copy on the CPU that no gradient follows."""
    return scaler._map(lambda tensor: tensor.detach().cpu().double())


def typical_inputs(scaler: Scaler) -> Tensor:
    """`[9, features]`: the raw values at evenly spaced quantiles, if the outputs were normal."""
    outputs = scaler.offset.new_tensor(_QUANTILES)[:, None].expand(-1, len(scaler.offset))
    x = scaler.inverse(outputs)
    inside = x.clamp(scaler.offset + scaler.low, scaler.offset + scaler.high)
    x = torch.where(scaler.low < scaler.high, inside, x)  # An old state may lack the range.
    return torch.where(x.isfinite(), x, scaler.inverse(torch.zeros_like(scaler.offset)))


def damping_for(scaler: Scaler) -> Tensor:
    """The factor on lambda's gradient that keeps training stable.

    Let s be the root mean square of the output's derivative by lambda. The loss's curvature in
    lambda grows with s squared, and SGD diverges once its rate is too large for that. The factor
    min(1, (2 / s)^2) gives every feature the curvature of a well-scaled one at most.
    """
    wide = in_float64(scaler)
    x = typical_inputs(wide)
    step = 1e-6 * wide.lambda1.abs().clamp(min=1)
    moved = wide._replace(lambda1=wide.lambda1 + step)
    squares = ((moved.transform(x) - wide.transform(x)) / step).square().mean(0)
    damping = (_HARMLESS_SENSITIVITY**2 / squares).nan_to_num(1.0).clamp(max=1)
    return damping.to(scaler.offset.dtype).to(scaler.offset.device)
