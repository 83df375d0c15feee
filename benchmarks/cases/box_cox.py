"""The transforms and their inverses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.special
import torch
from torch import Tensor

import torch_ops

from .. import peers
from ..harness import Case, Contest, copy_limit

EPS = 1e-6


def formula(xp: Any, x: Any, lambda1: Any, lambda2: Any = None) -> Any:
    u = xp.log(xp.clip(x if lambda2 is None else x + lambda2, EPS, None))
    return xp.where(lambda1 == 0, u, xp.expm1(lambda1 * u) / lambda1)


def inverse_formula(xp: Any, y: Any, lambda1: Any, lambda2: Any) -> Any:
    v = xp.where(lambda1 == 0, y, xp.log1p(xp.clip(lambda1 * y, -1, None)) / lambda1)
    return xp.clip(xp.exp(v), EPS, None) - lambda2


def yeo_johnson_formula(xp: Any, x: Any, lambda1: Any) -> Any:
    power, u = xp.where(x < 0, 2 - lambda1, lambda1), xp.log1p(xp.abs(x))
    y = xp.where(power == 0, u, xp.expm1(power * u) / power)
    return xp.where(x < 0, -y, y)


def arguments(*shape: int, dtype: torch.dtype = torch.float32) -> list[Tensor]:
    """Log-normal data. A quarter of the lambdas are 0, and the rest lie in (-2, 2)."""
    lambda1 = torch.rand(shape[-1], dtype=dtype) * 4 - 2
    lambda1[::4] = 0
    return [torch.randn(shape, dtype=dtype).exp_(), lambda1, torch.rand(shape[-1], dtype=dtype)]


def extended(tensors: list[Tensor]) -> list[np.ndarray]:
    x, *lambdas = tensors
    first_rows = x[: 2**18 // x[0].numel() + 1]
    return [t.double().numpy().astype(np.longdouble) for t in (first_rows, *lambdas)]


def forward(make: Callable[[], list[Tensor]], torch_only: bool = False) -> Contest:
    tensors = make()
    short = tensors[0].dtype == torch.bfloat16
    if torch_only or short:
        others = peers.in_torch(partial(formula, torch), *tensors)
    else:
        x, lambda1, *shift = (t.numpy() for t in tensors)
        others = peers.everywhere(formula, *tensors)
        others["SciPy"] = lambda: scipy.special.boxcox(np.maximum(sum(shift, x), EPS), lambda1)
    return Contest(
        partial(torch.ops.myops.box_cox, *tensors),
        others,
        copy_limit(tensors[0], tensors[0]),
        formula(np, *extended(tensors)),
        tolerance=0.1 if short else 1e-3,
        baselines={"torch_ops.box_cox": partial(torch_ops.box_cox, *tensors)}
        if len(tensors[0]) == 1
        else {},
    )


def transposed() -> list[Tensor]:
    x, *lambdas = arguments(4096, 256)
    return [x.T.contiguous().T, *lambdas]


def channels_last() -> list[Tensor]:
    x, *lambdas = arguments(16, 32, 32, 64)
    return [x.permute(0, 3, 1, 2), *(t[:, None, None] for t in lambdas)]


def steep() -> list[Tensor]:
    x, lambda1, lambda2 = arguments(4096, 256)
    return [x**0.1, lambda1 * 20, lambda2]


def training(*shape: int) -> Contest:
    leaves, grad = [t.requires_grad_() for t in arguments(*shape)], torch.rand(shape)

    def step(function: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        result = function(*leaves)
        # At lambda 0 the formula's gradients are NaN, so only the other columns can be compared.
        return result, *(g[..., 1:4] for g in torch.autograd.grad(result, leaves, grad))

    eager = partial(formula, torch)
    others = {"eager": partial(step, eager), "Inductor": partial(step, peers.compiled(eager))}
    return Contest(partial(step, torch_ops.box_cox), others, copy_limit(*[grad] * 5), None, 1e-2)


def inverse(dtype: torch.dtype) -> Contest:
    x, lambda1, _ = arguments(4096, 256, dtype=dtype)
    lambda2 = torch.ones_like(lambda1)  # with other shifts, a result near 0 cancels for everyone
    tensors = [torch_ops.box_cox(x.clamp(0.05, 20), lambda1, lambda2), lambda1, lambda2]
    others = peers.in_torch(partial(inverse_formula, torch), *tensors)
    y, k, shift = (t.numpy() for t in tensors)
    others["SciPy"] = lambda: scipy.special.inv_boxcox(y, k) - shift
    exact = inverse_formula(np, *extended(tensors))
    return Contest(partial(torch_ops.inv_box_cox, *tensors), others, copy_limit(x, x), exact, 1e-3)


def inverse_training() -> Contest:
    x, lambda1, _ = arguments(4096, 256)
    # Away from 0, where the formula's gradient is NaN.
    lambda1, lambda2, grad = lambda1 + 0.05 * (lambda1 >= 0) - 0.025, lambda1.abs(), x.sin()
    y = torch_ops.box_cox(x.clamp_(0.05, 20), lambda1, lambda2)
    leaves = [t.requires_grad_() for t in (y, lambda1, lambda2)]
    forwards = partial(
        peers.training_step, torch_ops.box_cox, [x.requires_grad_(), *leaves[1:]], grad
    )
    return Contest(
        partial(peers.training_step, torch_ops.inv_box_cox, leaves, grad),
        peers.in_training(partial(inverse_formula, torch), leaves, grad),
        tolerance=0.03,
        baselines={"box_cox": forwards},
    )


def yeo_johnson() -> Contest:
    x, lambda1, _ = arguments(4096, 256)
    tensors = [x * torch.randn_like(x).sign(), lambda1]
    return Contest(
        partial(torch.ops.myops.yeo_johnson, *tensors),
        peers.everywhere(yeo_johnson_formula, *tensors),
        copy_limit(x, x),
        yeo_johnson_formula(np, *extended(tensors)),
        tolerance=1e-3,
    )


def plain(
    *shape: int, dtype: torch.dtype = torch.float32, **options: bool
) -> Callable[[], Contest]:
    return partial(forward, partial(arguments, *shape, dtype=dtype), **options)


def two_threads() -> Contest:
    contest = plain(4096, 256)()

    def on_one_thread() -> Tensor:
        torch.set_num_threads(1)
        result = contest.ours()
        torch.set_num_threads(2)
        return result

    contest.baselines["one thread"] = on_one_thread
    return contest


CASES = [
    Case("box_cox", "[4096, 256]", plain(4096, 256), {"Inductor": 2.8, "eager": 10}),
    Case(
        "box_cox", "no shift", partial(forward, lambda: arguments(4096, 256)[:2]), {"Inductor": 3}
    ),
    Case("box_cox", "[65536, 13]", plain(65536, 13), {"Inductor": 2.5}),
    Case("box_cox", "[4096, 256]", two_threads, {"one thread": 1.6}, threads=2),
    Case("box_cox", "with backward", partial(training, 4096, 256), {"Inductor": 2}),
    Case("box_cox", "float64", plain(4096, 256, dtype=torch.float64), {"Inductor": 1.5}),
    Case("box_cox", "bfloat16", plain(4096, 256, dtype=torch.bfloat16)),
    Case("box_cox", "[1, 256]", plain(1, 256), {"eager": 5}),
    Case("box_cox", "transposed", partial(forward, transposed)),
    Case("box_cox", "channels_last", partial(forward, channels_last)),
    Case("box_cox", "lambdas to ±40", partial(forward, steep, torch_only=True)),
    Case("box_cox", "64 MB", plain(62_500, 256, torch_only=True)),
    Case("box_cox", "640 MB", plain(625_000, 256, torch_only=True)),
    Case("inv_box_cox", "[4096, 256]", partial(inverse, torch.float32), {"Inductor": 2}),
    Case("inv_box_cox", "float64", partial(inverse, torch.float64)),
    Case("inv_box_cox", "with backward", inverse_training, {"box_cox": 0.8}),
    Case("yeo_johnson", "[4096, 256]", yeo_johnson, {"Inductor": 2.5}),
]
