// Logarithm and exponential in base 2, for the fast paths. They cost half as much as those of
// log_exp.h, and need a fused multiply-add and arguments far from overflow and underflow.
#pragma once

#include <numbers>

#include "coefficients.h"
#include "error_free.h"

namespace myops {

// Tang's reduction t = (1 + r) / scale, for a t whose reciprocal is normal too. The scale is a
// power of two times a table's entry, which is so short that r is exact. |r| is at most 0.071.
//
// A t that is 0, negative or not finite gives a |whole| of 120 or more.
template <class V>
struct Log2Reduction {
  using T = typename V::Scalar;
  using F = Format<T>;
  using Table = Log2Table<T, V::kTableSize>;

  V r, scale;
  V whole, whole_lo;  // -log2 scale = whole + whole_lo log2 e

  MYOPS_INLINE explicit Log2Reduction(V t) {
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

  // log2((1 + r.hi + r.lo) / scale + t_lo), where r.hi is near this->r and t_lo is below 2^-10 t.
  // The result's low part is of the order of r^2, and it alone has a rounding error.
  MYOPS_INLINE Split<V> log2(Split<V> r, V t_lo) const {
    return series(r.hi, fma(t_lo, scale, r.hi), fma(t_lo, scale, whole_lo + r.lo));
  }

 private:
  // whole + (high + low) log2 e, and the higher terms at x.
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

// 2^(n + r) = 2^n (1 + r slope), for |r| <= 0.8.
template <class V>
struct Exp2 {
  using T = typename V::Scalar;

  V power, r;
  V tail, slope;  // slope = log 2 + r tail

  MYOPS_INLINE Exp2(Rounded<V> n, V r, V tail)
      : power(n.power), r(r), tail(tail), slope(fma(r, tail, std::numbers::ln2_v<T>)) {}

  MYOPS_INLINE Exp2(Rounded<V> n, V r) : Exp2(n, r, polynomial(r, Coefficients<T>::kExp2Tail)) {}

  // Subtracting from 2^n first keeps the digits of a result near 0.
  MYOPS_INLINE V minus(V x) const { return fma(power * r, slope, power - x); }
};

}  // namespace myops
