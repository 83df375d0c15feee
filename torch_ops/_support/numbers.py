"""Python numbers as tensor arguments."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._compat import is_exporting


def recompiles_on_numbers() -> bool:
    """Whether a number passed to an operator here would cost a compile for each new value."""
    return torch.compiler.is_dynamo_compiling() and not is_exporting()


def plain(number: Any) -> Any:
    """torch.ops refuses most of NumPy's scalars, which torch's functions take."""
    return number.item() if isinstance(number, np.generic) else number


def as_tensor(number: complex, dtype: torch.dtype = torch.float64) -> Tensor:
    """A 0-dim tensor on the CPU, which goes with tensors on any device."""
    if isinstance(number, complex):
        dtype = torch.promote_types(dtype, torch.complex64)
    elif recompiles_on_numbers():
        # Dynamo keeps a float symbolic in arithmetic, but not as a factory's argument.
        return (torch.ones((), dtype=torch.float64, device="cpu") * number).to(dtype)
    # The first is slow, but the ONNX exporter rounds the second's number to float32.
    make: Any = torch.tensor if is_exporting() else torch.scalar_tensor
    return make(number, dtype=dtype, device="cpu")


def as_parameter(value: Any) -> Any:
    """A tensor or None as it is, and a number as a tensor."""
    return value if value is None or isinstance(value, Tensor) else as_tensor(value)
