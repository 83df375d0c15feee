"""Small calls with numbers and lists, through `torch.ops.myops` and with no overload named."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_ops

from ..harness import Case, Contest

ops = torch.ops.myops


def beside_torch(
    name: str, make: Callable[[], tuple[Any, ...]], peer: Callable[..., Any]
) -> Contest:
    arguments = make()
    function = {f"torch_ops.{name}": partial(getattr(torch_ops, name), *arguments)}
    ours = partial(getattr(ops, name), *arguments)
    return Contest(ours, {"eager": partial(peer, *arguments)}, baselines=function)


def beside_tensors(name: str, make: Callable[[], tuple[Any, ...]]) -> Contest:
    op, arguments = getattr(ops, name), make()
    tensors = [torch.as_tensor(argument) for argument in arguments]
    return Contest(partial(op, *arguments), {}, baselines={"tensors": partial(op, *tensors)})


class Shrink(torch.nn.Module):
    """The model of the README."""

    def __init__(self) -> None:
        super().__init__()
        self.lambda1 = torch.nn.Parameter(torch.full((3,), 0.3))
        self.prior = torch.nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor, is_present: Tensor) -> Tensor:
        prior = ops.broadcast_to(self.prior, ops.broadcast_args(x.shape, self.prior.shape))
        y = ops.lerp(ops.box_cox(x, self.lambda1), prior, 0.1)
        return ops.select(is_present, y, prior)


class PlainShrink(Shrink):
    def forward(self, x: Tensor, is_present: Tensor) -> Tensor:
        prior = self.prior.expand(torch.broadcast_shapes(x.shape, self.prior.shape))
        log = x.clamp(min=1e-6).log()
        y = torch.where(self.lambda1 == 0, log, (self.lambda1 * log).expm1() / self.lambda1)
        return torch.where(is_present[:, None], torch.lerp(y, prior, 0.1), prior)


def shrink(backward: bool) -> Contest:
    x, is_present = torch.rand(8, 3) * 100, torch.rand(8) < 0.7

    def step(model: Shrink) -> list[Tensor]:
        y = model(x, is_present)
        return [y, *torch.autograd.grad(y, (model.lambda1, model.prior), x)] if backward else [y]

    return Contest(partial(step, Shrink()), {"eager": partial(step, PlainShrink())})


def data() -> Tensor:
    return torch.rand(256) + 0.1


# Each call's arguments, the same in plain torch, and the least speed-up.
BESIDE_TORCH = {
    "lerp(a, b, 0.3)": (lambda: (data(), data(), 0.3), torch.lerp, 1.1),
    "lerp(a, b, w)": (lambda: (data(), data(), data()), torch.lerp, 0.95),
    "select(mask, a, 0.0)": (lambda: (data() > 0.6, data(), 0.0), torch.where, 1.15),
    "box_cox(a, 0.5)": (lambda: (data(), 0.5), lambda a, k: torch.expm1(k * a.log()) / k, 3.5),
    "broadcast_to(a, [4, 256])": (
        lambda: (data(), [4, 256]),
        lambda a, shape: a.expand(shape).clone(),
        1.1,
    ),
    "broadcast_args([4, 1], [5])": (lambda: ([4, 1], [5]), torch.broadcast_shapes, 2),
}
BESIDE_TENSORS = {
    "lerp_(a, b, 0.3)": lambda: (data(), data(), 0.3),
    "select(mask, 0.0, a)": lambda: (data() > 0.6, 0.0, data()),
    "select(mask, 1.0, 0.0)": lambda: (data() > 0.6, 1.0, 0.0),
    "box_cox(a, k, 1.0)": lambda: (data(), data(), 1.0),
    "box_cox(a, 0.5, 1.0)": lambda: (data(), 0.5, 1.0),
    "inv_box_cox(a, 0.5)": lambda: (data(), 0.5),
    "inv_box_cox(a, k, 1.0)": lambda: (data(), data(), 1.0),
    "inv_box_cox(a, 0.5, 1.0)": lambda: (data(), 0.5, 1.0),
    "batch_box_cox(a, 0.5, 1.0)": lambda: (data(), 0.5, 1.0),
    "yeo_johnson(a, 0.5)": lambda: (data(), 0.5),
    "inv_yeo_johnson(a, 0.5)": lambda: (data(), 0.5),
    "broadcast_args(shape, [5])": lambda: (torch.tensor([4, 1]), [5]),
    "broadcast_args([5], shape)": lambda: ([5], torch.tensor([4, 1])),
}

CASES = [
    *(
        Case(
            "numbers", call, partial(beside_torch, call.split("(")[0], make, peer), {"eager": least}
        )
        for call, (make, peer, least) in BESIDE_TORCH.items()
    ),
    *(
        Case("numbers", call, partial(beside_tensors, call.split("(")[0], make), {"tensors": 0.6})
        for call, make in BESIDE_TENSORS.items()
    ),
    Case("numbers", "the README's model", partial(shrink, backward=False), {"eager": 1.2}),
    Case(
        "numbers",
        "the README's model with backward",
        partial(shrink, backward=True),
        {"eager": 1.1},
    ),
]
