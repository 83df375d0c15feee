"""An ONNX value with as much of a tensor's interface as the portable definitions use."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir, opset18

from .._registry.records import RECORDS, Record

op: Any = opset18

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16"
_TO_ONNX = {getattr(torch, name): ir.DataType[name.upper()] for name in _NAMES.split()}
_TO_ONNX |= {torch.float32: ir.DataType.FLOAT, torch.float64: ir.DataType.DOUBLE}
_TO_TORCH: dict[Any, torch.dtype] = {onnx: dtype for dtype, onnx in _TO_ONNX.items()}

# ONNX Runtime's Where lacks these dtypes. Each is cast to one that keeps all its bits, and back.
_WHERE_IN = dict.fromkeys((torch.bool, torch.int8, torch.int16, torch.uint16), torch.int32)
_WHERE_IN |= dict.fromkeys((torch.uint32, torch.uint64), torch.int64)
_WHERE_IN |= {torch.bfloat16: torch.float32}


def _unary(name: str) -> Callable[["Value"], "Value"]:
    return lambda self: Value(getattr(op, name)(self.onnx), self.dtype, self.ndim)


def _binary(name: str, *, swap: bool = False, compares: bool = False) -> Callable[..., "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        if not isinstance(other, Value | int | float):
            return NotImplemented  # The other operand may know how, as a dual number does.
        other = constant(other, self.dtype)
        a, b = (other, self) if swap else (self, other)
        dtype = torch.bool if compares else self.dtype
        return Value(getattr(op, name)(a.onnx, b.onnx), dtype, max(a.ndim, b.ndim))

    return method


class Value:
    """Stands in for a tensor while a definition runs, and adds an ONNX node for each operation.

    A 0-dim value is held at shape [1]. If it were a scalar constant, the exporter's optimizer would
    take it for 0 when it is below 1e-8, and for 1 when it is within 1e-5 of that.
    """

    def __init__(self, onnx: Any, dtype: torch.dtype, ndim: int) -> None:
        self.onnx, self.dtype, self.ndim = onnx, dtype, ndim

    @classmethod
    def wrap(cls, argument: Any) -> Any:
        if isinstance(argument, ir.DataType):
            return _TO_TORCH[argument]
        if not isinstance(argument, ir.Value):
            return argument
        ndim = len(argument.shape or ())
        return cls(
            argument if ndim else op.Unsqueeze(argument, [0]), _TO_TORCH[argument.dtype], ndim
        )

    @classmethod
    def call(cls, record: Record, *args: Any, **kwargs: Any) -> "Value":
        """Run an operator's definition. Its fake gives the result's dtype."""
        samples = [
            torch.empty([1] * a.ndim, dtype=a.dtype, device="meta") if isinstance(a, cls) else a
            for a in args
        ]
        return record.definition(*args, **kwargs).to(record.fake(*samples, **kwargs).dtype)

    def unwrap(self) -> Any:
        return self.onnx if self.ndim else op.Squeeze(self.onnx, [0])

    abs, exp, log = _unary("Abs"), _unary("Exp"), _unary("Log")
    sqrt, tanh, __neg__ = _unary("Sqrt"), _unary("Tanh"), _unary("Neg")
    ceil, relu, pow = _unary("Ceil"), _unary("Relu"), _binary("Pow")
    __add__, __radd__ = _binary("Add"), _binary("Add", swap=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swap=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swap=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swap=True)
    __lt__, __gt__ = _binary("Less", compares=True), _binary("Greater", compares=True)
    __le__ = _binary("LessOrEqual", compares=True)
    __ge__ = _binary("GreaterOrEqual", compares=True)
    __and__, __or__, __invert__ = _binary("And"), _binary("Or"), _unary("Not")
    is_mps = False
    __eq__ = _binary("Equal", compares=True)  # type: ignore[assignment]

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        return Value(op.Cast(self.onnx, to=_TO_ONNX[dtype]), dtype, self.ndim)

    @property
    def shape(self) -> list[int]:
        """Only the rank counts here, since every ONNX operator broadcasts by itself."""
        return [1] * self.ndim

    def isnan(self) -> "Value":
        return Value(op.IsNaN(self.onnx), torch.bool, self.ndim)

    def clamp(self, min: Any = None, max: Any = None) -> "Value":
        if isinstance(min, int | float) and isinstance(max, int | float):
            # The exporter's optimizer would merge Max and Min into Clip itself, but it gives the
            # bounds of two such nodes the same name, which makes the model invalid.
            bounds = (op.Squeeze(constant(bound, self.dtype).onnx) for bound in (min, max))
            return Value(op.Clip(self.onnx, *bounds), self.dtype, self.ndim)
        value = self if min is None else _binary("Max")(self, min)
        return value if max is None else _binary("Min")(value, max)

    def new_full(self, size: tuple[()], number: Any, dtype: torch.dtype) -> "Value":
        return constant(number, dtype)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if function in RECORDS:
            return cls.call(RECORDS[function], *args, **kwargs or {})
        if function is torch.ones_like:
            return Value(constant(1, kwargs["dtype"]).onnx, kwargs["dtype"], args[0].ndim)
        if function is torch.unsqueeze_copy:
            return Value(op.Unsqueeze(args[0].onnx, [args[1]]), args[0].dtype, args[0].ndim + 1)
        if function is not torch.where:
            return NotImplemented
        condition, *branches = args
        dtype = next((b.dtype for b in branches if isinstance(b, Value)), torch.float32)
        x, y = (constant(branch, dtype).to(_WHERE_IN.get(dtype, dtype)) for branch in branches)
        ndim = max(condition.ndim, x.ndim, y.ndim)
        return Value(op.Where(condition.onnx, x.onnx, y.onnx), x.dtype, ndim).to(dtype)


def constant(number: Any, dtype: torch.dtype) -> Value:
    if isinstance(number, Value):
        return number.to(dtype)
    return Value(op.Constant(value=ir.tensor([number], dtype=_TO_ONNX[dtype])), dtype, 0)
