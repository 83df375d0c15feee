"""A layer as a `Transform` of `torch.distributions`."""

from collections.abc import Sequence
from operator import methodcaller
from typing import Any

from torch import Tensor

from .._power.layer.state import State
from .._power.layer.transform import StateTransform
from ._lining_up import Index, distributed_like, selected


class LayerTransform(StateTransform):
    """A layer's `Transform`. It reads the layer at each call, so it follows training and loads."""

    index: Index = None  # A transform that was pickled without an index has this one.

    def __init__(self, layer: Any, index: Index) -> None:
        super().__init__()
        self.layer, self.index = layer, index

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("as_transform"), (self.layer,), self.__getstate__()  # public names

    def _state_for(self, shape: Sequence[int]) -> State:
        layer = self.layer
        layer._warn_once()
        scaler = selected(distributed_like(layer._scaler(), layer.offset), self.index)
        if scaler.offset.shape[0] == 1:  # A single feature goes with any shape.
            return scaler._map(Tensor.squeeze)
        # Only a transform that 0.2.0 pickled can have a dim that is not negative.
        trailing = -1 - layer.dim if layer.dim < 0 else max(len(shape) - 1 - layer.dim, 0)
        return scaler._map(lambda tensor: tensor.view(-1, *[1] * trailing)) if trailing else scaler
