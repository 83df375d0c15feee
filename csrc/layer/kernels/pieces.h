// The first step of a layer: from one feature's state to the pieces of its curve. Every rule about
// the tails is here. docs/numerics.md explains the rules, and torch_ops/nn/_pieces.py has the same
// functions in torch operations.
//
// A curve has a middle, which is the standardized power transform, and a logarithmic tail on either
// side. A knot is the input at which the middle hands over to a tail. The tails keep the output and
// the inverse moderate far from the fitted data.
//
// N is a vector of doubles with a feature in each lane. For gradients it is a Dual of such vectors,
// so that each constant comes with its derivative by lambda. Inputs are given as d = x - offset.
#pragma once

#include <cmath>
#include <functional>

#include "dual.h"
#include "layer/kind.h"
#include "math/box_cox.h"
#include "math/inv_box_cox.h"

namespace myops {

// Box-Cox and its inverse, for plain and for dual numbers. The shift never depends on lambda.

template <class V>
[[gnu::noinline]] V box_cox(V self, V power, V shift) {
  BoxCoxPoint<V> point = {self, power, shift, /*eps=*/0};
  return evaluate<BoxCox>(point, std::identity(), FastLog<V>::at(point))[0];
}

template <class V>
[[gnu::noinline]] V inv_box_cox(V self, V power, V shift) {
  return evaluate<InvBoxCox>(BoxCoxPoint<V>{self, power, shift, /*eps=*/0}, std::identity())[0];
}

template <class V>
[[gnu::noinline]] Dual<V> box_cox(Dual<V> self, Dual<V> power, Dual<V> shift) {
  BoxCoxPoint<V> point = {self.value, power.value, shift.value, /*eps=*/0};
  auto [value, by_self, by_power] =
      evaluate<BoxCoxAndPartials>(point, std::identity(), FastLog<V>::at(point));
  return {value, chain(self.rate, by_self) + chain(power.rate, by_power)};
}

template <class V>
[[gnu::noinline]] Dual<V> inv_box_cox(Dual<V> self, Dual<V> power, Dual<V> shift) {
  BoxCoxPoint<V> point = {self.value, power.value, shift.value, /*eps=*/0};
  auto by = evaluate<InvBoxCoxPartials>(point, std::identity());
  return {inv_box_cox(self.value, power.value, shift.value),
          chain(self.rate, by[0]) + chain(power.rate, by[1])};
}

template <class N>
N log_of_1_plus(N x) {
  return box_cox(x, N(0), N(1));
}

template <class N>
N exp_less_1(N x) {
  return inv_box_cox(x, N(0), N(1));
}

// `Scaler` in torch_ops/nn/_scaler.py says what each entry means.
template <class N>
struct LayerState {
  N lambda1, offset, scale, lambda2, floor, mean, std, low, high, span;
};

// y = level + gain * box_cox(max((d - origin) / scale, floor), power, shift)
template <class N>
struct Piece {
  N origin, scale, shift, power, gain, level;
};

template <class Mask, class N>
Piece<N> either(Mask mask, const Piece<N>& a, const Piece<N>& b) {
  return {where(mask, a.origin, b.origin), where(mask, a.scale, b.scale),
          where(mask, a.shift, b.shift),   where(mask, a.power, b.power),
          where(mask, a.gain, b.gain),     where(mask, a.level, b.level)};
}

// The curve between the knots: one piece for a negative x, and one for the rest.
template <class N>
struct Middle {
  Piece<N> negative, positive;
  N floor;
  N zero, zero_level;  // d and y where the pieces meet

  N at(N d) const {
    Piece<N> p = either(d < zero, negative, positive);
    return p.level + p.gain * box_cox(max(floor, (d - p.origin) / p.scale), p.power, p.shift);
  }

