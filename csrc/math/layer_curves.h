// The bare curves of the two layers. Each maps d = x - offset to f, which the layer standardizes.
#pragma once

#include "yeo_johnson.h"

namespace myops {

// One element, and its feature's state. docs/numerics.md says what each part means.
template <class V>
struct LayerPoint {
  V self, lambda, offset, scale, shift, floor, mean, std, low, high, span;
};

// How far beyond an end of the data its knot lies. By lambda, the distance changes at the rate
// `lever * rate`, a product that may overflow.
template <class V>
struct Reach {
  V distance, lever, rate;
};

// A curve's slope is a constant times e^((lambda - 1) v), where v is log t or Yeo-Johnson's signed
// log(1 + |x|). A knot lies log(2) / gap further out in v, where the gap is lambda's distance from
// the interval [from, to] that needs no knot.
template <class V>
struct Growth {
  V factor;  // e^(log(2) / gap) - 1
  V rate;    // the exponent's derivative by lambda

  MYOPS_INLINE Growth(V lambda, V from, V to, V least_gap) {
    constexpr auto ln2 = std::numbers::ln2_v<typename V::Scalar>;
    V excess = lambda - min(max(lambda, from), to), gap = max(abs(excess), least_gap);
    Exp<V> e({ln2 / gap, 0});
    factor = where(e.small, e.fraction(), e.value() - 1);
    rate = where(abs(excess) > least_gap, -ln2 / (gap * excess), 0);
  }
};

// f = box_cox(max(d / scale, floor), lambda, shift)
struct BoxCoxCurve {
  // With this gap at least, t shrinks to no less than 0.57 of the least value's, which keeps the
  // lower knot clear of the floor at 0.5.
  static constexpr float kLeastLowerGap = 1.25f;

  template <class V>
  MYOPS_INLINE static BoxCoxPoint<V> point(LayerPoint<V> p, V self) {
    return {self, p.lambda, p.shift, /*eps=*/0};
  }

  template <class V>
  MYOPS_INLINE static BoxCoxPoint<V> simple_point(LayerPoint<V> p, V d) {
    return point(p, max(p.floor, d / p.scale));
  }

  // The fast paths fail where they would need more than the formula that they call. `base` is the
  // FastLog of the simple point.
  template <class V>
  MYOPS_INLINE static FastResults<V, 1> fast_value(LayerPoint<V> p, V d, FastLog<V> base) {
    return BoxCox::fast(simple_point(p, d), base);
  }

  // By d / scale and by lambda.
  template <class V>
  MYOPS_INLINE static FastResults<V, 2> fast_slopes(LayerPoint<V> p, V d, FastLog<V> base) {
    auto [slopes, norm] = BoxCoxPartials::fast(simple_point(p, d), base);
    return {slopes, where(base.t > p.floor + p.shift, norm, FormatOf<V>::kInf)};
  }

  template <class V>
  MYOPS_INLINE static FastResults<V, 1> fast_inverse(LayerPoint<V> p, V f) {
    auto [s, norm] = InvBoxCox::fast(point(p, f));
    return {{s[0] * p.scale}, where(s[0] > p.floor, norm, FormatOf<V>::kInf)};
  }

  template <class V>
  MYOPS_INLINE static V value(LayerPoint<V> p, V d) {
    return BoxCox::general(simple_point(p, d))[0];
  }

  // By d and by lambda.
  template <class V>
  MYOPS_INLINE static std::array<V, 2> slopes(LayerPoint<V> p, V d) {
    V s = d / p.scale;
    auto [by_s, by_lambda] = BoxCoxPartials::general(point(p, max(p.floor, s)));
    return {where(s < p.floor, V(0), by_s / p.scale), by_lambda};
  }

  template <class V>
  MYOPS_INLINE static V inverse(LayerPoint<V> p, V f) {
    return max(p.floor, InvBoxCox::general(point(p, f))[0]) * p.scale;
  }

  template <class V>
  MYOPS_INLINE static typename V::Mask is_at_floor(LayerPoint<V> p, V d) {
    return d == p.floor * p.scale;
  }

  // Upwards, lambdas from 0 to 1 need no knot. Downwards t nears 0, so all do, and it lies within a
  // quarter of the range.
  template <class V>
  MYOPS_INLINE static Reach<V> reach(LayerPoint<V> p, typename V::Mask up) {
    Growth<V> growth(p.lambda, where(up, V(0), 1), 1, where(up, V(0), kLeastLowerGap));
    V t = fma(p.shift, p.scale, where(up, p.high, p.low));
    V lever = where(up, t * (1 + growth.factor), t / (1 + growth.factor));
    V distance = where(up, t, lever) * growth.factor, quarter = (p.high - p.low) * 0.25f;
    auto held = ~up & (distance > quarter);
    return {where(held, quarter, distance), lever, where(held, V(0), growth.rate)};
  }
};

// Yeo-Johnson, less its value at an anchor x0 and divided by t0^power, with t0 = 1 + |x0|. That
// keeps large and narrow columns within the format. The anchor's side of 0 is "home"; the shift has
// that side's sign. At home the curve is Box-Cox of |d| / scale, as above. Without an anchor, scale
// and shift are 1 and offset is 0, and the other side is so too.
struct YeoJohnsonCurve {
  template <class V>
  MYOPS_INLINE static typename V::Mask is_anchored(LayerPoint<V> p) {
    return (p.scale != 1) | (p.offset != 0);
  }

  template <class V>
  MYOPS_INLINE static typename V::Mask is_away(LayerPoint<V> p, V d) {
    return negate_if(p.shift < 0, d + p.offset) < 0;
  }

