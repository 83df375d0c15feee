// The Box-Cox transform (t^lambda - 1) / lambda of t = max(self + shift, eps), and its derivatives.
#pragma once

#include "log2_exp2.h"
#include "log_exp.h"
#include "two_paths.h"

namespace myops {

// Where the transform or its inverse is evaluated. With SplitLambda, lambda has a low part.
template <class V, bool SplitLambda = false>
struct BoxCoxPoint {
  V self, lambda, shift;
  typename V::Scalar eps;  // -inf for no clamp
  V lambda_lo = 0;

  // sum + lambda_lo * factor
  MYOPS_INLINE V add_low(V factor, V sum) const {
    if constexpr (SplitLambda) {
      return fma(lambda_lo, factor, sum);
    } else {
      return sum;
    }
  }

  // x / lambda, where that is finite and lambda is far from underflow.
  MYOPS_INLINE V over_lambda(V x) const {
    if constexpr (SplitLambda) {
      V inverse = 1 / lambda, quotient = x * inverse;
      V remainder = add_low(-quotient, -product_error(quotient, lambda, x));
      return fma(remainder, inverse, quotient);
    } else {
      return x / lambda;
    }
  }
};

// Whether self + shift < eps, the sum taken exactly.
template <class V, bool S>
MYOPS_INLINE typename V::Mask is_clamped(BoxCoxPoint<V, S> p) {
  auto t = positive_two_sum(p.self, p.shift);
  return (t.hi < p.eps) | (t.lo < p.eps - t.hi);
}

// log t, for any input.
template <class V, bool S>
MYOPS_INLINE Split<V> log_of_base(BoxCoxPoint<V, S> p) {
  auto clamped = is_clamped(p);
  auto t = positive_two_sum(p.self, p.shift);
  V exponent = 0;
  if (auto overflow = t.hi == FormatOf<V>::kInf; any(overflow)) [[unlikely]] {
    V scale = where(overflow, V(0.5f), 1);
    t = positive_two_sum(p.self * scale, p.shift * scale);
    exponent = where(overflow, V(1), 0);
  }
  return log<V>({where(clamped, V(p.eps), t.hi), where(clamped, V(0), t.lo)}, exponent);
}

// The exponent of t^power, where u = log t. A power of 0 gives 0 even when u is infinite.
template <class V>
MYOPS_INLINE Split<V> exponent_of(V power, Split<V> u) {
  auto z = multiply(power, u);
  auto zero = power == 0;
  return {where(zero, V(0), z.hi), where(zero, V(0), z.lo)};
}

template <class V>
MYOPS_INLINE Split<V> exponent_of(Split<V> power, Split<V> u) {
  auto z = exponent_of(power.hi, u);
  return {z.hi, where(power.hi == 0, V(0), fma(power.lo, u.hi, z.lo))};
}

// The exponent of t^lambda.
template <class V, bool S>
MYOPS_INLINE Split<V> exponent_of(BoxCoxPoint<V, S> p, Split<V> u) {
  if constexpr (S) {
    return exponent_of(Split<V>{p.lambda, p.lambda_lo}, u);
  } else {
    return exponent_of(p.lambda, u);
  }
}

// (e^z - 1) / lambda, for any z = lambda u.
template <class V>
MYOPS_INLINE V box_cox_of_log(const Exp<V>& e, V lambda, Split<V> u) {
  // u (e^z - 1) / z needs no division, so it holds down to lambda 0.
  V near = where(e.r == 0, u.hi, u.hi + fma(u.hi, e.r * e.tail, u.lo));
  V scale = e.safe_scale();
  return where(e.small, near, e.restore(fma(scale, e.fraction(), scale - 1) / lambda));
}

// Its derivative by lambda: u^2 (z e^z - e^z + 1) / z^2.
template <class V>
MYOPS_INLINE V box_cox_by_lambda(const Exp<V>& e, V lambda, Split<V> u) {
  V near = u.hi * u.hi * fma(e.r - 1, e.tail, 1);
  V scale = e.safe_scale(), inverse = 1 / lambda;
  V far = fma(fma(scale, e.fraction(), scale), e.z - 1, 1) * inverse;
  return where(e.small, near, far * e.restore(inverse));
}

// The first half of the fast path. A t that is not positive and normal makes |log.hi| too large for
// the second.
template <class V>
struct FastLog {
  V t;
  Split<V> log;  // in base 2

