// The binary formats, and exact operations on their exponents.
//
// Every formula in this folder is a template over a vector type V, whose lanes are float or double.
// It uses V's arithmetic and bit operations, and `where`, `fma`, `min`, `max`, `abs`, `clamp` and
// `any`. docs/numerics.md has the derivations.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "inline.h"

namespace myops {

template <class T>
struct Format : std::numeric_limits<T> {
  using Unsigned = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  static constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
  static constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr T kInf = std::numeric_limits<T>::infinity();
  // Within 2^±kSafe, a float32's rounding error (24 binades down) is still a normal number, and a
  // few more factors do not overflow.
  static constexpr int kSafe = kBias - 27;

  static constexpr Unsigned bits(T value) { return std::bit_cast<Unsigned>(value); }
  static constexpr T pow2(int n) { return std::bit_cast<T>(Unsigned(n + kBias) << kMantissa); }

  // 1.5 * 2^kMantissa. Its ULP is 1, so adding it rounds to an integer, found in the low bits.
  static constexpr T kShifter = 3 * pow2(kMantissa - 1);
};

template <class V>
using FormatOf = Format<typename V::Scalar>;

// x, with its sign reversed in the lanes of the mask.
template <class V>
MYOPS_INLINE V negate_if(typename V::Mask mask, V x) {
  return where(mask, -x, x);
}

// For a magnitude whose own sign bit is clear.
template <class V>
MYOPS_INLINE V with_sign_of(V x, V magnitude) {
  return V::from_bits(magnitude.bits() | (x.bits() & FormatOf<V>::bits(-0.0f)));
}

// By Horner's rule, from coefficients that start at the lowest order.
template <class V, class T, int Terms>
MYOPS_INLINE V polynomial(V x, const T (&c)[Terms]) {
  V sum = c[Terms - 1];
#pragma GCC unroll 16
  for (int k = Terms - 2; k >= 0; --k) {
    sum = fma(sum, x, c[k]);
  }
  return sum;
}

// For |x| < 2^(kMantissa - 1).
template <class V>
MYOPS_INLINE V round_to_integer(V x) {
  return (x + FormatOf<V>::kShifter) - FormatOf<V>::kShifter;
}

// 2^n for an integer n in the normal range.
template <class V>
MYOPS_INLINE V pow2(V n) {
  using F = FormatOf<V>;
  return V::from_bits((n + (F::pow2(F::kMantissa) + F::kBias)).bits() << F::kMantissa);
}

// x * 2^n for any integer n, which saturates at twice the normal range.
template <class V>
MYOPS_INLINE V ldexp(V x, V n) {
  constexpr int limit = 2 * (FormatOf<V>::kBias - 1);
  n = clamp(n, -limit, limit);
  V half = round_to_integer(n * 0.5f);
  return x * pow2(half) * pow2(n - half);
}

template <class V>
struct Binade {
  V k;      // an integer
  V scale;  // 2^-k
};

// The k that puts t * 2^-k in [low, 2 * low). Both t and 1 / t must be normal.
template <class V>
MYOPS_INLINE Binade<V> binade(V t, typename V::Scalar low) {
  using F = FormatOf<V>;
  constexpr auto shifter = F::pow2(F::kMantissa);
  auto biased = (t.bits() + (F::bits(1) - F::bits(low))) >> F::kMantissa;
  return {V::from_bits(biased | F::bits(shifter)) - (shifter + F::kBias),
          V::from_bits(2 * F::bits(1) - (biased << F::kMantissa))};
}

}  // namespace myops
