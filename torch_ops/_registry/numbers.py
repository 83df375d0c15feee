"""Numbers and NumPy arrays as arguments. They mean the same eager, compiled and exported."""

from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._compat import is_compiling
from .checks import not_a_tensor

Real: TypeAlias = float | np.floating | np.integer
Number: TypeAlias = complex | np.number | np.bool_

Parameter: TypeAlias = Tensor | Real | NDArray[np.floating] | NDArray[np.integer]
"""The forms in which a lambda or a shift can be given."""

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_NUMPY = (np.generic, np.ndarray)
_TAKEN_AS_THEY_ARE = (type(None), float, int, Tensor)


def is_numpy(number: object) -> bool:
    """Whether it is one of NumPy's scalars, or a 0-dim array, into which Dynamo turns those."""
    return isinstance(number, _NUMPY) and number.ndim == 0


def is_number(value: object) -> bool:
    """Whether the value is a Python, NumPy or symbolic number."""
    return isinstance(value, (int, float, complex, *_SYMBOLIC)) or is_numpy(value)


def is_traced_numpy(number: object) -> bool:
    """Whether it is a NumPy number under Dynamo, which follows its value only as a tensor."""
    return torch.compiler.is_dynamo_compiling() and is_numpy(number)


def plain(number: Any) -> Any:
    """Turn a NumPy scalar into a Python number, because torch.ops refuses most of NumPy's."""
    return number.item() if is_numpy(number) else number


def as_operand(op: str, name: str, value: Any) -> Any:
    """An argument that must be a tensor or a number, in a form that the operator takes."""
    if isinstance(value, _TAKEN_AS_THEY_ARE) or hasattr(value, "__torch_function__"):
        return value
    if not is_number(value):
        raise not_a_tensor(op, name, value, "a tensor or a number")
    return plain(value)


def kind_of(number: Any) -> complex:
    """A Python number of the same kind (bool, int, float or complex), for working out dtypes."""
    if is_numpy(number):
        dtype = torch.as_tensor(number).dtype
        if dtype.is_complex or dtype.is_floating_point:
            return 0j if dtype.is_complex else 0.0
        return False if dtype == torch.bool else 0
    if isinstance(number, _SYMBOLIC):
        return {torch.SymFloat: 0.0, torch.SymInt: 0, torch.SymBool: False}[type(number)]
    return number


def as_tensor(number: Any, dtype: torch.dtype = torch.float64) -> Tensor:
    """The number as a 0-dim tensor on the CPU, which goes with tensors on any device."""
    if isinstance(kind_of(number), complex):
        dtype = torch.promote_types(dtype, torch.complex64)
    if is_traced_numpy(number):
        return torch.as_tensor(number, device="cpu").to(dtype)
    number = plain(number)
    is_traced = is_compiling() or isinstance(number, _SYMBOLIC)
    if is_traced and isinstance(kind_of(number), float):
        # A traced float survives only in arithmetic with a tensor. Given to a factory function, it
        # would cost one compile for each value.
        return (torch.ones((), dtype=torch.float64, device="cpu") * number).to(dtype)
    return torch.scalar_tensor(number, dtype=dtype, device="cpu")


def as_parameter(value: Parameter, like: Tensor | None = None) -> Tensor:
    """A lambda or a shift as a tensor. An array is copied to the device of `like`, or the CPU."""
    # None is passed on, for the operator to accept or to refuse by the argument's name.
    if value is None or isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray) and value.ndim > 0:
        # Torch cannot share the memory of an array that is read-only or has negative strides.
        tensor = torch.from_numpy(value.copy())
        return tensor if like is None else tensor.to(like.device)
    if isinstance(value, list | tuple):
        raise TypeError("a lambda must be a number, a tensor or a NumPy array, and not a list")
    return as_tensor(value)


def as_argument(value: Parameter | None, like: Tensor) -> Tensor | float | None:
    """A lambda or a shift in a form that one of the operator's overloads takes."""
    return value if isinstance(value, _TAKEN_AS_THEY_ARE) else as_parameter(value, like)
