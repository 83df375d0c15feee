"""The operators inside compiled code."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import torch_ops
from torch_ops import box_cox, broadcast_to, lerp, select

from .. import peers
from ..harness import Case, Contest, copy_limit
from .box_cox import arguments, formula


def stored_mask() -> Contest:
    tensors = torch.rand(4096, 256) < 0.5, *torch.randn(2, 4096, 256)
    return Contest(
        partial(peers.compiled(lambda *a: select(*a)), *tensors),
        peers.in_torch(torch.where, *tensors),
        baselines={"our eager call": partial(select, *tensors)},
    )


def chain(rows: int, mask: str) -> Contest:
    def ours(c: Tensor, a: Tensor, b: Tensor, w: Tensor) -> Tensor:
        blend = lerp(a * 2, b, broadcast_to(w, a.shape)).relu()
        return select(a > b if mask == "computed" else c, blend, b)

    def builtin(c: Tensor, a: Tensor, b: Tensor, w: Tensor) -> Tensor:
        blend = torch.lerp(a * 2, b, w.expand(a.shape)).relu()
        return torch.where(a > b if mask == "computed" else c.view(rows, -1), blend, b)

    a, b = torch.randn(2, rows, 256)
    tensors = torch.rand(a.shape if mask == "stored" else [rows]) < 0.5, a, b, torch.rand(256)
    others = peers.in_torch(builtin, *tensors)
    return Contest(partial(peers.compiled(ours), *tensors), others, copy_limit(a, b, a))


# Each is written against a module with `lerp` and `where`, which is torch or torch_ops.
LERPS: dict[str, Callable[..., Tensor]] = {
    "alone": lambda ops, a, b, w, mask: ops.lerp(a, b, w),
    "as a gate": lambda ops, a, b, w, mask: ops.lerp(a, b.tanh(), w.sigmoid()),
    "by column": lambda ops, a, b, w, mask: ops.lerp(a * 2, b, w[0]).relu(),
    "before a row mask": lambda ops, a, b, w, mask: ops.where(mask, ops.lerp(a, b, 0.1), b),
}


def lerp_among_others(function: Callable[..., Tensor]) -> Contest:
    tensors = *torch.randn(2, 4096, 256), torch.rand(4096, 256), torch.rand(4096, 1) < 0.5
    ours, builtin = (peers.compiled(partial(function, ops)) for ops in (torch_ops, torch))
    return Contest(partial(ours, *tensors), {"Inductor": partial(builtin, *tensors)})


def box_cox_in_a_chain() -> Contest:
    def chain(transform: Callable[..., Tensor], x: Tensor, k: Tensor, shift: Tensor) -> Tensor:
        return ((transform(x * 2, k, shift) - shift) * k).relu()

    tensors = arguments(4096, 256)
    ours, plain = (peers.compiled(partial(chain, f)) for f in (box_cox, partial(formula, torch)))
    return Contest(partial(ours, *tensors), {"Inductor": partial(plain, *tensors)}, tolerance=1e-3)


def training_step() -> Contest:
    x, lambda1, lambda2 = arguments(4096, 64)
    # Away from 0, where the formula's gradient is NaN.
    lambda1 = (lambda1.abs() / 4 + 0.2).requires_grad_()
    target = torch.randn(4096, 1)
    head = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    parameters = [lambda1, *head.parameters()]
    optimizer = torch.optim.SGD(parameters, lr=1e-9)

    def ours() -> Tensor:
        return (head(box_cox(x, lambda1, lambda2)) - target).square().mean()

    def builtin() -> Tensor:
        return (head(formula(torch, x, lambda1, lambda2)) - target).square().mean()

    def step(loss: Callable[[], Tensor]) -> list[Tensor | None]:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        return [parameter.grad for parameter in parameters]

    others = {name: partial(step, loss) for name, loss in peers.in_torch(builtin).items()}
    return Contest(partial(step, peers.compiled(ours)), others)


CASES = [
    Case("compiled", "select, stored mask", stored_mask, {"our eager call": 0.8}),
    Case("compiled", "chain, stored mask", partial(chain, 4096, "stored"), {"Inductor": 3}),
    Case("compiled", "chain, row mask", partial(chain, 4096, "row"), {"Inductor": 0.95}),
    Case("compiled", "chain, computed mask", partial(chain, 4096, "computed"), {"Inductor": 0.95}),
    *(
        Case("compiled", f"lerp {name}", partial(lerp_among_others, function), {"Inductor": 0.97})
        for name, function in LERPS.items()
    ),
    Case("compiled", "box_cox in a chain", box_cox_in_a_chain, {"Inductor": 1.1}),
    Case("compiled", "training step", training_step),
]
