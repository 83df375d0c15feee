from functools import partial
from typing import Any

import torch

from .. import peers
from ..harness import LIMIT, Case, Contest, copy_limit


def formula(xp: Any, condition: Any, x: Any, y: Any) -> Any:
    return xp.where(condition, x, y)


def select(shape: list[int], by_row: bool, dtype: torch.dtype = torch.float32) -> Contest:
    x, y = torch.rand(shape, dtype=dtype), torch.rand(shape, dtype=dtype)
    mask = torch.rand(shape[:1] if by_row else shape) < 0.5
    return Contest(
        partial(torch.ops.myops.select, mask, x, y),
        peers.everywhere(formula, mask.view(shape[0], -1), x, y),
        copy_limit(mask, x, x) if by_row else copy_limit(mask, x, y, x),
        tolerance=0,
        baselines={"clone": x.clone} if by_row else {},
    )


CASES = [
    Case("select", "random mask", partial(select, [4096, 256], False), {LIMIT: 0.8}),
    Case("select", "random mask", partial(select, [4096, 256], False), threads=2),
    Case("select", "row mask", partial(select, [4096, 256], True), {LIMIT: 0.8}),
    Case("select", "row mask on [65536, 13]", partial(select, [65536, 13], True)),
    Case("select", "bfloat16", partial(select, [4096, 256], False, torch.bfloat16)),
]
