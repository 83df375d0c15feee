// The Box-Cox transform of one vector, and its derivatives.
#pragma once

#include "vec_math.h"

namespace myops {

template <class V>
struct ShiftedLog {
  Split<V> u;  // log max(x + shift, eps), the sum taken exactly
  typename V::Mask clamped;

  MYOPS_INLINE ShiftedLog(V x, V shift, typename V::Scalar eps) {
    auto t = positive_sum(x, shift);
    clamped = (t.hi < eps) | (eps - t.hi > t.lo);
    V exponent = 0;
    if (const auto overflow = t.hi == FormatOf<V>::kInf; any(overflow)) [[unlikely]] {
      const V scale = where(overflow, V(0.5f), 1);
      t = positive_sum(x * scale, shift * scale);
      exponent = where(overflow, V(1), 0);
    }
    u = log<V>({where(clamped, V(eps), t.hi), where(clamped, V(0), t.lo)}, exponent);
  }
};

// The exponent of t^power, where u = log t. A power of 0 gives 0 even when u is infinite.
template <class V>
MYOPS_INLINE Split<V> exponent_of(V power, Split<V> u) {
  const auto z = multiply(power, u);
  const auto zero = power == 0;
  return {where(zero, V(0), z.hi), where(zero, V(0), z.lo)};
}

// (e^z - 1) / lambda, where z = lambda * u.
template <class V>
MYOPS_INLINE V transform(const Exp<V>& e, V lambda, Split<V> u) {
  // u (e^z - 1) / z needs no division, so it holds down to lambda 0.
  const V near = where(e.r == 0, u.hi, u.hi + fma(u.hi, e.r * e.tail, u.lo));
  const V scale = e.safe_scale();
  return where(e.small, near, e.restore(fma(scale, e.fraction(), scale - 1) / lambda));
}

// Its derivative by lambda: u^2 (z e^z - e^z + 1) / z^2.
template <class V>
MYOPS_INLINE V transform_by_lambda(const Exp<V>& e, V lambda, Split<V> u) {
  const V near = u.hi * u.hi * fma(e.r - 1, e.tail, 1);
  const V scale = e.safe_scale(), inverse = 1 / lambda;
  const V far = fma(fma(scale, e.fraction(), scale), e.z - 1, 1) * inverse;
  return where(e.small, near, far * e.restore(inverse));
}

// For every input and lambda.
template <class V>
MYOPS_INLINE V box_cox_general(V x, V lambda, V shift, typename V::Scalar eps) {
  const auto u = ShiftedLog(x, shift, eps).u;
  return transform(Exp(exponent_of(lambda, u)), lambda, u);
}

template <class V>
struct Attempt {
  V value;
  typename V::Mask failed;
};

// At half the cost, for |lambda| <= 4 and results far from overflow; it needs FMA.
// In base 2, lambda times the exponent of t is exact, and the error in the rest of the logarithm
// is multiplied only by lambda.
template <class V>
MYOPS_INLINE Attempt<V> box_cox_moderate(V x, V lambda, V shift, typename V::Scalar eps) {
  using C = Coefficients<typename V::Scalar>;
  using F = FormatOf<V>;
  const auto sum = positive_sum(x, shift);
  const V t = max(V(eps), sum.hi);
  const V t_lo = where(eps - sum.hi > sum.lo, V(0), sum.lo);

  // log2 t = k + f + rest. On [0.8, 1.6) the rest stays below 1/8.
  const auto [k, scale] = binade(t, 0.8);
  const V f = fma(t, scale, -1), f_lo = t_lo * scale, g = f + f_lo;
  const V rest = fma(g, polynomial(g, C::kLog2Tail), f_lo);
  const V u = k + (f + rest);

  // t^lambda = 2^n (1 + r slope)
  const V z = lambda * u;
  const auto small = abs(z) < 1;
  const V n = where(small, V(0), round_to_integer(z));
  const V r = fma(lambda, rest, fma(lambda, f, fma(lambda, k, -n)));
  const V slope = polynomial(r, C::kExp2Slope), power = pow2(n);
  return {
      where(small, u * slope, fma(power * r, slope, power - 1) / lambda),
      (abs(lambda) > 4) | (abs(z) > F::kSafe) | (t < F::pow2(-F::kSafe)) | (t > F::pow2(F::kSafe))};
}

}  // namespace myops
