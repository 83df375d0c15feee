"""Layers that bring each feature near to a normal distribution."""

import warnings
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from torch.distributions import Transform

from ._compat import is_transformed, runs_while_tracing
from ._fit.lambdas import parse_bounds
from ._fit.reading import Data
from ._fit.scaling import NO_TAILS, fit_state, unfitted
from ._fit.table import Group, Table
from ._forecast import LayerTransform, mean_of_inverse
from ._ops import power_layer

__all__ = ["BoxCox", "YeoJohnson"]

_STATE_VERSION = 2
_BUFFERS = power_layer.State._fields[1:]

_Self = TypeVar("_Self", bound="_PowerLayer")


@runs_while_tracing
def _warn_if_unfitted(layer: "_PowerLayer") -> None:
    std = layer.std
    if layer._may_be_unfitted and type(std) is Tensor and not (std.is_meta or is_transformed(std)):
        layer._may_be_unfitted = False
        # An average of a model, or a broadcast from another rank, fills the state unannounced.
        if ((std == 1) & (layer.mean == 0) & (layer.scale == 1)).all():
            warnings.warn(
                f"{type(layer).__name__} has not been fitted, so it does not standardize; call fit "
                "or load_state_dict first",
                stacklevel=1,
            )


class _PowerLayer(torch.nn.Module):
    _IS_YEO_JOHNSON: ClassVar[bool]

    offset: Tensor
    scale: Tensor
    lambda2: Tensor
    floor: Tensor
    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor
    span: Tensor
    nonnegative: Tensor
    version: Tensor

    def __init__(
        self,
        num_features: int,
        *,
        learnable: bool = True,
        standardize: bool = True,
        tails: bool = True,
        dim: int = -1,
        nan: float | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        """
        Args:
            num_features: the size of the input along `dim`.
            learnable: whether `lambda1` requires grad.
            standardize: whether `fit` rescales the input and standardizes the output.
            tails: whether the standardized curve turns logarithmic beyond the fitted data, which
                keeps it and its inverse finite and moderate.
            dim: where the features lie, in `fit` too.
            nan: the output for a missing value. By default that stays NaN.
        """
        super().__init__()
        if num_features < 1:
            raise ValueError(
                f"{self._get_name()}: num_features must be positive, got {num_features}"
            )
        self.num_features, self.standardize, self.tails = num_features, standardize, bool(tails)
        self.dim, self.nan = dim, None if nan is None else float(nan)
        empty = torch.empty(num_features, device=device, dtype=dtype)
        self.lambda1 = torch.nn.Parameter(empty, requires_grad=learnable)
        for name in _BUFFERS:
            self.register_buffer(name, torch.empty_like(empty))
        # A buffer, since formats such as safetensors drop a state_dict's metadata.
        self.register_buffer("version", torch.empty((), dtype=torch.int64, device=device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Return to the unfitted state."""
        for name, value in (unfitted(self._IS_YEO_JOHNSON) | {"version": _STATE_VERSION}).items():
            torch.nn.init.constant_(getattr(self, name), value)
        self._may_be_unfitted = self.standardize

    def fit(
        self: _Self,
        data: Data,
        *,
        bounds: tuple[float, float] | None = None,
        process_group: Group = None,
    ) -> _Self:
        """Fit to a raw table, which may hold zeros, negatives, flags, constants and NaNs.

        The arguments are those of `fit_box_cox`. If it raises, the layer is unchanged.
        """
        limits, table = parse_bounds(bounds), Table(data, process_group, self.dim)
        if len(table.low) != self.num_features:
            raise ValueError(
                f"{self._get_name()}: expected {self.num_features} features, got {len(table.low)}"
            )
        state = fit_state(
            table,
            limits,
            is_yeo_johnson=self._IS_YEO_JOHNSON,
            standardize=self.standardize,
            tails=self.tails,
            dtype=self.lambda1.dtype,
        )
        with torch.no_grad():
            for name, value in state.items():
                getattr(self, name).copy_(value)
        self._may_be_unfitted = False
        return self

    def forward(self, x: Tensor, index: Tensor | None = None) -> Tensor:
        """`index` names the fitted features that `x` holds along `dim`. By default it holds all."""
        state = self._state(x, index)
        return power_layer.OP(x, *state, self._IS_YEO_JOHNSON, False, self.tails, self.nan)

    def inverse(self, y: Tensor, index: Tensor | None = None) -> Tensor:
        """Turn outputs, or predictions of them, back into raw values."""
        state = self._state(y, index)
        return power_layer.OP(y, *state, self._IS_YEO_JOHNSON, True, self.tails, None)

    def inverse_mean(
        self, loc: Tensor, scale: Tensor | float, index: Tensor | None = None
    ) -> Tensor:
        """The mean of `inverse(Normal(loc, scale))`. `inverse(loc)` is only its median."""
        return mean_of_inverse(self, loc, scale, index)

    def as_transform(self) -> Transform:
        """The layer as a bijection from data to output, which follows `lambda1` as that trains."""
        return LayerTransform(self)

    def extra_repr(self) -> str:
        text = f"{self.num_features}, learnable={self.lambda1.requires_grad}"
        text += f", standardize={self.standardize}"
        for name, default in (("tails", True), ("dim", -1), ("nan", None)):
            text += f", {name}={getattr(self, name)}" * (getattr(self, name) != default)
        return text

    def _state(self, x: Tensor, index: Any) -> list[Tensor]:
        """The operator's tensors, lined up with x."""
        if torch.compiler.is_dynamo_compiling() or self._may_be_unfitted:
            _warn_if_unfitted(self)
        # Module.__getattr__ would take longer than the arithmetic of one row.
        buffers: Any = self._buffers
        state = [
            self.lambda1,
            *[buffers[n] if n in buffers else getattr(self, n) for n in _BUFFERS],
        ]
        count = self.num_features
        if index is not None:
            index = torch.as_tensor(index, device=state[0].device)
            if index.ndim > 1 or index.is_floating_point() or index.dtype == torch.bool:
                raise RuntimeError(
                    f"{self._get_name()}: index must be 1-D and of integers, got {index.dtype} of "
                    f"shape {list(index.shape)}"
                )
            index = index.reshape(-1).long()
            state, count = [tensor[index] for tensor in state], index.shape[0]
        if x.ndim == 1 and count == 1:  # as in the fit, these are the values of a single feature
            return state
        if not -x.ndim <= self.dim < x.ndim or x.shape[self.dim] != count:
            raise RuntimeError(
                f"{self._get_name()}: expected {count} features in dimension {self.dim}, got shape "
                f"{list(x.shape)}"
            )
        trailing = x.ndim - 1 - self.dim % x.ndim
        return [tensor.view(-1, *[1] * trailing) for tensor in state] if trailing else state

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        version = state_dict.get(prefix + "version")
        if version is not None and not version.is_meta and version > _STATE_VERSION:
            raise RuntimeError(
                f"{self._get_name()}: the state has version {int(version)}, and this release reads "
                f"up to {_STATE_VERSION}; upgrade torch_ops"
            )
        if version is not None and not any(prefix + name in state_dict for name in NO_TAILS):
            if self._IS_YEO_JOHNSON:
                raise RuntimeError("YeoJohnson: a state of version 1 is that of a BoxCox")
            like = state_dict.get(prefix + "mean", self.mean)
            state_dict.update({prefix + name: torch.zeros_like(like) for name in NO_TAILS})
            state_dict[prefix + "version"] = torch.full_like(version, _STATE_VERSION)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        if prefix + "std" in state_dict:
            self._may_be_unfitted = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A layer that was pickled with version 1 of the state lacks these.
        defaults = {"tails": True, "dim": -1, "nan": None, "_may_be_unfitted": False}
        super().__setstate__(defaults | state)
        if "tails" not in state:
            for name in NO_TAILS:
                self.register_buffer(name, torch.zeros_like(self.mean))
            self.version = torch.full_like(self.version, _STATE_VERSION)


class BoxCox(_PowerLayer):
    """A Box-Cox transform of each feature, with a trainable `lambda1`.

    Within the fitted range it computes
    `(box_cox(max((x - offset) / scale, floor), lambda1, lambda2) - mean) / std`, and `fit` sets all
    of those. Until then it is `box_cox(x, 1)`.
    """

    _IS_YEO_JOHNSON = False


class YeoJohnson(_PowerLayer):
    """A Yeo-Johnson transform of each feature, with a trainable `lambda1`.

    Within the fitted range it is `yeo_johnson(x, lambda1)`, standardized. Until `fit` has run it is
    the identity.
    """

    _IS_YEO_JOHNSON = True