  template <class V>
  MYOPS_INLINE static typename V::Mask is_negative(LayerPoint<V> p, V d) {
    return (p.shift < 0) != is_away(p, d);
  }

  // For a lane that is at home or has no anchor.
  template <class V>
  MYOPS_INLINE static BoxCoxPoint<V, true> simple_point(LayerPoint<V> p, V d) {
    auto negative = is_negative(p, d);
    V s = max(p.floor, negate_if(negative, d / p.scale));
    return side_of_zero(negative, s, p.lambda, abs(p.shift));
  }

  template <class V>
  MYOPS_INLINE static V unless_far_side(LayerPoint<V> p, V d, V norm) {
    return where(is_anchored(p) & is_away(p, d), V(FormatOf<V>::kInf), norm);
  }

  template <class V>
  MYOPS_INLINE static FastResults<V, 1> fast_value(LayerPoint<V> p, V d, FastLog<V> base) {
    auto [f, norm] = BoxCox::fast(simple_point(p, d), base);
    return {{negate_if(is_negative(p, d), f[0])}, unless_far_side(p, d, norm)};
  }

  template <class V>
  MYOPS_INLINE static FastResults<V, 2> fast_slopes(LayerPoint<V> p, V d, FastLog<V> base) {
    auto [slopes, norm] = BoxCoxPartials::fast(simple_point(p, d), base);
    return {slopes, unless_far_side(p, d, norm)};
  }

  template <class V>
  MYOPS_INLINE static FastResults<V, 1> fast_inverse(LayerPoint<V> p, V f) {
    auto anchored = is_anchored(p);
    auto negative = (anchored & (p.shift < 0)) | (~anchored & (f < 0));
    auto [s, norm] =
        InvBoxCox::fast(side_of_zero(negative, negate_if(negative, f), p.lambda, abs(p.shift)));
    V d = negate_if(negative, s[0]) * p.scale;
    return {{d}, where(s[0] > p.floor, unless_far_side(p, d, norm), FormatOf<V>::kInf)};
  }

  // With home taken as positive, the far side is f = at_zero - factor * box_cox(|x|, 2 - power, 1).
  template <class V>
  struct FarSide {
    BoxCoxPoint<V, true> anchor;  // x0, with -power for its lambda
    V log_t0, at_zero, factor;

    [[gnu::noinline]] explicit FarSide(LayerPoint<V> p) {
      anchor =
          side_of_zero(p.shift < 0, where(p.offset == 0, p.scale - 1, abs(p.offset)), p.lambda);
      anchor.lambda = -anchor.lambda;
      anchor.lambda_lo = -anchor.lambda_lo;
      auto u = log_of_base(anchor);
      log_t0 = u.hi;
      at_zero = -BoxCox::general(anchor)[0];
      factor = Exp(exponent_of(anchor, u)).value();
    }
  };

  template <class V>
  MYOPS_INLINE static BoxCoxPoint<V, true> point(LayerPoint<V> p, V d) {
    auto away = is_away(p, d);
    auto point = simple_point(p, d);
    point.self = where(away, abs(d + p.offset), point.self);
    point.shift = where(away, V(1), point.shift);
    return point;
  }

  template <class V>
  [[gnu::noinline]] static V value(LayerPoint<V> p, V d) {
    V f = BoxCox::general(point(p, d))[0];
    if (auto away = is_away(p, d); any(away)) {
      FarSide<V> far(p);
      f = where(away, far.at_zero - far.factor * f, f);
    }
    return negate_if(p.shift < 0, f);
  }

  template <class V>
  [[gnu::noinline]] static std::array<V, 2> slopes(LayerPoint<V> p, V d) {
    auto [by_s, by_lambda] = BoxCoxPartials::general(point(p, d));
    V by_d = by_s / p.scale;
    if (auto away = is_anchored(p) & is_away(p, d); any(away)) {
      FarSide<V> far(p);
      V scaled = far.factor * fma(far.log_t0, BoxCox::general(point(p, d))[0], by_lambda);
      by_lambda = where(away, BoxCoxPartials::general(far.anchor)[1] + scaled, by_lambda);
      by_d = where(away, far.factor * by_s, by_d);
    }
    return {by_d, by_lambda};
  }

  template <class V>
  [[gnu::noinline]] static V inverse(LayerPoint<V> p, V f) {
    FarSide<V> far(p);
    V g = negate_if(p.shift < 0, f);
    auto away = g < far.at_zero;
    auto negative = (p.shift < 0) != away;
    V s = InvBoxCox::general(side_of_zero(negative, where(away, (far.at_zero - g) / far.factor, g),
                                          p.lambda, where(away, V(1), abs(p.shift))))[0];
    return where(away, negate_if(negative, s) - p.offset,
                 negate_if(negative, max(p.floor, s)) * p.scale);
  }

  template <class V>
  MYOPS_INLINE static typename V::Mask is_at_floor(LayerPoint<V>, V) {
    return 0;
  }

  // Upwards, lambdas from 0 to 1 need no knot, and downwards their mirror images do not.
  template <class V>
  MYOPS_INLINE static Reach<V> reach(LayerPoint<V> p, typename V::Mask up) {
    Growth<V> growth(p.lambda, where(up, V(0), 1), where(up, V(1), 2), 0);
    V end = where(up, p.high + p.offset, -(p.low + p.offset));  // negative if 0 lies ahead
    V size = abs(end), t = 1 + size, factor = growth.factor;
    V towards_zero = where(factor > size, size + (factor - size) / t, t * (factor / (1 + factor)));
    V distance = where(end < 0, towards_zero, t * factor);
    return {distance, 1 + abs(end + distance), growth.rate};
  }
};

}  // namespace myops
