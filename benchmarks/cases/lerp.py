"""lerp, out of place and in place."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_ops

from .. import peers
from ..harness import LIMIT, Case, Contest, copy_limit

myops = torch.ops.myops


def formula(xp: Any, a: Any, b: Any, weight: Any) -> Any:
    return a + weight * (b - a)


def lerp(
    shape: list[int],
    weight_shape: list[int],
    dtype: torch.dtype = torch.float32,
    order: list[int] | None = None,
) -> Contest:
    a, b = (torch.rand(shape, dtype=dtype).permute(order or [*range(len(shape))]) for _ in range(2))
    weight = torch.rand(weight_shape, dtype=dtype)
    return Contest(
        partial(myops.lerp, a, b, weight),
        peers.everywhere(formula, a, b, weight, builtin=torch.lerp),
        copy_limit(a, b, weight, a),
        tolerance=0.01 if dtype == torch.bfloat16 else 1e-6,
    )


def training(dtype: torch.dtype) -> Contest:
    leaves = [torch.rand(WIDE, dtype=dtype, requires_grad=True) for _ in range(3)]
    grad = torch.rand(WIDE, dtype=dtype)
    return Contest(
        partial(peers.training_step, torch_ops.lerp, leaves, grad),
        peers.in_training(torch.lerp, leaves, grad),
        copy_limit(*[grad] * 11),
        tolerance=0.01 if dtype == torch.bfloat16 else 1e-6,
    )


def stochastic() -> Contest:
    update = partial(torch_ops.lerp_, *torch.rand(2, *WIDE, dtype=torch.bfloat16), 0.001)
    return Contest(partial(update, stochastic=True), {}, baselines={"nearest": update})


def from_bfloat16() -> Contest:
    start, end = torch.rand(4096, 256), torch.rand(4096, 256).bfloat16()
    others = {
        name: peers.in_torch(lambda a, b: a.lerp_(b.float(), 0.001), start.clone(), end)[name]
        for name in ("eager", "Inductor")
    }
    ours = partial(myops.lerp_.Scalar, start, end, 0.001)
    return Contest(ours, others, copy_limit(start, end, start), tolerance=1e-6)


def resnet50_shapes() -> list[tuple[int, ...]]:
    convolutions, given = [(64, 3, 7, 7)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        convolutions.append((4 * width, given, 1, 1))
        for _ in range(blocks):
            convolutions += [(width, given, 1, 1), (width, width, 3, 3), (4 * width, width, 1, 1)]
            given = 4 * width
    with_norms = [s for shape in convolutions for s in (shape, shape[:1], shape[:1])]
    return [*with_norms, (1000, 2048), (1000,)]


def foreach() -> Contest:
    state, end = ([torch.rand(shape) for shape in resnet50_shapes()] for _ in range(2))

    def update(function: Callable[..., None], own: list[Tensor]) -> list[Tensor]:
        function(own, end, 0.001)
        return own

    peer = {"eager": partial(update, torch._foreach_lerp_, [t.clone() for t in state])}
    ours = partial(update, myops.foreach_lerp_, state)
    return Contest(ours, peer, copy_limit(*state, *end, *state), tolerance=1e-6)


def columns() -> Contest:
    state, end = torch.rand(2, 8, 40_000)

    def update(function: Callable[..., None], own: Sequence[Tensor]) -> Tensor:
        function(own, ends, 0.001)
        return own[0]

    ends = end.unbind(1)
    peer = {"eager": partial(update, torch._foreach_lerp_, state.clone().unbind(1))}
    return Contest(partial(update, myops.foreach_lerp_, state.unbind(1)), peer, tolerance=1e-6)


WIDE, NARROW = [4096, 256], [65536, 13]

CASES = [
    Case("lerp", "[4096, 256]", partial(lerp, WIDE, WIDE), {LIMIT: 0.8}),
    Case("lerp", "[4096, 256]", partial(lerp, WIDE, WIDE), threads=2),
    Case("lerp", "[65536, 13] by [13]", partial(lerp, NARROW, [13]), {LIMIT: 0.8}),
    Case("lerp", "[65536, 13] by [65536, 1]", partial(lerp, NARROW, [65536, 1]), {LIMIT: 0.8}),
    Case("lerp", "float64", partial(lerp, WIDE, [256], torch.float64)),
    Case("lerp", "bfloat16", partial(lerp, WIDE, [256], torch.bfloat16)),
    Case("lerp", "transposed", partial(lerp, WIDE, [4096], order=[1, 0])),
    Case("lerp", "channels_last", partial(lerp, [64, 64, 64, 3], [3, 1, 1], order=[0, 3, 1, 2])),
    Case("lerp", "64 MB", partial(lerp, [62_500, 256], []), {LIMIT: 0.5}, huge_page_peer=True),
    Case("lerp", "640 MB", partial(lerp, [625_000, 256], [])),
    Case("lerp", "with backward", partial(training, torch.float32), {"eager": 1.4}),
    Case("lerp", "bfloat16 with backward", partial(training, torch.bfloat16), {"eager": 1.4}),
    Case("lerp_", "stochastic", stochastic, {"nearest": 0.4}),
    Case("lerp_", "float32 from bfloat16", from_bfloat16, {"eager": 1.8}),
    Case("foreach_lerp_", "ResNet-50", foreach, {"eager": 1}, threads=2),
    Case("foreach_lerp_", "40,000 columns", columns),
]
