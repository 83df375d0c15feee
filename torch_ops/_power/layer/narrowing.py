"""Casts a fitted state from float64 to float32, and keeps its outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..data.messages import describe
from .scaler import Scaler
from .state import Kind
from .typical import in_float64, typical_inputs

_TOLERANCE = 1e-3


def offset_rest(offset: Tensor) -> Tensor:
    """What a cast to float32 would take from the offset.

    Some loaders cast each stored tensor before the layer sees it. That ruins a narrow column, such
    as timestamps, unless the layer can put the offset together again.
    """
    return offset - offset.float()


def narrowed(scaler: Scaler, names: Sequence[str] | None) -> Scaler:
    """The float32 state that gives the outputs of a float64 one.

    Raises:
        RuntimeError: If there is none for some feature.
    """
    wide = in_float64(scaler)
    ends = torch.stack([wide.offset + wide.low, wide.offset + wide.high])
    typical = typical_inputs(wide)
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
    is_lost = ~is_in_range | (~(error <= _TOLERANCE) & expected.isfinite()).any(0)
    if is_lost.any():
        problem = "needs float64; keep the layer in float64, or fit a float32 layer on the data"
        raise RuntimeError(f"{Kind(scaler.kind).layer_name}: {describe(is_lost, names, problem)}")
    return result._map(lambda tensor: tensor.to(scaler.offset.device))
