// The Box-Cox transform (t^lambda - 1) / lambda of t = max(self + shift, eps), and its derivatives.
// At lambda = 0 it is log t. two_paths.h explains the fast and the general path of each formula.
//
// With z = lambda log t, the transform is (e^z - 1) / lambda. The logarithm's relative error is
// multiplied by z, so t, log t and z are each carried as a high and a low part.
#pragma once

#include "log2_exp2.h"
#include "log_exp.h"
#include "two_paths.h"

namespace myops {

// The arguments of the transform or its inverse. With SplitLambda the exponent is the exact sum
// lambda + lambda_lo, which Yeo-Johnson needs for its 2 - lambda.
template <class V, bool SplitLambda = false>
struct BoxCoxPoint {
  V self, lambda, shift;
  typename V::Scalar eps;  // -inf for no clamp
  V lambda_lo = 0;

  // Returns sum + lambda_lo * factor, which corrects a sum that holds the term lambda * factor.
  MYOPS_INLINE V add_low(V factor, V sum) const {
    if constexpr (SplitLambda) {
      return fma(lambda_lo, factor, sum);
    } else {
      return sum;
    }
  }

  // Divides x by both parts of lambda. The quotient must be finite, and lambda far from underflow.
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

// Returns log t for any input. A sum self + shift that overflows is formed at half its size.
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

// Returns z = power * u, so that t^power = e^z for u = log t. A power of 0 gives 0 even when u is
// infinite.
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

// The same, with the point's lambda as the power.
template <class V, bool S>
MYOPS_INLINE Split<V> exponent_of(BoxCoxPoint<V, S> p, Split<V> u) {
  if constexpr (S) {
    return exponent_of(Split<V>{p.lambda, p.lambda_lo}, u);
  } else {
    return exponent_of(p.lambda, u);
  }
}

// Returns the transform (e^z - 1) / lambda, given u = log t and the exponential of z = lambda u.
template <class V>
MYOPS_INLINE V box_cox_of_log(const Exp<V>& e, V lambda, Split<V> u) {
  // For a small z this is u (e^z - 1) / z = u (1 + z tail). That has no division, so it holds down
  // to lambda = 0.
  V near = where(e.r == 0, u.hi, u.hi + fma(u.hi, e.r * e.tail, u.lo));
  V scale = e.safe_scale();
  return where(e.small, near, e.restore(fma(scale, e.fraction(), scale - 1) / lambda));
}

// Returns the transform's derivative by lambda, (e^z (z - 1) + 1) / lambda^2. For a small z that
// cancels, so it is computed as u^2 (1 + (z - 1) tail).
template <class V>
MYOPS_INLINE V box_cox_by_lambda(const Exp<V>& e, V lambda, Split<V> u) {
  V near = u.hi * u.hi * fma(e.r - 1, e.tail, 1);
  V scale = e.safe_scale(), inverse = 1 / lambda;
  V far = fma(fma(scale, e.fraction(), scale), e.z - 1, 1) * inverse;
  return where(e.small, near, far * e.restore(inverse));
}

// The first half of the fast path computes t and log2 t. If t is not positive and normal, |log.hi|
// comes out above kFastLimit, which sends the lane to the general path.
template <class V>
struct FastLog {
  V t;
  Split<V> log;  // in base 2

  template <bool S>
  MYOPS_INLINE static FastLog at(BoxCoxPoint<V, S> p) {
    auto [t, t_lo] = positive_two_sum(p.self, p.shift);
    if (p.eps > 0) {
      // This repeats Fast2Sum for the clamped t. The outer `max` keeps t + t_lo at eps or above.
      t = max(V(p.eps), t);
      t_lo = max(min(p.self, p.shift) - (t - max(p.self, p.shift)), p.eps - t);
    }
    Log2Reduction reduced(t);
    return {t, reduced.log2({reduced.r, kNothing}, t_lo)};
  }
};

// The second half computes t^lambda = 2^(n + r), where n is an integer near z = lambda log2 t. It
// holds while lambda, log2 t and z are within kFastLimit.
template <class V>
struct FastPower {
  // Up to this |z|, n is 0. With plain rounding, n would be 1 from z = 1/2 on, and t^lambda - 1
  // would lose more than a ULP to cancellation.
  static constexpr float kLarge = 0.75f;

  V u;                     // log2 t
  typename V::Mask large;  // |z| > kLarge
  Exp2<V> value;
  V squared_norm;

  template <bool S>
  MYOPS_INLINE static FastPower at(BoxCoxPoint<V, S> p, Split<V> log) {
    // Choosing n without log.lo lets that overlap the logarithm's polynomial, and adds at most 0.3
    // to |r|.
    V z = p.lambda * log.hi;
    auto large = z * z > kLarge * kLarge;
    Rounded n(where(large, z, 0));
    Exp2 value(n, fma(p.lambda, log.lo, p.add_low(log.hi, fma(p.lambda, log.hi, -n.value))));
    return {log.hi + log.lo, large, value, myops::squared_norm(z, p.lambda, log.hi)};
  }
};

// Computes (t^lambda - 1) / lambda.
// Range: any input. The fast path takes the lanes whose lambda, log2 t and lambda log2 t have a
// Euclidean norm within kFastLimit.
// Error: at most 4 ULP, in float32 and in float64.
struct BoxCox {
  template <class V, bool S>
  MYOPS_INLINE static FastResults<V, 1> fast(BoxCoxPoint<V, S> p, FastLog<V> base) {
    auto [u, large, power, norm] = FastPower<V>::at(p, base.log);
    // Where n is 0, the transform is log2 t times the slope, which needs no division by lambda.
    return {{where(large, p.over_lambda(power.minus(1)), u * power.slope)}, norm};
  }

  template <class V, bool S>
  [[gnu::noinline]] static std::array<V, 1> general(BoxCoxPoint<V, S> p) {
    auto u = log_of_base(p);
    Exp e(exponent_of(p, u));
    V y = box_cox_of_log(e, p.lambda, u);
    if constexpr (S) {  // So far y has been divided by the high part of lambda alone.
      y = where(e.small | (abs(y) == FormatOf<V>::kInf), y, p.add_low(-y / p.lambda, y));
    }
    return {y};
  }
};

// Computes the derivatives t^(lambda - 1) by t and (e^z (z - 1) + 1) / lambda^2 by lambda, where
// z = lambda log t.
// Range: any input, with the same fast path as BoxCox.
// Error: at most 1e-5 relative in float32, and as many ULP in float64, where the transform's value
// is a normal number.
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

// Computes the results of BoxCox and BoxCoxPartials together, with their ranges and errors.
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
