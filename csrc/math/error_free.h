// Error-free transformations: each gives a rounded sum or product together with its rounding error.
// They are exact unless the result overflows or the error underflows.
#pragma once

#include "format.h"

namespace myops {

// The unevaluated sum hi + lo.
template <class V>
struct Split {
  V hi, lo;
};

// This stands for an absent low part. x + (-0) is x for every x, even -0, so the compiler drops the
// addition.
constexpr float kNothing = -0.0f;

// Dekker's Fast2Sum, for |a| >= |b| or a = 0.
template <class V>
MYOPS_INLINE Split<V> fast_two_sum(V a, V b) {
  V sum = a + b;
  return {sum, b - (sum - a)};
}

// Fast2Sum for a + b >= 0, where the greater term is also the greater in magnitude.
template <class V>
MYOPS_INLINE Split<V> positive_two_sum(V a, V b) {
  V sum = a + b;
  return {sum, min(a, b) - (sum - max(a, b))};
}

// Knuth's TwoSum, for any a and b.
template <class V>
MYOPS_INLINE Split<V> two_sum(V a, V b) {
  V sum = a + b;
  V from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

// Splits x into two halves of its significand, so that the product of any two halves is exact. It
// rounds the bit pattern, because Veltkamp's splitting multiplies x and so could overflow.
template <class V>
MYOPS_INLINE Split<V> halves(V x) {
  using F = FormatOf<V>;
  constexpr auto unit = typename F::Unsigned(1) << (F::digits + 1) / 2;
  constexpr auto top = std::bit_cast<typename V::Scalar>(F::bits(F::max()) & -unit);
  V high = clamp(V::from_bits((x.bits() + unit / 2) & -unit), -top, top);
  return {high, x - high};
}

// With Moderate, the caller promises that the first factor is far from overflow. That saves a check
// on processors without a fused multiply-add (FMA).
enum class Factor { Any, Moderate };

// Returns a * b - product, where `product` is within a few ULP of a * b.
template <Factor A = Factor::Any, class V>
MYOPS_INLINE V product_error(V a, V b, V product) {
  if constexpr (V::kHasFma) {
    return fma(a, b, -product);
  } else {
    using F = FormatOf<V>;
    // Beside a huge a, b can be so tiny that its low half would be flushed to zero. Then a is
    // scaled down and b up by the same power of two.
    if (auto huge = abs(a) > F::pow2(F::kBias / 2); A == Factor::Any && any(huge)) [[unlikely]] {
      V scale = where(huge & (abs(b) < 1), V(F::pow2(F::digits)), 1);
      a = a / scale;
      b = b * scale;
    }
    // Dekker's product.
    auto [a1, a2] = halves(a);
    auto [b1, b2] = halves(b);
    return a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2;
  }
}

// Returns the rounded a * b and its rounding error.
template <Factor A = Factor::Any, class V>
MYOPS_INLINE Split<V> two_product(V a, V b) {
  V product = a * b;
  return {product, product_error<A>(a, b, product)};
}

// Returns a * (b.hi + b.lo) in two parts. It is not exact, because the low part is rounded.
template <Factor A = Factor::Any, class V>
MYOPS_INLINE Split<V> multiply(V a, Split<V> b) {
  auto product = two_product<A>(a, b.hi);
  return {product.hi, fma(a, b.lo, product.lo)};
}

}  // namespace myops
