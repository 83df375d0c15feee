"""How much a fitted layer's output suffers from rounding, and how fast it moves with lambda.

The fitted data is gone by the time that these questions arise. They are answered on typical inputs,
which the state itself provides.
"""

from collections.abc import Sequence
from statistics import NormalDist

import torch
from torch import Tensor

from .._data.messages import describe
from .kind import Kind
from .scaler import Scaler

_QUANTILES = [NormalDist().inv_cdf((k + 0.5) / 9) for k in range(9)]
# An output that moves by up to this much for each unit of lambda trains well under plain SGD.
_HARMLESS_SENSITIVITY = 2.0
# Rounding is too coarse if it moves a typical output by this many standard deviations.
_COARSE_ERROR = 0.1
_NARROWING_TOLERANCE = 1e-3


def _in_float64(scaler: Scaler) -> Scaler:
    """A copy on the CPU that no gradient follows."""
    return scaler._map(lambda tensor: tensor.detach().cpu().double())


def _typical_inputs(scaler: Scaler) -> Tensor:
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
    wide = _in_float64(scaler)
    x = _typical_inputs(wide)
    step = 1e-6 * wide.lambda1.abs().clamp(min=1)
    moved = wide._replace(lambda1=wide.lambda1 + step)
    squares = ((moved.transform(x) - wide.transform(x)) / step).square().mean(0)
    damping = (_HARMLESS_SENSITIVITY**2 / squares).nan_to_num(1.0).clamp(max=1)
    return damping.to(scaler.offset.dtype).to(scaler.offset.device)


def coarse_columns(scaler: Scaler, input_dtype: torch.dtype) -> Tensor:
    """A mask of the features that rounding the input, or a 16-bit `lambda1`, visibly disturbs."""
    wide = _in_float64(scaler)
    x = _typical_inputs(wide)
    # lambda1 has been rounded already and its error is unknown, so a typical error is tried.
    usual_error = torch.finfo(scaler.lambda1.dtype).eps / 4
    rounded = wide._replace(lambda1=wide.lambda1 * (1 + usual_error))
    error = rounded.transform(x.to(input_dtype).double()) - wide.transform(x)
    return (error.abs() > _COARSE_ERROR).any(0)


def narrowed(scaler: Scaler, names: Sequence[str] | None) -> Scaler:
    """The float32 state that gives the outputs of a float64 one.

    Raises:
        RuntimeError: If there is none for some feature.
    """
    wide = _in_float64(scaler)
    ends = torch.stack([wide.offset + wide.low, wide.offset + wide.high])
    typical = _typical_inputs(wide)
    x = torch.cat([typical, torch.where(wide.low < wide.high, ends, typical[:2])])
    expected = wide.transform(x)

    # Rounding the offset of a narrow column shifts and stretches its curve, and no more than that.
    # So choosing the mean and std again, to keep two outputs where they were, undoes it.
    offset = wide.offset.float().double()
    shift = wide.offset - offset
    last = torch.finfo(torch.float32).max * (wide.scale * 0.999).clamp(max=1)  # as in knots.h
    moved = wide._replace(
        offset=offset,
        anchor=wide.anchor.float().double(),
        low=wide.low + shift,
        high=wide.high + shift,
        low_knot=(wide.low_knot + shift).clamp(min=-last),
        high_knot=(wide.high_knot + shift).clamp(max=last),
    )
    first, second = moved.transform(typical[[0, -1]])
    stretch = (second - first) / (expected[len(typical) - 1] - expected[0])
    is_mended = (shift != 0) & (stretch > 0)
    mean = wide.mean + wide.std * (first - stretch * expected[0])
    moved = moved._replace(
        mean=mean.where(is_mended, wide.mean), std=(wide.std * stretch).where(is_mended, wide.std)
    )

    result = moved._map(Tensor.float)
    error = (result.transform(x) - expected).abs() / expected.abs().clamp(min=1)
    is_in_range = torch.stack(result._tensors()).isfinite().all(0) & (result.scale > 0)
    is_lost = ~is_in_range | (~(error <= _NARROWING_TOLERANCE) & expected.isfinite()).any(0)
    if is_lost.any():
        problem = "needs float64; keep the layer in float64, or fit a float32 layer on the data"
        raise RuntimeError(f"{Kind(scaler.kind).layer_name}: {describe(is_lost, names, problem)}")
    return result._map(lambda tensor: tensor.to(scaler.offset.device))
