// The inverse of Box-Cox, max(t, eps) - shift with t = (1 + lambda y)^(1 / lambda), and its
// derivatives. Here y is `self`, and the base is 1 + lambda y. At lambda = 0, t is e^y.
//
// Box-Cox gives no y for which the base is negative, so such a y is "past the end of the range".
#pragma once

#include "box_cox.h"

namespace myops {

// Below this |lambda y|, log(1 + lambda y) / lambda equals y to 16 more bits than the format holds.
template <class T>
constexpr T kNegligible = Format<T>::pow2(-Format<T>::digits - 16);

// The logarithms of the base 1 + lambda y and of t, for any input. With a clamp, a negative base
// counts as 0.
template <class V>
struct InverseLogs {
  using F = FormatOf<V>;

  Split<V> base;
  Split<V> v;  // log t, which is base / lambda

  template <bool S>
  MYOPS_INLINE explicit InverseLogs(BoxCoxPoint<V, S> p) {
    V y = p.self, lambda = p.lambda;
    auto product = two_product(lambda, y);
    product.lo = p.add_low(y, product.lo);
    auto negligible = (abs(product.hi) < kNegligible<typename V::Scalar>) | (lambda == 0);
    V one = 1, exponent = 0;
    if (auto huge = product.hi > F::pow2(F::kSafe); any(huge)) [[unlikely]] {
      // Both factors are scaled down by half the range of exponents, so that their product is
      // finite. Beside so large a product, the 1 is negligible.
      constexpr int binades = F::max_exponent / 2 + 1;
      V scale = where(huge, V(F::pow2(-binades)), 1);
      product = two_product(lambda * scale, y * scale);
      product.lo = p.add_low(y * scale * scale, product.lo);
      one = where(huge, V(0), 1);
      exponent = where(huge, V(2 * binades), 0);
    }
    // The exact base, 1 + product.hi + product.lo, needs three floats. For a product.hi from -2 to
    // -1/2, adding 1 is exact by Sterbenz's lemma, so two are enough.
    auto cancels = product.hi < -0.5f;
    auto sum = positive_two_sum(where(cancels, 1 + product.hi, one),
                                where(cancels, product.lo, product.hi));
    if (p.eps >= 0) {
      sum.hi = where(product.hi < -2, V(0), max(V(0), sum.hi));  // product.lo may be NaN there
    }
    base = log(sum, exponent, where(cancels, V(0), product.lo));

    // The low part of log t is the remainder of the division by lambda, divided in its turn.
    V inverse = 1 / lambda, quotient = base.hi * inverse;
    V correction =
        p.add_low(-quotient, base.lo - product_error(quotient, lambda, base.hi)) * inverse;
    v = {where(negligible, y, quotient), where(negligible, V(0), correction)};
    base = {where(negligible, V(0), base.hi), where(negligible, V(0), base.lo)};
  }
};

// The fast path's t = 2^(log2(base) / lambda). It holds where the base is above about kLeastBase,
// the logarithm's low part obeys kGreatestLowPart, and lambda, log2(base) and log2 t are within
// kFastLimit.
template <class V>
struct FastRoot {
  // In a smaller base, the rounding error of lambda y is too large a share to be treated as a small
  // correction.
  static constexpr float kLeastBase = 0x1p-13f;
  // This bounds |log.lo / lambda|, because the division magnifies the rounding error of log.lo.
  static constexpr float kGreatestLowPart = 0.5f;

  V base, log2_base, log2_t, inverse_lambda;
  Exp2<V> t;
  V squared_norm;

  template <bool S>
  MYOPS_INLINE static FastRoot at(BoxCoxPoint<V, S> p) {
    using T = typename V::Scalar;
    using F = Format<T>;
    // Adding kNegligible does not change the result, and lets the formula divide by a lambda of 0.
    V y = p.self, lambda = p.lambda + kNegligible<T>;
    auto product = two_product(lambda, y);
    product.lo = p.add_low(y, product.lo);
    auto base = positive_two_sum(V(1), product.hi);
    Log2Reduction reduced(base.hi);
    auto log = reduced.log2(fast_two_sum(reduced.r, base.lo * reduced.scale), product.lo);

    // log2 t = n + fraction for an integer n. The division's remainder is added to the fraction.
    V inverse = 1 / lambda, v = (log.hi + log.lo) * inverse;
    Rounded n(v);
    V fraction = fma(p.add_low(-v, fma(-v, lambda, log.hi) + log.lo), inverse, v - n.value);
    auto underflows = abs(product.hi) < F::pow2(-F::kSafe);
    Exp2 t(n, where(underflows, y * std::numbers::log2e_v<T>, fraction));

    // These two are scaled to reach kFastLimit at their own bounds, so that one norm checks all.
    V low_part = log.lo * inverse * (kFastLimit / kGreatestLowPart);
    V nearness = reduced.scale * (kFastLimit * kLeastBase);  // the scale is about 1 / base
    V norm = myops::squared_norm(lambda, reduced.whole, n.value, low_part, nearness);
    auto in_range = base.hi > 0;
    return {base.hi + product.lo, log.hi + log.lo, v, inverse, t, where(in_range, norm, F::kInf)};
  }
};

// Computes max(t, eps) - shift.
// Range: any input. FastRoot says which lanes take the fast path.
// Error: at most 4 ULP of the result if the shift is 0 or 1. With any other shift the subtraction
// may cancel, so it is 4 ULP of the larger of |result| and |shift|.
struct InvBoxCox {
  template <class V, bool S>
  MYOPS_INLINE static FastResults<V, 1> fast(BoxCoxPoint<V, S> p) {
    auto root = FastRoot<V>::at(p);
    return {{max(p.eps - p.shift, root.t.minus(p.shift))}, root.squared_norm};
  }

