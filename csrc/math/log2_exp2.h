// Logarithm and exponential in base 2, for the fast paths. They cost half as much as those of
// log_exp.h, and need a fused multiply-add and arguments far from overflow and underflow.
#pragma once

#include <numbers>

#include "coefficients.h"
#include "error_free.h"

namespace myops {

// Tang's table-driven reduction t = (1 + r) / scale, so that log2 t = -log2(scale) + log2(1 + r).
// The scale is a power of two times a table entry, which has so few significant bits that r is
// exact. |r| is at most 0.071. Both t and 1 / t must be normal.
//
// A t that is 0, negative or not finite gives a |whole| of 120 or more.
template <class V>
struct Log2Reduction {
  using T = typename V::Scalar;
  using F = Format<T>;
  using Table = Log2Table<T, V::kTableSize>;

  V r, scale;
  V whole, whole_lo;  // -log2(scale) = whole + whole_lo log2(e)

  MYOPS_INLINE explicit Log2Reduction(V t) {
    // Measured from kStart, the exponent field of t gives the power of two, and the leading bits of
    // its mantissa pick the table entry.
    auto offset = t.bits() - F::bits(Table::kStart);
    auto index = offset >> (F::kMantissa - std::countr_zero(unsigned(V::kTableSize)));
    auto exponent = offset & -(typename F::Unsigned(1) << F::kMantissa);
    scale = V::from_bits(V::lookup(Table::kReciprocal, index).bits() - exponent);
    r = fma(t, scale, -1);
    whole_lo = V::lookup(Table::kLogLo, index);
    if constexpr (V::kConvertsIntegers) {
      whole =
          fma(V::from_signed(exponent), F::pow2(-F::kMantissa), V::lookup(Table::kLogHi, index));
    } else {
      whole = binade(t, Table::kStart).k + V::lookup(Table::kLogHi, index);
    }
  }

  // Returns log2((1 + r.hi + r.lo) / scale + t_lo), where r.hi is near this->r and |t_lo| is below
  // 2^-10 t. The result's low part is of the order of r^2, and holds all of the error.
  MYOPS_INLINE Split<V> log2(Split<V> r, V t_lo) const {
    return series(r.hi, fma(t_lo, scale, r.hi), fma(t_lo, scale, whole_lo + r.lo));
  }

 private:
  // Returns whole + (high + low) log2(e) + x P(x), where x is about high + low and x P(x) is the
  // rest of the series of log2(1 + x). The rounding error of the high part is added to the low
  // part.
  MYOPS_INLINE Split<V> series(V high, V x, V low) const {
    constexpr T log2e = std::numbers::log2e_v<T>;
    V sum = fma(high, log2e, whole);
    V linear = fma(low, log2e, fma(high, log2e, whole - sum));
    return {sum, fma(x, polynomial(x, Table::kTail), linear)};
  }
};

// The integer nearest to x, and 2 to that power, for an x in the range of normal exponents.
template <class V>
struct Rounded {
  using F = FormatOf<V>;
  static constexpr auto kBiasedShifter = F::kShifter + F::kBias;

  V value, power;

  MYOPS_INLINE explicit Rounded(V x) {
    V shifted = x + kBiasedShifter;
    value = shifted - kBiasedShifter;
    power = V::from_bits(shifted.bits() << F::kMantissa);
  }
};

// The power 2^(n + r) = 2^n (1 + r slope), for |r| <= 0.8. It is kept in pieces, so that a caller
// can subtract from it without cancellation.
template <class V>
struct Exp2 {
  using T = typename V::Scalar;

  V power, r;     // power = 2^n
  V tail, slope;  // tail = (2^r - 1 - r log 2) / r^2, and slope = log 2 + r tail

  MYOPS_INLINE Exp2(Rounded<V> n, V r, V tail)
      : power(n.power), r(r), tail(tail), slope(fma(r, tail, std::numbers::ln2_v<T>)) {}

  MYOPS_INLINE Exp2(Rounded<V> n, V r) : Exp2(n, r, polynomial(r, Coefficients<T>::kExp2Tail)) {}

  // Returns 2^(n + r) - x. Subtracting x from 2^n first keeps the digits of a result near 0.
  MYOPS_INLINE V minus(V x) const { return fma(power * r, slope, power - x); }
};

}  // namespace myops