  // The d at which the output is y. It is infinite if the curve flattens out before that.
  N root(N y) const {
    Piece<N> p = either(y < zero_level, negative, positive);
    return p.origin + p.scale * max(floor, inv_box_cox((y - p.level) / p.gain, p.power, p.shift));
  }
};

// Box-Cox has the same piece on both sides of 0.
template <class N>
Middle<N> box_cox_middle(const LayerState<N>& s) {
  N gain = N(1) / s.std;
  Piece<N> piece = {0, s.scale, s.lambda2, s.lambda1, gain, -s.mean * gain};
  return {piece, piece, s.floor, 0, 0};
}

// Yeo-Johnson is measured from an anchor, a typical value of the data, so that float32 keeps the
// digits. With t0 = 1 + |anchor|, the curve is (yeo_johnson(x) - yeo_johnson(anchor)) / t0^power.
// The piece on the anchor's side of 0, `near`, is then Box-Cox of (1 + |x|) / t0. The piece on the
// other side, `far`, joins it at x = 0. lambda2 has the anchor's sign.
template <class N>
Middle<N> yeo_johnson_middle(const LayerState<N>& s) {
  auto anchor_is_negative = s.lambda2 < 0;
  N side = where(anchor_is_negative, N(-1), N(1));
  N power = where(anchor_is_negative, N(2) - s.lambda1, s.lambda1);
  N other_power = where(anchor_is_negative, s.lambda1, N(2) - s.lambda1);
  N gain = side / s.std, level = -s.mean / s.std;
  Piece<N> near = {0, side * s.scale, abs(s.lambda2), power, gain, level};

  N anchor = where(s.offset == 0, s.scale - 1, abs(s.offset));            // its distance from 0
  N shrinkage = inv_box_cox(-power * log_of_1_plus(anchor), N(0), N(0));  // t0^-power
  N zero_level = level - gain * box_cox(anchor, -power, N(1));
  Piece<N> far = {-s.offset, -side, 1, other_power, -gain * shrinkage, zero_level};
  return {either(anchor_is_negative, near, far), either(anchor_is_negative, far, near), s.floor,
          -s.offset, zero_level};
}

// The direction in which a tail leads.
enum Side { kBelow = -1, kAbove = 1 };

// Beyond its knot, y = level + side * height * log(1 + |d - knot| / width). That is the formula of
// a Piece with a power of 0.
template <class N>
struct Tail {
  N knot, level, width;
};

// A knot stands no further out than where |output| reaches span + kGreatestOutput.
constexpr double kGreatestOutput = 1000;
// A tail's logarithm is below 1455 even in float64, so at this height the output fits float16.
constexpr double kGreatestHeight = 32;
// With a gap (see `tail`) of at least this, t at Box-Cox's lower knot is at least 2^(-1 / 1.25) =
// 0.57 times its least fitted value, and so clear of the floor.
constexpr double kLeastLowerGap = 1.25;

// Places the tail on one side. Its knot lies log(2) / gap beyond the data in v = log t, where the
// gap is lambda's distance from the lambdas that need no tail. A power from 0 to 1 needs none,
// since it neither levels off nor grows faster than a line. That is a lambda in [0, 1] above, and
// in [1, 2] below for Yeo-Johnson. Box-Cox always has a lower knot, because t must stay positive.
//
// `greatest` is the greatest float of the dtype in which the elements are computed.
template <class N>
Tail<N> tail(Kind kind, Side side, const LayerState<N>& s, const Middle<N>& middle,
             double greatest) {
  N sign = double(side), range = s.high - s.low;
  N end = side == kAbove ? s.high : s.low, far_end = side == kAbove ? s.low : s.high;

  N gap = side == kAbove         ? max(-s.lambda1, s.lambda1 - 1)
          : kind == Kind::BoxCox ? max(N(kLeastLowerGap), abs(s.lambda1 - 1))
                                 : max(N(1) - s.lambda1, s.lambda1 - 2);
  // A step this long passes every float, so it stands for no knot at all.
  const double longest_step = 2 * std::log(greatest);
  N step = sign * std::numbers::ln2 / max(N(std::numbers::ln2 / longest_step), gap);

  N knot = 0;
  if (kind == Kind::BoxCox) {
    knot = end + (end + s.lambda2 * s.scale) * exp_less_1(step);
    knot = max(s.low - range * 0.25, knot);
  } else {
    N x = end + s.offset, x_sign = where(x < 0, N(-1), N(1));
    N v = x_sign * log_of_1_plus(x_sign * x) + step, v_sign = where(v < 0, N(-1), N(1));
    knot = v_sign * exp_less_1(v_sign * v) - s.offset;
  }

  N last = min(N(1), s.scale * 0.999) * greatest;  // up to here, d / scale does not overflow
  N capped = middle.root(sign * (s.span + kGreatestOutput));
  knot = sign * min(sign * capped, min(sign * knot, last));
  N width = max(range * 0.25, sign * (knot * 0.25 - far_end * 0.25));
  return {knot, middle.at(knot), width};
}

template <class N>
struct Pieces {
  Middle<N> middle;
  Tail<N> below, above;
  N height;
};

template <class N>
Pieces<N> pieces_of(Kind kind, const LayerState<N>& s, double greatest) {
  Middle<N> middle = kind == Kind::BoxCox ? box_cox_middle(s) : yeo_johnson_middle(s);
  return {middle, tail(kind, kBelow, s, middle, greatest), tail(kind, kAbove, s, middle, greatest),
          min(N(kGreatestHeight), s.span * 0.25)};
}

}  // namespace myops
