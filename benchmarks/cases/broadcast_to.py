from functools import partial
from typing import Any

import torch

from .. import peers
from ..harness import LIMIT, Case, Contest


def broadcast_to(given: list[int], shape: list[int]) -> Contest:
    x, ready = torch.rand(given), torch.zeros(shape)

    def formula(xp: Any, x: Any) -> Any:
        return xp.broadcast_to(x, shape).copy()

    return Contest(
        partial(torch.ops.myops.broadcast_to.default, x, shape),
        peers.everywhere(formula, x, builtin=lambda x: x.expand(shape).contiguous()),
        partial(ready.fill_, 1),
        tolerance=0,
    )


def case(given: list[int], shape: list[int]) -> Case:
    label, make = f"{given} to {shape}", partial(broadcast_to, given, shape)
    return Case("broadcast_to", label, make, {LIMIT: 0.7})


CASES = [
    case([13], [65536, 13]),
    case([262144, 1], [262144, 4]),
    Case(
        "broadcast_to",
        "64 MB",
        partial(broadcast_to, [256], [62_500, 256]),
        huge_page_peer=True,
    ),
    Case("broadcast_to", "640 MB", partial(broadcast_to, [256], [625_000, 256])),
]
