"""Counts the torch operations that a call runs on a device with no kernel of ours.

Each is a kernel launch there. The calls run on the CPU, so this needs no such device.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torch_ops
from torch_ops.nn import BoxCox, YeoJohnson

Call = Callable[[], object]


@dataclass
class Row:
    label: str
    make: Callable[[], Call]
    most: int | None = None  # the target


class Launches(TorchDispatchMode):
    """Sends our operators to the kernel that a CUDA tensor would reach, and watches all others."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0  # of the operations, views aside
        self.peak_bytes = 0  # of the results that are alive at one time
        self._results: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if op.namespace == "myops":
            keys = torch.DispatchKeySet(torch.DispatchKey.CUDA)
            with self:
                return op.redispatch(keys, *args, **kwargs or {})
        result = op(*args, **kwargs or {})
        made = _storages(result) - _storages(args)
        self.count += bool(made) or not op.is_view  # `to` is a view only if it converts nothing.
        self._results |= made
        self.peak_bytes = max(self.peak_bytes, sum(s.nbytes() for s in self._results))
        return result


def _storages(values: Any) -> set[torch.UntypedStorage]:
    return {t.untyped_storage() for t in tree_leaves(values) if isinstance(t, Tensor)}


def measure(row: Row) -> Launches:
    call = row.make()
    with Launches() as launches:
        call()
    return launches


def table() -> Tensor:
    return torch.rand(64, 8) + 0.1


def with_backward(function: Callable[..., Tensor], *arguments: Any) -> Call:
    """Autograd follows the arguments that require grad."""
    grad = table()
    return lambda: function(*arguments).backward(grad)


def pairs(dtype: torch.dtype, count: int, size: int) -> list[list[Tensor]]:
    return [[torch.rand(size, dtype=dtype) for _ in range(count)] for _ in range(2)]


def foreach(dtype: torch.dtype) -> Call:
    return partial(torch_ops.foreach_lerp_, *pairs(dtype, 100, 4096), 0.001)


def average(dtype: torch.dtype, count: int = 100, size: int = 4096) -> Call:
    update = torch_ops.swa_utils.get_ema_multi_avg_fn()
    return partial(update, *pairs(dtype, count, size), torch.tensor(5))


def layer_step(kind: type, trains: bool) -> Call:
    layer, x = kind(8).fit(table()), table().requires_grad_(trains)
    return with_backward(layer, x) if trains else partial(layer, x)


ROWS = [
    Row("BoxCox", partial(layer_step, BoxCox, False), 100),
    Row("YeoJohnson", partial(layer_step, YeoJohnson, False), 100),
    Row("BoxCox, with both gradients", partial(layer_step, BoxCox, True), 250),
    Row("YeoJohnson, with both gradients", partial(layer_step, YeoJohnson, True), 250),
    Row("lerp with a number", lambda: partial(torch_ops.lerp, table(), table(), 0.3), 7),
    Row("lerp with a tensor", lambda: partial(torch_ops.lerp, table(), table(), table())),
    Row("select", lambda: partial(torch_ops.select, table() > 0.5, table(), table()), 1),
    Row(
        "select of rows",
        lambda: partial(torch_ops.select, torch.rand(64) > 0.5, table(), table()),
        1,
    ),
    Row("select with a number", lambda: partial(torch_ops.select, table() > 0.5, table(), 0.0), 2),
    Row("broadcast_to", lambda: partial(torch_ops.broadcast_to, table(), [2, 64, 8]), 1),
    Row("box_cox", lambda: partial(torch_ops.box_cox, table(), table())),
    Row(
        "box_cox, with the gradient by self",
        lambda: with_backward(torch_ops.box_cox, table().requires_grad_(), table()),
    ),
    Row(
        "box_cox, with both gradients",
        lambda: with_backward(torch_ops.box_cox, *(table().requires_grad_() for _ in range(2))),
    ),
    Row("foreach_lerp_, 100 float32 tensors", partial(foreach, torch.float32), 25),
    Row("foreach_lerp_, 100 bfloat16 tensors", partial(foreach, torch.bfloat16), 75),
    Row("moving average, 100 float32 tensors", partial(average, torch.float32), 25),
    Row("moving average, 100 bfloat16 tensors", partial(average, torch.bfloat16), 75),
    Row("moving average, 256 MB of float32", partial(average, torch.float32, 4, 2**24)),
    Row("moving average, 128 MB of bfloat16", partial(average, torch.bfloat16, 4, 2**24)),
]


def main() -> None:
    print(f"{'Call':48}{'Operations':>12}{'Target':>8}{'Extra MB':>10}")
    for row in ROWS:
        launches = measure(row)
        print(
            f"{row.label:48}{launches.count:12}{row.most or '':>8}{launches.peak_bytes / 1e6:10.1f}"
        )


if __name__ == "__main__":
    main()
