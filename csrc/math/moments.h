// The terms whose means give one Newton step on the likelihood of lambda. For float64.
#pragma once

#include "box_cox.h"

namespace myops {

constexpr int kMoments = 8;

// Both transforms are y = (e^(lambda c) - 1) / lambda, up to a factor and a constant that the
// likelihood does not see. Here c = sign log(self + shift) - center.
template <class V>
struct MomentsPoint {
  V self, shift, sign, center, lambda;
};

template <class V>
MYOPS_INLINE MomentsPoint<V> box_cox_moments_point(V x, V lambda, V shift, V center) {
  return {x, shift, 1, center, lambda};
}

// A column with both signs needs a center of 0. In any other, 0 belongs to the center's side.
template <class V>
MYOPS_INLINE MomentsPoint<V> yeo_johnson_moments_point(V x, V lambda, V center) {
  auto negative = (x < 0) | (center < 0);
  return {abs(x), 1, where(negative, V(-1), 1), center, where(negative, lambda - 2, lambda)};
}

// Gives 1, c, y, and y1 and y2, which are y's derivatives by lambda. All are 0 for an element whose
// logarithm is not finite.
struct Moments {
  // y2 only sizes the step, so six terms of the sum of z^k / (k! (k + 3)) will do for |z| < log 2.
  template <class V>
  MYOPS_INLINE static V curvature_near(V c, V z) {
    constexpr double kSeries[] = {1. / 3, 1. / 4, 1. / 10, 1. / 36, 1. / 168, 1. / 960};
    return c * c * c * polynomial(z, kSeries);
  }

  template <class V>
  MYOPS_INLINE static FastResults<V, 5> fast(MomentsPoint<V> p) {
    constexpr double ln2 = std::numbers::ln2, log2e = std::numbers::log2e;
    auto t = positive_two_sum(p.self, p.shift);
    auto present = t.hi > 0;
    Log2Reduction reduced(where(present, t.hi, 1));
    auto log = reduced.log2({reduced.r, kNothing}, t.lo);
    // In base 2. The center's low part keeps the digits of a narrow column.
    auto center = two_product(p.center, V(log2e));
    V center_lo = fma(p.center, Coefficients<double>::kLog2eLo, center.lo);
    V c2 = where(present, fma(p.sign, log.hi, -center.hi) + fma(p.sign, log.lo, -center_lo), 0);

    V z2 = p.lambda * c2, c = c2 * ln2, z = z2 * ln2, inverse = 1 / p.lambda;
    auto large = abs(z2) > FastPower<V>::kLarge;
    Rounded n(where(large, z2, 0));
    Exp2 e(n, z2 - n.value);
    V y = where(large, e.minus(1) * inverse, c2 * e.slope), power_c = e.minus(0) * c;
    V y1 = where(large, (power_c - y) * inverse, c2 * c2 * fma(z - 1, e.tail, ln2 * ln2));
    V y2 = where(large, fma(power_c, c, -2 * y1) * inverse, curvature_near(c, z));
    return {{where(present, V(1), 0), c, y, y1, y2}, squared_norm(z2, reduced.whole)};
  }

  template <class V>
  [[gnu::noinline]] static std::array<V, 5> general(MomentsPoint<V> p) {
    auto t = positive_two_sum(p.self, p.shift);
    auto present = (t.hi > 0) & (t.hi < FormatOf<V>::kInf);
    auto u = log<V>({where(present, t.hi, 1), t.lo});
    V c = where(present, (p.sign * u.hi - p.center) + p.sign * u.lo, 0);
    Exp<V> e({p.lambda * c, 0});
    V y = box_cox_of_log(e, p.lambda, {c, 0}), y1 = box_cox_by_lambda(e, p.lambda, {c, 0});
    V y2 =
        where(e.small, curvature_near(c, e.r), (c * c * fma(p.lambda, y, 1) - 2 * y1) / p.lambda);
    return {where(present, V(1), 0), c, y, y1, y2};
  }

  // Those five, y^2, y y1 and y y2 + y1^2.
  template <class V>
  MYOPS_INLINE static std::array<V, kMoments> terms(std::array<V, 5> values) {
    auto [one, c, y, y1, y2] = values;
    return {one, c, y, y1, y2, y * y, y * y1, fma(y, y2, y1 * y1)};
  }
};

}  // namespace myops
