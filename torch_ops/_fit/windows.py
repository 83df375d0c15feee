"""A fit for each window of a batch, as one operator that compilers can keep whole."""

import math
from typing import Literal

import torch
from torch import Tensor

from .._data import Source
from .._layer.kind import Kind
from .._layer.scaler import ENTRIES, Scaler, make_scaler
from .._registry import checks, symbolic
from .bounds import Bounds
from .scalers import fit_as_layer
from .table import read_tables

_LIBRARY = torch.library.Library("myops", "FRAGMENT")
# Exported programs hold this operator. Its result stacks the tensors of a Scaler.
_LIBRARY.define(
    "_fit_windows(Tensor self, int dim, int kind, float low, float high) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe],
)
FIT_WINDOWS = torch.ops.myops._fit_windows.default


def fit_windows(
    x: Tensor,
    dim: int,
    *,
    method: Literal["yeo-johnson", "box-cox"] = "yeo-johnson",
    bounds: tuple[float, float] | None = None,
) -> Scaler:
    """Fit a power transform to each window of a batch, inside a model's `forward`.

    A window is one series of samples along `dim`, such as the history that a forecast is made from.
    Each is fitted as `nn.YeoJohnson` or `nn.BoxCox` fits a feature, with logarithmic tails beyond
    the data. An empty or constant window is no error.

    No gradient flows through the fit, but one does through the scaler's methods. It works under
    `torch.compile`, `torch.export` and `vmap`. It runs on the CPU, and copies from other devices.

    Args:
        x: The windows, of any shape. NaNs are skipped.
        dim: Where each window's samples lie. Every index of the other dimensions is one window.
        method: `"yeo-johnson"` or `"box-cox"`.
        bounds: `(low, high)` for lambda. Short windows give wild lambdas, so the default is
            `(0, 2)` for Yeo-Johnson and `(0, 1)` for Box-Cox.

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
    if not symbolic.has_proxy(x) and not -x.ndim <= dim < x.ndim:
        raise IndexError(f"fit_windows: dim is {dim}, but x has shape {checks.brief(x.shape)}")
    entries = FIT_WINDOWS(x.detach(), dim, int(kind), float(low), float(high))
    return make_scaler([entries[i] for i in range(len(ENTRIES))], kind, standardize=True)


def _fake(self: Tensor, dim: int, kind: int, low: float, high: float) -> Tensor:
    checks.check_real("fit_windows", "x", self)
    shape = [len(ENTRIES), *self.shape]
    shape[1 + dim % self.ndim] = 1
    return self.new_empty(
        shape, dtype=torch.float64 if self.dtype == torch.float64 else torch.float32
    )


def _fit(self: Tensor, dim: int, kind: int, low: float, high: float) -> Tensor:
    result = _fake(self, dim, kind, low, high)
    count = result[0].numel()
    if count == 0:
        return result
    if self.shape[dim] == 0:
        rows = torch.full((1, count), math.nan, device="cpu")
    else:
        rows = self.cpu().movedim(dim, 0).reshape(-1, count).contiguous()
    if rows.isinf().any():
        place = self.isinf().nonzero()[0].tolist()
        raise ValueError(f"fit_windows: x{place} is an infinity; use NaN for a missing value")
    bounds, blocks = Bounds.parse((low, high)), []
    with read_tables(Source(rows), None) as tables:
        for table in tables:
            own = bounds.of_table(table, tables)
            scaler = fit_as_layer(
                table, Kind(kind), own, standardize=True, tails=True, dtype=result.dtype
            )
            blocks.append(torch.stack(scaler._tensors()))
    return result.copy_(torch.cat(blocks, dim=1).view(result.shape))


def _vmap(
    _: object, dims: tuple[int, ...], self: Tensor, dim: int, *options: float
) -> tuple[Tensor, int]:
    """The batch is one more dimension of windows."""
    return FIT_WINDOWS(self.movedim(dims[0], 0), 1 + dim % (self.ndim - 1), *options), 1


def refuse_to_lower(*_: object) -> Tensor:
    raise RuntimeError(
        "fit_windows runs a search that has no form in torch's own operators or in ONNX. Keep the "
        "program in torch.export's format, or call fit_windows outside the part that is converted"
    )


_LIBRARY.impl(FIT_WINDOWS, _fit, "CompositeExplicitAutograd")
_LIBRARY.impl(FIT_WINDOWS, torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake(FIT_WINDOWS, _fake)
torch.library.register_vmap(FIT_WINDOWS, _vmap)