  template <class V, bool S>
  [[gnu::noinline]] static std::array<V, 1> general(BoxCoxPoint<V, S> p) {
    using F = FormatOf<V>;
    Exp<V> e(InverseLogs<V>(p).v);
    V shift = p.shift, scale = e.safe_scale(), fraction = e.fraction();
    // Subtracting the shift from 2^n first keeps the digits of e^v - 1.
    V result = fma(scale, fraction, scale - shift);
    auto clamped = scale * fraction < p.eps - scale;
    if (auto extreme = abs(e.n) > F::kSafe; any(extreme)) [[unlikely]] {
      // t - shift may fit where t does not, so a huge t is halved first.
      V t = e.value(), half = ldexp(1 + fraction, e.n - 1);
      result = where(extreme, where(e.n > 0, 2 * (half - shift * 0.5f), t - shift), result);
      clamped = (extreme & (t < p.eps)) | (~extreme & clamped);
    }
    return {where(clamped, p.eps - shift, result)};
  }
};

// Computes the derivatives t / base by self, -t (log t)^2 (L - 1 + e^-L) / L^2 by lambda, where L =
// log(base), and -1 by the shift. The first two are 0 where the result is clamped or past the end
// of the range. The third is 0 only for the infinity past the end.
// Range: any input, with the same fast path as InvBoxCox.
// Error: at most 1e-5 relative in float32, and as many ULP in float64, where the inverse's value is
// a normal number.
struct InvBoxCoxPartials {
  // For |L| < log 2 the sum L - 1 + e^-L would cancel, so a polynomial gives its quotient by L^2.
  template <class V>
  MYOPS_INLINE static V by_lambda_near(V t, V log_t, V log_base) {
    return -t * (log_t * log_t * polynomial(-log_base, Coefficients<typename V::Scalar>::kExpTail));
  }

  template <class V, bool S>
  MYOPS_INLINE static FastResults<V, 3> fast(BoxCoxPoint<V, S> p) {
    constexpr auto ln2 = std::numbers::ln2_v<typename V::Scalar>;
    auto [base, log2_base, log2_t, inverse, power, norm] = FastRoot<V>::at(p);
    V t = power.minus(0), by_self = t / base, log_base = log2_base * ln2;
    V far = fma(t, 1 - log_base, -by_self) * inverse * inverse;
    V by_lambda = where(abs(log2_base) < 1, by_lambda_near(t, log2_t * ln2, log_base), far);
    auto flat = t < p.eps;
    return {{where(flat, V(0), by_self), where(flat, V(0), by_lambda), V(-1)}, norm};
  }

  template <class V, bool S>
  [[gnu::noinline]] static std::array<V, 3> general(BoxCoxPoint<V, S> p) {
    using F = FormatOf<V>;
    auto [base, v] = InverseLogs<V>(p);
    V t = Exp(v).value();
    auto past_end = (base.hi == -F::kInf) & (V(p.eps) > -F::kInf);
    auto flat = past_end | (t < p.eps);

    // t / base is computed as e^(log t - L), since either may overflow when the quotient does not.
    // At lambda = 1 it is 1, even where both are infinite or 0.
    auto exponent = two_sum(v.hi, -base.hi);
    exponent.hi = where(abs(v.hi) == F::kInf, (1 - p.lambda) * v.hi, exponent.hi);
    V by_self = where((p.lambda == 1) & (v.hi == v.hi), V(1),
                      Exp<V>({exponent.hi, exponent.lo + (v.lo - base.lo)}).value());

    V inverse = 1 / p.lambda;
    V far = -where(by_self == F::kInf, by_self, fma(t, base.hi - 1, by_self)) * inverse * inverse;
    auto near = abs(base.hi) < std::numbers::ln2_v<typename V::Scalar>;
    V by_lambda = where(near, by_lambda_near(t, v.hi, base.hi), far);
    return {where(flat, V(0), by_self), where(flat | (t == 0), V(0), by_lambda),
            where(past_end & (p.lambda < 0), V(0), -1)};
  }
};

}  // namespace myops
