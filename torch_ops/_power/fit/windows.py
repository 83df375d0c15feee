"""A fit for each window of a batch, as one operator that compilers can keep whole."""

import math
import sys
from typing import Literal

import torch
from torch import Tensor

from ..._registry import checks, sharding, symbolic
from ..._registry.layout import has_strides
from ..._registry.packets import make_quick
from ..._registry.records import Declined, Record, register
from ..layer.scaler import Scaler
from ..layer.state import ENTRIES, Kind, Tails

WINDOW_STATES = torch.ops.myops._window_states
_CURRENT_RULES = 1  # `Rules` in csrc/power/fit/windows.cpp


def fit_windows(
    x: Tensor,
    dim: int,
    *,
    method: Literal["box-cox", "yeo-johnson"] = "box-cox",
    bounds: tuple[float, float] | None = None,
    nonnegative: bool = False,
) -> Scaler:
    """Fit a power transform to each window of a batch, inside a model's `forward`.

    A window is one series of samples along `dim`, such as the history that a forecast is made from.
    Each is fitted as `nn.BoxCox` or `nn.YeoJohnson` fits a feature. Beyond the window's data the
    curve goes on nearly straight, so a forecast there stays moderate. An empty or constant window
    is no error.

    No gradient flows through the fit, but one does through the scaler's methods. It works under
    `torch.compile`, `torch.export` and `vmap`. It runs on the CPU, and copies from other devices.

    Args:
        x: The windows, of any shape. NaNs are skipped.
        dim: Where each window's samples lie. Every index of the other dimensions is one window.
        method: `"box-cox"`, which shifts a window that is not positive, or `"yeo-johnson"`, whose
            result depends on the unit of `x`.
        bounds: `(low, high)` for lambda. Short windows give wild lambdas, so the default is
            `(0, 1)` for Box-Cox and `(0, 2)` for Yeo-Johnson.
        nonnegative: Whether `inverse` and `inverse_mean` are cut at 0 for each window that has no
            negative value. Use it for series that cannot be negative, such as sales.

    Returns:
        A `Scaler` whose tensors have the shape of `x`, but with size 1 along `dim`. So its methods
        take any length there. It is float64 for float64 input, and otherwise float32.

    Raises:
        ValueError: If `method` or `bounds` is invalid, or a window holds an infinity.
        TypeError: If `x` is not a tensor, or `dim` is not an int.
        IndexError: If `x` has no dimension `dim`.
        RuntimeError: If `x` is complex.

    Example:
        >>> import torch, torch_ops
        >>> history = torch.rand(8, 36).mul(3).exp()  # [series, time]
        >>> scaler = torch_ops.fit_windows(history, dim=1)
        >>> prediction = scaler.transform(history)[:, -12:]  # a model would go here
        >>> scaler.inverse(prediction).shape
        torch.Size([8, 12])
    """
    kind = Kind.of_method(method)
    low, high = (0.0, 1.0 if kind is Kind.BOX_COX else 2.0) if bounds is None else bounds
    if not (low <= high and low < math.inf and high > -math.inf):
        raise ValueError(f"bounds must be (low, high) with low <= high, got {bounds}")
    if not (isinstance(x, Tensor) or symbolic.has_proxy(x)) or not isinstance(dim, int):
        types = f"{type(x).__name__} and {type(dim).__name__}"
        raise TypeError(f"fit_windows takes a tensor and one dimension, got {types}")
    if isinstance(x, Tensor) and not -x.ndim <= dim < x.ndim:
        raise IndexError(f"fit_windows: dim is {dim}, but x has shape {list(x.shape)}")
    # AOTInductor stores these numbers in JSON, which has no infinity.
    low, high = max(float(low), -sys.float_info.max), min(float(high), sys.float_info.max)
    options = int(kind), low, high, bool(nonnegative), _CURRENT_RULES
    states = WINDOW_STATES(x.detach(), dim, *options)
    # The lazy device has no unbind, and a proxy of torch.fx cannot be iterated over.
    is_unbound = isinstance(states, Tensor) and has_strides(states.device)
    entries = states.unbind() if is_unbound else [states[i] for i in range(len(ENTRIES))]
    return Scaler._of(entries, kind, standardize=True, tails=int(Tails.TANGENT))


def _fake(self: Tensor, dim: int, *options: float) -> Tensor:
    checks.check_real("fit_windows", "x", self)
    shape = [len(ENTRIES), *self.shape]
    shape[1 + dim % self.ndim] = 1
    dtype = torch.float64 if self.dtype == torch.float64 else torch.float32
    return self.new_empty(shape, dtype=dtype)


def _vmap(
    _: object, dims: tuple[int, ...], self: Tensor, dim: int, *options: float
) -> tuple[Tensor, int]:
    """The batch is one more dimension of windows."""
    return WINDOW_STATES(self.movedim(dims[0], 0), 1 + dim % (self.ndim - 1), *options), 1


def _sharding(self: sharding.Shaped, dim: int, *options: float) -> sharding.Ways:
    """Each window must lie on one rank."""
    yield ["whole"], ["whole"]
    for other in range(self.ndim):
        if other != dim % self.ndim:
            yield [1 + other], [other]


make_quick(WINDOW_STATES)
register(
    Record(
        fake=_fake,
        vmap=_vmap,
        definition=Declined(
            "fit_windows runs a search that has no form in torch's own operators or in ONNX. Keep "
            "the program in torch.export's format, or call fit_windows outside the part that is "
            "converted"
        ),
        sharding=_sharding,
        fusion=Declined("it has no definition"),
    ),
    WINDOW_STATES.default,
)
