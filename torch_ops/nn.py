"""Layers that bring each feature near to a normal distribution."""

import operator
import warnings
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from torch.distributions import Transform

from ._compat import is_jit_tracing, is_transformed, runs_while_tracing
from ._fit.lambdas import parse_bounds
from ._fit.reading import Data
from ._fit.scaling import NO_TAILS, fit_state, unfitted
from ._fit.table import Group, Table
from ._forecast import LayerTransform, mean_of_inverse
from ._ops import power_layer
from ._ops.power_layer.features import apply
from ._support import symbolic

__all__ = ["BoxCox", "YeoJohnson"]

_STATE_VERSION = 2
_BUFFERS = power_layer.State._fields[1:]
_get_buffers = operator.itemgetter(*_BUFFERS)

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
        # The usual call goes straight to the operator. On one row, the rest would cost a third.
        is_usual = index is None and self.dim == -1 and type(x) is Tensor and not is_jit_tracing()
        if is_usual and x.ndim and x.shape[-1] == self.num_features:
            options = self._IS_YEO_JOHNSON, False, self.tails, self.nan
            return power_layer.OP(x, *self._state(), *options)
        return self._call(apply, (x,), index, inverse=False)

    def inverse(self, y: Tensor, index: Tensor | None = None) -> Tensor:
        """Turn outputs, or predictions of them, back into raw values."""
        return self._call(apply, (y,), index, inverse=True)

    def inverse_mean(
        self, loc: Tensor, scale: Tensor | float, index: Tensor | None = None
    ) -> Tensor:
        """The mean of `inverse(Normal(loc, scale))`. `inverse(loc)` is only its median."""
        return self._call(mean_of_inverse, (loc, scale), index, inverse=True)

    def as_transform(self) -> Transform:
        """The layer as a bijection from data to output, which follows `lambda1` as that trains."""
        return LayerTransform(self)

    def extra_repr(self) -> str:
        text = f"{self.num_features}, learnable={self.lambda1.requires_grad}"
        text += f", standardize={self.standardize}"
        for name, default in (("tails", True), ("dim", -1), ("nan", None)):
            text += f", {name}={getattr(self, name)}" * (getattr(self, name) != default)
        return text

    def _state(self) -> list[Tensor]:
        is_compiling = torch.compiler.is_dynamo_compiling()
        if is_compiling or self._may_be_unfitted:
            _warn_if_unfitted(self)
        if not is_compiling:
            try:  # Module.__getattr__ would take longer than the arithmetic of one row
                return [self.lambda1, *_get_buffers(self._buffers)]
            except KeyError:  # a parametrization has taken one
                pass
        return [getattr(self, name) for name in power_layer.State._fields]

    def _call(self, function: Any, data: tuple[Any, ...], index: Any, inverse: bool) -> Tensor:
        state = self._state()
        options = self._IS_YEO_JOHNSON, inverse, self.tails, self.nan
        if symbolic.has_proxy(*data, index, state[0]):
            return symbolic.record(function, *data, state, index, self.dim, options)
        return function(*data, state, index, self.dim, options)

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
