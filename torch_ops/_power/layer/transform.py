"""A fitted state as a `Transform` of `torch.distributions`."""

from collections.abc import Sequence
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from ..._registry.checks import compute_dtype
from ..._registry.layout import widest_float
from . import operator
from .bijections import Increasing, equal, unless_missing
from .state import State


class StateTransform(Increasing):
    """The map from raw to standardized values. A subclass says where the state comes from."""

    domain = codomain = constraints.real

    def _state_for(self, shape: Sequence[int]) -> State:
        """The state, with tensors that broadcast with a value of this shape."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        a, b = self._state_for(()), other._state_for(())
        return (a.kind, a.tails) == (b.kind, b.tails) and all(
            map(equal, a._tensors(), b._tensors())
        )

    def forward_shape(self, shape: Sequence[int]) -> torch.Size:
        return torch.broadcast_shapes(shape, self._state_for(shape).offset.shape)

    inverse_shape = forward_shape

    def _prepare(self, value: Tensor) -> tuple[State, Tensor]:
        state = self._state_for(value.shape)._replace(cuts_at_zero=False)  # It is a bijection.
        return state, value.expand(torch.broadcast_shapes(value.shape, state.offset.shape))

    def _call(self, x: Tensor) -> Tensor:
        state, x = self._prepare(x)
        return unless_missing(operator.forward(state, x), x.isnan())

    def _inverse(self, y: Tensor) -> Tensor:
        state, y = self._prepare(y)
        return unless_missing(operator.inverse(state, y), y.isnan())

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        state, x = self._prepare(x)
        # A float16 slope would underflow, and float32 would round a large integer.
        dtype = compute_dtype(x.dtype) if x.is_floating_point() else widest_float(x.device)
        log = operator.slope(state, x.to(dtype)).masked_fill(x.isnan(), 1).log()
        return unless_missing(log, x.isnan()).to(x.dtype if x.is_floating_point() else y.dtype)


class ScalerTransform(StateTransform):
    """The `Transform` that `Scaler.as_transform` returns."""

    def __init__(self, scaler: State) -> None:
        super().__init__()
        self.scaler = scaler

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("as_transform"), (self.scaler,), self.__getstate__()  # public names

    def _state_for(self, shape: Sequence[int]) -> State:
        return self.scaler
