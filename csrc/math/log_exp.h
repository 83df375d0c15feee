// The natural logarithm and exponential of the general paths, which take any argument.
//
// The logarithm comes in two parts, with about eight more bits than one float holds. It needs them
// because t^lambda = e^z multiplies its relative error by z = lambda log t, which reaches 88 in
// float32 and 710 in float64.
#pragma once

#include <numbers>

#include "coefficients.h"
#include "error_free.h"

namespace myops {

// Returns log((t.hi + t.lo + extra) * 2^exponent) for any t. If t is 0, negative or not finite, the
// high part is what std::log gives. `extra` is a third part, for a t so near 1 that t.lo holds the
// leading digits of the result.
template <class V>
MYOPS_INLINE Split<V> log(Split<V> t, V exponent = 0, V extra = kNothing) {
  using T = typename V::Scalar;
  using F = Format<T>;
  using C = Coefficients<T>;

  V given = t.hi;
  auto tiny = (given < F::pow2(-F::kSafe));
  auto huge = (given > F::pow2(F::kSafe));
  const bool rare = any(tiny | huge);
  if (rare) [[unlikely]] {
    constexpr T kRescue = 64;  // A factor of 2^64 makes any subnormal of either dtype normal.
    V n = where(tiny, V(kRescue), where(huge, V(-kRescue), 0));
    t = {t.hi * pow2(n), t.lo * pow2(n)};
    extra = extra * pow2(n);
    exponent = exponent - n;
  }

  // t = 2^k (1 + f), and log(1 + f) = 2 atanh(w / 2) with w = f / (1 + f / 2).
  auto [binary, scale] = binade(t.hi, std::numbers::sqrt2_v<T> / 2);
  V k = binary + exponent;
  auto f = fast_two_sum(fma(t.hi, scale, -1), t.lo * scale);
  V f_lo = fma(extra, scale, f.lo);
  auto d = fast_two_sum(V(1), f.hi * 0.5f);
  V inverse = 1 / d.hi;
  V w = f.hi * inverse;
  V w_lo = fma(-w, fma(f_lo, 0.5f, d.lo), f_lo - product_error<Factor::Moderate>(w, d.hi, f.hi)) *
           inverse;

  // 2 atanh(w / 2) = w + w^3 c. The second term is up to 1% of the sum, so it too is split.
  auto square = two_product<Factor::Moderate>(w, w);
  auto cube = multiply<Factor::Moderate>(w, square);
  auto c = fast_two_sum(V(C::kTwelfthHi),
                        fma(square.hi, polynomial(square.hi, C::kLogTail), C::kTwelfthLo));
  auto term = multiply<Factor::Moderate>(c.hi, cube);
  // The low part w_lo is multiplied by the derivative of 2 atanh(w / 2), 1 / (1 - w^2 / 4).
  V slope = fma(square.hi, fma(square.hi, T(1) / 16, T(1) / 4), 1);
  V lo = fma(k, C::kLn2Lo, fma(w_lo, slope, fma(cube.hi, c.lo, term.lo)));

  auto fraction = fast_two_sum(w, term.hi);
  auto whole = fast_two_sum(k * C::kLn2Hi, fraction.hi);
  auto result = fast_two_sum(whole.hi, whole.lo + (fraction.lo + lo));
  if (rare) [[unlikely]] {
    auto ordinary = (given > 0) & (given < F::kInf);
    V special = where(given == 0, V(-F::kInf), where(given > 0, given, F::quiet_NaN()));
    result = {where(ordinary, result.hi, special), where(ordinary, result.lo, 0)};
  }
  return result;
}

// The exponential e^z = 2^n (1 + r + r^2 tail) for any z, by Cody and Waite's reduction z = n log 2
// + r. It is kept in pieces, so that a caller can subtract 1 without cancellation, and divide
// before the factor 2^n overflows.
template <class V>
struct Exp {
  using F = FormatOf<V>;
  using C = Coefficients<typename V::Scalar>;

  // z is clamped to this size. That changes no result, since beyond 2 kBias log 2, e^z overflows
  // even when it is divided by the greatest float. Up to this size, n * kLn2Hi is exact.
  static constexpr float kSaturation = 2 * F::kBias * 0.9f;

  V z;                     // clamped to ±kSaturation
  typename V::Mask small;  // |z| < log 2. There n is 0, so e^z - 1 does not cancel.
  V n, r, tail;

  MYOPS_INLINE explicit Exp(Split<V> argument) {
    z = clamp(argument.hi, -kSaturation, kSaturation);
    small = abs(z) < C::kLn2Hi;
    n = where(small, V(0), round_to_integer(z * std::numbers::log2e_v<typename V::Scalar>));
    r = fma(n, -C::kLn2Hi, z) + fma(n, -C::kLn2Lo, where(z == argument.hi, argument.lo, 0));
    tail = polynomial(r, C::kExpTail);
  }

  // Returns e^r - 1.
  MYOPS_INLINE V fraction() const { return fma(r * r, tail, r); }

  MYOPS_INLINE V value() const { return ldexp(1 + fraction(), n); }

  // Returns 2^n, with n clamped to ±kSafe.
  MYOPS_INLINE V safe_scale() const { return pow2(clamp(n, -F::kSafe, F::kSafe)); }

  // Multiplies x by 2^(n - kSafe) where n > kSafe, which is the factor that safe_scale() left out.
  MYOPS_INLINE V restore(V x) const {
    if (any(n > F::kSafe)) [[unlikely]] {
      return ldexp(x, max(V(0), n - F::kSafe));
    }
    return x;
  }
};

}  // namespace myops
