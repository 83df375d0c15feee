"""Times each operator beside plain torch, over sizes, dtypes and threads."""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

import torch_ops  # noqa: F401

from .harness import OURS, Contest, check, sampler, time_in_turn, use_threads

ops = torch.ops.myops

WIDTH = 256
SIZES = [256, 4096, 2**16, 2**20, 2**24]
DTYPES = [torch.float32, torch.bfloat16, torch.float64]


class Calls(NamedTuple):
    """Our call and torch's, each with its arguments."""

    ours: partial[Tensor]
    plain: partial[Tensor]


def both(ours: Callable[..., Tensor], plain: Callable[..., Tensor], *arguments: Any) -> Calls:
    return Calls(partial(ours, *arguments), partial(plain, *arguments))


def lerp(a: Tensor, b: Tensor) -> Calls:
    return both(ops.lerp, torch.lerp, a, b, torch.rand_like(a))


def lerp_by_number(a: Tensor, b: Tensor) -> Calls:
    return both(ops.lerp, torch.lerp, a, b, 0.3)


def lerp_(a: Tensor, b: Tensor) -> Calls:
    return both(ops.lerp_, Tensor.lerp_, a, b, 0.3)


def select(a: Tensor, b: Tensor) -> Calls:
    """A mask for each row."""
    mask = torch.rand(len(a)) < 0.5
    return Calls(partial(ops.select, mask, a, b), partial(torch.where, mask[:, None], a, b))


def where(a: Tensor, b: Tensor) -> Calls:
    """A padding mask, on which torch's branches are well predicted."""
    mask = torch.arange(WIDTH) < torch.randint(WIDTH, (len(a), 1))
    return both(ops.where, torch.where, mask, a, b)


def box_cox(a: Tensor, b: Tensor) -> Calls:
    return both(ops.box_cox, lambda x, k: torch.expm1(k * x.log()) / k, a, b[0].clone())


def broadcast_to(a: Tensor, b: Tensor) -> Calls:
    return both(ops.broadcast_to, lambda x, shape: x.expand(shape).clone(), b[0].clone(), a.shape)


OPERATORS = [lerp, lerp_by_number, lerp_, select, where, box_cox, broadcast_to]


def on_a_copy(call: partial[Tensor]) -> Tensor:
    """Autograd lets nothing write to a leaf, and a check needs the same start for both sides."""
    return call.func(call.args[0].clone(), *call.args[1:])


def with_backward(call: Callable[[], Tensor], leaves: list[Tensor], grad: Tensor) -> list[Tensor]:
    result = call()
    return [result, *torch.autograd.grad(result, leaves, grad)]


def speedup(
    operator: Callable[..., Calls], size: int, dtype: torch.dtype, backward: bool, seconds: float
) -> float:
    a, b = (torch.rand(size // WIDTH, WIDTH, dtype=dtype) + 0.5 for _ in range(2))
    calls = operator(a, b)
    checked = [partial(on_a_copy, call) if operator is lerp_ else call for call in calls]
    check(
        Contest(checked[0], {"eager": checked[1]}, tolerance=max(1e-5, 4 * torch.finfo(dtype).eps))
    )
    ours, plain = calls
    if backward:
        tensors = [t for t in ours.args if torch.is_tensor(t) and t.is_floating_point()]
        leaves, grad = [t.requires_grad_() for t in tensors], torch.rand_like(a)
        ours, plain = (partial(with_backward, call, leaves, grad) for call in checked)
    times = time_in_turn({OURS: sampler(ours, 2e-3), "eager": sampler(plain, 2e-3)}, seconds)
    return times["eager"]["seconds"] / times[OURS]["seconds"]


def target(size: int) -> float:
    return 0.97 if size >= 2**16 else 0.9


def main() -> None:
    names = [operator.__name__ for operator in OPERATORS]
    parser = argparse.ArgumentParser("python -m benchmarks.grid", description=__doc__)
    parser.add_argument("--operators", nargs="+", choices=names, default=names)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.5, help="the time to spend on a cell")
    options = parser.parse_args()
    torch.manual_seed(0)

    print("Speed-ups over plain torch. A star marks a cell that misses its target.")
    operators = [operator for operator in OPERATORS if operator.__name__ in options.operators]
    for threads, backward in product(options.threads, (False, True)):
        use_threads(threads)
        heading = f"threads: {threads}" + ", with backward" * backward
        print(f"\n{heading:30}", *(f"{size:>9,} " for size in options.sizes))
        for operator, dtype in product(operators, DTYPES):
            cells = []
            for size in options.sizes:
                ratio = speedup(operator, size, dtype, backward, options.seconds)
                cells.append(f"{ratio:9.2f}{'*' if ratio < target(size) else ' '}")
            print(f"{operator.__name__:15}{dtype!s:15}", *cells, flush=True)


if __name__ == "__main__":
    main()
