"""The layers: their arguments and methods."""

from collections.abc import Sequence
from operator import methodcaller
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.distributions import Transform

from .._compat import ddp_may_overwrite_buffers, is_exporting, is_fsdp_managed, is_jit_tracing
from .._data import Data, Key, Source, has_names, table_to_tensor
from .._fit.bounds import Bounds, BoundsArgument
from .._fit.layers import fit_layer
from .._fit.request import Limit, Request, Tails
from .._fit.table import Group
from .._fit.untraced import untraced
from .._layer.kind import Kind
from .._layer.operator import SCALER
from .._layer.scaler import Scaler
from .._layer.state import ENTRIES, Direction, State
from .._layer.transform import StateTransform
from .._registry import symbolic
from ._checks import check_input_once, check_state_once, is_unfitted
from ._lining_up import Index, apply_scaler, distributed_like, is_distributed, selected
from ._stateful import StatefulLayer, holds_values

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame, IntoSeries
    from numpy.typing import NDArray

Input: TypeAlias = "Tensor | NDArray[np.generic] | IntoDataFrame | IntoSeries"

_Self = TypeVar("_Self", bound="PowerLayer")
_MOST_LAMBDAS_SHOWN = 8
_FORWARD = int(Direction.FORWARD)


class PowerLayer(StatefulLayer):
    """What `BoxCox` and `YeoJohnson` share, which is everything but their kind."""

    # A layer that was pickled before one of these existed has the value given here.
    tails: bool = True
    clip: bool = False
    nonnegative_inverse: bool = True
    dim: int = -1
    nan: float | None = None
    _names_from_fit: bool = False  # Then the next fit replaces them. 0.2.0 held a list or None.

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
        if clip and not (tails and standardize):
            raise ValueError(f"{name}: clip=True needs tails=True and standardize=True")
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
        # These two act in `fit`. The buffer `nonnegative` says which features are cut at 0.
        self.clip, self.nonnegative_inverse = bool(clip), bool(nonnegative)
        self.dim, self.nan = dim, None if nan is None else float(nan)

    @untraced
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
            self._checked_dtypes = frozenset(extent.dtypes)
        return self

    def forward(self, x: Input, index: Index = None) -> Tensor:
        """Turn raw values into standardized ones.

        Args:
            x: A tensor or NumPy array with the features along `dim`, or a frame. If the layer has
                `feature_names`, they pick a frame's columns, and other columns are ignored.
            index: The positions of the fitted features that `x` holds, if it does not hold all.

        Returns:
            A tensor of the same shape. If the layer was given a 16-bit dtype, the result has that.
            Otherwise a floating tensor keeps its dtype, and other input gets that of the layer.

        Raises:
            RuntimeError: If `x` has another number of features.
            TypeError: If `x` is not a tensor, an array or a frame, or a column is not numeric.
            ValueError: If a frame lacks one of `feature_names`, or has names and the layer none.

        Example:
            >>> import torch, torch_ops
            >>> table = torch.rand(100, 3).mul(5).exp()
            >>> layer = torch_ops.nn.YeoJohnson(3).fit(table)
            >>> layer(table[:, [2]], index=[2]).shape
            torch.Size([100, 1])
        """
        dtype = self.output_dtype
        if index is None and self._is_plain_call(x):
            return SCALER(x, *self._arguments(), _FORWARD, self.nan, dtype)
        if not isinstance(x, Tensor) and not symbolic.has_proxy(x):
            x, dtype = self._as_tensor(x, index), dtype or self.offset.dtype
        if isinstance(x, Tensor) and (is_dynamo_compiling() or x.dtype not in self._checked_dtypes):
            check_input_once(self, x.dtype)
        return self._call("transform", index, x, nan=self.nan, dtype=dtype)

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
            TypeError: If `y` is not a tensor, an array or a frame, or a column is not numeric.
            ValueError: If a frame lacks one of `feature_names`, or has names and the layer none.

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

    def inverse_mean(self, loc: Tensor, scale: Tensor | float, index: Index = None) -> Tensor:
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
        check_state_once(self)
        if self.clip or self._holds_clipped_state:
            raise ValueError(
                f"{self._get_name()}: a layer that clips is no bijection; fit it with clip=False"
            )
        return LayerTransform(self, index)

    def extra_repr(self) -> str:
        """Describe the layer for `repr`.

        Returns:
            The layer's arguments, and its lambdas once it has been fitted.

        Example:
            >>> import torch_ops
            >>> torch_ops.nn.BoxCox(2).extra_repr()
            '2, learnable=True, standardize=True'
        """
        parts = [str(self.num_features), f"learnable={self.lambda1.requires_grad}"]
        parts.append(f"standardize={self.standardize}")
        defaults = {"tails": True, "clip": False, "dim": -1, "nan": None, "output_dtype": None}
        for name, default in defaults.items():
            if getattr(self, name) != default:
                parts.append(f"{name}={getattr(self, name)}")
        if not self.nonnegative_inverse:
            parts.append("nonnegative=False")
        if holds_values(self.lambda1) and not is_unfitted(self._scaler()):
            parts.append(f"lambda1=[{_shortened(self.lambda1)}]")
        return ", ".join(parts)

    def _request(self, bounds: Bounds) -> Request:
        dtype = self.offset.dtype
        tails = Tails.FLAT if self.clip else Tails.LOGARITHMIC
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
            scipys_dtype=torch.float64 if self._KIND is Kind.YEO_JOHNSON else None,
            tails=tails if self.tails else Tails.NONE,
            nonnegative=self.nonnegative_inverse,
            num_features=self.num_features,
        )

    def _check_can_be_fitted(self) -> None:
        if is_fsdp_managed(self) or is_distributed(self.lambda1):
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

    def _is_plain_call(self, x: Input) -> TypeGuard[Tensor]:
        """Whether `forward` may skip its checks and reshaping, which double the time of one row."""
        return (
            type(x) is Tensor
            and not is_dynamo_compiling()
            and self._is_state_checked
            and x.dtype in self._checked_dtypes
            and type(self._parameters.get("lambda1")) is torch.nn.Parameter
            and self.tails
            and self.dim == -1
            and not is_jit_tracing()
            and x.ndim > 0
            and x.shape[-1] == self.num_features
            and not ddp_may_overwrite_buffers()
        )

    def _as_tensor(self, data: Input, index: Index) -> Tensor:
        positions: Sequence[int] = range(self.num_features)
        if index is not None:
            positions = torch.as_tensor(index, device="cpu").flatten().tolist()
        names = self.feature_names and [self.feature_names[i] for i in positions]
        if names is None and len(positions) > 1 and has_names(data):
            raise ValueError(
                f"{self._get_name()}: the frame's columns have names, but the layer has none to "
                "match them with, and a state_dict holds none; build the layer with "
                "feature_names=[...] in the fitted order, or pass frame.to_numpy() in that order"
            )
        x = table_to_tensor(data, names)
        if x.ndim == 2 and self.dim not in (-1, 1) and not isinstance(data, np.ndarray):
            raise ValueError(f"a frame's features are its columns, but dim is {self.dim}")
        device = self.offset.device
        lacks_dtype = device.type == "mps" and x.dtype == torch.float64
        return (x.float() if lacks_dtype else x).to(device)

    def _scaler_to_call(self) -> Scaler:
        check_state_once(self)
        scaler = self._scaler() if is_dynamo_compiling() else Scaler(*self._arguments())
        if not self.tails:
            scaler = scaler._replace(has_tails=torch.zeros_like(scaler.has_tails))
        if self._holds_clipped_state and is_exporting() and torch.onnx.is_in_onnx_export():
            # The translation cannot see values, so this dtype tells it to leave the tails out.
            scaler = scaler._replace(is_clipped=scaler.is_clipped > 0)
        if ddp_may_overwrite_buffers():
            scaler = scaler._map(Tensor.clone)
        return scaler

    def _call(
        self, method: str, index: Index, x: object, *rest: object, **options: object
    ) -> Tensor:
        """Call a method of the scaler, once that is lined up with `x`."""
        return apply_scaler(self._scaler_to_call(), method, index, self.dim, x, *rest, **options)


