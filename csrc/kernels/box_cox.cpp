#include "box_cox_math.h"
#include "transform.h"

namespace myops {
namespace {

// t^lambda for t = max(self + shift, eps), on the fast path.
template <class V>
struct Power {
  V t;
  V u;                     // log2 t
  typename V::Mask large;  // elsewhere n is 0, and |lambda u| is below 0.8
  Exp2<V> value;
  V size;

  MYOPS_INLINE static Power of(Lanes<V> lanes, typename V::Scalar eps) {
    V x = lanes[kSelf], shift = lanes[kShift], lambda = lanes[kLambda];
    V t = max(V(eps), x + shift);
    V t_lo = max(min(x, shift) - (t - max(x, shift)), eps - t);
    Reduced reduced(t);
    auto log = reduced.log2(reduced.r, -0.0f, t_lo);
    // Leaving log.lo out of z lets n be found while the polynomial runs, and adds at most 0.3 to
    // r. Taking n = 1 from z = 1/2 on would cost t^lambda - 1 more than a ULP.
    V z = lambda * log.hi;
    auto large = z * z > 0.75f * 0.75f;
    Rounded n(where(large, z, 0));
    Exp2 value(n, fma(lambda, log.lo, fma(lambda, log.hi, -n.value)));
    return {t, log.hi + log.lo, large, value, squared_norm(z, lambda, reduced.whole)};
  }
};

// The worst errors that `make sweep` finds with AVX-512 or AVX2, at (self, lambda1, lambda2):
//   float32  2.73 ULP at (3.0505923e21, 0.01, 0.3)
//   float64  2.18 ULP at (0.6757172890346034, -1.1316641460730226, 0)
struct Forward {
  template <class V>
  MYOPS_INLINE static Attempt<V, 1> fast(Lanes<V> lanes, typename V::Scalar eps) {
    auto [t, u, large, power, size] = Power<V>::of(lanes, eps);
    return {{where(large, power.minus(1) / lanes[kLambda], u * power.slope)}, size};
  }

  template <class V>
  [[gnu::noinline]] static std::array<V, 1> general(Lanes<V> lanes, typename V::Scalar eps) {
    V lambda = lanes[kLambda];
    auto u = shifted_log(lanes[kSelf], lanes[kShift], eps);
    return {transform(Exp(exponent_of(lambda, u)), lambda, u)};
  }
};

// The derivatives by t and by lambda.
struct Partials {
  template <class V>
  MYOPS_INLINE static Attempt<V, 2> fast(Lanes<V> lanes, typename V::Scalar eps) {
    constexpr auto ln2 = std::numbers::ln2_v<typename V::Scalar>;
    auto [t, u, large, power, size] = Power<V>::of(lanes, eps);
    V lambda = lanes[kLambda], z = lambda * u * ln2, value = power.minus(0);
    V near = u * u * fma(z - 1, power.tail, ln2 * ln2);
    V far = fma(value, z, -power.minus(1)) / (lambda * lambda);
    return {{value / t, where(large, far, near)}, size};
  }

  template <class V>
  [[gnu::noinline]] static std::array<V, 2> general(Lanes<V> lanes, typename V::Scalar eps) {
    V lambda = lanes[kLambda];
    auto u = shifted_log(lanes[kSelf], lanes[kShift], eps);
    // t^(lambda - 1) gets an exponential of its own, since t^lambda / t can overflow early.
    auto power = exact_sum(lambda, V(-1));
    auto z = exponent_of(power.hi, u);
    z.lo = where(power.hi == 0, V(0), fma(power.lo, u.hi, z.lo));
    return {Exp(z).value(), transform_by_lambda(Exp(exponent_of(lambda, u)), lambda, u)};
  }
};

}  // namespace

MYOPS_KERNEL(box_cox) {
  run_forward<Forward>(loop);
}

MYOPS_KERNEL(box_cox_backward) {
  for_each_vector<kWays>(
      loop, []<class V>(Lanes<V> lanes, auto eps) __attribute__((always_inline)) {
        auto [by_t, by_lambda] = evaluate<Partials>(lanes, eps);
        V grad = lanes[kGrad];
        V grad_t = chain(where(is_clamped(lanes[kSelf], lanes[kShift], eps), V(0), grad), by_t);
        lanes.emit(kGradSelf, grad_t);
        lanes.emit(kGradShift, grad_t);
        lanes.emit(kGradLambda, chain(grad, by_lambda));
      });
}

}  // namespace myops
