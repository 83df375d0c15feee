"""Layers."""

from typing import Any

import torch
from torch import Tensor

from ._fit.likelihood import parse_bounds
from ._fit.scaling import fit_state
from ._fit.table import Data, Group, Table
from ._ops.box_cox import DEFAULT_EPS, box_cox
from ._ops.inv_box_cox import inv_box_cox
from ._support.checks import compute_dtype

__all__ = ["BoxCox"]

_STATE_VERSION = 1
_UNFITTED = {"offset": 0, "scale": 1, "lambda2": 0, "floor": DEFAULT_EPS, "mean": 0, "std": 1}


class BoxCox(torch.nn.Module):
    """A Box-Cox transform of each feature along the last dimension, with a trainable `lambda1`.

    It computes `(box_cox(max((x - offset) / scale, floor), lambda1, lambda2) - mean) / std`, and
    `fit` sets all of those. Until then it is `box_cox(x, 1)`.

    Args:
        num_features: the size of the input's last dimension.
        learnable: whether `lambda1` requires grad.
        standardize: whether `fit` rescales the input and standardizes the output.
    """

    offset: Tensor
    scale: Tensor
    lambda2: Tensor
    floor: Tensor
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        num_features: int,
        *,
        learnable: bool = True,
        standardize: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if num_features < 1:
            raise ValueError(f"BoxCox: num_features must be positive, got {num_features}")
        self.num_features, self.standardize = num_features, standardize
        empty = torch.empty(num_features, device=device, dtype=dtype)
        self.lambda1 = torch.nn.Parameter(empty, requires_grad=learnable)
        for name in _UNFITTED:
            self.register_buffer(name, torch.empty_like(empty))
        # A buffer, since formats such as safetensors drop a state_dict's metadata.
        self.register_buffer("version", torch.empty((), dtype=torch.int64, device=device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Return to the unfitted state."""
        for name, value in (_UNFITTED | {"lambda1": 1, "version": _STATE_VERSION}).items():
            torch.nn.init.constant_(getattr(self, name), value)

    def fit(
        self, data: Data, *, bounds: tuple[float, float] | None = None, process_group: Group = None
    ) -> "BoxCox":
        """Fit to a raw table, which may hold zeros, negatives, flags, constants and NaNs.

        The arguments are those of `fit_box_cox`. If it raises, the layer is unchanged.
        """
        limits = parse_bounds(bounds)
        table = Table(data, process_group)
        if len(table.low) != self.num_features:
            raise ValueError(f"BoxCox: expected {self.num_features} features, got {len(table.low)}")
        state = fit_state(table, limits, self.standardize, self.lambda1.dtype)
        with torch.no_grad():
            for name, value in state.items():
                getattr(self, name).copy_(value.to(self.lambda1.dtype))
        return self

    def forward(self, x: Tensor) -> Tensor:
        scaled = ((self._widened(x) - self.offset) / self.scale).clamp(min=self.floor)
        y = box_cox(scaled, self.lambda1, self.lambda2, eps=0.0)
        return self._like((y - self.mean) / self.std, x)

    def inverse(self, y: Tensor) -> Tensor:
        """Turn outputs, or predictions of them, back into raw values."""
        plain = self._widened(y) * self.std + self.mean
        scaled = inv_box_cox(plain, self.lambda1, self.lambda2, eps=0.0).clamp(min=self.floor)
        return self._like(scaled * self.scale + self.offset, y)

    def extra_repr(self) -> str:
        learnable = self.lambda1.requires_grad
        return f"{self.num_features}, learnable={learnable}, standardize={self.standardize}"

    def _widened(self, x: Tensor) -> Tensor:
        # As in the fit, a 1-D tensor is also the values of a single feature.
        is_one_feature = x.ndim == 1 and self.num_features == 1
        if not is_one_feature and x.shape[-1:] != (self.num_features,):
            raise RuntimeError(
                f"BoxCox: expected {self.num_features} features in the last dimension, got shape "
                f"{list(x.shape)}"
            )
        return x.to(compute_dtype(torch.promote_types(x.dtype, self.lambda1.dtype)))

    def _like(self, result: Tensor, x: Tensor) -> Tensor:
        return result.to(x.dtype if x.is_floating_point() else self.lambda1.dtype)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        version = state_dict.get(prefix + "version")
        if version is not None and not version.is_meta and version > _STATE_VERSION:
            raise RuntimeError(
                f"BoxCox: the state has version {int(version)}, and this release reads up to "
                f"{_STATE_VERSION}; upgrade torch_ops"
            )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
