"""Numbers as arguments, which must mean the same in eager mode, compiled and exported."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._compat import is_exporting

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _is_numpy(number: Any) -> bool:
    # Dynamo turns NumPy's scalars into 0-dim arrays.
    return isinstance(number, (np.generic, np.ndarray)) and number.ndim == 0


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float, complex, *SYMBOLIC)) or _is_numpy(value)


def needs_tensor(number: Any) -> bool:
    """Whether passing it as a number would cost a compile for each value, or keep the first."""
    return torch.compiler.is_dynamo_compiling() and (not is_exporting() or _is_numpy(number))


def plain(number: Any) -> Any:
    """torch.ops refuses most of NumPy's scalars, which torch's functions take."""
    return number.item() if _is_numpy(number) else number


def kind_of(number: Any) -> complex:
    """A Python number of the same kind, for working out dtypes."""
    if _is_numpy(number):
        dtype = torch.as_tensor(number).dtype
        if dtype.is_complex or dtype.is_floating_point:
            return 0j if dtype.is_complex else 0.0
        return False if dtype == torch.bool else 0
    if isinstance(number, SYMBOLIC):
        return {torch.SymFloat: 0.0, torch.SymInt: 0, torch.SymBool: False}[type(number)]
    return number


def as_tensor(number: Any, dtype: torch.dtype = torch.float64) -> Tensor:
    """A 0-dim tensor on the CPU, which goes with tensors on any device."""
    if isinstance(kind_of(number), complex):
        dtype = torch.promote_types(dtype, torch.complex64)
    if needs_tensor(number):
        if _is_numpy(number):
            return torch.as_tensor(number, device="cpu").to(dtype)
        if isinstance(number, float):
            # Dynamo keeps a float symbolic in arithmetic, but not as a factory's argument.
            return (torch.ones((), dtype=torch.float64, device="cpu") * number).to(dtype)
    # The first is slow, but the ONNX exporter rounds the second's number to float32.
    make: Any = torch.tensor if is_exporting() else torch.scalar_tensor
    return make(plain(number), dtype=dtype, device="cpu")


def as_parameter(value: Any) -> Any:
    """A tensor or None as it is, and a number as a tensor."""
    return value if value is None or isinstance(value, Tensor) else as_tensor(value)
