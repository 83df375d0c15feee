"""Fitted layers, beside the plain formula with the same state and no tails."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from torch_ops.nn import BoxCox, YeoJohnson

from .. import peers
from ..harness import Case, Contest, copy_limit
from .box_cox import formula, yeo_johnson_formula


class Plain(torch.nn.Module):
    def __init__(self, layer: BoxCox | YeoJohnson) -> None:
        super().__init__()
        self.is_box_cox, self.lambda1 = isinstance(layer, BoxCox), layer.lambda1
        for name, buffer in layer.named_buffers():
            self.register_buffer(name, buffer)

    def forward(self, x: Tensor) -> Tensor:
        if self.is_box_cox:
            scaled = ((x - self.offset) / self.scale).clamp(min=self.floor)
            y = formula(torch, scaled, self.lambda1, self.lambda2)
        else:
            y = yeo_johnson_formula(torch, x, self.lambda1)
        return (y - self.mean) / self.std


def fitted(kind: type, width: int) -> tuple[torch.nn.Module, Tensor]:
    """A layer, and rows that its fit has not seen."""
    seen, unseen = torch.rand(2, 4096, width).mul(3).exp() + torch.randn(2, 4096, width).exp()
    shift = 0 if kind is BoxCox else 6
    return kind(width).fit(seen - shift), unseen - shift


def forward(kind: type, rows: int, width: int) -> Contest:
    layer, x = fitted(kind, width)
    layer.requires_grad_(False)
    others = peers.in_torch(Plain(layer), x[:rows])
    return Contest(
        partial(layer, x[:rows]), others, copy_limit(x, x) if rows > 1 else None, None, 1e-3
    )


def training(kind: type) -> Contest:
    layer, x = fitted(kind, 256)
    leaves, grad, plain = [x.requires_grad_(), layer.lambda1], torch.rand_like(x), Plain(layer)
    return Contest(
        partial(peers.training_step, lambda x, _: layer(x), leaves, grad),
        peers.in_training(lambda x, _: plain(x), leaves, grad),
        copy_limit(*[x] * 5),
        tolerance=0.02,
    )


def exported() -> Contest:
    def in_onnx_runtime(module: torch.nn.Module) -> Callable[[], Tensor]:
        return peers.in_onnx_runtime(module, x)["ONNX Runtime"]

    layer, x = fitted(BoxCox, 256)
    peer = {"ONNX Runtime": in_onnx_runtime(Plain(layer))}
    return Contest(in_onnx_runtime(layer), peer, tolerance=1e-3)


CASES = [
    Case("BoxCox", "[4096, 256]", partial(forward, BoxCox, 4096, 256), {"Inductor": 2.3}),
    Case("BoxCox", "with backward", partial(training, BoxCox), {"Inductor": 2.3}),
    Case("BoxCox", "[1, 32]", partial(forward, BoxCox, 1, 32), {"eager": 4}),
    Case("BoxCox", "exported to ONNX", exported, {"ONNX Runtime": 0.6}),
    Case("YeoJohnson", "[4096, 256]", partial(forward, YeoJohnson, 4096, 256), {"Inductor": 2.3}),
    Case("YeoJohnson", "with backward", partial(training, YeoJohnson), {"Inductor": 2.3}),
]
