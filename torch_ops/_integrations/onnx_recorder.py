"""Turns a function in torch operations into ONNX nodes, by running it on meta tensors."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir, opset18
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from .._compat import Operator, TorchDispatchMode
from .._power.layer.formulas import log_of_sum
from .._registry.records import RECORDS

op: Any = opset18

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16"
_TO_ONNX = {getattr(torch, name): ir.DataType[name.upper()] for name in _NAMES.split()}
_TO_ONNX |= {torch.float32: ir.DataType.FLOAT, torch.float64: ir.DataType.DOUBLE}
_TO_TORCH: dict[Any, torch.dtype] = {onnx: dtype for dtype, onnx in _TO_ONNX.items()}

# ONNX Runtime's Where lacks these dtypes. Each is cast to one that keeps all its bits, and back.
_WHERE_IN = dict.fromkeys((torch.bool, torch.int8, torch.int16, torch.uint16), torch.int32)
_WHERE_IN |= dict.fromkeys((torch.uint32, torch.uint64), torch.int64)
_WHERE_IN |= {torch.bfloat16: torch.float32}

# The elementwise operations whose ONNX name is not just torch's with a capital letter. ONNX does
# not say what Max and Min do with a NaN, so they stand only for torch's fmax and fmin.
_RENAMED = {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_RENAMED |= {"eq": "Equal", "isnan": "IsNaN", "fmax": "Max", "fmin": "Min"}
_RENAMED |= {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_not": "Not"}

# The operations that fill a tensor with their last argument, and those for which a 1 will do.
_FILLS, _ONES = ("scalar_tensor", "new_full", "full_like"), ("ones_like", "new_ones", "empty")


def _clamp(
    x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    y = x if min is None else torch.where(x < min, min, x)
    return y if max is None else torch.where(y > max, max, y)


_REWRITTEN: dict[str, Callable[..., Tensor]] = {
    "clamp": _clamp,
    "zeros_like": lambda x, **_: torch.full_like(x, 0),
    "relu": lambda x: _clamp(x, 0.0),
    "log1p": lambda x: log_of_sum(x, 1.0),
    "ne": lambda a, b: ~(a == b),
    "logical_or": lambda a, b: a.bool() | b.bool(),
    "masked_fill": lambda x, mask, number: torch.where(mask, number, x),
    "rsub": lambda x, number, alpha=1: -(x if alpha == 1 else x * alpha) + number,
    "addcmul": lambda a, b, c, value=1: a + (b * c if value == 1 else b * c * value),
    "addcdiv": lambda a, b, c, value=1: a + (b / c if value == 1 else b / c * value),
    "lerp": lambda a, b, weight: a + weight * (b - a),
}


class Recorder(TorchDispatchMode):
    """Adds a node for each operation. Its tensors have size 1 throughout, since ONNX broadcasts.

    A 0-dim tensor's value has the shape [1]. If it were a scalar constant, the exporter's optimizer
    would take it for 0 when it is below 1e-8, and for 1 when it is within 1e-5 of that.
    """

    def __init__(self) -> None:
        super().__init__()
        self.values = WeakTensorKeyDictionary()

    def wrap(self, argument: Any) -> Any:
        """The tensor or dtype that stands for one of the exporter's arguments."""
        if isinstance(argument, ir.DataType):
            return _TO_TORCH[argument]
        if not isinstance(argument, ir.Value):
            return argument
        ndim = len(argument.shape or ())
        tensor = torch.empty([1] * ndim, dtype=_TO_TORCH[argument.dtype], device="meta")
        self.values[tensor] = argument if ndim else op.Unsqueeze(argument, [0])
        return tensor

    def unwrap(self, tensor: Tensor) -> Any:
        return self.values[tensor] if tensor.ndim else op.Squeeze(self.values[tensor], [0])

    def __torch_dispatch__(
        self, func: Operator, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if func in RECORDS:
            dtype = RECORDS[func].fake(*args, **kwargs).dtype
            with self:
                return RECORDS[func].definition(*args, **kwargs).to(dtype)
        with self:  # Torch turns a mode off while its handler runs.
            if name in _REWRITTEN:
                return _REWRITTEN[name](*args, **kwargs)
            if "alpha" in kwargs:
                return func(args[0], args[1] * kwargs["alpha"])
            if (parts := func.decompose(*args, **kwargs)) is not NotImplemented:
                return parts
        result = func(*args, **kwargs)
        self.values[result] = self._translated(name, args, result.dtype)
        return result

    def _translated(self, name: str, args: Any, dtype: torch.dtype) -> Any:
        if name in _FILLS or name in _ONES:
            return self._value(args[-1] if name in _FILLS else 1, dtype)
        if name in ("_to_copy", "clone", "detach"):
            return self._value(args[0], dtype)
        if name == "unsqueeze_copy":
            return op.Unsqueeze(self.values[args[0]], self._value(args[1], torch.int64))
        if name == "hardtanh":  # Like fmax, this need not pass a NaN on.
            bounds = (op.Squeeze(self._value(bound, dtype)) for bound in args[1:])
            return op.Clip(self.values[args[0]], *bounds)
        if name == "where":
            wide = _WHERE_IN.get(dtype, dtype)
            chosen = op.Where(self.values[args[0]], *(self._value(a, wide) for a in args[1:]))
            return chosen if wide == dtype else op.Cast(chosen, to=_TO_ONNX[dtype])
        if dtype == torch.bool:  # A comparison works in the dtype of its operands.
            dtype = torch.result_type(args[0], args[-1])
        inputs = [self._value(argument, dtype) for argument in args]
        return getattr(op, _RENAMED.get(name, name.capitalize()))(*inputs)

    def _value(self, operand: Tensor | float, dtype: torch.dtype) -> Any:
        if not isinstance(operand, Tensor):
            return op.Constant(value=ir.tensor([operand], dtype=_TO_ONNX[dtype]))
        value = self.values[operand]
        return value if operand.dtype == dtype else op.Cast(value, to=_TO_ONNX[dtype])
