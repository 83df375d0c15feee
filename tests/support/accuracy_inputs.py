"""Inputs that strain the transforms. Each generator returns named lists of arguments."""

import math
from functools import partial

import torch


def uniform(count, low, high):
    return torch.empty(count, dtype=torch.float64).uniform_(low, high)


def magnitudes(count, low, high):
    return uniform(count, math.log(low), math.log(high)).exp()


def signed(count, low, high):
    return magnitudes(count, low, high) * uniform(count, -1, 1).sign()


def box_cox_inputs(dtype, n):
    info = torch.finfo(dtype)
    least, reach = info.tiny * info.eps, math.log(info.max)
    zero, one = torch.zeros(n), torch.ones(n)
    x, steep, small = magnitudes(n, 1e-3, 1e3), signed(n, 1, 100), signed(n, info.tiny * 1e3, 0.5)
    cases = {
        "ordinary": (x, uniform(n, -4, 4), uniform(n, 0, 2)),
        "near one": (uniform(n, 0.2, 3), uniform(n, -5, 5), zero),
        "any x": (magnitudes(n, least, info.max), uniform(n, -1.2, 1.2), zero),
        "log": (magnitudes(n, least, info.max), zero, zero),
        "tiny lambda": (x, signed(n, least, 1e-2), zero),
        "steep": (magnitudes(n, 0.3, 3), uniform(n, -100, 100), uniform(n, 0, 0.1)),
        "near overflow": (
            ((uniform(n, -3, 6) + reach) / steep).exp().clamp(least, info.max),
            steep,
            zero,
        ),
        "tiny x, shift 1": (signed(n, least, 1e-2), signed(n, 1e-3, 100), one),
        "huge lambda": (small, uniform(n, -reach, reach) / small.log1p(), one),
        "cancelling shift": (x, uniform(n, -5, 5), -x * uniform(n, 0.5, 0.999)),
        "sum overflows": (
            uniform(n, 0.5, 1) * info.max,
            uniform(n, -1, 1),
            uniform(n, 0.5, 1) * info.max,
        ),
    }
    return {name: [t.to(dtype, copy=True) for t in tensors] for name, tensors in cases.items()}


def inv_box_cox_inputs(dtype, n):
    info = torch.finfo(dtype)
    least, reach = info.tiny * info.eps, math.log(info.max)

    def forward(log_t, lambda1):
        y = ((lambda1 * log_t).expm1() / lambda1).clamp(-info.max, info.max).to(dtype)
        lambda1 = lambda1.to(dtype)
        return y.where(lambda1.double() * y.double() > -1 + info.eps / 2, 0), lambda1

    steep = signed(n, 2, 100)
    cases = {
        "ordinary": forward(uniform(n, -3, 3), uniform(n, -4, 4)),
        "near one": forward(signed(n, least, 1), signed(n, 1e-3, 100)),
        "any result": forward(uniform(n, -1.2, 1.02) * reach, signed(n, 1e-4, 0.2)),
        "tiny lambda": (uniform(n, -1.2, 1.02) * reach, signed(n, least, 1e-4)),
        "exp": (uniform(n, -1.2, 1.02) * reach, torch.zeros(n)),
        "end of the range": forward(uniform(n, 0.5, 1) * math.log(info.eps) / steep, steep),
        "product overflows": (magnitudes(n, info.max * 1e-9, info.max), magnitudes(n, 0.9, 1e9)),
    }
    return {name: [t.to(dtype, copy=True) for t in tensors] for name, tensors in cases.items()}


def _on_both_sides(cases):
    """Half of each case is mirrored. Its 2 - lambda is rounded, so that the mirror's is inexact."""
    mirrored = {}
    for name, (x, lambda1, *_) in cases.items():
        negative = torch.rand(len(x)) < 0.5
        mirrored[name] = [x.abs().where(~negative, -x.abs()), lambda1.where(~negative, 2 - lambda1)]
    return mirrored


def _with_low_bits(dtype, n, reach):
    """Negative x, and a lambda whose last bits are lost in 2 - lambda."""
    lambda1 = signed(n, 1e-9, 1e9).to(dtype)
    power = 2 - lambda1.double()
    log = uniform(n, 0, reach) / power.abs().clamp(min=1.01)
    return log, power, lambda1


def yeo_johnson_inputs(dtype, n):
    cases = box_cox_inputs(dtype, n)
    del cases["cancelling shift"], cases["sum overflows"]
    log, _, lambda1 = _with_low_bits(dtype, n, math.log(torch.finfo(dtype).max))
    return _on_both_sides(cases) | {"low bits": [-log.expm1().to(dtype), lambda1]}


def inv_yeo_johnson_inputs(dtype, n):
    log, power, lambda1 = _with_low_bits(dtype, n, math.log(torch.finfo(dtype).max) - 1)
    # A power below -2^24 is inexact too. Only the kernels find its range's end to the bit.
    log = log.where(power > -(2**24), log / 50)
    y = -((power * log).expm1() / power.where(power != 0, 1)).to(dtype)
    return _on_both_sides(inv_box_cox_inputs(dtype, n)) | {"low bits": [y, lambda1]}


INPUTS = {
    "box_cox": box_cox_inputs,
    "inv_box_cox": inv_box_cox_inputs,
    "yeo_johnson": yeo_johnson_inputs,
    "inv_yeo_johnson": inv_yeo_johnson_inputs,
}


def unclamped(name):
    """The operator, with no clamp."""
    op = getattr(torch.ops.myops, name).default
    return partial(op, eps=None) if "box_cox" in name else op
