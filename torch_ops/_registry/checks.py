"""Argument checks for the fakes. They refuse what the C++ operators refuse."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._compat import known, require

SHORT = (torch.float16, torch.bfloat16)
FLOATS = (*SHORT, torch.float32, torch.float64)
INTEGERS = (torch.bool, torch.int8, torch.int16, torch.int32, torch.int64)
INTEGERS += (torch.uint8, torch.uint16, torch.uint32, torch.uint64)  # type: ignore[assignment]

Shape = Sequence[int]


def are_equal(a: Shape, b: Shape) -> bool:
    """Whether two shapes or strides are equal. A size that depends on data counts as different."""
    return len(a) == len(b) and all(known(m == n) for m, n in zip(a, b, strict=True))


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which a result of this dtype is computed, which is float32 or wider."""
    return dtype if dtype == torch.float64 or dtype.is_complex else torch.float32


def check_tensors(op: str, **arguments: object) -> None:
    """Refuse an array or a list in one line, where torch would print it once for each overload."""
    for name, value in arguments.items():
        if not (isinstance(value, Tensor) or hasattr(value, "__torch_function__") or value is None):
            raise not_a_tensor(op, name, value, "a tensor")


def not_a_tensor(op: str, name: str, value: object, wanted: str) -> TypeError:
    found = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
    return TypeError(f"{op}: {name} must be {wanted}, got {found}; convert it with torch.as_tensor")


def common_device(op: str, **arguments: object) -> torch.device:
    """Check that the tensors are strided and share a device, and return that device.

    A 0-dim tensor on the CPU goes with tensors on any device.
    """
    placed = {}
    for name, tensor in arguments.items():
        if isinstance(tensor, Tensor):
            if tensor.layout != torch.strided:
                raise RuntimeError(f"{op}: {name} must be a strided tensor, got {tensor.layout}")
            if tensor.is_quantized:
                raise RuntimeError(f"{op}: {name} must not be quantized, got {tensor.dtype}")
            if tensor.ndim > 0 or tensor.device.type != "cpu":
                placed[name] = tensor.device
    if len(set(placed.values())) > 1:
        found = ", ".join(f"{name} on {device}" for name, device in placed.items())
        raise RuntimeError(f"{op}: the tensors must be on one device, got {found}")
    return next(iter(placed.values()), torch.device("cpu"))


def check_real(op: str, name: str, tensor: Tensor) -> None:
    if tensor.dtype not in FLOATS + INTEGERS:
        raise RuntimeError(f"{op}: {name} must have a real dtype, got {tensor.dtype}")


def check_shape_tensor(op: str, name: str, shape: Tensor) -> None:
    common_device(op, **{name: shape})
    if shape.dtype not in (torch.int32, torch.int64):
        raise RuntimeError(f"{op}: {name} must be int32 or int64, got {shape.dtype}")
    if shape.ndim != 1:
        raise RuntimeError(f"{op}: {name} must be 1-D, got shape {list(shape.shape)}")


def check_expands(sizes: Shape, shape: Shape, message: Callable[[], str]) -> None:
    """Raise RuntimeError with the message unless `sizes` broadcasts to `shape`."""
    require(len(sizes) <= len(shape), message)
    for size, target in zip(reversed(sizes), reversed(shape), strict=False):
        if not known(size == 1):
            require(size == target, message)


def check_broadcasts_to_self(op: str, name: str, argument: Tensor, self: Tensor) -> None:
    check_expands(
        argument.shape,
        self.shape,
        lambda: (
            f"{op}: {name} of shape {list(argument.shape)} does not broadcast to self's shape "
            f"{list(self.shape)}"
        ),
    )


def broadcast(op: str, first: str, a: Shape, second: str, b: Shape) -> list[int]:
    """The shape to which `a` and `b` broadcast. An error calls them `first` and `second`."""
    rank = max(len(a), len(b))
    padded = ([1] * (rank - len(sizes)) + list(sizes) for sizes in (a, b))
    shape = [n if known(m == 1) else m for m, n in zip(*padded, strict=True)]
    check_expands(
        b,
        shape,
        lambda: (
            f"{op}: {first} of shape {list(a)} and {second} of shape {list(b)} do not broadcast"
        ),
    )
    return shape
