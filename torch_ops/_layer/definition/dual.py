"""Dual numbers, as in csrc/math/dual.h: a value that carries its derivative along.

A backward operator runs below autograd, and so cannot ask it for derivatives. Running the layer's
definition on a `Dual` gives them instead. A plain tensor stands for a constant.
"""

from typing import TypeAlias

import torch
from torch import Tensor

Number: TypeAlias = "Tensor | Dual"
Operand: TypeAlias = "Tensor | Dual | float"


class Dual:
    """A value and its derivative, `rate`, with the tensor methods that the definition uses."""

    def __init__(self, value: Tensor, rate: Tensor) -> None:
        self.value, self.rate, self.dtype = value, rate, value.dtype

    def __neg__(self) -> "Dual":
        return Dual(-self.value, -self.rate)

    def __add__(self, other: Operand) -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.rate + other.rate)
        return Dual(self.value + other, self.rate)

    def __mul__(self, other: Operand) -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value * other.value, self.rate * other.value + self.value * other.rate)
        return Dual(self.value * other, self.rate * other)

    def __truediv__(self, other: Operand) -> "Dual":
        if isinstance(other, Dual):
            quotient = self.value / other.value
            return Dual(quotient, (self.rate - quotient * other.rate) / other.value)
        return Dual(self.value / other, self.rate / other)

    def __rtruediv__(self, other: Tensor | float) -> "Dual":
        quotient = other / self.value
        return Dual(quotient, -quotient * (self.rate / self.value))

    def __sub__(self, other: Operand) -> "Dual":
        return self + -other

    def __rsub__(self, other: Tensor | float) -> "Dual":
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def exp(self) -> "Dual":
        power = self.value.exp()
        return Dual(power, power * self.rate)

    def log(self) -> "Dual":
        return Dual(self.value.log(), self.rate / self.value)

    def to(self, dtype: torch.dtype) -> "Dual":
        return Dual(self.value.to(dtype), self.rate.to(dtype))


def value_of(number: Number) -> Tensor:
    return number.value if isinstance(number, Dual) else number


def where(mask: Tensor, a: Operand, b: Operand) -> Number:
    value = torch.where(mask, _plain(a), _plain(b))
    if isinstance(a, Dual) or isinstance(b, Dual):
        return Dual(value, torch.where(mask, _rate(a), _rate(b)))
    return value


# With a tensor as the bound, `clamp` can get a wrong derivative on torch's lazy device. So only a
# number, or a value of an ONNX graph, is passed to it.


def at_least(number: Number, bound: Operand) -> Number:
    """`number.clamp(min=bound)`"""
    if isinstance(number, Dual) or isinstance(bound, Dual | Tensor):
        return where(value_of(number) < _plain(bound), bound, number)
    return number.clamp(min=bound)


def at_most(number: Number, bound: Operand) -> Number:
    """`number.clamp(max=bound)`"""
    if isinstance(number, Dual) or isinstance(bound, Dual | Tensor):
        return where(value_of(number) > _plain(bound), bound, number)
    return number.clamp(max=bound)


def positive_part(number: Number) -> Number:
    """`number.relu()`. Unlike `at_least`, it has a derivative of 0 at 0."""
    if isinstance(number, Dual):
        return where(number.value <= 0, 0.0, number)
    return number.relu()


def within(number: Number, size: float) -> Number:
    """`number.clamp(-size, size)`"""
    if isinstance(number, Dual):
        return at_most(at_least(number, -size), size)
    return number.clamp(-size, size)


def _plain(operand: Operand) -> Tensor | float:
    return operand.value if isinstance(operand, Dual) else operand


def _rate(operand: Operand) -> Tensor | float:
    return operand.rate if isinstance(operand, Dual) else 0.0
