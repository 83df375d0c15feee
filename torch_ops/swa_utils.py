"""Moving averages for `torch.optim.swa_utils.AveragedModel`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._ops.foreach_lerp import foreach_lerp_

__all__ = ["get_ema_multi_avg_fn"]


def get_ema_multi_avg_fn(
    decay: float = 0.999, *, stochastic: bool = False
) -> Callable[[list[Tensor], list[Tensor], Any], None]:
    """The `multi_avg_fn` of an exponential moving average. Integer and bool buffers are copied.

    The average may be wider than the model. With `stochastic`, a 16-bit one does not stall.
    """
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be from 0 to 1, got {decay}")
    return partial(_update, 1 - float(decay), stochastic)


# A pickled AveragedModel names this function, so its name and arguments are a stored format.
def _update(
    weight: float, stochastic: bool, averages: list[Tensor], values: list[Tensor], _: Any
) -> None:
    targets, sources = [], []
    with torch.no_grad():
        for average, value in zip(averages, values, strict=True):
            if average.is_floating_point() or average.is_complex():
                targets.append(average)
                sources.append(value)
            else:
                average.copy_(value)
        foreach_lerp_(targets, sources, weight, stochastic=stochastic)
