from functools import partial
from typing import Any

import torch

from .. import peers
from ..harness import LIMIT, Case, Contest, copy_limit


def formula(xp: Any, condition: Any, x: Any, y: Any) -> Any:
    return xp.where(condition, x, y)


MASKS = {
    "random": lambda rows, width: torch.rand(rows, width) < 0.5,
    "padding": lambda rows, width: torch.arange(width) < torch.randint(width, (rows, 1)),
    "row": lambda rows, width: torch.rand(rows) < 0.5,
}


def select(kind: str, shape: list[int], dtype: torch.dtype = torch.float32) -> Contest:
    x, y = torch.rand(shape, dtype=dtype), torch.rand(shape, dtype=dtype)
    mask = MASKS[kind](*shape)
    return Contest(
        partial(torch.ops.myops.select, mask, x, y),
        peers.everywhere(formula, mask.view(shape[0], -1), x, y),
        copy_limit(mask, x, x) if kind == "row" else copy_limit(mask, x, y, x),
        tolerance=0,
    )


def beside_the_least_work(kind: str, rows: int) -> Contest:
    """With a mask for each row, select moves as much memory as a copy, and otherwise as an add."""
    x, y, mask = torch.rand(rows, 256), torch.rand(rows, 256), MASKS[kind](rows, 256)
    baseline = {"copy": x.clone} if kind == "row" else {"add": partial(torch.add, x, y)}
    return Contest(partial(torch.ops.myops.select, mask, x, y), {}, baselines=baseline)


WIDE = [4096, 256]

CASES = [
    *(Case("select", f"{kind} mask", partial(select, kind, WIDE), {LIMIT: 0.8}) for kind in MASKS),
    Case("select", "random mask", partial(select, "random", WIDE), threads=2),
    Case("select", "row mask on [65536, 13]", partial(select, "row", [65536, 13])),
    Case("select", "bfloat16", partial(select, "random", WIDE, torch.bfloat16)),
    *(
        Case(
            "select",
            f"{kind} mask on [{rows}, 256]",
            partial(beside_the_least_work, kind, rows),
            {"copy": 0.85, "add": 0.85},
        )
        for kind in ("row", "random")
        for rows in (512, 2048, 8192)
    ),
]
