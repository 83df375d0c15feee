// The Box-Cox transform and its derivative by lambda, for any input.
#pragma once

#include "vec_math.h"

namespace myops {

// Whether x + shift < eps, the sum taken exactly.
template <class V>
MYOPS_INLINE typename V::Mask is_clamped(V x, V shift, typename V::Scalar eps) {
  auto t = positive_sum(x, shift);
  return (t.hi < eps) | (t.lo < eps - t.hi);
}

// log max(x + shift, eps), the sum taken exactly.
template <class V>
MYOPS_INLINE Split<V> shifted_log(V x, V shift, typename V::Scalar eps) {
  auto clamped = is_clamped(x, shift, eps);
  auto t = positive_sum(x, shift);
  V exponent = 0;
  if (auto overflow = t.hi == FormatOf<V>::kInf; any(overflow)) [[unlikely]] {
    V scale = where(overflow, V(0.5f), 1);
    t = positive_sum(x * scale, shift * scale);
    exponent = where(overflow, V(1), 0);
  }
  return log<V>({where(clamped, V(eps), t.hi), where(clamped, V(0), t.lo)}, exponent);
}

// The exponent of t^power, where u = log t. A power of 0 gives 0 even when u is infinite.
template <class V>
MYOPS_INLINE Split<V> exponent_of(V power, Split<V> u) {
  if constexpr (!isa::kHasFma) {
    // Only a tiny u makes a huge power matter, and half of that u could be flushed to zero.
    using F = FormatOf<V>;
    V scale = where(abs(power) > F::pow2(F::kBias / 2), V(F::pow2(F::digits)), 1);
    power = power / scale;
    u = {u.hi * scale, u.lo * scale};
  }
  auto z = multiply(power, u);
  auto zero = power == 0;
  return {where(zero, V(0), z.hi), where(zero, V(0), z.lo)};
}

// (e^z - 1) / lambda, where z = lambda * u.
template <class V>
MYOPS_INLINE V transform(const Exp<V>& e, V lambda, Split<V> u) {
  // u (e^z - 1) / z needs no division, so it holds down to lambda 0.
  V near = where(e.r == 0, u.hi, u.hi + fma(u.hi, e.r * e.tail, u.lo));
  V scale = e.safe_scale();
  return where(e.small, near, e.restore(fma(scale, e.fraction(), scale - 1) / lambda));
}

// Its derivative by lambda: u^2 (z e^z - e^z + 1) / z^2.
template <class V>
MYOPS_INLINE V transform_by_lambda(const Exp<V>& e, V lambda, Split<V> u) {
  V near = u.hi * u.hi * fma(e.r - 1, e.tail, 1);
  V scale = e.safe_scale(), inverse = 1 / lambda;
  V far = fma(fma(scale, e.fraction(), scale), e.z - 1, 1) * inverse;
  return where(e.small, near, far * e.restore(inverse));
}

}  // namespace myops
