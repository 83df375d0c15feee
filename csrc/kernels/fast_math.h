// Logarithm and exponential in base 2, for arguments far from overflow and underflow. They cost
// half as much as those of vec_math.h, and need a fused multiply-add.
#pragma once

#include "vec_math.h"

namespace myops {

// t = (1 + r) / scale, with a small and exact r. The scale is a power of two times an entry of a
// table that also holds its logarithm.
template <class V>
struct Reduced {
  using T = typename V::Scalar;
  using F = Format<T>;
  using Table = Log2Table<T, isa::kTableSize>;

  V r, scale;
  V whole, whole_lo;  // -log2 scale = whole + whole_lo log2 e

  MYOPS_INLINE explicit Reduced(V t) {
    auto offset = t.bits() - F::bits(Table::kStart);
    auto index = offset >> (F::kMantissa - std::countr_zero(unsigned(isa::kTableSize)));
    auto exponent = offset & -(typename V::Unsigned(1) << F::kMantissa);
    scale = V::from_bits(V::lookup(Table::kReciprocal, index).bits() - exponent);
    r = fma(t, scale, -1);
    whole_lo = V::lookup(Table::kLogLo, index);
    if constexpr (sizeof(T) == 4 || isa::kBytes != 32) {
      whole =
          fma(V::from_signed(exponent), F::pow2(-F::kMantissa), V::lookup(Table::kLogHi, index));
    } else {  // AVX2 cannot convert 64-bit integers
      whole = binade(t, Table::kStart).k + V::lookup(Table::kLogHi, index);
    }
  }

  // log2((1 + r_hi + r_lo) / scale + t_lo), where r_hi is near r. The result's low part is of the
  // order of r^2, and it alone has a rounding error.
  MYOPS_INLINE Split<V> log2(V r_hi, V r_lo, V t_lo) const {
    constexpr T log2e = std::numbers::log2e_v<T>;
    V x = fma(t_lo, scale, r_hi), sum = fma(r_hi, log2e, whole);
    V linear = fma(fma(t_lo, scale, whole_lo + r_lo), log2e, fma(r_hi, log2e, whole - sum));
    return {sum, fma(x, polynomial(x, Table::kTail), linear)};
  }
};

// The integer nearest to x, and 2 to that power.
template <class V>
struct Rounded {
  using F = FormatOf<V>;
  static constexpr auto kShifter = 3 * F::pow2(F::kMantissa - 1) + F::kBias;

  V value, power;

  MYOPS_INLINE explicit Rounded(V x) {
    V shifted = x + kShifter;
    value = shifted - kShifter;
    power = V::from_bits(shifted.bits() << F::kMantissa);
  }
};

// 2^(n + r) = 2^n (1 + r slope), where |r| <= 0.8.
template <class V>
struct Exp2 {
  using T = typename V::Scalar;

  V power, r;
  V tail, slope;  // slope = log 2 + r tail

  MYOPS_INLINE Exp2(Rounded<V> n, V r)
      : power(n.power),
        r(r),
        tail(polynomial(r, Coefficients<T>::kExp2Tail)),
        slope(fma(r, tail, std::numbers::ln2_v<T>)) {}

  // Subtracting from 2^n first keeps the digits of a result near 0.
  MYOPS_INLINE V minus(V x) const { return fma(power * r, slope, power - x); }
};

}  // namespace myops
