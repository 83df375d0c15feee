"""What each operator must give, worked out without the package."""

import math

import exact
import numpy as np
import scipy.special
import torch
from plain_layer import PlainLayer
from samples import sizes


def rounded(value, dtype):
    """As an operator with a result of `dtype` reads the value, but held in double precision."""
    compute = torch.promote_types(dtype, torch.float32)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    return torch.as_tensor(value, dtype=wide).to(compute).to(wide)


def lerp(self, end, weight, dtype=None):
    tensors = [t for t in (self, end, weight) if isinstance(t, torch.Tensor)]
    # What torch promotes to, apart from complex32.
    real = [torch.ones([1] * t.ndim, dtype=t.dtype.to_real()) for t in tensors]
    promoted = torch.addcmul(real[0], real[1], real[-1]).dtype
    if isinstance(weight, complex) or any(t.is_complex() for t in tensors):
        promoted = torch.promote_types(promoted, torch.complex64)
    a, b, w = (rounded(value, promoted) for value in (self, end, weight))
    return (a + w * (b - a)).to(dtype or promoted)


def lerp_inplace(self, end, weight):
    return lerp(self, end, weight, self.dtype)


def transform(formula):
    def reference(self, lambda1, lambda2=0.0):
        dtype = self.dtype if self.is_floating_point() else torch.float32
        read = torch.float64 if self.dtype in (torch.int32, torch.int64) else dtype
        arrays = (rounded(t, read).numpy() for t in (self, lambda1, lambda2))
        with np.errstate(all="ignore"):
            return torch.as_tensor(formula(*arrays, rounded(1e-6, read).item())).to(dtype)

    return reference


@transform
def box_cox(x, lambda1, lambda2, eps):
    t = np.maximum(x + lambda2, eps)
    return np.where((t == np.inf) & (lambda1 == 0), np.inf, scipy.special.boxcox(t, lambda1))


def batch_box_cox(data, *lambdas):
    rows = [k.reshape(data.shape[1:]) if getattr(k, "ndim", 0) else k for k in lambdas]
    return box_cox(data, *rows)


@transform
def inv_box_cox(y, lambda1, lambda2, eps):
    t = np.where(lambda1 == 0, np.exp(y), np.exp(np.log1p(np.maximum(lambda1 * y, -1)) / lambda1))
    return np.maximum(t, eps) - lambda2


@transform
def yeo_johnson(x, lambda1, *_):
    return np.sign(x) * scipy.special.boxcox1p(abs(x), np.where(x < 0, 2 - lambda1, lambda1))


@transform
def inv_yeo_johnson(y, lambda1, *_):
    power = np.where(y < 0, 2 - lambda1, lambda1)
    log = np.where(power == 0, abs(y), np.log1p(np.maximum(power * abs(y), -1)) / power)
    return np.sign(y) * np.expm1(log)


def layer(*arguments):
    *tensors, is_yeo_johnson, _, tails, cuts_at_zero, _, _, _, inverse, nan, _ = arguments

    def one(x, *state):
        if math.isnan(x):
            return x if inverse or nan is None else nan
        layer = PlainLayer(state, is_yeo_johnson, tails, cuts_at_zero)
        return float((layer.inverse if inverse else layer.forward)(x))

    values = exact.evaluate(one, *tensors)
    return torch.tensor(values, dtype=tensors[0].dtype).view(tensors[0].shape)


def as_numpy(tensor):
    tensor = tensor.resolve_conj()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def select(condition, x, y):
    if x.dtype != y.dtype:
        x, y = x.to(torch.result_type(x, y)), y.to(torch.result_type(x, y))
    aligned = condition.numpy()[(..., *[None] * (max(x.ndim, y.ndim) - condition.ndim))]
    return torch.tensor(np.where(aligned, as_numpy(x), as_numpy(y))).view(x.dtype)


def select_with_numbers(condition, x, y):
    dtype = torch.result_type(x, y)
    return select(condition, torch.as_tensor(x, dtype=dtype), torch.as_tensor(y, dtype=dtype))


def where(condition, x, y):
    rank = max(getattr(value, "ndim", 0) for value in (condition, x, y))
    padded = condition[(None,) * (rank - condition.ndim)]
    return (
        select(padded, x, y)
        if torch.is_tensor(x) and torch.is_tensor(y)
        else select_with_numbers(padded, x, y)
    )


def broadcast_to(self, shape):
    return torch.tensor(np.broadcast_to(as_numpy(self), [int(n) for n in shape])).view(self.dtype)


def broadcast_args(a, b):
    return sizes(*np.broadcast_shapes(a.tolist(), b.tolist()), dtype=a.dtype)


def broadcast_args_with_lists(a, b):
    return broadcast_args(*(torch.as_tensor(shape, dtype=torch.int64) for shape in (a, b)))