class LayerTransform(StateTransform):
    """A layer's `Transform`. It reads the layer at each call, so it follows training and loads."""

    index: Index = None  # A transform that was pickled without an index has this one.

    def __init__(self, layer: PowerLayer, index: Index) -> None:
        super().__init__()
        self.layer, self.index = layer, index

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("as_transform"), (self.layer,), self.__getstate__()  # public names

    def _state_for(self, shape: Sequence[int]) -> State:
        layer = self.layer
        scaler = selected(distributed_like(layer._scaler_to_call(), layer.offset), self.index)
        if scaler.offset.shape[0] == 1:  # A single feature goes with any shape.
            return scaler._map(Tensor.squeeze)
        # Only a transform that 0.2.0 pickled can have a dim that is not negative.
        trailing = -1 - layer.dim if layer.dim < 0 else max(len(shape) - 1 - layer.dim, 0)
        return scaler._map(lambda tensor: tensor.view(-1, *[1] * trailing)) if trailing else scaler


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
        feature_names: The columns to pick from a frame, in this order. By default, `fit` takes the
            names of the frame that it is given.
        learnable: Whether `lambda1` trains. Give it no weight decay.
        standardize: Whether the output has mean 0 and standard deviation 1. If not, it is that of
            `box_cox`.
        tails: Whether a standardized curve turns logarithmic beyond the fitted data. That keeps the
            output and the inverse finite and moderate.
        clip: Whether `fit` makes the tails flat from the ends of the data. A value beyond those
            then gives the output of the nearest end, and `inverse` stays between them.
        nonnegative: Whether `inverse` and `inverse_mean` are cut at 0, for each feature whose
            fitted data has no negative value. It takes effect in `fit`.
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

    Args:
        num_features: The size of the input along `dim`.
        feature_names: The columns to pick from a frame, in this order. By default, `fit` takes the
            names of the frame that it is given.
        learnable: Whether `lambda1` trains. Give it no weight decay.
        standardize: Whether the output has mean 0 and standard deviation 1. If not, it is that of
            `yeo_johnson`.
        tails: Whether a standardized curve turns logarithmic beyond the fitted data. That keeps the
            output and the inverse finite and moderate.
        clip: Whether `fit` makes the tails flat from the ends of the data. A value beyond those
            then gives the output of the nearest end, and `inverse` stays between them.
        nonnegative: Whether `inverse` and `inverse_mean` are cut at 0, for each feature whose
            fitted data has no negative value. It takes effect in `fit`.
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
        >>> table = torch.randn(500, 3).exp() - 1
        >>> layer = torch_ops.nn.YeoJohnson(3).fit(table)
        >>> model = torch.nn.Sequential(layer, torch.nn.Linear(3, 1))
        >>> model(table).shape
        torch.Size([500, 1])
    """

    _KIND = Kind.YEO_JOHNSON
