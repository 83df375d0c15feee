// Logarithm and exponential with about eight guard bits. A power multiplies the logarithm's
// relative error by up to 88 in float32 and 710 in float64, so one float cannot carry it.
#pragma once

#include <numbers>

#include "coefficients.h"
#include "vec.h"

namespace myops {

template <class T>
struct Format : std::numeric_limits<T> {
  using Unsigned = typename Vec<T, 1>::Unsigned;
  static constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
  static constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr T kInf = std::numeric_limits<T>::infinity();
  // 2^±kSafe leaves room for a few more factors before overflow or underflow.
  static constexpr int kSafe = kBias - 27;

  static constexpr Unsigned bits(T value) { return std::bit_cast<Unsigned>(value); }
  static constexpr T pow2(int n) { return std::bit_cast<T>(Unsigned(n + kBias) << kMantissa); }
};

template <class V>
using FormatOf = Format<typename V::Scalar>;

template <class V, class T, int Terms>
MYOPS_INLINE V polynomial(V x, const T (&c)[Terms]) {
  V sum = c[Terms - 1];
#pragma GCC unroll 16
  for (int k = Terms - 2; k >= 0; --k) {
    sum = fma(sum, x, c[k]);
  }
  return sum;
}

// The unevaluated sum hi + lo.
template <class V>
struct Split {
  V hi, lo;
};

// Exact if |a| >= |b| or a is 0.
template <class V>
MYOPS_INLINE Split<V> ordered_sum(V a, V b) {
  V sum = a + b;
  return {sum, b - (sum - a)};
}

// Exact if a + b >= 0, since the greater term is then also the greater in magnitude.
template <class V>
MYOPS_INLINE Split<V> positive_sum(V a, V b) {
  V sum = a + b;
  return {sum, min(a, b) - (sum - max(a, b))};
}

template <class V>
MYOPS_INLINE Split<V> exact_sum(V a, V b) {
  V sum = a + b;
  V from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

// a * b - product, exactly, where product is within a few ULP of a * b.
template <class V>
MYOPS_INLINE V product_error(V a, V b, V product) {
  if constexpr (isa::kHasFma) {
    return fma(a, b, -product);
  } else {
    // Dekker's product. The halves are cut from the bits, since scaling could overflow.
    using F = FormatOf<V>;
    constexpr auto unit = typename V::Unsigned(1) << (F::digits + 1) / 2;
    constexpr auto top = std::bit_cast<typename V::Scalar>(F::bits(F::max()) & -unit);
    V a1 = clamp(V::from_bits((a.bits() + unit / 2) & -unit), -top, top);
    V b1 = clamp(V::from_bits((b.bits() + unit / 2) & -unit), -top, top);
    V a2 = a - a1, b2 = b - b1;
    return a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2;
  }
}

template <class V>
MYOPS_INLINE Split<V> multiply(V a, V b) {
  V product = a * b;
  return {product, product_error(a, b, product)};
}

template <class V>
MYOPS_INLINE Split<V> multiply(V a, Split<V> b) {
  auto product = multiply(a, b.hi);
  return {product.hi, fma(a, b.lo, product.lo)};
}

template <class V>
MYOPS_INLINE V round_to_integer(V x) {
  constexpr auto shifter = 3 * FormatOf<V>::pow2(FormatOf<V>::kMantissa - 1);
  return (x + shifter) - shifter;
}

// 2^n for an integer n in the normal range.
template <class V>
MYOPS_INLINE V pow2(V n) {
  using F = FormatOf<V>;
  return V::from_bits((n + (F::pow2(F::kMantissa) + F::kBias)).bits() << F::kMantissa);
}

// x * 2^n for an integer n, which saturates at twice the normal range.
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

// log((t.hi + t.lo + extra) * 2^exponent), with log's special values in the high part.
// `extra` is a third part, for a t so near 1 that t.lo holds the leading digits of the result.
template <class V>
MYOPS_INLINE Split<V> log(Split<V> t, V exponent, V extra = -0.0f) {
  using T = typename V::Scalar;
  using F = Format<T>;
  using C = Coefficients<T>;

  V given = t.hi;
  auto tiny = given<F::pow2(-F::kSafe), huge = given> F::pow2(F::kSafe);
  const bool rare = any(tiny | huge);
  if (rare) [[unlikely]] {
    V n = where(tiny, V(64), where(huge, V(-64), 0));
    t = {t.hi * pow2(n), t.lo * pow2(n)};
    extra = extra * pow2(n);
    exponent = exponent - n;
  }

  // t = 2^k (1 + f), and log(1 + f) = 2 atanh(w / 2) with w = f / (1 + f / 2).
  auto [binary, scale] = binade(t.hi, std::numbers::sqrt2_v<T> / 2);
  V k = binary + exponent;
  auto f = ordered_sum(fma(t.hi, scale, -1), t.lo * scale);
  V f_lo = fma(extra, scale, f.lo);
  auto d = ordered_sum(V(1), f.hi * 0.5f);
  V inverse = 1 / d.hi;
  V w = f.hi * inverse;
  V w_lo = fma(-w, fma(f_lo, 0.5f, d.lo), f_lo - product_error(w, d.hi, f.hi)) * inverse;

  // 2 atanh(w / 2) = w + w^3 c. The second term is up to 1% of the sum, so it too is split.
  auto square = multiply(w, w);
  auto cube = multiply(w, square);
  auto c = ordered_sum(V(C::kTwelfthHi),
                       fma(square.hi, polynomial(square.hi, C::kLogTail), C::kTwelfthLo));
  auto term = multiply(c.hi, cube);
  V slope = fma(square.hi, fma(square.hi, 0.0625f, 0.25f), 1);
  V lo = fma(k, C::kLn2Lo, fma(w_lo, slope, fma(cube.hi, c.lo, term.lo)));

  auto fraction = ordered_sum(w, term.hi);
  auto whole = ordered_sum(k * C::kLn2Hi, fraction.hi);
  auto result = ordered_sum(whole.hi, whole.lo + (fraction.lo + lo));
  if (rare) [[unlikely]] {
    auto ordinary = (given > 0) & (given < F::kInf);
    V special = where(given == 0, V(-F::kInf), where(given > 0, given, F::quiet_NaN()));
    result = {where(ordinary, result.hi, special), where(ordinary, result.lo, 0)};
  }
  return result;
}

// e^z = 2^n (1 + r + r^2 tail), in pieces, so that a caller can subtract or divide before it
// scales and thereby neither cancel nor overflow early.
template <class V>
struct Exp {
  using F = FormatOf<V>;
  using C = Coefficients<typename V::Scalar>;

  V z;                     // saturated far beyond overflow
  typename V::Mask small;  // |z| < log 2. There n is 0, so e^z - 1 does not cancel.
  V n, r, tail;

  MYOPS_INLINE explicit Exp(Split<V> argument) {
    constexpr auto limit = 2 * F::kBias * 0.9f;
    z = clamp(argument.hi, -limit, limit);
    small = abs(z) < C::kLn2Hi;
    n = where(small, V(0), round_to_integer(z * std::numbers::log2e_v<typename V::Scalar>));
    r = fma(n, -C::kLn2Hi, z) + fma(n, -C::kLn2Lo, where(z == argument.hi, argument.lo, 0));
    tail = polynomial(r, C::kExpTail);
  }

  // e^r - 1
  MYOPS_INLINE V fraction() const { return fma(r * r, tail, r); }

  MYOPS_INLINE V value() const { return ldexp(1 + fraction(), n); }

  // 2^n, held within the safe range.
  MYOPS_INLINE V safe_scale() const { return pow2(clamp(n, -F::kSafe, F::kSafe)); }

  // Gives x the factor by which safe_scale() falls short of a huge 2^n.
  MYOPS_INLINE V restore(V x) const {
    if (any(n > F::kSafe)) [[unlikely]] {
      return ldexp(x, max(V(0), n - F::kSafe));
    }
    return x;
  }
};

}  // namespace myops
