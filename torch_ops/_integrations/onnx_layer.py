"""A layer's forward direction for inference, arranged for what is cheap in ONNX Runtime.

There a Where costs as much as twenty additions, and a Log as much as ten. All that depends on the
state alone is folded into constants by the exporter.
"""

from collections.abc import Callable

import torch
from onnxscript import ir
from torch import Tensor

from .._power.layer.curve import Curve, Piece
from .._power.layer.formulas import log_of_sum
from .._power.layer.operator import Call
from .._power.layer.state import Tails
from .._registry.arithmetic import expm1
from .onnx_recorder import Recorder, op

# ONNX Runtime broadcasts along rows that are shorter than this more slowly than it expands them.
_SHORT_ROW = 32

Spread = Callable[[Tensor], Tensor]


def forward(recorder: Recorder, call: Call, input: ir.Value) -> Tensor:
    """`input` is the exporter's value of `call.input`, which knows its shape."""
    width = input.shape[-1] if input.shape else None
    has_short_rows = isinstance(width, int) and 1 < width < _SHORT_ROW
    shape = op.Shape(input) if has_short_rows else None

    def spread(constant: Tensor) -> Tensor:
        if shape is None:
            return constant
        expanded = constant.clone()
        recorder.values[expanded] = op.Expand(recorder.values[constant], shape)
        return expanded

    dtype = call.element_dtype()
    curve, x = Curve(call.state._map(lambda entry: entry.to(dtype))), call.input.to(dtype)
    d = x - spread(curve.state.offset)
    y = _middle(curve, d, spread)
    if call.state.tails not in (Tails.NONE, Tails.FLAT):
        y = y + _rise(curve, d, spread)
    return torch.where(x.isnan(), call.output_if_missing(), y)


def _for_division(piece: Piece) -> Piece:
    """The piece with its gain over its power, which is kept away from 0."""
    tiny = torch.finfo(piece.power.dtype).eps ** 2
    power = piece.power.masked_fill(piece.power.abs() < tiny, tiny)
    greatest = torch.finfo(power.dtype).max
    return piece._replace(power=power, gain=(piece.gain / power).clamp(-greatest, greatest))


def _middle(curve: Curve, d: Tensor, spread: Spread) -> Tensor:
    near = _for_division(curve.near)
    # The floor keeps t positive.
    low_knot, floor = curve.low_knot, curve.state.floor
    if curve.far is None:
        low_knot = low_knot.fmax(floor * near.scale)
    inside = d.fmax(spread(low_knot)).fmin(spread(curve.high_knot))
    s = inside / spread(near.scale)
    if curve.far is None:
        shift, power, gain, level = map(spread, near[1:])
    else:
        # The constants are finite, so a product with 0 or 1 picks them exactly.
        far = _for_division(curve.far)
        past_zero = (inside + spread(curve.state.offset)) * spread(far.scale)
        is_far = (past_zero > 0).to(d.dtype)
        is_near = 1 - is_far
        s = s.fmax(spread(floor)) * is_near + past_zero * is_far
        pairs = zip(near[1:], far[1:], strict=True)
        shift, power, gain, level = (spread(a) * is_near + spread(b) * is_far for a, b in pairs)
    y = expm1(log_of_sum(s, shift) * power) * gain + level
    return y.fmax(spread(-curve.saturation)).fmin(spread(curve.saturation))


def _rise(curve: Curve, d: Tensor, spread: Spread) -> Tensor:
    """What both tails add, from one logarithm. The square roots keep its argument finite."""
    yes = torch.ones_like(curve.height, dtype=torch.bool)
    above, below = curve.width(yes, curve.high_knot), curve.width(~yes, curve.low_knot)
    # Halving avoids an overflow, and an infinite input counts as the greatest float.
    half = torch.nn.functional.hardtanh(d * 0.5, -curve.greatest / 2, curve.greatest / 2)
    up = (half + spread(above * 0.5 - curve.high_knot * 0.5)).fmax(spread(above * 0.5))
    down = (spread(below * 0.5 + curve.low_knot * 0.5) - half).fmax(spread(below * 0.5))
    ratio = up.sqrt() / down.sqrt() * spread((below / above).sqrt())
    return ratio.log() * spread(curve.height * 2)
