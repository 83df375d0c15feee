"""The transforms in mpmath, and errors in ULP."""

import math

import mpmath
import numpy as np
import torch
from mpmath import mpf

mpmath.mp.prec = 160


def log_of_sum(a, b):
    t = mpmath.fadd(a, b, exact=True)
    return mpmath.log1p(mpmath.fsub(t, 1, exact=True)) if abs(t - 1) < 0.5 else mpmath.log(t)


def saturated(z):
    """Far enough to overflow any float, and near enough for mpmath to answer quickly."""
    return max(min(z, 10**5), -(10**5))


def box_cox(x, lambda1, shift=0.0, eps=0.0):
    u = log_of_sum(x, shift) if mpmath.fadd(x, shift, exact=True) >= eps else mpmath.log(eps)
    return mpmath.expm1(saturated(lambda1 * u)) / lambda1 if lambda1 else u


def log_inverse(y, lambda1):
    return log_of_sum(1, mpmath.fmul(lambda1, y, exact=True)) / lambda1 if lambda1 else mpf(y)


def inv_box_cox(y, lambda1, shift=0.0):
    v = saturated(log_inverse(y, lambda1))
    return mpmath.expm1(v) if shift == 1 else mpmath.exp(v) - shift


def _slope(z):
    """(z e^z - e^z + 1) / z^2"""
    return mpf(0.5) + z / 3 if abs(z) < 1e-12 else (z * mpmath.exp(z) - mpmath.expm1(z)) / z**2


def box_cox_partials(x, lambda1, shift=0.0):
    u = log_of_sum(x, shift)
    return mpmath.exp((mpf(lambda1) - 1) * u), u * u * _slope(lambda1 * u)


def inv_box_cox_partials(y, lambda1, shift=0.0):
    v = log_inverse(y, lambda1)
    by_y = mpmath.exp((1 - mpf(lambda1)) * v)
    return by_y, -by_y * v * v * _slope(lambda1 * v)


def _side(x, lambda1):
    return (-1, -x, mpmath.fsub(2, lambda1, exact=True)) if x < 0 else (1, x, lambda1)


def yeo_johnson(x, lambda1):
    sign, size, power = _side(x, lambda1)
    return sign * box_cox(size, power, 1)


def inv_yeo_johnson(y, lambda1):
    sign, size, power = _side(y, lambda1)
    past_end = mpmath.fmul(power, size, exact=True) <= -1
    return sign * (mpmath.inf if past_end else inv_box_cox(size, power, 1))


def yeo_johnson_partials(x, lambda1):
    return box_cox_partials(*_side(x, lambda1)[1:], 1)


def inv_yeo_johnson_partials(y, lambda1):
    return inv_box_cox_partials(*_side(y, lambda1)[1:])


def evaluate(function, *tensors):
    columns = (t.flatten().tolist() for t in torch.broadcast_tensors(*tensors))
    return [function(*values) for values in zip(*columns, strict=True)]


def ulp_error(value, exact, dtype, at_least=0.0):
    """In units of the last place of max(|exact|, at_least). Infinity stands for any overflow."""
    info = torch.finfo(dtype)
    if math.isnan(value):
        return math.inf
    beyond = mpf(2) ** math.frexp(info.max)[1]
    value, exact = (max(min(mpf(number), beyond), -beyond) for number in (value, exact))
    size = min(max(abs(exact), at_least, info.tiny), info.max)
    return float(abs(value - exact) / mpmath.ldexp(info.eps, mpmath.frexp(size)[1] - 1))


def worst_ulp(result, function, *arguments, at_least=0.0):
    """The greatest error, and the arguments that gave it."""
    exact = evaluate(function, *arguments)
    errors = [
        ulp_error(*pair, result.dtype, at_least)
        for pair in zip(result.flatten().tolist(), exact, strict=True)
    ]
    index = int(np.argmax(errors))
    return errors[index], [t.flatten()[index].item() for t in torch.broadcast_tensors(*arguments)]
