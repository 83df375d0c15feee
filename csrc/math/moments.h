// The terms whose means give one Newton step on the Box-Cox likelihood.
#pragma once

#include "box_cox.h"

namespace myops {

constexpr int kMoments = 8;

// With c = log(x + shift) - center, y is the transform of e^c, and y1 and y2 are its derivatives
// by lambda. The terms are 1, c, y, y1, y2, y^2, y y1 and y y2 + y1^2, and all are 0 for an element
// whose logarithm is not finite. For float64.
template <class V>
MYOPS_INLINE std::array<V, kMoments> moments(V x, V lambda, V shift, V center) {
  auto t = positive_two_sum(x, shift);
  auto present = (t.hi > 0) & (t.hi < FormatOf<V>::kInf);
  auto u = log<V>({where(present, t.hi, 1), t.lo});
  V c = where(present, (u.hi - center) + u.lo, 0);
  Exp<V> e({lambda * c, 0});
  V y = box_cox_of_log(e, lambda, {c, 0}), y1 = box_cox_by_lambda(e, lambda, {c, 0});
  // y2 only sizes the step, so six terms of the sum of z^k / (k! (k + 3)) will do.
  constexpr double kSeries[] = {1. / 3, 1. / 4, 1. / 10, 1. / 36, 1. / 168, 1. / 960};
  V y2 = where(e.small, c * c * c * polynomial(e.r, kSeries),
               (c * c * fma(lambda, y, 1) - 2 * y1) / lambda);
  return {where(present, V(1), 0), c, y, y1, y2, y * y, y * y1, fma(y, y2, y1 * y1)};
}

}  // namespace myops
