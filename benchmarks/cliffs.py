"""Looks for any width, layout or kind of data on which an operator is slower than torch eager."""

import argparse
import math
from collections.abc import Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor

from .cases.box_cox import formula, inverse_formula
from .harness import OURS, Call, Contest, check, sampler, time_in_turn, use_threads

myops = torch.ops.myops
LAYOUTS = ("contiguous", "transposed", "sliced", "stepped")
PARAMETERS = ("column", "row", "0-dim", "element")


def table(rows: int, width: int, layout: str, fill: float | None) -> Tensor:
    x = {
        "contiguous": lambda: torch.empty(rows, width),
        "transposed": lambda: torch.empty(width, rows).T,
        "sliced": lambda: torch.empty(rows, width + 3)[:, 1:-2],
        "stepped": lambda: torch.empty(rows, 2 * width)[:, ::2],
    }[layout]().uniform_(0.1, 0.9)
    return x if fill is None else x.masked_fill_(torch.rand(rows, width) < 0.9, fill)


def contests(
    width: int, layout: str, per: str, fill: float | None
) -> Iterator[tuple[str, Call, Call]]:
    rows = math.ceil(65536 / width)
    x, y = (table(rows, width, layout, fill) for _ in range(2))
    shape = {"column": [1, width], "row": [rows, 1], "0-dim": [], "element": [rows, width]}[per]
    k, shift, mask = torch.rand(shape) - 0.5, torch.zeros(shape), torch.rand(shape) < 0.5
    k[k == 0] = 0.5  # at a weight of 0, torch.lerp gives the far end's NaN and ours does not
    for name, peer in (("box_cox", formula), ("inv_box_cox", inverse_formula)):
        yield name, partial(getattr(myops, name), x, k, shift), partial(peer, torch, x, k, shift)
    yield "lerp", partial(myops.lerp, x, y, k), partial(torch.lerp, x, y, k)
    a, b = (table(rows, width, layout, fill).copy_(x) for _ in range(2))
    # Repeated, the update nears its end, and only at an end of 0 would it reach subnormals.
    end, weight = table(rows, width, layout, fill).add_(1), k.abs() + 0.1
    yield "lerp_", partial(myops.lerp_, a, end, weight), partial(b.lerp_, end, weight)
    yield "select", partial(myops.select, mask, x, y), partial(torch.where, mask, x, y)
    source = x if per == "element" else k
    yield (
        "broadcast_to",
        partial(myops.broadcast_to.default, source, [rows, width]),
        lambda: source.expand(rows, width).clone(memory_format=torch.contiguous_format),
    )


def speedup(ours: Call, eager: Call, rounds: int) -> float:
    times = time_in_turn({OURS: sampler(ours, 3e-4), "eager": sampler(eager, 3e-4)}, 0, rounds)
    return times["eager"]["seconds"] / times[OURS]["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cliffs", description=__doc__)
    parser.add_argument("widths", nargs="*", type=int, default=range(1, 68))
    torch.manual_seed(0)
    use_threads(1)
    found: dict[str, list[tuple[float, str]]] = {}
    for width in parser.parse_args().widths:
        print(width, end=" ", flush=True)
        settings = [(*pair, None) for pair in product(LAYOUTS, PARAMETERS)]
        for layout, per, fill in settings + list(product(LAYOUTS[:1], PARAMETERS, (0, math.nan))):
            for name, ours, eager in contests(width, layout, per, fill):
                check(Contest(ours, {"eager": eager}, tolerance=1e-3))
                ratio = speedup(ours, eager, 3)
                ratio = ratio if ratio > 1 else speedup(ours, eager, 21)  # noise, or a cliff?
                label = f"width {width}, {layout}, per {per}" + f", full of {fill}" * (
                    fill is not None
                )
                found.setdefault(name, []).append((ratio, label))
    for name, ratios in found.items():
        ratios.sort()
        slow = sum(ratio < 0.9 for ratio, _ in ratios)
        median = ratios[len(ratios) // 2][0]
        print(f"\n{name}: median {median:.2f}x, {slow} of {len(ratios)} below 0.9x")
        for ratio, label in ratios[: max(3, min(slow, 12))]:
            print(f"  {ratio:.2f}x  {label}")


if __name__ == "__main__":
    main()
