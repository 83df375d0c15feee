"""The layers: their arguments and methods."""

import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.distributions import Transform

from .. import _compat
from .._legacy.states import migrated_attributes
from .._power.data import Data, Key, Source, has_names, table_to_tensor
from .._power.fit.layers import fit_layer
from .._power.fit.request import Bounds, BoundsArgument, Limit, Request
from .._power.fit.table import Group
from .._power.layer.operator import FITTED_CURVE
from .._power.layer.scaler import Scaler
from .._power.layer.state import ENTRIES, STORED, Direction, Kind, Tails
from .._registry import symbolic
from .._registry.checks import FLOATS
from .._registry.layout import widest_float
from .._registry.numbers import Real
from ._hugging_face import HuggingFaceLayer
from ._lining_up import Index, apply_scaler, is_distributed
from ._stateful import holds_values
from ._transform import LayerTransform
from ._warnings import warn_if_coarse, warn_of_no_fit

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame, IntoSeries
    from numpy.typing import NDArray

Input: TypeAlias = "Tensor | NDArray[np.generic] | IntoDataFrame | IntoSeries | Mapping[str, Any]"

_Self = TypeVar("_Self", bound="PowerLayer")
_MOST_LAMBDAS_SHOWN = 8
_FORWARD = int(Direction.FORWARD)
_NO_TAILS, _LOGARITHMIC, _FLAT = map(int, (Tails.NONE, Tails.LOGARITHMIC, Tails.FLAT))
_PASSED = (*ENTRIES, "version", "kind", "offset_rest")
_get_passed: Any = operator.itemgetter(*_PASSED)


