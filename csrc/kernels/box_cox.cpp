#include "box_cox_math.h"
#include "transform.h"

namespace myops {
namespace {

// Out of line, to keep its spills out of the common path.
template <class V>
[[gnu::noinline]] void mend(V& value, const typename V::Mask& failed, const V& x, const V& lambda,
                            const V& shift, typename V::Scalar eps) {
  value = where(failed, box_cox_general(x, lambda, shift, eps), value);
}

template <class V>
MYOPS_INLINE void forward(Lanes<V> lanes, typename V::Scalar eps) {
  if constexpr (isa::kHasFma) {
    // Each lane takes a path by its own inputs, so its neighbours cannot change its bits.
    const auto attempt = box_cox_moderate(lanes[kSelf], lanes[kLambda], lanes[kShift], eps);
    lanes.store(kOut, attempt.value);
    if (any(attempt.failed)) [[unlikely]] {
      V value = lanes[kOut];
      mend<V>(value, V::Mask::from_bits(attempt.failed.bits()), lanes[kSelf], lanes[kLambda],
              lanes[kShift], eps);
      lanes.store(kOut, value);
    }
  } else {
    lanes.store(kOut, box_cox_general(lanes[kSelf], lanes[kLambda], lanes[kShift], eps));
  }
}

template <class V>
MYOPS_INLINE void backward(Lanes<V> lanes, typename V::Scalar eps) {
  const ShiftedLog log(lanes[kSelf], lanes[kShift], eps);
  const V lambda = lanes[kLambda];
  if (lanes.wants(kGradSelf) || lanes.wants(kGradShift)) {
    // t^(lambda - 1) gets an exponential of its own, since t^lambda / t can overflow early.
    const auto power = exact_sum(lambda, V(-1));
    auto z = exponent_of(power.hi, log.u);
    z.lo = fma(power.lo, log.u.hi, z.lo);
    z.lo = where(power.hi == 0, V(0), z.lo);
    const V grad = where(log.clamped, V(0), chain(lanes[kGrad], Exp(z).value()));
    lanes.emit(kGradSelf, grad);
    lanes.emit(kGradShift, grad);
  }
  if (lanes.wants(kGradLambda)) {
    const V derivative = transform_by_lambda(Exp(exponent_of(lambda, log.u)), lambda, log.u);
    lanes.emit(kGradLambda, chain(lanes[kGrad], derivative));
  }
}

}  // namespace

MYOPS_KERNEL(box_cox) {
  for_each_vector<4>(loop, [](auto lanes, auto eps) { forward(lanes, eps); });
}

MYOPS_KERNEL(box_cox_backward) {
  for_each_vector<4>(loop, [](auto lanes, auto eps) { backward(lanes, eps); });
}

}  // namespace myops
