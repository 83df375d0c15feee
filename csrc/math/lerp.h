// Linear interpolation, self + weight * (end - self), for any input.
//
// Where |weight| >= 1/2, it is computed as end + (weight - 1) * (end - self). Stepping from the
// nearer end makes the result exact at weights 0 and 1.
#pragma once

#include "inline.h"

namespace myops {

template <class V>
MYOPS_INLINE V real_lerp(V self, V end, V weight) {
  V span = end - self;
  auto near_self = abs(weight) < 0.5f;
  V step = where(near_self, weight, weight - 1), base = where(near_self, self, end);
  V result = fma(step, span, base);
  if (may_be_not_finite(span)) [[unlikely]] {
    // Either the difference overflowed, or an end is not finite. (1 - weight) * self + weight * end
    // needs no difference. A step of 0 gives the near end itself, whatever the far end holds.
    V sum = where(step == 0, base, fma(weight, end, (1 - weight) * self));
    auto is_span_finite = span - span == 0;
    return where(is_span_finite, result, sum);
  }
  return result;
}

// Lanes alternate between real and imaginary parts. With weight = a + ib, the step is the sum of
// a * span and ib * span, and multiplying by i swaps the two parts and negates the new real one.
template <class V>
MYOPS_INLINE V complex_lerp(V self, V end, V weight) {
  auto real = [](int lane) { return lane & ~1; };
  auto imag = [](int lane) { return lane | 1; };
  auto other = [](int lane) { return lane ^ 1; };
  V sign = V::by_lane([](int lane) { return lane & 1 ? 1 : -1; });

  V a = weight.shuffle(real), b = weight.shuffle(imag), span = end - self;
  auto near_self = a * a + b * b < 0.25f;
  V base = fma(b * sign, span.shuffle(other), where(near_self, self, end));
  return fma(where(near_self, a, a - 1), span, base);
}

}  // namespace myops
