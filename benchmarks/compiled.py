"""Looks for a call that torch.compile slows by more than its fixed overhead."""

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import torch

import torch_ops

from . import peers
from .cliffs import LAYOUTS, table
from .harness import OURS, Contest, check, sampler, silence, time_in_turn, use_threads

SETTINGS = [(256, layout, torch.float32) for layout in LAYOUTS] + [(13, LAYOUTS[0], torch.float32)]
SETTINGS += [(256, LAYOUTS[0], dtype) for dtype in (torch.float64, torch.bfloat16, torch.float16)]


def calls(width: int, layout: str, dtype: torch.dtype) -> Iterator[tuple[str, Callable, list[Any]]]:
    rows = math.ceil(2**20 / width)
    x, y = (table(rows, width, layout, None).to(dtype) for _ in range(2))
    shapes = {"column": [1, width], "row": [rows, 1], "element": [rows, width]}
    for (per, shape), name in product(shapes.items(), ("lerp", "lerp_", "select")):
        k = torch.rand(shape, dtype=dtype)
        arguments = [k < 0.5, x, y] if name == "select" else [x.clone(), y, k]
        yield f"{name} per {per}", getattr(torch_ops, name), arguments
    yield "lerp by a number", partial(torch_ops.lerp, weight=0.3), [x, y]
    yield "select with a number", partial(torch_ops.select, y=0), [x < y, x]
    yield "broadcast_to", partial(torch_ops.broadcast_to, shape=x.shape), [x[0]]
    yield "box_cox", partial(torch_ops.box_cox, lambda1=0.3), [x]


def main() -> None:
    silence()
    use_threads(1)
    found = []
    for setting in SETTINGS:
        print(*setting, flush=True)
        for name, function, arguments in calls(*setting):
            torch.compiler.reset()
            eager = partial(function, *arguments)
            compiled = partial(peers.compiled(lambda *a, f=function: f(*a)), *arguments)
            if function is not torch_ops.lerp_:
                check(Contest(compiled, {"eager": eager}, tolerance=0))
            compiled()
            times = time_in_turn(
                {OURS: sampler(compiled, 3e-3), "eager": sampler(eager, 3e-3)}, 0, 21
            )
            slow, fast = (1e6 * times[side]["seconds"] for side in (OURS, "eager"))
            found.append((slow - fast, fast, name, *setting))
    found.sort(key=lambda entry: -entry[0])
    print(
        f"\nCompiling adds {found[len(found) // 2][0]:.0f} µs in the median of {len(found)} calls"
    )
    for added, eager_time, *label in found[:15]:
        print(f"  {added:+5.0f} µs on {eager_time:5.0f} ", *label)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        main()
