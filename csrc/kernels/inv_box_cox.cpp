#include "transform.h"

namespace myops {
namespace {

template <class V>
struct Logs {
  using F = FormatOf<V>;

  Split<V> base;  // log(1 + lambda y)
  Split<V> v;     // log t, which is base / lambda

  MYOPS_INLINE Logs(V y, V lambda, bool clamps) {
    auto product = multiply(lambda, y);
    auto negligible = (abs(product.hi) < F::pow2(-F::digits - 16)) | (lambda == 0);
    V one = 1, exponent = 0;
    if (auto huge = product.hi > F::pow2(F::kSafe); any(huge)) [[unlikely]] {
      constexpr int half = F::max_exponent / 2;
      V scale = where(huge, V(F::pow2(-half - 1)), 1);
      product = multiply(lambda * scale, y * scale);
      one = where(huge, V(0), 1);
      exponent = where(huge, V(2 * half + 2), 0);
    }
    // 1 + lambda y has three parts, except where 1 cancels against the first and leaves two.
    auto cancels = product.hi < -0.5f;
    auto sum =
        positive_sum(where(cancels, 1 + product.hi, one), where(cancels, product.lo, product.hi));
    if (clamps) {
      sum.hi = where(product.hi < -2, V(0), max(V(0), sum.hi));
    }
    base = log(sum, exponent, where(cancels, V(0), product.lo));

    V inverse = 1 / lambda, quotient = base.hi * inverse;
    V correction = (base.lo - product_error(quotient, lambda, base.hi)) * inverse;
    v = {where(negligible, y, quotient), where(negligible, V(0), correction)};
    base = {where(negligible, V(0), base.hi), where(negligible, V(0), base.lo)};
  }
};

// The worst errors that `make sweep` finds with AVX-512 or AVX2, at (self, lambda1, lambda2):
//   float32  2.26 ULP at (2558027.75, 53, 1)
//   float64  2.02 ULP at (-0.4849685304441547, -3.8756683059795405, 1)
struct Forward {
  template <class V>
  MYOPS_INLINE static Attempt<V, 1> fast(Lanes<V> lanes, typename V::Scalar eps) {
    using F = FormatOf<V>;
    // The nudge is too small to change the result, and spares lambda 0 a case of its own.
    V y = lanes[kSelf], lambda = lanes[kLambda] + F::pow2(-F::digits - 16);
    auto product = multiply(lambda, y);
    auto base = positive_sum(V(1), product.hi);
    Reduced reduced(base.hi);
    auto r = ordered_sum(reduced.r, base.lo * reduced.scale);
    auto log = reduced.log2(r.hi, r.lo, product.lo);

    V inverse = 1 / lambda, v = (log.hi + log.lo) * inverse;
    Rounded n(v);
    V fraction = fma(fma(-v, lambda, log.hi) + log.lo, inverse, v - n.value);
    auto underflows = abs(product.hi) < F::pow2(-F::kSafe);
    Exp2 t(n, where(underflows, y * std::numbers::log2e_v<typename V::Scalar>, fraction));
    V shift = lanes[kShift];

    // Dividing by a small lambda magnifies the rounding of log.lo, and near the end of the range
    // product.lo is no longer a small part of the base.
    V magnified = log.lo * inverse * (2 * kFastLimit);
    V nearness = reduced.scale * (kFastLimit / 8192);
    V size = squared_norm(lambda, reduced.whole, n.value, magnified, nearness);
    return {{max(eps - shift, t.minus(shift))}, size};
  }

  template <class V>
  [[gnu::noinline]] static std::array<V, 1> general(Lanes<V> lanes, typename V::Scalar eps) {
    using F = FormatOf<V>;
    Exp e(Logs(lanes[kSelf], lanes[kLambda], eps >= 0).v);
    V shift = lanes[kShift], scale = e.safe_scale(), fraction = e.fraction();
    // Subtracting the shift from 2^n first keeps the digits of e^v - 1.
    V result = fma(scale, fraction, scale - shift);
    auto clamped = scale * fraction < eps - scale;
    if (auto extreme = abs(e.n) > F::kSafe; any(extreme)) [[unlikely]] {
      V t = e.value(), half = ldexp(1 + fraction, e.n - 1);
      result = where(extreme, where(e.n > 0, 2 * (half - shift * 0.5f), t - shift), result);
      clamped = (extreme & (t < eps)) | (~extreme & clamped);
    }
    return {where(clamped, eps - shift, result)};
  }
};

template <class V>
MYOPS_INLINE void backward(Lanes<V> lanes, typename V::Scalar eps) {
  using F = FormatOf<V>;
  using C = Coefficients<typename V::Scalar>;
  V lambda = lanes[kLambda], grad = lanes[kGrad];
  auto [base, v] = Logs(lanes[kSelf], lambda, eps >= 0);
  V t = Exp(v).value();
  auto past_end = (base.hi == -F::kInf) & (V(eps) > -1);
  auto flat = past_end | (t < eps);

  // t / (1 + lambda y). At lambda 1 it is 1 even where both are infinite or 0.
  auto exponent = exact_sum(v.hi, -base.hi);
  exponent.hi = where(abs(v.hi) == F::kInf, (1 - lambda) * v.hi, exponent.hi);
  V by_self = where((lambda == 1) & (v.hi == v.hi), V(1),
                    Exp<V>({exponent.hi, exponent.lo + (v.lo - base.lo)}).value());
  lanes.emit(kGradSelf, where(flat, V(0), chain(grad, by_self)));
  if (lanes.wants(kGradLambda)) {
    // -t v^2 (L - 1 + e^-L) / L^2, where L is the log of the base.
    V near = t * (v.hi * v.hi * polynomial(-base.hi, C::kExpTail));
    V inverse = 1 / lambda;
    V far = where(by_self == F::kInf, by_self, fma(t, base.hi - 1, by_self)) * inverse * inverse;
    V by_lambda = where(t == 0, V(0), where(abs(base.hi) < C::kLn2Hi, near, far));
    lanes.emit(kGradLambda, where(flat, V(0), chain(grad, -by_lambda)));
  }
  lanes.emit(kGradShift, where(past_end & (lambda < 0), V(0), -grad));
}

}  // namespace

MYOPS_KERNEL(inv_box_cox) {
  run_forward<Forward>(loop);
}

MYOPS_KERNEL(inv_box_cox_backward) {
  for_each_vector<2>(loop, [](auto lanes, auto eps) { backward(lanes, eps); });
}

}  // namespace myops
