// The constants of float32 and float64, and exact operations on their exponents.
//
// Every formula in this folder is a template over a vector type V, whose lanes are float or double.
// It uses V's arithmetic and bit operations, and `where`, `fma`, `min`, `max`, `abs`, `clamp` and
// `any`. docs/numerics.md has the derivations. A binade is the range from a number to its double.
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
  // A number between 2^-kSafe and 2^kSafe is far from underflow and overflow. A float32's rounding
  // error, which is 2^24 times smaller, is then still normal, and a few more factors do not
  // overflow.
  static constexpr int kSafe = kBias - 27;

  static constexpr Unsigned bits(T value) { return std::bit_cast<Unsigned>(value); }
  static constexpr T pow2(int n) { return std::bit_cast<T>(Unsigned(n + kBias) << kMantissa); }

  // This is 1.5 * 2^kMantissa, whose ULP is 1. Adding it to x therefore rounds x to an integer, and
  // leaves that integer in the low bits of the sum.
  static constexpr T kShifter = 3 * pow2(kMantissa - 1);
};

template <class V>
using FormatOf = Format<typename V::Scalar>;

// x, with its sign reversed in the lanes of the mask.
template <class V>
MYOPS_INLINE V negate_if(typename V::Mask mask, V x) {
  return where(mask, -x, x);
}

// Gives `magnitude`, whose own sign bit must be clear, the sign of x.
template <class V>
MYOPS_INLINE V with_sign_of(V x, V magnitude) {
  return V::from_bits(magnitude.bits() | (x.bits() & FormatOf<V>::bits(-0.0f)));
}

// Evaluates c[0] + c[1] x + c[2] x^2 + ... by Horner's rule.
template <class V, class T, int Terms>
MYOPS_INLINE V polynomial(V x, const T (&c)[Terms]) {
  V sum = c[Terms - 1];
#pragma GCC unroll 16
  for (int k = Terms - 2; k >= 0; --k) {
    sum = fma(sum, x, c[k]);
  }
  return sum;
}

// Rounds to the nearest integer. It needs |x| < 2^(kMantissa - 1).
template <class V>
MYOPS_INLINE V round_to_integer(V x) {
  return (x + FormatOf<V>::kShifter) - FormatOf<V>::kShifter;
}

// Returns 2^n for an integer n in the range of normal exponents. The addition leaves n + kBias in
// the low bits, and the shift moves that into the exponent field.
template <class V>
MYOPS_INLINE V pow2(V n) {
  using F = FormatOf<V>;
  return V::from_bits((n + (F::pow2(F::kMantissa) + F::kBias)).bits() << F::kMantissa);
}

// Returns x * 2^n for any integer n. The factor is applied in two halves, since 2^n itself may not
// fit, and n is clamped to twice the range of normal exponents.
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

// Finds the k that puts t * 2^-k in [low, 2 * low). Both t and 1 / t must be normal.
template <class V>
MYOPS_INLINE Binade<V> binade(V t, typename V::Scalar low) {
  using F = FormatOf<V>;
  constexpr auto shifter = F::pow2(F::kMantissa);
  auto biased = (t.bits() + (F::bits(1) - F::bits(low))) >> F::kMantissa;
  return {V::from_bits(biased | F::bits(shifter)) - (shifter + F::kBias),
          V::from_bits(2 * F::bits(1) - (biased << F::kMantissa))};
}

}  // namespace myops
