"""Columns on which a search for lambda can go wrong, and a bisection of their exact likelihood."""

import math
import warnings

import numpy as np
import torch

import torch_ops


def dropouts(rng, rows):
    """A narrow column, in which a few readings have fallen towards 0."""
    level = 10 ** rng.uniform(0, 4)
    x = rng.normal(level, level * 10 ** rng.uniform(-3, -1), rows)
    x[: rng.integers(1, 8)] = level * rng.choice([1e-6, 1e-3, 0.1, 0.5])
    return x


def mixture(rng, rows):
    parts = rng.integers(1, 4)
    which = rng.choice(parts, rows, p=rng.dirichlet([0.5] * parts))
    centers, spreads = rng.uniform(-3, 8, parts), 10 ** rng.uniform(-2, 0.3, parts)
    return rng.lognormal(centers[which], spreads[which])


def sensors(rng, rows):
    """Interleaved sensors, of which the first is a rare flag or has another level."""
    x, period = rng.lognormal(4, 1, rows), rng.choice([2, 4, 16, 32])
    count = len(x[::period])
    x[::period] = (
        1e-3 + (rng.random(count) < 0.01) if rng.random() < 0.5 else rng.normal(9, 1, count)
    )
    return x


def column(rng, rows, has_negatives):
    x = rng.choice([dropouts, mixture, sensors])(rng, rows)
    x = [x, np.sort(x), -np.sort(-x), rng.permutation(x)][rng.integers(4)]
    return x - np.quantile(x, rng.choice([0, 0.01, 0.5, 1])) if has_negatives else x


def bisected(x, is_yeo_johnson):
    """Each column's most likely lambda, and the size below which its error counts as absolute."""
    logs = x.abs().log1p() * x.sign() if is_yeo_johnson else x.log()
    # Below 0, Yeo-Johnson has the power lambda - 2. With one sign, the logarithms may be centered.
    lowered = 2.0 * ((x < 0) | (x <= 0).all(0)) * is_yeo_johnson
    has_both_signs = (x < 0).any(0) & (x > 0).any(0)
    logs = logs - logs.mean(0) * ~has_both_signs
    unit = (1 / logs.std(0)).clamp(max=1)

    def is_too_great(lambda1):
        power = lambda1 - lowered
        z = power * logs
        shrinkage = (-z.amax(0).clamp(min=0)).exp()
        y = z.expm1() / power * shrinkage
        by_lambda = (logs * z.exp() * shrinkage - y) / power
        y = y - y.mean(0)
        return (y * by_lambda).mean(0) / y.square().mean(0) > logs.mean(0)

    low = (2 - 340 / -logs.amin(0)) * has_both_signs + (340 / logs.amin(0)) * ~has_both_signs
    low, high = (low / unit).asinh() + 1e-3, (340 / logs.amax(0) / unit).asinh()
    for _ in range(34):
        middle = (low + high) / 2
        too_great = is_too_great(unit * middle.sinh())
        low, high = low.where(too_great, middle), middle.where(too_great, high)
    return unit * low.sinh(), unit


def worst_error(seed, rows, columns):
    """The greatest error of the fits of some random columns, as docs/numerics.md measures it."""
    rng, is_yeo_johnson = np.random.default_rng(seed), seed % 2 == 1
    drawn = [column(rng, rows, is_yeo_johnson and rng.random() < 0.5) for _ in range(columns)]
    x = torch.from_numpy(np.stack(drawn, 1))
    fit = torch_ops.fit_yeo_johnson if is_yeo_johnson else torch_ops.fit_box_cox
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "column .* (has a lambda at which|has values below)")
        result = fit(x, bounds=(-math.inf, math.inf))
    expected, unit = bisected(x, is_yeo_johnson)
    return ((result - expected).abs() / expected.abs().maximum(unit)).max().item()