class PowerLayer(HuggingFaceLayer):
    """What `BoxCox` and `YeoJohnson` share, which is everything but their kind."""

    # A layer that was pickled before one of these existed has the value given here.
    standardize: bool = True
    tails: bool = True
    dim: int = -1
    nan: float | None = None
    _cuts_at_zero: bool = True

    def __init__(
        self,
        num_features: int,
        *,
        feature_names: Sequence[str] | None = None,
        learnable: bool = True,
        standardize: bool = True,
        tails: bool = True,
        clip: bool = False,
        nonnegative: bool = True,
        dim: int = -1,
        nan: float | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        name = self._KIND.layer_name
        if num_features < 1:
            raise ValueError(f"{name}: num_features must be positive, got {num_features}")
        names = None if feature_names is None else list(feature_names)
        if names is not None:
            are_strings = not isinstance(feature_names, str) and all(
                isinstance(n, str) for n in names
            )
            if not are_strings or not len(names) == len(set(names)) == num_features:
                raise ValueError(
                    f"{name}: feature_names must be {num_features} distinct strings, got "
                    f"{feature_names!r:.200}"
                )
        super().__init__(num_features, learnable, device, dtype)
        self.num_features, self.feature_names = num_features, names
        self.standardize, self.tails = bool(standardize), bool(tails)
        self.dim, self.nan = dim, None if nan is None else float(nan)
        self._learnable, self._cuts_at_zero = bool(learnable), bool(nonnegative)
        self.clip = clip

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrated_attributes(state))

    @property
    def clip(self) -> bool:
        """Whether the layer clips, because it was told to or because its state was fitted so."""
        return self.tails and (self._clips or self._holds_clipped_fit())

    @clip.setter
    def clip(self, value: bool) -> None:
        name = self._KIND.layer_name
        if value and not (self.tails and self.standardize):
            raise ValueError(f"{name}: clip=True needs tails=True and standardize=True")
        if not value and self._holds_clipped_fit():
            raise ValueError(f"{name}: its state was fitted to clip; fit a new layer instead")
        self._clips = bool(value)

    @_compat.untraced
    def fit(
        self: _Self,
        data: Data,
        *,
        bounds: BoundsArgument = None,
        key: Key = None,
        process_group: Group = None,
    ) -> _Self:
        """Choose each feature's lambda and scaling from raw data.

        The data may hold zeros, negatives, flags, constants and missing values. A frame with
        column names sets `feature_names`, unless those were given, in which case they pick the
        columns. If the fit raises an error, the layer is unchanged.

        Args:
            data: A tensor or array with the features along `dim`, or a frame. It may also be a
                `Dataset` of rows, or a list or `DataLoader` of batches.
            bounds: `(low, high)`, to confine lambda. Each end is a number, or has one number for
                each feature.
            key: What to pick from each batch or row: a name for a dict, or a position for a tuple.
            process_group: With one, each rank passes its own rows, and all get the same fit.

        Returns:
            The layer itself.

        Raises:
            TypeError: If the data, or one of its columns, is not numeric.
            ValueError: If the data is empty, could be read in two ways or has another number of
                features, if a column is all NaN or holds an infinity, if the data changes between
                passes, or if `bounds` or `key` is invalid.
            RuntimeError: If the layer is on the meta device, parametrized, pruned or sharded, or if
                its buffers have been cast to 16 bits.

        Example:
            >>> import torch, torch_ops
            >>> prices = torch.tensor([60e3, 85e3, 120e3, 190e3, 340e3, 900e3])
            >>> layer = torch_ops.nn.BoxCox(1).fit(prices, bounds=(0, 1))
            >>> layer.lambda1.item()
            0.0
        """
        self._check_can_be_fitted()
        given_names = None if self._names_from_fit else self.feature_names
        source = Source(data, dim=self.dim, key=key, names=given_names)
        scaler, extent = fit_layer(source, self._request(Bounds.parse(bounds)), process_group)
        self._set_state(scaler)
        if given_names is None:
            self.feature_names = list(extent.names) if extent.names else None
            self._names_from_fit = self.feature_names is not None
        if len(set(extent.dtypes)) == 1:  # The data's own dtype cannot be too coarse for it.
            self._checked_inputs = frozenset([None, *extent.dtypes])
        return self

    def forward(self, x: Input, index: Index = None) -> Tensor:
        """Turn raw values into standardized ones.

        Args:
            x: A tensor or NumPy array with the features along `dim`, or a frame. If the layer has
                `feature_names`, they pick a frame's columns, and other columns are ignored. It then
                also takes a mapping from those names to numbers, which make one row, or to columns.
            index: The positions of the fitted features that `x` holds, if it does not hold all.

        Returns:
            A tensor of the same shape. If the layer was given a 16-bit dtype, the result has that.
            Otherwise a floating tensor keeps its dtype, and other input gets that of the layer.

        Raises:
            RuntimeError: If `x` has another number of features.
            TypeError: If `x` is of none of those types, or a column is not numeric.
            ValueError: If the data lacks one of `feature_names`, or has names and the layer none.

        Example:
            >>> import torch, torch_ops
            >>> table = torch.rand(100, 3).mul(5).exp()
            >>> layer = torch_ops.nn.YeoJohnson(3).fit(table)
            >>> layer(table[:, [2]], index=[2]).shape
            torch.Size([100, 1])
        """
        dtype = self.output_dtype
        if not isinstance(x, Tensor) and not symbolic.has_proxy(x):
            x, dtype = self._as_tensor(x, index), dtype or self.offset.dtype
        if index is None and self._is_lined_up(x):
            y = FITTED_CURVE(x, *self._fields(), _FORWARD, self.nan, dtype)
        else:
            options = {"nan": self.nan, "dtype": dtype}
            y = apply_scaler(self._scaler(), "transform", index, self.dim, x, **options)
        if isinstance(x, Tensor):
            self._warn_once(x.dtype)
        return y

    def inverse(self, y: Input, index: Index = None) -> Tensor:
        """Turn outputs, or predictions of them, back into raw values.

        With tails the result is finite, and by default is cut at 0 for a feature whose fitted
        data had no negative value.

        Args:
            y: Standardized values: a tensor or array with the features along `dim`, or a frame.
            index: The positions of the fitted features that `y` holds, if it does not hold all.

        Returns:
            A tensor of the same shape, in float32 or wider.

        Raises:
            RuntimeError: If `y` has another number of features.
            TypeError: If `y` is of none of those types, or a column is not numeric.
            ValueError: If the data lacks one of `feature_names`, or has names and the layer none.

        Example:
            >>> import torch, torch_ops
            >>> prices = torch.tensor([60e3, 85e3, 120e3, 190e3, 340e3, 900e3])
            >>> layer = torch_ops.nn.BoxCox(1).fit(prices)
            >>> torch.allclose(layer.inverse(layer(prices)), prices)
            True
        """
        if not isinstance(y, Tensor) and not symbolic.has_proxy(y):
            y = self._as_tensor(y, index)
        return self._call("inverse", index, y)

    def inverse_mean(self, loc: Tensor, scale: Tensor | Real, index: Index = None) -> Tensor:
        """The mean in raw units of a normal prediction. `inverse(loc)` is only its median.

        Args:
            loc: The predicted means of the outputs, with the features along `dim`.
            scale: Their predicted standard deviations, which broadcast with `loc`.
            index: The positions of the fitted features that `loc` holds, if it does not hold all.

        Returns:
            A tensor of the broadcast shape, in float32 or wider, that is within 1% of the integral.

        Raises:
            RuntimeError: If `loc` has another number of features.

        Example:
            >>> import torch, torch_ops
            >>> layer = torch_ops.nn.BoxCox(1).fit(torch.tensor([1.0, 3, 2, 9, 4]))
            >>> loc = torch.zeros(1)
            >>> bool(layer.inverse_mean(loc, 1.0) > layer.inverse(loc))
            True
        """
        if self.dim < 0 and isinstance(loc, Tensor) and isinstance(scale, Tensor):
            loc = torch.broadcast_tensors(loc, scale)[0]
        return self._call("inverse_mean", index, loc, scale)

    def as_transform(self, index: Index = None) -> Transform:
        """The layer as a bijection from raw to standardized values, for `torch.distributions`.

        Args:
            index: The positions of the fitted features that the values hold, if not all of them.

        Returns:
            A `Transform` that follows `lambda1` as that trains. Its inverse is not cut at 0, so
            with tails a density through it integrates to 1.

        Raises:
            ValueError: If the layer clips, or its `dim` is not negative.

        Example:
            >>> import torch, torch_ops
            >>> from torch.distributions import Normal, TransformedDistribution
            >>> x = torch.tensor([1.0, 3, 2, 9, 4])
            >>> transform = torch_ops.nn.BoxCox(1).fit(x).as_transform()
            >>> TransformedDistribution(Normal(0.0, 1.0), transform.inv).log_prob(x).shape
            torch.Size([5])
        """
        if self.dim >= 0:
            raise ValueError(
                f"{self._get_name()}: as_transform needs a negative dim, got {self.dim}, because "
                "sampling adds leading dimensions; count dim from the end, such as -2 for "
                "[batch, channels, time]"
            )
        if self.clip:
            raise ValueError(
                f"{self._get_name()}: a layer that clips is no bijection; fit it with clip=False"
            )
        return LayerTransform(self, index)

    def extra_repr(self) -> str:
        """The layer's arguments, and its lambdas once it has been fitted."""
        parts = [str(self.num_features), f"learnable={self.lambda1.requires_grad}"]
        parts.append(f"standardize={self.standardize}")
        defaults = {"tails": True, "clip": False, "dim": -1, "nan": None, "output_dtype": None}
        for name, default in defaults.items():
            if getattr(self, name) != default:
                parts.append(f"{name}={getattr(self, name)}")
        if not self._cuts_at_zero:
            parts.append("nonnegative=False")
        if holds_values(self.lambda1) and not (self._is_unfitted() and (self.lambda1 == 1).all()):
            parts.append(f"lambda1=[{_shortened(self.lambda1)}]")
        return ", ".join(parts)

    def _request(self, bounds: Bounds) -> Request:
        dtype = self.offset.dtype
        return Request(
            kind=self._KIND,
            limit=Limit.KEEP_AMOUNTS,
            standardize=self.standardize,
            dtype=dtype,
            # A layer's output has the dtype of its input, if that is floating.
            output_dtype=lambda own: (
                torch.float32 if own.is_floating_point and own.itemsize < 8 else dtype
            ),
            bounds=bounds,
            scipy_bounds_dtype=torch.float64 if self._KIND is Kind.YEO_JOHNSON else None,
            tails=Tails(self._tails()),
            nonnegative=self._cuts_at_zero,
            num_features=self.num_features,
        )

    def _check_can_be_fitted(self) -> None:
        if _compat.is_fsdp_managed(self) or is_distributed(self.lambda1):
            problem = "it is sharded; fit it before calling fully_shard"
        elif any(name not in self._parameters and name not in self._buffers for name in ENTRIES):
            problem = "its state is parametrized or pruned; fit it first, or remove that"
        elif self.lambda1.is_meta:
            problem = "it is on the meta device; call to_empty first"
        elif self.offset.itemsize < 4:
            problem = "a tool has cast its buffers to 16 bits; exempt it, and call float() first"
        else:
            return
        raise RuntimeError(f"{self._get_name()} cannot be fitted, because {problem}")

    def _holds_clipped_fit(self) -> bool:
        return _can_read(self.is_clipped) and bool(self.is_clipped.any())

    def _tails(self) -> int:
        if not self.tails:
            return _NO_TAILS
        return _FLAT if self._clips else _LOGARITHMIC

    def _is_lined_up(self, x: Input) -> TypeGuard[Tensor]:
        """Whether `x` can go straight to the operator, which halves the time of one row."""
        return (
            type(x) is Tensor
            and not is_dynamo_compiling()
            and not _compat.is_jit_tracing()
            and type(self._parameters.get("lambda1")) is torch.nn.Parameter
            and self.dim == -1
            and x.shape[-1:] == (self.num_features,)
        )

    def _fields(self) -> tuple[Any, ...]:
        """The fields of the layer's `Scaler`."""
        held = self._parameters | self._buffers
        if is_dynamo_compiling() or len(held) != len(STORED):  # A parametrization may hold one.
            tensors = [getattr(self, name) for name in _PASSED]
        else:  # `getattr` would take longer than one row's arithmetic.
            tensors = _get_passed(held)
        if _compat.ddp_may_overwrite_buffers():
            tensors = [tensor.clone() for tensor in tensors]
        options = int(self._KIND), self.standardize, self._tails(), self._cuts_at_zero
        return *tensors[: len(ENTRIES)], *options, *tensors[len(ENTRIES) :]

    def _scaler(self) -> Scaler:
        return Scaler(*self._fields())

    def _as_tensor(self, data: Input, index: Index) -> Tensor:
        positions: Sequence[int] = range(self.num_features)
        if index is not None:
            positions = torch.as_tensor(index, device="cpu").flatten().tolist()
        names = self.feature_names and [self.feature_names[i] for i in positions]
        if not names and (isinstance(data, Mapping) or (len(positions) > 1 and has_names(data))):
            raise ValueError(
                f"{self._get_name()}: the data has names, but the layer has none to match them "
                "with; build the layer with feature_names=[...] in the fitted order, or pass a "
                "tensor or frame.to_numpy() in that order"
            )
        x = table_to_tensor(data, names)
        if x.ndim == 2 and self.dim not in (-1, 1) and not isinstance(data, np.ndarray):
            raise ValueError(f"a frame's features are its columns, but dim is {self.dim}")
        device = self.offset.device
        lacks_dtype = x.dtype == torch.float64 and widest_float(device) != torch.float64
        return (x.float() if lacks_dtype else x).to(device)

    def _call(self, method: str, index: Index, x: object, *rest: object) -> Tensor:
        """Call a method of the scaler, once that is lined up with `x`."""
        result = apply_scaler(self._scaler(), method, index, self.dim, x, *rest)
        self._warn_once()
        return result

    def _warn_once(self, input_dtype: torch.dtype | None = None) -> None:
        """Warn if the layer is unfitted, or if raw input of this dtype has too few digits."""
        if torch.compiler.is_compiling():
            if _compat.is_exporting() and self.standardize and self._was_unfitted:
                warn_of_no_fit(self._KIND.layer_name)
            return
        if input_dtype in self._checked_inputs or not self.standardize or not _can_read(self.std):
            return
        if not self._checked_inputs:
            self._was_unfitted = self._is_unfitted()
            if self._was_unfitted:
                warn_of_no_fit(self._get_name())
        self._checked_inputs |= {None, input_dtype}
        if input_dtype not in FLOATS or not holds_values(self.lambda1) or not self.span.any():
            return
        if warn_if_coarse(self._get_name(), self._scaler(), input_dtype, self.feature_names):
            self._checked_inputs |= set(FLOATS)  # One warning is enough.


