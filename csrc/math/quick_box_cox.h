// The quick formulas: a logarithm and a power for results that are about to be standardized or
// summed. Such a result needs an error that is small beside its column's spread, and not a small
// error in ULP. So these leave out the two-part arithmetic of box_cox.h, and cost half as much.
// They need a fused multiply-add.
//
// Range: a positive t, with log2 t and lambda log2 t within kFastLimit. The caller checks that.
// Error: layer/kernels/curve.h and fit/kernels/moments.h give it for what they build from these.
#pragma once

#include "inv_box_cox.h"

namespace myops {

// log2(t.hi + t.lo) = exponent + fraction, with an integer exponent and |fraction| < 0.6. The low
// part keeps the digits of a narrow column, whose t are all near 1.
//
// If t is not positive and normal, then |exponent| is 120 or more.
template <class V>
struct QuickLog {
  using T = typename V::Scalar;
  using F = Format<T>;
  using Table = Log2Table<T, V::kTableSize>;

  V exponent, fraction;

  MYOPS_INLINE static QuickLog of(Split<V> t) {
    // Tang's reduction, as in Log2Reduction: t * scale = 1 + r.
    auto offset = t.hi.bits() - F::bits(Table::kStart);
    auto index = offset >> (F::kMantissa - std::countr_zero(unsigned(V::kTableSize)));
    auto exponent_bits = offset & -(typename F::Unsigned(1) << F::kMantissa);
    V scale = V::from_bits(V::lookup(Table::kReciprocal, index).bits() - exponent_bits);
    V r = fma(t.lo, scale, fma(t.hi, scale, -1));
    V fraction = fma(r, polynomial(r, Table::kQuickRatio), V::lookup(Table::kLog, index));
    if constexpr (V::kConvertsIntegers) {
      return {V::from_signed(exponent_bits) * F::pow2(-F::kMantissa), fraction};
    } else {
      return {binade(t.hi, Table::kStart).k, fraction};
    }
  }

  MYOPS_INLINE V value() const { return exponent + fraction; }
};

// The quick formulas divide by lambda, so the caller puts this in place of any lambda that is
// nearer to 0. That changes a result by less than half a ULP.
template <class T>
constexpr T kLeastQuickLambda = Format<T>::pow2(-Format<T>::digits - 7);

// 2^(n + r) for |r| <= 0.5, which needs a shorter polynomial than Exp2's own.
template <class V>
MYOPS_INLINE Exp2<V> quick_exp2(Rounded<V> n, V r) {
  return {n, r, polynomial(r, Coefficients<typename V::Scalar>::kQuickExp2Tail)};
}

// Computes t^lambda = 2^z, for z and log2 t within kFastLimit. It reads only the point's lambda.
template <class V>
struct QuickPower {
  V u, z;  // log2 t, and lambda times that
  Rounded<V> n;
  Exp2<V> power;

  template <bool S>
  MYOPS_INLINE QuickPower(BoxCoxPoint<V, S> p, QuickLog<V> log)
      : u(log.value()),
        z(p.lambda * u),
        n(z),
        power(quick_exp2(
            n, fma(p.lambda, log.fraction, p.add_low(u, fma(p.lambda, log.exponent, -n.value))))) {}

  // The derivative by lambda of `value`, which is (t^lambda - 1) / lambda.
  MYOPS_INLINE V by_lambda(V value, V inverse_of_lambda) const {
    constexpr auto ln2 = std::numbers::ln2_v<typename V::Scalar>;
    // The closed form (t^lambda log t - value) / lambda cancels for a small z.
    V near = u * u * fma(fma(z, ln2, -1), power.tail, ln2 * ln2);
    V far = fma(power.minus(0), u * ln2, -value) * inverse_of_lambda;
    return where(n.value == 0, near, far);
  }
};

// Computes t - shift as InvBoxCox does, with no clamp on t.
// Range: any input, and a lambda of at least kLeastQuickLambda in size.
// Error: about what one more rounding of the input would cause.
struct QuickInvBoxCox : InvBoxCox {
  template <class V, bool S>
  MYOPS_INLINE static FastResults<V, 1> fast(BoxCoxPoint<V, S> p) {
    auto log = QuickLog<V>::of(fast_two_sum(V(1), p.lambda * p.self));
    QuickPower<V> root(BoxCoxPoint<V>{0, 1 / p.lambda, 0, 0}, log);
    return {{root.power.minus(p.shift)}, squared_norm(root.z, log.exponent)};
  }
};

}  // namespace myops
