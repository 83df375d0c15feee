// The terms that a fit sums over each column, in float64, to take one Newton step on the likelihood
// of lambda. csrc/power/fit/probe.h says what the arguments and the sums mean.
#pragma once

#include "math/quick_box_cox.h"

namespace myops {

// The transform is y = (e^(power c) - 1) / power, with c = sign * log(self + shift).
template <class V>
struct MomentsPoint {
  V self, shift, sign, power;
};

// Computes 1, c, y, y1 and y2 for each element. The last two are the derivatives of y by the power:
//
//   y1 = (c e^z - y) / power,   y2 = (c^2 e^z - 2 y1) / power,   where z = power c.
//
// All five are 0 for an element whose logarithm is not finite, so the first counts the others.
// Range: any element, and a power of at least kLeastQuickLambda in size.
// Error: the tests hold the sums to 1e-12 relative, and those that contain y2 to 1e-4.
struct Moments {
  static constexpr int kSums = 8;

  // Returns y2 for |z| < log 2, by the series c^3 sum(z^k / (k! (k + 3))). Six terms are enough,
  // because y2 affects only the length of a Newton step, and not the lambda to which the steps
  // lead.
  template <class V>
  MYOPS_INLINE static V curvature_near(V c, V z) {
    constexpr double kSeries[] = {1. / 3, 1. / 4, 1. / 10, 1. / 36, 1. / 168, 1. / 960};
    return c * c * c * polynomial(z, kSeries);
  }

  // The first half of the fast path takes the logarithm.
  template <class V>
  struct Begun {
    V one;  // 1, or 0 for an element that has no logarithm
    V c2;   // c in base 2

    MYOPS_INLINE static Begun at(MomentsPoint<V> p) {
      auto t = fast_two_sum(p.shift, p.self);
      auto log = QuickLog<V>::of(t);
      auto counts = t.hi > 0;
      return {where(counts, V(1), 0), where(counts, p.sign * log.value(), 0)};
    }
  };

  template <class V>
  MYOPS_INLINE static FastResults<V, 5> fast(MomentsPoint<V> p, Begun<V> begun) {
    constexpr double ln2 = std::numbers::ln2;
    auto [one, c2] = begun;
    V z2 = p.power * c2, c = c2 * ln2, z = z2 * ln2, inverse = 1 / p.power;
    Rounded n(z2);
    Exp2<V> e = quick_exp2(n, z2 - n.value);
    auto near = n.value == 0;  // where the closed forms of the derivatives would cancel
    V y = e.minus(1) * inverse, power_c = e.minus(0) * c;
    V y1 = where(near, c2 * c2 * fma(z - 1, e.tail, ln2 * ln2), (power_c - y) * inverse);
    V y2 = where(near, curvature_near(c, z), fma(power_c, c, -2 * y1) * inverse);
    return {{one, c, y, y1, y2}, squared_norm(z2, c2)};
  }

  template <class V>
  [[gnu::noinline]] static std::array<V, 5> general(MomentsPoint<V> p) {
    auto t = positive_two_sum(p.self, p.shift);
    auto counts = (t.hi > 0) & (t.hi < FormatOf<V>::kInf);
    V c = where(counts, p.sign * log<V>({where(counts, t.hi, 1), t.lo}).hi, 0);
    Exp<V> e({p.power * c, 0});
    V y = box_cox_of_log(e, p.power, {c, 0}), y1 = box_cox_by_lambda(e, p.power, {c, 0});
    V y2 = where(e.small, curvature_near(c, e.r), (c * c * fma(p.power, y, 1) - 2 * y1) / p.power);
    return {where(counts, V(1), 0), c, y, y1, y2};
  }

  // Appends y^2, y y1 and y y2 + y1^2 to those five, which gives the order of fit::Means.
  template <class V>
  MYOPS_INLINE static std::array<V, kSums> terms(std::array<V, 5> values) {
    auto [one, c, y, y1, y2] = values;
    return {one, c, y, y1, y2, y * y, y * y1, fma(y, y2, y1 * y1)};
  }
};

}  // namespace myops