def _can_read(tensor: Tensor) -> bool:
    """Whether the values can be read now, without a tracer recording that."""
    return not torch.compiler.is_compiling() and _compat.is_plain_eager() and holds_values(tensor)


def _shortened(lambdas: Tensor) -> str:
    if len(lambdas) <= _MOST_LAMBDAS_SHOWN:
        return ", ".join(f"{value:.3g}" for value in lambdas.tolist())
    return f"{_shortened(lambdas[:3])}, ..., {_shortened(lambdas[-3:])}"


class BoxCox(PowerLayer):
    """Brings each feature near to a standard normal distribution, by a Box-Cox transform.

    It suits positive data, such as prices and durations, and its result does not depend on their
    unit. `fit` shifts a feature that has zeros or negatives. Call `fit` once before training; until
    then the layer is `box_cox(x, 1)`.

    Args:
        num_features: The size of the input along `dim`.
        feature_names: The columns to pick from a frame, in this order. By default they come from
            the frame that `fit` is given, or from the `state_dict` that is loaded.
        learnable: Whether `lambda1` trains. Give it no weight decay.
        standardize: Whether the output has mean 0 and standard deviation 1. If not, it is that of
            `box_cox`.
        tails: Whether a standardized curve turns logarithmic beyond the fitted data. That keeps the
            output and the inverse finite and moderate.
        clip: Whether the tails are flat from the ends of the fitted data. A value beyond those
            then gives the output of the nearest end, and `inverse` stays between them.
        nonnegative: Whether `inverse` and `inverse_mean` are cut at 0, for each feature whose
            fitted data has no negative value.
        dim: The dimension along which the features lie, in the input and in the data of `fit`.
        nan: The output for a missing value. By default that stays NaN.
        device: The device of the state.
        dtype: The dtype of the state, if it is float32 or float64. A 16-bit dtype, here or in a
            later cast, applies to the output alone.

    Attributes:
        lambda1: Each feature's exponent, a parameter of shape `[num_features]`.
        feature_names: A list of names, or None.

    Raises:
        ValueError: If `num_features` is not positive, if `feature_names` does not match it, or if
            `clip` is given without `tails` and `standardize`.
        TypeError: If `dtype` is not floating.

    Example:
        >>> import torch, torch_ops
        >>> prices = torch.tensor([[60e3], [85e3], [120e3], [190e3], [340e3], [900e3]])
        >>> layer = torch_ops.nn.BoxCox(1).fit(prices)
        >>> [round(y, 2) for y in layer(prices).flatten().tolist()]
        [-1.42, -0.84, -0.34, 0.23, 0.82, 1.56]
    """

    _KIND = Kind.BOX_COX


class YeoJohnson(PowerLayer):
    """Brings each feature near to a standard normal distribution, by a Yeo-Johnson transform.

    It takes values of any sign, as scikit-learn's `PowerTransformer` does by default. Its result
    depends on their unit. Call `fit` once before training; until then the layer is the identity.

    Its arguments, attributes and errors are those of `BoxCox`.

    Example:
        >>> import torch, torch_ops
        >>> table = torch.randn(500, 3).exp() - 1
        >>> layer = torch_ops.nn.YeoJohnson(3).fit(table)
        >>> model = torch.nn.Sequential(layer, torch.nn.Linear(3, 1))
        >>> model(table).shape
        torch.Size([500, 1])
    """

    _KIND = Kind.YEO_JOHNSON
