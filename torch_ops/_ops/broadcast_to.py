"""A broadcast copy."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._compat import is_fake, is_jit_tracing, known, require
from .._registry import batching, checks, sharding, symbolic
from .._registry.packets import publish
from .._registry.records import Declined, Fusion, Record, register

_BROADCAST_TO = torch.ops.myops.broadcast_to
_LIST, _TENSOR = _BROADCAST_TO.default, _BROADCAST_TO.Tensor


def broadcast_to(self: Tensor, shape: Sequence[int] | Tensor) -> Tensor:
    """Copy a tensor to a larger shape, by NumPy's rule for broadcasting.

    Unlike `torch.broadcast_to`, this returns fresh memory, which can be written to.

    Args:
        self: A tensor of any dtype, whose shape broadcasts to `shape`.
        shape: The result's sizes. It is a sequence, in which -1 keeps an existing size, or a 1-D
            int32 or int64 tensor.

    Returns:
        A contiguous tensor of that shape, with the dtype of `self`.

    Raises:
        RuntimeError: If `self` does not broadcast to `shape`, or a shape tensor has a negative
            size, has the wrong dtype or is not 1-D.
        torch.OutOfMemoryError: If the result cannot be allocated.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> torch_ops.broadcast_to(torch.tensor([1, 2, 3]), [2, -1])
        tensor([[1, 2, 3],
                [1, 2, 3]])
    """
    checks.check_tensors("broadcast_to", self=self)
    if symbolic.has_proxy(shape):
        return symbolic.record(broadcast_to, self, shape)
    return _BROADCAST_TO(self, shape)


def _by_torch(*args: Any, **kwargs: Any) -> Tensor:
    """Torch's route, except that torch.jit.trace follows changing sizes only into its own calls."""
    if is_jit_tracing() and len(args) == 2 and not isinstance(args[1], Tensor):
        self, shape = args
        return self.expand(shape).clone(memory_format=torch.contiguous_format)
    return _BROADCAST_TO.op(*args, **kwargs)


def _checked_sizes(self: Tensor, shape: Sequence[int]) -> list[int]:
    """Check the arguments, and return the shape with a size in place of each -1."""

    def message() -> str:
        own = list(self.shape)
        return f"broadcast_to: self of shape {own} does not broadcast to shape {list(shape)}"

    checks.common_device("broadcast_to", self=self)
    added = len(shape) - self.ndim
    require(added >= 0, message)
    sizes = [
        self.shape[i - added] if i >= added and known(n == -1) else n for i, n in enumerate(shape)
    ]
    for size in sizes:
        require(size >= 0, message)
    checks.check_expands(self.shape, sizes, message)
    if self.itemsize * math.prod(max(n, 1) for n in sizes if isinstance(n, int)) >= 2**63:
        raise RuntimeError(
            f"broadcast_to: shape {list(sizes)} is too large: its byte count overflows"
        )
    return sizes


def _fake(self: Tensor, shape: Sequence[int]) -> Tensor:
    return self.new_empty(_checked_sizes(self, shape))


def _read(shape: Tensor) -> list[int]:
    checks.check_shape_tensor("broadcast_to", "shape", shape)
    if shape.is_meta:
        raise RuntimeError("broadcast_to: a shape tensor on the meta device holds no sizes")
    sizes = shape.tolist()
    if any(size < 0 for size in sizes):
        raise RuntimeError(
            f"broadcast_to: a shape tensor must have no negative size, got {list(sizes)}"
        )
    return sizes


def _tensor_fake(self: Tensor, shape: Tensor) -> Tensor:
    if not is_fake(shape):
        return _fake(self, _read(shape))
    checks.check_shape_tensor("broadcast_to", "shape", shape)
    rank = int(shape.shape[0])
    if rank < self.ndim:
        raise RuntimeError(
            f"broadcast_to: self of shape {list(self.shape)} does not broadcast to a shape of "
            f"length {rank}"
        )
    # The shape's values are unknown while tracing. Broadcasting can change only a size of 1, so the
    # other sizes are kept, and the kernel checks them when it runs.
    context = torch.library.get_ctx()
    sizes = [1] * (rank - self.ndim) + list(self.shape)
    return self.new_empty([context.new_dynamic_size() if known(n == 1) else n for n in sizes])


def _definition(self: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.expand_copy(self, shape)


def _tensor_definition(self: Tensor, shape: Tensor) -> Tensor:
    sizes = shape.tolist()
    for size in sizes:
        require(size >= 0, lambda: "broadcast_to: a shape tensor must have no negative size")
    return torch.expand_copy(self, sizes)


def _sharding(self: sharding.Shaped, shape: Sequence[int]) -> sharding.Ways:
    added = len(shape) - self.ndim
    result = [self.shape[i - added] if size == -1 else size for i, size in enumerate(shape)]
    return sharding.along_each_dimension(result, [self.shape])


def _vmap(
    info: batching.VmapInfo,
    dims: Sequence[batching.Dim],
    self: Tensor,
    shape: Tensor | Sequence[int],
) -> tuple[Tensor, int]:
    if isinstance(shape, Tensor) and dims[1] is not None:
        raise batching.refuse_batched_shape("broadcast_to")
    sample = batching.sample(self, dims[0])
    if isinstance(shape, Tensor):
        checks.check_shape_tensor("broadcast_to", "shape", shape)
        # The sizes may be unknown, so this checks only that the shape has enough of them.
        kept = min(len(shape), sample.ndim)
        _checked_sizes(sample, [1] * (len(shape) - kept) + [-1] * kept)
        whole = torch.cat([shape.new_full((1,), info.batch_size), shape])
        return _TENSOR(batching.batch_first(self, dims[0], len(shape)), whole), 0
    sizes = _checked_sizes(sample, shape)
    return _LIST(batching.batch_first(self, dims[0], len(sizes)), [info.batch_size, *sizes]), 0


register(
    Record(
        fake=_fake,
        vmap=_vmap,
        definition=_definition,
        sharding=_sharding,
        fusion=Fusion(_definition),
    ),
    _LIST,
    kernel=lambda self, shape: _definition(self, _checked_sizes(self, shape)),
)
register(
    Record(
        fake=_tensor_fake,
        vmap=_vmap,
        definition=_tensor_definition,
        sharding=Declined("the result's shape depends on data"),
        fusion=Declined("the result's shape depends on data"),
    ),
    _TENSOR,
)
publish(_BROADCAST_TO, broadcast_to, fallback=_by_torch)
