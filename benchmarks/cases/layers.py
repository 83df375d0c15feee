"""Fitted layers, beside the plain formula with the same state and no tails."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from torch_ops.nn import BoxCox, YeoJohnson

from .. import peers
from ..harness import Case, Contest, copy_limit
from .box_cox import formula, inverse_formula, yeo_johnson_formula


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

    def inverse(self, y: Tensor) -> Tensor:
        f = y * self.std + self.mean
        if self.is_box_cox:
            return inverse_formula(torch, f, self.lambda1, self.lambda2) * self.scale + self.offset
        power = torch.where(f < 0, 2 - self.lambda1, self.lambda1)
        return ((power * f.abs()).log1p() / power).expm1().copysign(f)


def fitted(
    kind: type, rows: int, width: int, clip: bool = False
) -> tuple[BoxCox | YeoJohnson, Tensor]:
    """A layer, and rows that its fit has not seen. The plain formula holds between the knots."""
    shape = 2, max(rows, 4096), width
    seen, unseen = torch.rand(shape).mul(3).exp() + torch.randn(shape).exp()
    shift = 0 if kind is BoxCox else 6
    layer = kind(width, clip=clip).fit(seen - shift)
    knots = layer.offset + layer.low_knot, layer.offset + layer.high_knot
    return layer, (unseen[:rows] - shift).clamp(*knots)


def forward(kind: type, rows: int, width: int) -> Contest:
    layer, x = fitted(kind, rows, width)
    layer.requires_grad_(False)
    limit = copy_limit(x, x) if rows > 1 else None
    return Contest(partial(layer, x), peers.in_torch(Plain(layer), x), limit, tolerance=1e-3)


def in_the_tails(kind: type) -> Contest:
    """The plain formula has no tails, so its results differ there and are not compared."""
    layer, x = fitted(kind, 4096, 256)
    layer.requires_grad_(False)
    x[torch.rand_like(x) < 0.01] = -1e4
    return Contest(partial(layer, x), {}, baselines=peers.in_torch(Plain(layer), x))


def inverse(kind: type) -> Contest:
    layer, x = fitted(kind, 4096, 256)
    layer.requires_grad_(False)
    plain, y = Plain(layer), layer(x)
    return Contest(partial(layer.inverse, y), peers.in_torch(plain.inverse, y), tolerance=1e-3)


def training(kind: type) -> Contest:
    layer, x = fitted(kind, 4096, 256)
    layer.damping.fill_(1)  # so that its gradient is comparable with the plain formula's
    leaves, grad, plain = [x.requires_grad_(), layer.lambda1], torch.rand_like(x), Plain(layer)
    return Contest(
        partial(peers.training_step, lambda x, _: layer(x), leaves, grad),
        peers.in_training(lambda x, _: plain(x), leaves, grad),
        copy_limit(*[x] * 5),
        tolerance=0.02,
    )


def exported(kind: type, rows: int, width: int, clip: bool) -> Contest:
    def in_onnx_runtime(module: torch.nn.Module) -> Callable[[], Tensor]:
        return peers.in_onnx_runtime(module, x)["ONNX Runtime"]

    layer, x = fitted(kind, rows, width, clip)
    peer = {"ONNX Runtime": in_onnx_runtime(Plain(layer))}
    return Contest(in_onnx_runtime(layer), peer, tolerance=1e-3)


def cases(kind: type, forward_target: float) -> list[Case]:
    name = kind.__name__
    return [
        Case(name, "[4096, 256]", partial(forward, kind, 4096, 256), {"Inductor": forward_target}),
        Case(name, "with backward", partial(training, kind), {"Inductor": 3.3}),
        Case(name, "[65536, 13]", partial(forward, kind, 65536, 13), {"Inductor": 3}),
        Case(name, "1% in the tails", partial(in_the_tails, kind), {"Inductor": 1.9}),
        Case(name, "inverse", partial(inverse, kind), {"Inductor": 2.5}),
        Case(name, "[1, 32]", partial(forward, kind, 1, 32), {"eager": 3.5}),
        *(
            Case(
                name,
                f"in ONNX, {list(shape)}" + ", clipped" * clip,
                partial(exported, kind, *shape, clip),
                {"ONNX Runtime": 0.9 if clip else 0.7},
            )
            for shape in ((1000, 8), (4096, 256))
            for clip in (False, True)
        ),
    ]


CASES = [*cases(BoxCox, 3.3), *cases(YeoJohnson, 3)]