  template <bool S>
  MYOPS_INLINE static FastLog at(BoxCoxPoint<V, S> p) {
    auto [t, t_lo] = positive_two_sum(p.self, p.shift);
    if (p.eps > 0) {
      // Fast2Sum again, where the second `max` clamps the exact sum.
      t = max(V(p.eps), t);
      t_lo = max(min(p.self, p.shift) - (t - max(p.self, p.shift)), p.eps - t);
    }
    Log2Reduction reduced(t);
    return {t, reduced.log2({reduced.r, kNothing}, t_lo)};
  }
};

// The second half, t^lambda: for lambda, log2 t and their product within kFastLimit.
template <class V>
struct FastPower {
  // Below this |lambda log2 t|, n is 0. Taking n = 1 from 1/2 on would cost t^lambda - 1 more than
  // a ULP to cancellation.
  static constexpr float kLarge = 0.75f;

  V u;  // log2 t
  typename V::Mask large;
  Exp2<V> value;
  V squared_norm;

  template <bool S>
  MYOPS_INLINE static FastPower at(BoxCoxPoint<V, S> p, Split<V> log) {
    // Leaving log.lo out of z lets n be found while the polynomial runs, and adds at most 0.3 to r.
    V z = p.lambda * log.hi;
    auto large = z * z > kLarge * kLarge;
    Rounded n(where(large, z, 0));
    Exp2 value(n, fma(p.lambda, log.lo, p.add_low(log.hi, fma(p.lambda, log.hi, -n.value))));
    return {log.hi + log.lo, large, value, myops::squared_norm(z, p.lambda, log.hi)};
  }
};

// Within 4 ULP for any input.
struct BoxCox {
  template <class V, bool S>
  MYOPS_INLINE static FastResults<V, 1> fast(BoxCoxPoint<V, S> p, FastLog<V> base) {
    auto [u, large, power, norm] = FastPower<V>::at(p, base.log);
    return {{where(large, p.over_lambda(power.minus(1)), u * power.slope)}, norm};
  }

  template <class V, bool S>
  [[gnu::noinline]] static std::array<V, 1> general(BoxCoxPoint<V, S> p) {
    auto u = log_of_base(p);
    Exp e(exponent_of(p, u));
    V y = box_cox_of_log(e, p.lambda, u);
    if constexpr (S) {  // so far it has been divided by the high part alone
      y = where(e.small | (abs(y) == FormatOf<V>::kInf), y, p.add_low(-y / p.lambda, y));
    }
    return {y};
  }
};

// The derivatives by t and by lambda, within 1e-5 in float32.
struct BoxCoxPartials {
  template <class V, bool S>
  MYOPS_INLINE static FastResults<V, 2> fast(BoxCoxPoint<V, S> p, FastLog<V> base) {
    constexpr auto ln2 = std::numbers::ln2_v<typename V::Scalar>;
    auto [u, large, power, norm] = FastPower<V>::at(p, base.log);
    V z = p.lambda * u * ln2, value = power.minus(0);
    V near = u * u * fma(z - 1, power.tail, ln2 * ln2);
    V far = fma(value, z, -power.minus(1)) / (p.lambda * p.lambda);
    return {{value / base.t, where(large, far, near)}, norm};
  }

  template <class V, bool S>
  [[gnu::noinline]] static std::array<V, 2> general(BoxCoxPoint<V, S> p) {
    auto u = log_of_base(p);
    // t^(lambda - 1) gets an exponential of its own, since t^lambda / t can overflow early.
    auto power = two_sum(p.lambda, V(-1));
    power.lo = p.add_low(1, power.lo);
    return {Exp(exponent_of(power, u)).value(),
            box_cox_by_lambda(Exp(exponent_of(p, u)), p.lambda, u)};
  }
};

// The value, and its derivatives by t and by lambda.
struct BoxCoxAndPartials {
  template <class V, bool S>
  MYOPS_INLINE static FastResults<V, 3> fast(BoxCoxPoint<V, S> p, FastLog<V> log) {
    auto [partials, norm] = BoxCoxPartials::fast(p, log);
    return {{BoxCox::fast(p, log).values[0], partials[0], partials[1]}, norm};
  }

  template <class V, bool S>
  MYOPS_INLINE static std::array<V, 3> general(BoxCoxPoint<V, S> p) {
    auto [by_t, by_lambda] = BoxCoxPartials::general(p);
    return {BoxCox::general(p)[0], by_t, by_lambda};
  }
};

}  // namespace myops
