"""Refuses jagged tensors by their name. Torch's own error names only the operator."""

from typing import Any, NoReturn

import torch
from torch.nested._internal.nested_tensor import NestedTensor

from .._registry.records import RECORDS


def register() -> None:
    for op in RECORDS:
        torch.library.register_torch_dispatch(op, NestedTensor, _refuse)


def _refuse(_: type, op: Any, *arguments: object) -> NoReturn:
    raise NotImplementedError(
        f"{op.overloadpacket.__name__}: jagged tensors are not supported. Pass x.values(), and "
        "wrap the result with torch.nested.nested_tensor_from_jagged(result, x.offsets())"
    )
