"""A replacement for `torch.where`. It only calls `select`, and so needs no record."""

import torch
from torch import Tensor

from .._registry.packets import publish
from .select import Branch, call

_WHERE = torch.ops.myops.where


def where(condition: Tensor, input: Branch, other: Branch) -> Tensor:
    """Take `input` where `condition` holds and `other` elsewhere, exactly as `torch.where` does.

    Args:
        condition: A bool tensor.
        input: The values where the condition holds, as a tensor or a number.
        other: The values elsewhere, given in the same way. All three broadcast together.

    Returns:
        A tensor of the broadcast shape, with the promoted dtype of the branches.

    Raises:
        RuntimeError: If `condition` is not bool, the shapes do not broadcast, or the tensors are on
            different devices.

    Example:
        >>> import torch
        >>> import torch_ops
        >>> torch_ops.where(torch.tensor([True, False]), torch.tensor([[1, 2], [3, 4]]), 0)
        tensor([[1, 0],
                [3, 0]])
    """
    return call(where, _WHERE, condition, input, other)


publish(_WHERE, where)
