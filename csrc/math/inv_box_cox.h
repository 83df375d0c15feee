// The inverse max(t, eps) - shift, with t = (1 + lambda self)^(1 / lambda), and its derivatives.
#pragma once

#include "box_cox.h"

namespace myops {

// Below this |lambda y|, log(1 + lambda y) / lambda is y to 16 bits more than the format holds.
template <class T>
constexpr T kNegligible = Format<T>::pow2(-Format<T>::digits - 16);

// The logarithms of the base 1 + lambda y and of t, for any input. With a clamp, a negative base
// counts as 0.
template <class V>
struct InverseLogs {
  using F = FormatOf<V>;

  Split<V> base;
  Split<V> v;  // log t, which is base / lambda

  MYOPS_INLINE explicit InverseLogs(BoxCoxPoint<V> p) {
    V y = p.self, lambda = p.lambda;
    auto product = two_product(lambda, y);
    auto negligible = (abs(product.hi) < kNegligible<typename V::Scalar>) | (lambda == 0);
    V one = 1, exponent = 0;
    if (auto huge = product.hi > F::pow2(F::kSafe); any(huge)) [[unlikely]] {
      // Each factor gives up half the range of exponents, so the product fits. The 1 is lost in it.
      constexpr int binades = F::max_exponent / 2 + 1;
      V scale = where(huge, V(F::pow2(-binades)), 1);
      product = two_product(lambda * scale, y * scale);
      one = where(huge, V(0), 1);
      exponent = where(huge, V(2 * binades), 0);
    }
    // The base has three parts, except where 1 cancels exactly against the first (Sterbenz's
    // lemma, from -1/2 to -2) and leaves two.
    auto cancels = product.hi < -0.5f;
    auto sum = positive_two_sum(where(cancels, 1 + product.hi, one),
                                where(cancels, product.lo, product.hi));
    if (p.eps >= 0) {
      sum.hi = where(product.hi < -2, V(0), max(V(0), sum.hi));  // product.lo may be NaN there
    }
    base = log(sum, exponent, where(cancels, V(0), product.lo));

    V inverse = 1 / lambda, quotient = base.hi * inverse;
    V correction = (base.lo - product_error(quotient, lambda, base.hi)) * inverse;
    v = {where(negligible, y, quotient), where(negligible, V(0), correction)};
    base = {where(negligible, V(0), base.hi), where(negligible, V(0), base.lo)};
  }
};

// Within 4 ULP for any input: of the result with a shift of 0 or 1, and otherwise of the larger of
// the result and the shift.
struct InvBoxCox {
  // Nearer to the end of the range, the product's rounding error is no small part of the base.
  static constexpr float kLeastBase = 0x1p-13f;
  // log.lo alone has a rounding error. Divided by lambda, it may be this much of log2 t.
  static constexpr float kGreatestLowPart = 0.5f;

  template <class V>
  MYOPS_INLINE static FastResults<V, 1> fast(BoxCoxPoint<V> p) {
    using T = typename V::Scalar;
    using F = Format<T>;
    // The nudge is too small to change the result, and spares lambda 0 a case of its own.
    V y = p.self, lambda = p.lambda + kNegligible<T>;
    auto product = two_product(lambda, y);
    auto base = positive_two_sum(V(1), product.hi);
    Log2Reduction reduced(base.hi);
    auto log = reduced.log2(fast_two_sum(reduced.r, base.lo * reduced.scale), product.lo);

    // log2 t = n + fraction, where the quotient's remainder joins the fraction.
    V inverse = 1 / lambda, v = (log.hi + log.lo) * inverse;
    Rounded n(v);
    V fraction = fma(fma(-v, lambda, log.hi) + log.lo, inverse, v - n.value);
    auto underflows = abs(product.hi) < F::pow2(-F::kSafe);
    Exp2 t(n, where(underflows, y * std::numbers::log2e_v<T>, fraction));

    V low_part = log.lo * inverse * (kFastLimit / kGreatestLowPart);
    V nearness = reduced.scale * (kFastLimit * kLeastBase);  // the scale is about 1 / base
    V norm = squared_norm(lambda, reduced.whole, n.value, low_part, nearness);
    auto in_range = base.hi > 0;
    return {{max(p.eps - p.shift, t.minus(p.shift))}, where(in_range, norm, F::kInf)};
  }

  template <class V>
  [[gnu::noinline]] static std::array<V, 1> general(BoxCoxPoint<V> p) {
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

// The derivatives for any input, within 1e-5 in float32.
template <class V>
struct InvBoxCoxPartials {
  using F = FormatOf<V>;
  using C = Coefficients<typename V::Scalar>;

  V by_self, by_lambda;
  typename V::Mask flat;      // there the result is an end of the range, and those two are 0
  typename V::Mask infinite;  // there the shift does not move it either

  MYOPS_INLINE explicit InvBoxCoxPartials(BoxCoxPoint<V> p) {
    auto [base, v] = InverseLogs(p);
    V t = Exp(v).value();
    auto past_end = (base.hi == -F::kInf) & (V(p.eps) > -F::kInf);
    flat = past_end | (t < p.eps);
    infinite = past_end & (p.lambda < 0);

    // t / (1 + lambda y). At lambda 1 it is 1 even where both are infinite or 0.
    auto exponent = two_sum(v.hi, -base.hi);
    exponent.hi = where(abs(v.hi) == F::kInf, (1 - p.lambda) * v.hi, exponent.hi);
    by_self = where((p.lambda == 1) & (v.hi == v.hi), V(1),
                    Exp<V>({exponent.hi, exponent.lo + (v.lo - base.lo)}).value());

    // -t v^2 (L - 1 + e^-L) / L^2, where L is the log of the base.
    V near = t * (v.hi * v.hi * polynomial(-base.hi, C::kExpTail));
    V inverse = 1 / p.lambda;
    V far = where(by_self == F::kInf, by_self, fma(t, base.hi - 1, by_self)) * inverse * inverse;
    by_lambda = -where(t == 0, V(0), where(abs(base.hi) < C::kLn2Hi, near, far));
  }
};

}  // namespace myops
