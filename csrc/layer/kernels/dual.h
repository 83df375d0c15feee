// Dual numbers, for forward-mode differentiation: code that runs on them computes each result
// together with its derivative, which is called its rate.
#pragma once

#include "math/two_paths.h"

namespace myops {

template <class V>
struct Dual {
  using Mask = typename V::Mask;

  V value;
  V rate;  // the derivative of the value

  MYOPS_INLINE Dual(V value, V rate = 0) : value(value), rate(rate) {}
  MYOPS_INLINE Dual(typename V::Scalar constant) : value(constant), rate(0) {}

  // clang-format off
  MYOPS_INLINE Dual operator-() const { return {-value, -rate}; }
  MYOPS_INLINE friend Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.rate + b.rate}; }
  MYOPS_INLINE friend Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.rate - b.rate}; }
  MYOPS_INLINE friend Mask operator<(Dual a, Dual b) { return a.value < b.value; }
  MYOPS_INLINE friend Mask operator>(Dual a, Dual b) { return a.value > b.value; }
  MYOPS_INLINE friend Mask operator==(Dual a, Dual b) { return a.value == b.value; }
  // clang-format on

  MYOPS_INLINE friend Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, a.rate * b.value + a.value * b.rate};
  }

  MYOPS_INLINE friend Dual operator/(Dual a, Dual b) {
    V quotient = a.value / b.value;
    return {quotient, (a.rate - quotient * b.rate) / b.value};
  }

  MYOPS_INLINE friend Dual where(Mask mask, Dual a, Dual b) {
    return {where(mask, a.value, b.value), where(mask, a.rate, b.rate)};
  }

  // As for vectors, these give their second argument when either is NaN.
  MYOPS_INLINE friend Dual max(Dual a, Dual b) { return where(a > b, a, b); }
  MYOPS_INLINE friend Dual min(Dual a, Dual b) { return where(a < b, a, b); }
  MYOPS_INLINE friend Dual abs(Dual a) { return where(a < 0, -a, a); }
};

}  // namespace myops
