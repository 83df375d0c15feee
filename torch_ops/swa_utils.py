"""Moving averages for `torch.optim.swa_utils.AveragedModel`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ._averaging.foreach_lerp import check_same_shapes, foreach_lerp_, has_short, update_pairs
from ._averaging.rounding import seed_of_step
from ._registry.numbers import Real

__all__ = ["get_ema_multi_avg_fn"]


def get_ema_multi_avg_fn(
    decay: Real = 0.999, *, stochastic: bool = True
) -> Callable[[Sequence[Tensor], Sequence[Tensor], Tensor | int | None], None]:
    """Make the `multi_avg_fn` with which `AveragedModel` keeps an exponential moving average.

    Each update is `average += (1 - decay) * (value - average)`. The average may have a wider dtype
    than the model. Integer and bool buffers are copied from the model.

    Args:
        decay: The share of the average that each update keeps, from 0 to 1.
        stochastic: Whether to round a bfloat16 or float16 average up or down at random. Rounded to
            nearest, such an average stalls, because each step is too small to change it. The random
            bits follow the number of updates, so every rank and every resumed run gets the same
            average, and torch's global generator is not used. Wider dtypes ignore it.

    Returns:
        A function `update(averages, values, count)`, which can be pickled. It takes two lists of
        tensors whose shapes match, and updates the first in place. `count` is the number of earlier
        updates, as an int or a 0-dim tensor; `AveragedModel` passes its `n_averaged`. If you call
        the function yourself, pass a count that grows, or None to use torch's global generator.

    Raises:
        ValueError: If `decay` is not from 0 to 1.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> model = torch.nn.Linear(8, 8, dtype=torch.bfloat16)
        >>> update = torch_ops.swa_utils.get_ema_multi_avg_fn(0.999)
        >>> average = torch.optim.swa_utils.AveragedModel(model, multi_avg_fn=update)
        >>> for step in range(3):
        ...     average.update_parameters(model)  # after each step of the optimizer
        >>> average.n_averaged
        tensor(3)
    """
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be from 0 to 1, got {decay}")
    return _MovingAverage(float(decay), stochastic)


@dataclass(frozen=True)
class _MovingAverage:
    """The update, which is pickled as the public call that makes it."""

    decay: float
    stochastic: bool

    def __call__(
        self, averages: Sequence[Tensor], values: Sequence[Tensor], count: Tensor | int | None
    ) -> None:
        _update(1 - self.decay, self.stochastic, averages, values, count)

    def __reduce__(self) -> tuple[Callable[..., object], tuple[float]]:
        return partial(get_ema_multi_avg_fn, stochastic=self.stochastic), (self.decay,)


# Pickles of 0.2.0 name this function, so its name and arguments are a stored format.
def _update(
    weight: float,
    stochastic: bool,
    averages: Sequence[Tensor],
    values: Sequence[Tensor],
    count: Tensor | int | None,
) -> None:
    targets, sources = [], []
    with torch.no_grad():
        for average, value in zip(averages, values, strict=True):
            if average.is_floating_point() or average.is_complex():
                targets.append(average)
                sources.append(value)
            else:
                average.copy_(value)
        if stochastic and count is not None and has_short(targets):
            check_same_shapes(targets, sources)
            step = count if isinstance(count, Tensor) else torch.tensor(count, device="cpu")
            update_pairs(targets, sources, [weight], seed_of_step(step))
        else:
            foreach_lerp_(targets, sources, weight, stochastic=stochastic)
