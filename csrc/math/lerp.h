// Linear interpolation, for any input. Stepping from the nearer end makes the result exact at
// weights 0 and 1.
#pragma once

#include "inline.h"

namespace myops {

struct Lerp {
  template <class V>
  MYOPS_INLINE V operator()(V self, V end, V weight) const {
    V span = end - self;
    auto near_self = abs(weight) < 0.5f;
    V step = where(near_self, weight, weight - 1), base = where(near_self, self, end);
    V result = fma(step, span, base);
    if (may_be_not_finite(span)) [[unlikely]] {
      // The weighted sum takes no difference. A step of 0 leaves the far end out of it.
      V sum = where(step == 0, base, fma(weight, end, (1 - weight) * self));
      return where(span - span == 0, result, sum);
    }
    return result;
  }
};

// Lanes alternate between real and imaginary parts.
template <class V>
MYOPS_INLINE V complex_lerp(V self, V end, V weight) {
  auto real = [](int lane) { return lane & ~1; };
  auto imag = [](int lane) { return lane | 1; };
  auto other = [](int lane) { return lane ^ 1; };
  V sign = V::by_lane([](int lane) { return lane & 1 ? 1 : -1; });  // i (a + ib) = -b + ia

  V a = weight.shuffle(real), b = weight.shuffle(imag), span = end - self;
  auto near_self = a * a + b * b < 0.25f;
  V base = fma(b * sign, span.shuffle(other), where(near_self, self, end));
  return fma(where(near_self, a, a - 1), span, base);
}

}  // namespace myops
